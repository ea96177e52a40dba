"""The random flip, scale, rotation and crop of a training image and its label."""

import math

import numpy as np
from PIL import Image, ImageOps

from heteraug.recipe import Geometry, Recipe
from heteraug.training.photometric import distorted
from human_parsers.transforms.warping import letterbox_of
from manifests.sources.datasets import IGNORE

CROP_TRIES = 10


def training_pair(
    image: np.ndarray,
    label: np.ndarray,
    recipe: Recipe,
    mirrored: list[int],
    random: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return an image and its label, randomly flipped, scaled, rotated and cropped for training.

    Both come out at the size `recipe.frame`. The image also gets the recipe's photometric
    distortion, if any. `mirrored[c]` is the class that c becomes in a flip, such as right arm for
    left arm.
    """
    geometry = recipe.geometry
    settings = recipe.preprocessing
    picture, mask = Image.fromarray(image), Image.fromarray(label)
    class_ids = np.arange(256, dtype=np.uint8)
    if random.random() < geometry.flip_probability:
        class_ids[: len(mirrored)] = mirrored
        picture = ImageOps.mirror(picture)
        mask = ImageOps.mirror(mask)
    if geometry.photometric:
        picture = Image.fromarray(distorted(np.asarray(picture), random))
    scale = _draw_scale(geometry, random)
    angle = _draw_angle(geometry, random)
    for _ in range(CROP_TRIES):
        matrix = _matrix(recipe, label.shape, scale, angle, random)
        target = class_ids[_warped(mask, matrix, recipe.frame, Image.Resampling.NEAREST, IGNORE)]
        counts = np.bincount(target.ravel())[:IGNORE]
        if counts.max() <= geometry.largest_class_share * counts.sum():
            break
    # Letterboxes are padded with black. Other parsers pad after normalising, with the mean colour.
    mean = settings.mean[::-1] if settings.channels == "bgr" else settings.mean
    colour = tuple(
        0 if settings.is_letterbox else round(v * 255 / settings.pixel_range) for v in mean
    )
    if geometry.antialias:
        picture, matrix = _smoothed(picture, matrix)
    return _warped(picture, matrix, recipe.frame, Image.Resampling.BILINEAR, colour), target


def _smoothed(picture: Image.Image, matrix: np.ndarray) -> tuple[Image.Image, np.ndarray]:
    """Shrink an image with antialiasing as far as the warp would, and adjust the warp to match."""
    sides = np.array(picture.size)
    smaller = np.ceil(sides / np.maximum(np.linalg.norm(matrix[:, :2], axis=1), 1))
    shrunk = picture.resize((int(smaller[0]), int(smaller[1])), Image.Resampling.BILINEAR)
    return shrunk, matrix * (smaller / sides)[:, None]


def _draw_scale(geometry: Geometry, random: np.random.Generator) -> float:
    low, high = sorted(geometry.scale_range)
    if geometry.scale_spread:
        return min(max(random.normal(1, geometry.scale_spread), low), high)
    if step := geometry.scale_step:
        return low + step * int(random.integers(round((high - low) / step) + 1))
    return random.uniform(low, high)


def _draw_angle(geometry: Geometry, random: np.random.Generator) -> float:
    if random.random() >= geometry.rotation_probability:
        return 0.0
    return math.radians(geometry.rotation * min(max(random.normal(), -2), 2))


def _matrix(
    recipe: Recipe, size: tuple[int, ...], scale: float, angle: float, random: np.random.Generator
) -> np.ndarray:
    """Return the (2, 3) affine matrix from (x, y) in the training crop to (x, y) in the image.

    Pixel centres are at half-integer coordinates, as in Pillow.
    """
    settings = recipe.preprocessing
    frame = np.array(recipe.frame[::-1])
    sides = np.array(size[::-1])
    if settings.is_letterbox:
        zoom = np.full(2, letterbox_of(settings, size).scale / scale)
        centre = sides / 2
    else:
        zoom = scale * np.array(settings.input_size(*size)[::-1]) / sides
        corner = random.random(2) * np.maximum(zoom * sides - frame, 0)
        centre = (np.floor(corner) + frame / 2) / zoom
    rotation = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
    linear = rotation / zoom[:, None]
    return np.column_stack([linear, centre - linear @ (frame / 2)])


def _warped(
    picture: Image.Image,
    matrix: np.ndarray,
    frame: tuple[int, int],
    resample: Image.Resampling,
    fill: int | tuple[int, ...],
) -> np.ndarray:
    values = matrix.ravel().tolist()
    return np.array(
        picture.transform(frame[::-1], Image.Transform.AFFINE, values, resample, fillcolor=fill)
    )
