"""Synthetic pictures of four shapes."""

import numpy as np

CLASSES = ("circle", "square", "triangle", "cross")
SIZE = 24


def draw(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Noisy greyscale images in [0, 1], and the index of the shape in each."""
    random = np.random.default_rng(seed)
    labels = np.arange(count) % len(CLASSES)
    centre = random.uniform(9, SIZE - 10, (2, count, 1, 1))
    radius = random.uniform(5, 8, (count, 1, 1))
    y, x = (np.mgrid[:SIZE, :SIZE][:, None] - centre) / radius
    near, far = np.minimum(abs(x), abs(y)), np.maximum(abs(x), abs(y))
    shapes = np.stack([np.hypot(x, y) < 1, far < 0.9, (y < 1) & (2 * abs(x) < y + 1), (far < 1) & (near < 0.3)])
    images = shapes[labels, np.arange(count)] * random.uniform(0.6, 0.9, (count, 1, 1))
    return np.clip(images + random.normal(0.05, 0.05, images.shape), 0, 1).astype(np.float32)[..., None], labels
