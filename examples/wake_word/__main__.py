"""Listens for a microWakeWord model's wake word on a simulated ESP32-S3."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from examples.common.listening import Device, parser_for, run_command


def device_for(model: Path, threshold: float, smoothing: int) -> Device:
    main_c = Path(__file__).with_name("main.c")
    return Device(main_c, model, audio="micro-wake-word", audio_threshold=threshold, audio_smoothing=smoothing)


def detections(device: Device, samples: np.ndarray) -> np.ndarray:
    """The time and the score of each."""
    return np.frombuffer(device.hear(samples), np.float32).reshape(-1, 2)


def run(options: Namespace) -> None:
    device = device_for(options.model, options.threshold, options.smoothing)
    samples = device.spec.read(options.recording)
    lines = [f"{seconds:.2f} s: the wake word, at {score:.3f}" for seconds, score in detections(device, samples)]
    print(*lines or ["No wake word."], device.costs(samples), sep="\n")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = parser_for("wake_word", __doc__)
    parser.add_argument("--threshold", type=float, default=0.85, help="the manifest's probability_cutoff")
    parser.add_argument("--smoothing", type=int, default=5, help="the manifest's sliding_window_size")
    run_command(parser, run, arguments)


if __name__ == "__main__":
    main()
