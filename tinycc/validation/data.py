"""Reads DATA, as users keep it, into a `Dataset` for a model. Pickles are never loaded."""

import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property, partial
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tinycc.audio import FeatureSpec
from tinycc.compiler.fixed_point import dequantize
from tinycc.compiler.graph import Graph, Value
from tinycc.compiler.types import Array
from tinycc.errors import TinyccError
from tinycc.passes.compression.dataset import Dataset, real
from tinycc.passes.compression.heads import class_axis
from tinycc.validation.data_csv import read_csv
from tinycc.validation.data_folders import files_by_class, read_media
from tinycc.validation.samples import holds_one_sample, random_samples

Data = Any
"""A path; an array; a tuple or a mapping of `x` and `y`; or an iterable of samples or batches in those forms."""
Column = Callable[[], Array]
"""Opens the samples of one input. A mapped file is opened anew each time, so that what was read does not pile up."""

MOST_BYTES = 4 << 30
MOST_STREAMED_SAMPLES = 2_000_000
CHUNK_BYTES = 8 << 20
LABEL_KEYS = ("y", "labels", "label")
_DAMAGE = (ValueError, EOFError, OverflowError, RuntimeError, SyntaxError, TokenError, zipfile.BadZipFile, zlib.error)


def parse_numbers(option: str, given: ArrayLike | None) -> Array | None:
    """A number, or one for each channel. As text they have commas between them, and may be fractions such as 1/255."""
    if given is None:
        return None
    try:
        numbers = [float(Fraction(word)) for word in given.split(",")] if isinstance(given, str) else given
        return np.asarray_chkfinite(numbers, np.float32).reshape(-1)
    except (ValueError, TypeError, ZeroDivisionError, OverflowError):
        raise TinyccError(f"{option} takes numbers such as 0.5 or 1/255, not {given!r}") from None


def random_data(graph: Graph, count: int) -> Dataset:
    def read(row: int) -> list[Array]:
        return real(random_samples(graph.inputs, 1, row)[0], graph.inputs)

    return Dataset("random numbers", read, np.arange(count))


