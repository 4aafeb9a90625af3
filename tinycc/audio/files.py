"""Sound files, as libsndfile reads them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tinycc.compiler import limits
from tinycc.compiler.types import Array
from tinycc.errors import TinyccError

if TYPE_CHECKING:
    from soundfile import SoundFile

LOUDEST_FILE = 2.0
"""Decoders and float files overshoot 1 a little. Far past it, the samples are on another scale."""


@contextmanager
def open_sound(path: str | os.PathLike[str]) -> Iterator["SoundFile"]:
    """Damage that is met while it is open is reported too."""
    import soundfile

    try:
        Path(path).open("rb").close()  # libsndfile would not say why it cannot.
        with soundfile.SoundFile(path) as sound:
            yield sound
    except OSError as error:
        raise TinyccError(f"cannot read {path}: {error.strerror}") from None
    except (soundfile.SoundFileError, TypeError, UnicodeError):  # It takes a .raw file for a TypeError.
        raise TinyccError(f"{path} is not a sound file that can be read; save it as WAV") from None


def read_samples(path: str | os.PathLike[str], sound: "SoundFile", count: int) -> Array:
    """At most `count` of them, from -1 to 1, with the channels averaged."""
    unpacked_bytes = count * sound.channels * np.dtype(np.float64).itemsize
    limits.check_limit(f"the unpacked size of {path}", unpacked_bytes, limits.UNPACKED_BYTES)
    samples = sound.read(count, always_2d=True)
    if not len(samples) or not np.abs(samples).max() <= LOUDEST_FILE:
        raise TinyccError(f"{path} does not hold samples between -1 and 1; save it again as 16-bit WAV")
    return np.asarray(np.clip(samples.mean(axis=1), -1, 1))
