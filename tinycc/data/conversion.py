"""Checks the user's samples against a model's ports, and turns them into the real values that it takes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tinycc.audio import AudioSpec
from tinycc.compiler.fixed_point import dequantize
from tinycc.compiler.graph import Value
from tinycc.compiler.types import Array
from tinycc.data.samples import holds_one_sample, is_stored
from tinycc.data.sounds import is_about_one_clip
from tinycc.errors import TinyccError


@dataclass(frozen=True)
class Preprocessing:
    """In each method, `name` stands for the data in messages."""

    ports: Sequence[Value]
    scale: Array | None
    offset: Array | None
    audio: AudioSpec | None
    real_integers: set[tuple[int, str]] = field(default_factory=set)
    """Each input's position with each type of integers that it was given as real values."""

    def is_one_sample(self, arrays: Sequence[Array]) -> bool:
        """As against a batch of them."""
        return all(map(self._fits, self.ports, arrays))

    def count(self, name: str, arrays: Sequence[Array], labels: Array | None) -> int:
        """The number of samples in a batch, once it is known to fit the model."""
        if len(arrays) != len(self.ports) or not self.ports:
            raise TinyccError(
                f"the model takes {len(self.ports)} inputs, and {name} has {len(arrays)}; give x0, x1 and so on"
            )
        for index, (port, array) in enumerate(zip(self.ports, arrays, strict=True)):
            if array.dtype.kind not in "biuf":
                raise TinyccError(f"{name} holds {array.dtype} where the model takes numbers")
            if array.size and not (array.ndim and self._fits(port, array[0])):
                raise TinyccError(
                    f"{name} has the shape {list(array.shape)}, and input {port.name!r} is {port.type}; "
                    "give a first axis of samples in that layout"
                )
            if array.size:
                self._check_clip_length(name, port, array[0])
            if array.dtype.kind in "iu" and (self._scales or not is_stored(array, port.type)):
                self.real_integers.add((index, array.dtype.name))
        columns = arrays if labels is None else [*arrays, labels]
        lengths = [len(np.atleast_1d(column)) if column.size else 0 for column in columns]
        if len(set(lengths)) > 1:
            raise TinyccError(f"the arrays of {name} hold {lengths} samples; give as many in each")
        return lengths[0]

    def sample(self, name: str, row: int, arrays: Sequence[Array]) -> list[Array]:
        sample = []
        for port, array in zip(self.ports, arrays, strict=True):
            if self.audio and array.ndim == 1 and not holds_one_sample(port, array):
                check_finite(name, row, array[None])
                array = self.audio.features(array[: self.audio.clip_samples])
            if self.audio and array.shape == self.audio.shape and array.size == max(port.type.shape):
                array = array.ravel()
            with np.errstate(over="ignore", invalid="ignore"):
                sample.append(self._real(name, port, array))
            check_finite(name, row, sample[-1][None])
        return sample

    @property
    def _scales(self) -> bool:
        return self.scale is not None or self.offset is not None

    def _check_clip_length(self, name: str, port: Value, array: Array) -> None:
        if not self.audio or holds_one_sample(port, array):
            return
        if not is_about_one_clip(array.size, self.audio.clip_samples):
            raise TinyccError(
                f"{name} has clips of {array.size:,} samples, and the model takes {self.audio.clip_samples:,}; "
                "trim them to the part that matters, or give their rate with --audio-rate"
            )

    def _fits(self, port: Value, array: Array) -> bool:
        is_clip = self.audio is not None and array.ndim == 1 and array.size > port.type.size
        return is_clip or holds_one_sample(port, array)

    def _real(self, name: str, port: Value, array: Array) -> Array:
        type = port.type
        if not holds_one_sample(port, array):
            raise TinyccError(f"{name} gives samples of {list(array.shape)}, and input {port.name!r} is {type}")
        array = array.reshape(type.shape)
        if self._scales:
            array = array * _by_channel(self.scale, 1, port) + _by_channel(self.offset, 0, port)
        elif is_stored(array, type):
            return dequantize(array, type)
        converted = array.astype(np.float32 if type.quant else type.dtype.numpy)
        if converted.dtype.kind != "f" and not np.array_equal(converted, array):
            raise TinyccError(f"{name} holds numbers that input {port.name!r}, a {type}, cannot; convert them first")
        return np.asarray(converted)


def check_finite(name: str, first_row: int, batch: Array) -> None:
    with np.errstate(over="ignore", invalid="ignore"):
        finite = np.isfinite(batch.astype(np.float32, copy=False)).reshape(len(batch), -1).all(axis=1)
    if not finite.all():
        raise TinyccError(f"sample {first_row + finite.argmin()} of {name} holds NaN or infinity; fix or remove it")


def _by_channel(numbers: Array | None, default: float, port: Value) -> Array | float:
    if numbers is None:
        return default
    shape = port.type.shape
    if len(numbers) == 1 or (len(numbers),) == shape[-1:]:
        return numbers.squeeze()
    if len(numbers) in shape[1:]:
        return numbers.reshape(-1, *[1] * (len(shape) - 1 - shape.index(len(numbers), 1)))
    raise TinyccError(f"--data-scale and --data-offset take one number, or one for each channel of {port.type}")