@dataclass(frozen=True, eq=False)
class DataReader:
    """The model gets `x * scale + offset`. With neither, integers of a quantized port's own type are stored values."""

    graph: Graph
    scale: Array | None = None
    offset: Array | None = None
    audio: FeatureSpec | None = None

    def read(self, data: Data, name: str) -> Dataset:
        """`name` stands for data that is not a file in messages."""
        if isinstance(data, str | os.PathLike):
            try:
                return self._read_path(Path(data))
            except OSError as error:
                raise TinyccError(f"cannot read {data}: {error.strerror or error}") from None
        data = data() if callable(data) else data
        if isinstance(data, tuple | Mapping) or hasattr(data, "__array__"):
            arrays, labels = self._split(data, name)
            return self._of_columns(name, [partial(np.asarray, array) for array in arrays], labels)
        if not isinstance(data, Iterable):
            raise TinyccError(f"{name} must be a path, arrays or an iterable of samples, not {type(data).__name__}")
        return self._of_stream(name, data)

    @cached_property
    def _scratch(self) -> tempfile.TemporaryDirectory[str]:
        """Lives as long as the data sets, which refer to their reader."""
        return tempfile.TemporaryDirectory(prefix="tinycc-", ignore_cleanup_errors=True)

    def _new_file(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._scratch.name), "array")

    def _read_path(self, path: Path) -> Dataset:
        if path.is_dir():
            return self._of_folder(path)
        path.stat()
        if path.suffix.lower() in (".csv", ".tsv"):
            return self._of_stream(str(path), read_csv(path, self._only_port(path).type.size))
        if path.suffix.lower() not in (".npy", ".npz"):
            raise TinyccError(f"{path} is not data that tinycc reads; give .npz, .npy, .csv or a folder")
        try:
            if path.suffix.lower() == ".npz":
                return self._of_archive(path)
            return self._of_columns(str(path), [_mapped(path)], None)
        except _DAMAGE:
            raise TinyccError(
                f"{path} is not a whole NumPy file of numbers, and pickles are never loaded; save it with numpy.savez"
            ) from None

    def _of_archive(self, path: Path) -> Dataset:
        with zipfile.ZipFile(path) as archive:
            members = {entry.filename.removesuffix(".npy"): entry for entry in archive.infolist()}

            def unpack(key: str) -> Column:
                _check_size(str(path), members[key].file_size)
                with archive.open(members[key]) as source, (file := self._new_file()).open("wb") as target:
                    shutil.copyfileobj(source, target)
                return _mapped(file)

            columns = [unpack(key) for key in self._input_keys(list(members), str(path))]
            labels = next((unpack(key)() for key in LABEL_KEYS if key in members), None)
            names = unpack("classes")() if "classes" in members else np.empty(0)
        fitting = tuple(map(str, names)) if names.shape == (class_axis(self.graph),) else ()
        return self._of_columns(str(path), columns, labels, fitting)

    def _input_keys(self, keys: Sequence[str], name: str) -> list[str]:
        found, ports = [], self.graph.inputs
        for index, port in enumerate(ports):
            alone = ["x", *keys[: len(keys) == 1]] if len(ports) == 1 else []
            choices = [*alone, f"x{index}", f"input{index}", port.name]
            if (key := next((choice for choice in choices if choice in keys), None)) is None:
                raise TinyccError(f"{name} holds {list(keys)}; name the samples for {port.name!r} {choices[0]}")
            found.append(key)
        return found

    def _split(self, item: Data, name: str) -> tuple[list[Array], Array | None]:
        """An array for each input, and the labels."""
        if isinstance(item, Mapping):
            labels = next((item[key] for key in LABEL_KEYS if key in item), None)
            inputs = [item[key] for key in self._input_keys(list(item), name)]
        else:
            x, labels = item if isinstance(item, tuple) and len(item) == 2 else (item, None)
            several = len(self.graph.inputs) > 1 and isinstance(x, list | tuple)
            inputs = self._split(x, name)[0] if isinstance(x, Mapping) else list(x) if several else [x]
        try:
            return [np.asarray(array) for array in inputs], None if labels is None else np.asarray(labels)
        except ValueError:
            raise TinyccError(f"the samples of {name} differ in shape; give them all one") from None

    def _of_stream(self, name: str, items: Iterable[Data]) -> Dataset:
        """Samples are kept in a file as the model takes them."""
        ports, path, labels, count = self.graph.inputs, self._new_file(), [], 0
        record = np.dtype([("", np.float32 if x.type.quant else x.type.dtype.numpy, x.type.shape) for x in ports])
        with path.open("wb") as file:
            for item in items:
                arrays, label = self._split(item, name)
                if all(map(self._fits, ports, arrays)):
                    arrays, label = [array[None] for array in arrays], None if label is None else label.reshape(1, -1)
                rows = self._count(name, arrays, label)
                for row in range(rows):
                    file.writelines(x.tobytes() for x in self._sample(name, count + row, [x[row] for x in arrays]))
                labels += [] if label is None else [label.reshape(rows, -1)]
                _check_size(name, (count := count + rows) * max(record.itemsize, MOST_BYTES // MOST_STREAMED_SAMPLES))
        if labels and (sum(map(len, labels)) < count or len({label.shape[1] for label in labels}) > 1):
            raise TinyccError(f"the samples of {name} differ in their number of labels; label them all alike")

        read = partial(self._streamed_sample, path, record)
        return _dataset(name, read, count, np.concatenate(labels) if labels else None)

    def _streamed_sample(self, path: Path, record: np.dtype[Any], row: int) -> list[Array]:
        return [np.asarray(field) for field in np.fromfile(path, record, 1, offset=int(row) * record.itemsize)[0]]

    def _of_folder(self, folder: Path) -> Dataset:
        port, (files, labels) = self._only_port(folder), files_by_class(folder)

        def read(row: int) -> list[Array]:
            return self._sample(str(files[row]), row, [read_media(files[row], port, self.audio)])

        return _dataset(str(folder), read, len(files), labels)

    def _of_columns(
        self, name: str, columns: list[Column], labels: Array | None, names: tuple[str, ...] = ()
    ) -> Dataset:
        if all(holds_one_sample(port, column()) for port, column in zip(self.graph.inputs, columns, strict=False)):
            columns = [partial(np.asarray, column()[None]) for column in columns]
        count = self._count(name, [column() for column in columns], labels)
        for column in (column for column in columns if column().dtype.kind == "f"):
            step = max(CHUNK_BYTES * count // max(column().nbytes, 1), 1)
            for start in range(0, count, step):
                _check_finite(name, start, column()[start : start + step])
        return _dataset(name, lambda row: self._sample(name, row, [x()[row] for x in columns]), count, labels, names)

    def _count(self, name: str, arrays: Sequence[Array], labels: Array | None) -> int:
        """The number of samples in a batch, once it is known to fit the model."""
        ports = self.graph.inputs
        if len(arrays) != len(ports) or not ports:
            raise TinyccError(
                f"the model takes {len(ports)} inputs, and {name} has {len(arrays)}; give x0, x1 and so on"
            )
        for port, array in zip(ports, arrays, strict=True):
            if array.dtype.kind not in "biuf":
                raise TinyccError(f"{name} holds {array.dtype} where the model takes numbers")
            if array.size and not (array.ndim and self._fits(port, array[0])):
                raise TinyccError(
                    f"{name} has the shape {list(array.shape)}, and input {port.name!r} is a {port.type}; "
                    "give a first axis of samples in that layout"
                )
        lengths = [len(np.atleast_1d(x)) if x.size else 0 for x in (*arrays, *([] if labels is None else [labels]))]
        if len(set(lengths)) > 1:
            raise TinyccError(f"the arrays of {name} hold {lengths} samples; give as many in each")
        return lengths[0]

    def _fits(self, port: Value, array: Array) -> bool:
        return holds_one_sample(port, array) or bool(self.audio and array.ndim == 1 and array.size > port.type.size)

    def _only_port(self, path: Path) -> Value:
        if len(self.graph.inputs) != 1:
            raise TinyccError(f"{path} cannot feed {len(self.graph.inputs)} inputs; give an .npz with x0, x1 and so on")
        return self.graph.inputs[0]

    def _sample(self, name: str, row: int, arrays: Sequence[Array]) -> list[Array]:
        for array in arrays:
            _check_finite(name, row, array[None])
        return [self._real(name, port, array) for port, array in zip(self.graph.inputs, arrays, strict=True)]

    def _real(self, name: str, port: Value, array: Array) -> Array:
        type = port.type
        if self.audio and not holds_one_sample(port, array):
            array = self.audio.features(array[: self.audio.clip_samples])
        if not holds_one_sample(port, array):
            raise TinyccError(f"{name} gives samples of {list(array.shape)}, and input {port.name!r} is a {type}")
        array = array.reshape(type.shape)
        if self.scale is not None or self.offset is not None:
            array = array * _by_channel(self.scale, 1, port) + _by_channel(self.offset, 0, port)
        elif type.quant and array.dtype == type.dtype.numpy:
            return dequantize(array, type)
        converted = array.astype(np.float32 if type.quant else type.dtype.numpy)
        if converted.dtype.kind != "f" and not np.array_equal(converted, array):
            raise TinyccError(f"{name} holds numbers that input {port.name!r}, a {type}, cannot; convert them first")
        return np.asarray(converted)


def _by_channel(numbers: Array | None, default: float, port: Value) -> Array | float:
    if numbers is None:
        return default
    shape = port.type.shape
    if len(numbers) == 1 or len(numbers) == shape[-1]:
        return numbers
    if len(shape) == 4 and len(numbers) == shape[1]:
        return numbers.reshape(-1, 1, 1)
    raise TinyccError(f"--data-scale and --data-offset take one number, or one for each channel of {port.type}")


def _mapped(path: Path) -> Column:
    np.lib.format.open_memmap(path, "r")
    return partial(np.lib.format.open_memmap, path, "r")


def _check_size(name: str, size: int) -> None:
    if size > MOST_BYTES:
        limits = f"{MOST_BYTES >> 30} GB an array or {MOST_STREAMED_SAMPLES:,} streamed samples"
        raise TinyccError(f"{name} is past tinycc's limit of {limits}; give fewer samples")


def _check_finite(name: str, first_row: int, batch: Array) -> None:
    with np.errstate(over="ignore"):
        finite = np.isfinite(batch.astype(np.float32, copy=False)).reshape(len(batch), -1).all(axis=1)
    if not finite.all():
        raise TinyccError(f"sample {first_row + finite.argmin()} of {name} holds NaN or infinity; fix or remove it")


def _dataset(
    name: str, read: Callable[[int], list[Array]], count: int, labels: Array | None, names: tuple[str, ...] = ()
) -> Dataset:
    """Labels that are words are numbered in alphabetical order."""
    if not count:
        raise TinyccError(f"{name} holds no samples; give at least one, and a few hundred if you can")
    if labels is not None and labels.dtype.kind not in "biuf":
        try:
            labels = labels.astype(np.float64)
        except (ValueError, TypeError):
            words, labels = np.unique(labels.astype(str), return_inverse=True)
            names = tuple(words.tolist())
    return Dataset(name, read, np.arange(count), labels, names)
