"""Time imagecorruptions-imaug for `speed.building`. This runs in that package's own environment.

Usage: peer.py OUT NAME,NAME IMAGE...

It prints JSON with the seconds spent in each named corruption, and the total under `build`.
"""

import hashlib
import io
import json
import sys
import time
import warnings
from collections import Counter
from pathlib import Path

import imagecorruptions
import numpy as np
from PIL import Image


def build(files: list[str], corruptions: list[str], out: Path) -> Counter[str]:
    spent, began = Counter[str](), time.perf_counter()
    for file in files:
        image = Image.open(file).convert("RGB")
        for name in corruptions:
            function = imagecorruptions.corruption_dict[name]  # `corrupt` refuses small images
            for severity in range(1, 6):
                started = time.perf_counter()
                pixels = np.uint8(function(image, severity))
                spent[name] += time.perf_counter() - started
                buffer = io.BytesIO()
                Image.fromarray(pixels).save(buffer, "JPEG", quality=95, subsampling=2)
                hashlib.sha256(buffer.getvalue()).hexdigest()
                (out / f"{Path(file).stem}_{name}_{severity}.jpg").write_bytes(buffer.getvalue())
    spent["build"] = time.perf_counter() - began
    return spent


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    out, names, files = Path(sys.argv[1]), sys.argv[2].split(","), sys.argv[3:]
    Image.open(files[0]).resize((64, 64)).save(out / "small.png")
    build([str(out / "small.png")], names, out)  # compiles its kernels
    print(json.dumps(build(files, names, out)))
