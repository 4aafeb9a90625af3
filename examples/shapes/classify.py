"""Runs the generated C on pictures that the model has not seen."""

from pathlib import Path

from drawing import CLASSES, draw

import tinycc

images, labels = draw(400, seed=1)
net = tinycc.compile(Path(__file__).with_name("shapes.tflite"), target="host")
guesses = net.run(images).argmax(axis=-1)

for rows in zip(*images[:4, ::2, :, 0], strict=True):
    print("  ".join("".join("#" if pixel > 0.4 else "." for pixel in row) for row in rows))
print("  ".join(CLASSES[guess].center(images.shape[2]) for guess in guesses[:4]))
print(f"The generated C names {(guesses == labels).sum()} of {len(labels)} synthetic pictures correctly.")
