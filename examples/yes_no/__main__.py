"""Scores a recording with TFLM's micro_speech model on a simulated ESP32-S3."""

from argparse import Namespace
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

import numpy as np

from examples.common.listening import Device, parser_for, run_command

CLASSES = ("silence", "unknown", "yes", "no")
HOP = 80
"""Two frames of 40 features, which is the stride of the model's convolution."""


def device_for(model: Path) -> Device:
    return Device(Path(__file__).with_name("main.c"), model, audio="micro-speech", hop=HOP)


def scores(device: Device, samples: np.ndarray) -> np.ndarray:
    """A row for each run."""
    return np.frombuffer(device.hear(samples), np.int8).reshape(-1, len(CLASSES))


def run(options: Namespace) -> None:
    device = device_for(options.model)
    samples = device.spec.read(options.recording)
    samples = np.pad(samples, (0, max(device.spec.clip_samples - len(samples), 0)))
    print("Heard:", ", ".join(CLASSES[index] for index, _ in groupby(scores(device, samples).argmax(axis=1))))
    print(device.costs(samples))


def main(arguments: Sequence[str] | None = None) -> None:
    run_command(parser_for("yes_no", __doc__), run, arguments)


if __name__ == "__main__":
    main()
