"""Pictures as a camera gives them, in bytes, and as networks take them."""

import numpy as np
from PIL import Image


def resized(pictures: np.ndarray, size: int) -> np.ndarray:
    return np.stack([Image.fromarray(x).resize((size, size), Image.Resampling.BILINEAR) for x in pictures])


def scaled(pictures: np.ndarray) -> np.ndarray:
    """As camera.h does it."""
    return pictures.astype(np.float32) / 255


def synthetic_pictures(count: int, size: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Noisy colour pictures of a blob, which lies flat in class 0 and stands upright in class 1."""
    random = np.random.default_rng(seed)
    labels = np.arange(count) % 2
    centres = random.uniform(0.35, 0.65, (2, count, 1, 1))
    y, x = np.mgrid[:size, :size][:, None] / size - centres
    stretch = random.uniform(1.4, 2.2, (count, 1, 1)) ** (2 * labels[:, None, None] - 1)
    inside = np.hypot(x * stretch, y / stretch) < 0.2
    ground, blob = random.uniform(20, 100, (count, 1, 1, 3)), random.uniform(150, 240, (count, 1, 1, 3))
    pictures = np.where(inside[..., None], blob, ground) + random.normal(0, 12, (count, size, size, 3))
    return pictures.clip(0, 255).astype(np.uint8), labels
