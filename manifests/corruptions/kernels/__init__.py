"""The `fast` engine, which implements every built-in corruption as a kernel.

A kernel's output pixels must never change, so that a benchmark can always be rebuilt exactly.
"""

from manifests.corruptions.kernels import (
    brightness,
    chat_compression,
    contrast,
    defocus_blur,
    elastic_transform,
    fog,
    frost,
    gaussian_blur,
    glass_blur,
    jpeg_compression,
    low_light,
    motion_blur,
    noise,
    pixelate,
    saturate,
    snow,
    spatter,
    zoom_blur,
)
from manifests.corruptions.kernels.corruption import Corruption

PIXEL_VERSION = 1

# For each corruption, its five kernels in order of severity.
KERNELS_BY_NAME: dict[str, tuple[Corruption, ...]] = {
    "defocus_blur": defocus_blur.SEVERITIES,
    "gaussian_blur": gaussian_blur.SEVERITIES,
    "motion_blur": motion_blur.SEVERITIES,
    "glass_blur": glass_blur.SEVERITIES,
    "gaussian_noise": noise.GAUSSIAN_SEVERITIES,
    "impulse_noise": noise.IMPULSE_SEVERITIES,
    "shot_noise": noise.SHOT_SEVERITIES,
    "speckle_noise": noise.SPECKLE_SEVERITIES,
    "brightness": brightness.SEVERITIES,
    "contrast": contrast.SEVERITIES,
    "saturate": saturate.SEVERITIES,
    "jpeg_compression": jpeg_compression.SEVERITIES,
    "fog": fog.SEVERITIES,
    "frost": frost.SEVERITIES,
    "snow": snow.SEVERITIES,
    "spatter": spatter.SEVERITIES,
    "zoom_blur": zoom_blur.SEVERITIES,
    "pixelate": pixelate.SEVERITIES,
    "elastic_transform": elastic_transform.SEVERITIES,
    "low_light": low_light.SEVERITIES,
    "chat_compression": chat_compression.SEVERITIES,
}
