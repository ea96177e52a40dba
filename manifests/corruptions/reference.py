"""The `imagecorruptions` engine: the original package, seeded and patched for current libraries."""

import functools
import importlib.metadata
import importlib.util
import sys
import warnings
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
from PIL import Image

from manifests.conditions import Condition
from manifests.corruptions.kernels.frost import REINSTALL
from manifests.support.errors import InputError


class _NumPy:
    """A stand-in for `numpy` that restores the removed `float_` and has its own random state."""

    float_ = np.float64
    random: Any = None

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)


@functools.cache
def load_package() -> Any:
    """Import a private copy of `imagecorruptions.corruptions`, patched for current libraries.

    Only the names that the module imports are replaced. Its own functions run unchanged.
    """
    spec = importlib.util.find_spec("imagecorruptions")
    if not spec or not spec.origin or importlib.metadata.version("imagecorruptions") != "1.1.2":
        raise InputError(
            f"The imagecorruptions engine needs version 1.1.2 of that package. {REINSTALL}"
        )
    folder = Path(spec.origin).parent
    resources: Any = ModuleType("pkg_resources")
    resources.resource_filename = lambda _, name: str(folder / name)
    source = importlib.util.spec_from_file_location("_reference", folder / "corruptions.py")
    assert source and source.loader
    package: Any = importlib.util.module_from_spec(source)
    installed = sys.modules.pop("pkg_resources", None)
    sys.modules["pkg_resources"] = resources
    try:
        with warnings.catch_warnings(action="ignore"):
            source.loader.exec_module(package)
    except ImportError as error:
        raise InputError(
            f"The imagecorruptions engine cannot start: {error}. If OpenCV lacks libGL, install "
            "opencv-python-headless in its place, or use the default engine."
        ) from error
    finally:
        del sys.modules["pkg_resources"]
        if installed:
            sys.modules["pkg_resources"] = installed

    from skimage.filters import gaussian
    from skimage.util import random_noise

    def old_gaussian(
        image: np.ndarray, sigma: float, multichannel: bool = False, **options: Any
    ) -> np.ndarray:
        return gaussian(image, sigma=sigma, channel_axis=-1 if multichannel else None, **options)

    def seeded_noise(image: np.ndarray, **options: Any) -> np.ndarray:
        return random_noise(image, rng=package.np.random.randint(1 << 31), **options)

    package.np, package.gaussian = _NumPy(), old_gaussian
    package.sk = SimpleNamespace(
        color=package.sk.color, util=SimpleNamespace(random_noise=seeded_noise)
    )
    package.cv2.setNumThreads(1)
    return package


def run_package(image: np.ndarray, condition: Condition, random: Any) -> np.ndarray:
    """Return `image` corrupted by the imagecorruptions package's function for the condition.

    The function takes its random numbers from `random`, which must behave like a NumPy
    `RandomState`. The package's own `corrupt` is bypassed because it refuses sides under 32 px.
    """
    package = load_package()
    package.np.random = random
    function = getattr(package, condition.corruption)
    with np.errstate(invalid="ignore"):
        result = np.asarray(function(Image.fromarray(image), condition.severity))
    # Spatter divides by zero if there is no droplet, and the package would cast the NaNs to black.
    return image.copy() if np.isnan(result).any() else result.astype(np.uint8)
