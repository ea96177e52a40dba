"""A tiny working parser that models each class as a Gaussian over pixel colour and position."""

from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image, ImageFilter

Features = Callable[[np.ndarray], np.ndarray]  # maps an RGB image to an array (feature, pixel)


def plain_features(image: np.ndarray) -> np.ndarray:
    position = np.indices(image.shape[:2]).reshape(2, -1) / max(image.shape)
    return np.vstack([image.reshape(-1, 3).T / 255, position], dtype=np.float32)


def steady_features(image: np.ndarray) -> np.ndarray:
    """Return colour and position features that resist corruption, as (feature, pixel).

    The image is blurred to suppress noise, and its colours are standardised to undo fog and low
    contrast.
    """
    features = plain_features(np.asarray(Image.fromarray(image).filter(ImageFilter.BoxBlur(1))))
    features[:3] = (features[:3] - features[:3].mean()) / (features[:3].std() + 1e-3)
    return features


class GaussianParser:
    def __init__(
        self, features: Features, training: Sequence[tuple[np.ndarray, np.ndarray]]
    ) -> None:
        self.features = features
        values = np.hstack([features(image) for image, _ in training])
        labels = np.concatenate([label.ravel() for _, label in training])
        members = [values[:, labels == index] for index in range(labels.max() + 1)]
        whitening = np.linalg.inv(np.linalg.cholesky([np.cov(member) for member in members]))
        means = np.array([member.mean(1, keepdims=True) for member in members])
        self.whitening, self.centres = whitening.astype(np.float32), np.float32(whitening @ means)
        priors = np.array([member.shape[1] for member in members])
        self.offsets = np.float32(np.log(priors * np.linalg.det(whitening))[:, None])

    def __call__(self, image: np.ndarray) -> np.ndarray:
        distances = np.square(self.whitening @ self.features(image) - self.centres).sum(1)
        return (self.offsets - distances / 2).argmax(0).reshape(image.shape[:2])
