"""The choices that shape generated code without changing its numbers."""

import re
from dataclasses import dataclass
from enum import StrEnum

from tinycc.audio import AudioSpec, Detector
from tinycc.errors import TinyccError
from tinycc.targets.target import Target
from tinycc.vision.boxes import BoxDecoder
from tinycc.vision.feed import Feed


class Objective(StrEnum):
    SPEED = "speed"
    RAM = "ram"
    FLASH = "flash"

    @classmethod
    def named(cls, name: str) -> "Objective":
        if name.lower() not in list(cls):
            raise TinyccError(f"--optimize takes {', '.join(cls)}, not {name!r}")
        return cls(name.lower())


@dataclass(frozen=True)
class Hop:
    steps: int
    axis: int | None = None
    """By default, the first input's first axis that is longer than 1."""
    keeps_rows: bool = True
    """False where rows cannot be kept from one hop to the next: RAM is too short, or the audio features change."""


@dataclass(frozen=True)
class CodegenOptions:
    optimize: Objective = Objective.SPEED
    ram: int | None = None
    flash: int | None = None
    slow_ram: int | None = None
    stream_input: bool = False
    keep_input: bool = False
    yielding: bool = False
    hop: Hop | None = None
    cores: int = 1
    weights_section: str | None = None
    weights_blob: bool = False
    updatable: bool = False
    weights_in_ram: int | None = None
    camera: Feed | None = None
    boxes: BoxDecoder | None = None
    labels: tuple[str, ...] = ()
    audio: AudioSpec | None = None
    detector: Detector | None = None

    def __post_init__(self) -> None:
        if self.stream_input and (self.keep_input or self.yielding):
            other = "--keep-input" if self.keep_input else "--yielding"
            raise TinyccError(f"--stream-input holds no image and returns after each row; leave out {other}")
        if self.cores > 2:
            raise TinyccError(f"--cores takes 1 or 2, not {self.cores}")
        if self.cores > 1 and (self.stream_input or self.yielding):
            other = "--stream-input" if self.stream_input else "--yielding"
            raise TinyccError(f"{other} does a little of a run in each call, on one core; leave out it or --cores")
        if self.stream_input and self.hop:
            raise TinyccError("--hop keeps the input's window, so it cannot be streamed too; leave out --stream-input")
        if self.camera and (self.audio or self.hop):
            raise TinyccError(f"--camera writes the whole input; leave out {'--audio' if self.audio else '--hop'}")
        if self.stream_input and self.audio:
            raise TinyccError("--audio streams samples and writes the whole input; leave out --stream-input")
        if self.updatable:
            self._check_updatable()
        if self.weights_section is not None:
            if self.weights_blob:
                raise TinyccError("--weights-blob takes the weights out of the firmware; leave out --weights-section")
            if not re.fullmatch(r"[A-Za-z0-9_.]+", self.weights_section):
                raise TinyccError(f"{self.weights_section!r} is not a section name; use letters, digits, _ and .")

    def _check_updatable(self) -> None:
        extras = {"--audio": self.audio, "--camera": self.camera, "box decoding": self.boxes}
        if extra := next((name for name, given in extras.items() if given), None):
            raise TinyccError(f"{extra} has the model's scales in its code; leave out it or --updatable")

    def ram_limit(self, target: Target) -> int | None:
        return self.ram or (target.ram_bytes if target.is_board else None)


def parse_size(option: str, size: int | str | None) -> int | None:
    """Bytes from a number, or from text such as "64K" or "1.5 MB", where K is 1,024."""
    if size is None:
        return None
    match = re.fullmatch(r"(\d{1,12}(?:\.\d+)?) ?([km]?)(?:i?b)?", str(size).strip().lower())
    count = int(float(match[1]) * {"": 1, "k": 1 << 10, "m": 1 << 20}[match[2]]) if match else 0
    if count <= 0:
        raise TinyccError(f"{option} takes a size such as 20000, 64K or 1.5M, not {size!r}")
    return count
