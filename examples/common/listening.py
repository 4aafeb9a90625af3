"""What the examples that listen to a recording share."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import tinycc

TARGET = "esp32s3"


class Device:
    """A model and a `main.c` that reads samples, linked for the chip."""

    def __init__(self, main: Path, model: Path, **options: Any) -> None:
        self.net = tinycc.compile(model, TARGET, name="net", **options)
        self.spec = self.net.sources.audio.spec
        self._firmware = tinycc.build(main, self.net)

    def hear(self, samples: np.ndarray) -> bytes:
        """What the firmware writes."""
        return self._firmware.run(samples.tobytes()).output

    def costs(self, samples: np.ndarray) -> str:
        run = self._firmware.run(samples.tobytes(), profile=True)
        ram_bytes = self._firmware.static_ram_bytes + run.stack_bytes
        load = run.counts[0].cycles / self.net.target.clock_hz / (len(samples) / self.spec.sample_rate)
        return f"{self._firmware.flash_bytes:,} B of flash, {ram_bytes:,} B of RAM, {load:.1%} of one core (simulated)"


def parser_for(example: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"python -m examples.{example}", description=description)
    parser.add_argument("model", type=Path, help="a .tflite file")
    parser.add_argument("recording", type=Path, help="a sound file at 16 kHz")
    return parser


def run_command(
    parser: argparse.ArgumentParser, run: Callable[[argparse.Namespace], None], arguments: Sequence[str] | None
) -> None:
    try:
        run(parser.parse_args(arguments))
    except tinycc.TinyccError as error:
        parser.exit(1, f"error: {error}\n")
