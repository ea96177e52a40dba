"""A synthetic dataset of labelled figures, for the demo."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

HEIGHT, WIDTH = 112, 80
COLOURS = {
    "Background": (150, 175, 160),
    "Hair": (70, 45, 30),
    "Face": (225, 175, 145),
    "Shirt": (190, 60, 65),
    "Trousers": (55, 70, 135),
    "Left-arm": (215, 160, 130),
    "Right-arm": (215, 160, 130),
}
CLASSES = list(COLOURS)
DEFINITION = f"""\
name = "synthetic"
title = "Synthetic figures"
classes = {CLASSES}
left_right = [["Left-arm", "Right-arm"]]

[benchmark]
images = "images"
labels = "labels"
"""


def draw_figure(seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Draw a random stick figure, and return its RGB image and its label map."""
    random = np.random.RandomState(seed)
    x, y = WIDTH / 2 + random.uniform(-7, 7), 20 + random.uniform(-5, 5)
    label = Image.new("L", (WIDTH, HEIGHT))
    draw = ImageDraw.Draw(label)
    for side, arm in ((1, "Left-arm"), (-1, "Right-arm")):
        hand = x + side * random.uniform(18, 32), y + random.uniform(25, 48)
        foot = x + side * random.uniform(6, 18), y + random.uniform(78, 86)
        draw.line([(x + side * 11, y + 14), hand], CLASSES.index(arm), 7)
        draw.line([(x + side * 6, y + 42), foot], CLASSES.index("Trousers"), 11)
    draw.rounded_rectangle((x - 13, y + 10, x + 13, y + 46), 5, CLASSES.index("Shirt"))
    draw.ellipse((x - 11, y - 14, x + 11, y + 6), CLASSES.index("Hair"))
    draw.ellipse((x - 8, y - 6, x + 8, y + 12), CLASSES.index("Face"))

    colours = np.array(list(COLOURS.values())) + random.normal(0, 14, (len(CLASSES), 3))
    patches = Image.fromarray(random.uniform(0.7, 1.2, (5, 4)).astype(np.float32))
    light = np.asarray(patches.resize(label.size, Image.Resampling.BICUBIC))[..., None]
    image = colours[np.asarray(label)] * light + random.normal(0, 4, (HEIGHT, WIDTH, 3))
    return image.clip(0, 255).astype(np.uint8), np.asarray(label)


def write_dataset(folder: Path, count: int) -> Path:
    """Write a dataset of `count` figures, and return the path of its TOML definition."""
    for index in range(count):
        for kind, pixels in zip(("images", "labels"), draw_figure(index), strict=True):
            (folder / kind).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(folder / kind / f"synthetic_{index:03}.png")
    (folder / "synthetic.toml").write_text(DEFINITION)
    return folder / "synthetic.toml"
