"""Save any parser's masks for a benchmark, from the parser's own Python environment.

    python predict_benchmark.py BENCH my_parser.py:predict OUT --name "My parser"

`predict` takes an RGB uint8 array (height, width, 3) and returns integer class ids (height, width).
This file is self-contained, and needs only Python 3.6, NumPy and Pillow. If it is interrupted, run
it again to resume. Then fill in OUT/submission.toml, and pass OUT to `evaluator score`.

If you use --sample K, pass the same option to `evaluator score`. A later run with a larger K, or
without --sample, predicts only the missing masks.
"""

import argparse
import hashlib
import json
import math
import os
import runpy
import sys
from pathlib import Path
from typing import Any, Callable, Dict, List

import numpy as np
from PIL import Image

GROUPS = [
    ["defocus_blur", "gaussian_blur", "motion_blur", "glass_blur"],
    ["gaussian_noise", "impulse_noise", "shot_noise", "speckle_noise"],
    ["brightness", "contrast", "saturate", "jpeg_compression"],
    ["fog", "frost", "snow", "spatter"],
]
CYCLE = [f"{GROUPS[place % 4][place // 4 % 4]}_{1 + 2 * place % 5}" for place in range(80)]
STAMP = """\
benchmark = "{benchmark}"
name = {name}
# Remove the # from each line that you can fill in.
# paper = "https://arxiv.org/abs/..."
# code = "https://github.com/..."
# flip = false
# scales = [1.0]
# input = "letterbox 473x473"
# extra_data = "none beyond ImageNet"
# trained_on_test_corruptions = false
# trained_on_test_images = false
"""


def image_paths(bench: Path, condition: str) -> Dict[str, Path]:
    """Return the paths of one condition's images by id, as listed in its checksum file."""
    listing = (bench / "checksums" / (condition + ".sha256")).read_text(encoding="utf-8")
    paths = [bench / line.split("  ", 1)[1] for line in listing.splitlines()]
    return {path.stem: path for path in paths}


def sampled_ids(ids: List[str], condition: str, sample: int) -> List[str]:
    """Return the ids of the images that a sample of K = `sample` assigns to this condition.

    This is a copy of the schedule in `evaluator/sampling.py`, and must give the same ids.
    """
    if condition == "clean":
        return ids
    place = CYCLE.index(condition if condition in CYCLE else GROUPS[0][0] + condition[-2:])
    left_over = len(ids) % 80
    chosen = []
    for rank, image_id in enumerate(sorted(ids, key=lambda i: hashlib.sha256(i.encode()).digest())):
        step = 1 if rank < len(ids) - left_over else left_over
        places = (rank + turn * step + turn * math.gcd(step, 80) // 80 for turn in range(sample))
        if any(found % 80 == place for found in places):
            chosen.append(image_id)
    return chosen


def claim(out: Path, manifest: Dict[str, Any], name: str) -> None:
    """Write submission.toml into a new folder, or check that its name and benchmark match."""
    stamp = STAMP.format(benchmark=manifest["id"], name=json.dumps(name, ensure_ascii=False))
    if manifest["id"].startswith("adopted"):  # an adopted benchmark's id covers only its labels
        stamp = 'digest = "{}"\n'.format(manifest["digest"]) + stamp
    path = out / "submission.toml"
    if not out.exists() or not any(out.iterdir()):
        out.mkdir(parents=True, exist_ok=True)
        path.write_text(stamp, encoding="utf-8")
    found = path.read_text(encoding="utf-8-sig").splitlines() if path.is_file() else []
    if not {line for line in stamp.splitlines() if line[0] != "#"} <= set(found):
        sys.exit(
            f"{out} holds other files, or masks for another --name or benchmark. "
            "Choose a new folder."
        )


def check_parser(out: Path, file: str, function: str, resume: bool) -> None:
    """Exit if `out` has masks from another version of the parser, unless `resume` is set."""
    path = out / ".parser"
    version = hashlib.sha256(Path(file).read_bytes()).hexdigest() + " " + function
    if any(out.glob("*/*.png")):
        if not resume and not (path.is_file() and path.read_text() == version):
            sys.exit(
                "The parser has changed. Choose a new folder, or pass --resume to keep the masks "
                f"in {out}."
            )
        print(f"Keeping the masks that are already in {out}.", file=sys.stderr)
    path.write_text(version)


def save_prediction(
    predict: Callable[[np.ndarray], np.ndarray], source: Path, target: Path
) -> None:
    image = np.array(Image.open(str(source)).convert("RGB"))
    mask = np.asarray(predict(image))
    if mask.dtype.kind not in "iu" or mask.shape != image.shape[:2]:
        sys.exit(
            f"{source}: expected integer ids {image.shape[:2]}, not {mask.dtype} {mask.shape}."
        )
    if mask.min() < 0 or mask.max() > 255:
        sys.exit(f"{source}: expected class ids from 0 to 255, not {mask.min()} to {mask.max()}.")
    draft = target.with_suffix(".partial")
    Image.fromarray(mask.astype(np.uint8)).save(str(draft), "PNG")
    os.replace(str(draft), str(target))


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    options.add_argument("bench", type=Path, help="the benchmark's folder")
    options.add_argument("parser", help="the function that predicts a mask, as file.py:function")
    options.add_argument("out", type=Path, help="the folder for the predictions")
    options.add_argument("--name", required=True, help="the parser's name in tables")
    options.add_argument(
        "--resume", action="store_true", help="keep existing masks even if file.py has changed"
    )
    options.add_argument(
        "--sample",
        type=int,
        default=80,
        metavar="K",
        help="predict each image clean and in only K of the 80 corrupted conditions",
    )
    args = options.parse_args()

    if not 1 <= args.sample <= 80:
        options.error("--sample must be from 1 to 80")
    file, _, function = args.parser.rpartition(":")
    if not (args.bench / "manifest.json").is_file():
        options.error(f"{args.bench} is not a finished benchmark's folder")
    if not os.path.isfile(file):
        options.error(f"{args.parser} must have the form file.py:function, and the file must exist")
    manifest = json.loads((args.bench / "manifest.json").read_text(encoding="utf-8"))
    conditions = [name for name in manifest["collections"] if name != "labels"]
    if manifest["format_version"] > 4 or manifest["container"] != "folders" or not conditions:
        sys.exit(
            "This script needs the images as files, in a benchmark of format 4 or earlier. "
            "`benchmark-builder convert --container folders` writes them."
        )
    sys.path.insert(0, os.path.dirname(os.path.abspath(file)))
    predict = runpy.run_path(file).get(function)
    if not callable(predict):
        sys.exit(f"{file} defines no function {function}.")

    claim(args.out, manifest, args.name)
    check_parser(args.out, file, function, args.resume)
    for number, condition in enumerate(conditions, 1):
        print(f"{condition} ({number} of {len(conditions)})", file=sys.stderr)
        (args.out / condition).mkdir(exist_ok=True)
        paths = image_paths(args.bench, condition)
        for image_id in sampled_ids(list(paths), condition, args.sample):
            target = args.out / condition / (image_id + ".png")
            if not target.exists():
                save_prediction(predict, paths[image_id], target)


if __name__ == "__main__":
    main()
