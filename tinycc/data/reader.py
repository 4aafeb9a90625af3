"""Reads DATA, as users keep it, into a `Dataset` for a model."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from tinycc.audio import AudioSpec
from tinycc.compiler import limits
from tinycc.compiler.graph import Graph, Value
from tinycc.compiler.types import Array
from tinycc.data.array_files import StoredArray, check_size, input_keys, open_arrays
from tinycc.data.conversion import Preprocessing, check_finite
from tinycc.data.dataset import Dataset, is_streaming, real
from tinycc.data.folders import files_by_class, is_sound
from tinycc.data.heads import class_axis
from tinycc.data.ranges import check_ranges
from tinycc.data.samples import random_samples
from tinycc.data.sounds import Sounds
from tinycc.data.tables import Layout, read_csv
from tinycc.data.windows import Windows
from tinycc.errors import TinyccError
from tinycc.vision.annotations import annotation_file, checked_boxes, true_boxes
from tinycc.vision.feed import Feed, Region
from tinycc.vision.pictures import read_image

Data = Any
"""A path; an array; a tuple or a mapping of `x` and `y`; or an iterable of samples or batches in those forms."""
Item = TypeVar("Item")
Column = Callable[[], Array]
"""Opens the samples of one input. A mapped file is opened anew each time, so that what was read does not pile up."""

MOST_BYTES = 4 << 30
MOST_SAMPLES = 20_000_000
MOST_STREAMED_SAMPLES = 2_000_000
CHUNK_BYTES = 8 << 20
LABEL_KEYS = ("y", "Y", "labels", "label")


def parse_numbers(option: str, given: ArrayLike | None) -> Array | None:
    """A number, or one for each channel. As text they have commas between them, and may be fractions such as 1/255."""
    if given is None:
        return None
    try:
        numbers = list(map(_parse_fraction, given.split(","))) if isinstance(given, str) else given
        with np.errstate(over="ignore"):
            return np.asarray_chkfinite(numbers, np.float32).reshape(-1)
    except (ValueError, TypeError, ZeroDivisionError, OverflowError):
        raise TinyccError(f"{option} takes numbers such as 0.5 or 1/255, not {given!r}") from None


def _parse_fraction(text: str) -> float:
    numerator, slash, denominator = text.partition("/")
    return float(numerator) / float(denominator) if slash else float(text)


def random_data(graph: Graph, count: int) -> Dataset:
    def read(row: int) -> list[Array]:
        return real(random_samples(graph.inputs, 1, row)[0], graph.inputs)

    return Dataset("random numbers", read, np.arange(count))


class DataReader:
    """The model gets `x * scale + offset`. With neither, integers of a quantized port's own type are stored values."""

    def __init__(
        self,
        graph: Graph,
        scale: Array | None = None,
        offset: Array | None = None,
        audio: AudioSpec | None = None,
        layout: Layout | None = None,
        camera: Feed | None = None,
        has_boxes: bool = False,
    ) -> None:
        self._camera, self._has_boxes = camera, has_boxes
        self.graph, self._preprocessing = graph, Preprocessing(graph.inputs, scale, offset, audio)
        self._layout, self._has_read_table = layout or Layout(), False
        self._sounds: Sounds | None = None

    @property
    def real_integers(self) -> set[tuple[int, str]]:
        return self._preprocessing.real_integers

    def read(self, data: Data, name: str) -> Dataset:
        """`name` stands for data that is not a file in messages."""
        dataset = self._of_any(data, name)
        check_ranges(self.graph, dataset)
        if self._has_boxes and (labels := dataset.labels) is not None:
            return replace(dataset, labels=None, true_boxes=lambda row: checked_boxes(labels[row], dataset.name))
        return dataset

    def check_layout_was_used(self) -> None:
        if self._has_read_table:
            return
        if self._layout.columns is not None or self._layout.label is not None:
            raise TinyccError("--data-columns and --data-label do nothing without a .csv file; leave them out")
        if self._layout.hop and not self._sounds:
            raise TinyccError("--data-hop does nothing without a .csv file or a folder of sounds; leave it out")

    def _of_any(self, data: Data, name: str) -> Dataset:
        if isinstance(data, str | os.PathLike):
            try:
                return self._of_path(Path(data))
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

    def _of_path(self, path: Path) -> Dataset:
        if path.is_dir():
            return self._of_folder(path)
        size = path.stat().st_size
        if path.suffix.lower() in (".csv", ".tsv"):
            check_size(f"the size in bytes of {path}", size, MOST_BYTES)
            return self._of_table(path)
        if path.suffix.lower() not in (".npy", ".npz"):
            raise TinyccError(f"{path} is not data that tinycc reads; give .npz, .npy, .csv or a folder")
        # A lone array is mapped where it lies, so it may be of any size.
        with open_arrays(path, MOST_BYTES if path.suffix.lower() == ".npz" else sys.maxsize) as stored:
            if isinstance(stored, StoredArray):
                stored.outline()
                return self._of_columns(str(path), [_mapped(path)], None)
            return self._of_archive(str(path), stored)

    def _of_table(self, path: Path) -> Dataset:
        self._has_read_table = True
        windows = Windows(self._only_port(path), self._layout.hop, self.graph)
        return self._of_stream(str(path), read_csv(path, self._layout, windows))

    def _of_archive(self, name: str, archive: Mapping[str, StoredArray]) -> Dataset:
        """Arrays are unpacked only once their headers show that they fit the model."""
        inputs = [archive[key] for key in input_keys(archive, self.graph.inputs, name)]
        labels, classes = _labels_in(archive), archive.get("classes")
        self._count(name, [array.outline() for array in inputs], labels.outline() if labels else None)
        columns = [_mapped(array.copy_to(self._new_file())) for array in inputs]
        given = _mapped(labels.copy_to(self._new_file()))() if labels else None
        names: tuple[str, ...] = ()
        if classes and classes.outline().shape == (class_axis(self.graph),):
            check_size(f"the size in bytes of {classes.name}", classes.size, limits.TENSOR_BYTES)
            names = tuple(_as_text(classes.load()).tolist())
        return self._of_columns(name, columns, given, names)

    def _of_folder(self, folder: Path) -> Dataset:
        port, (files, labels) = self._only_port(folder), files_by_class(folder)
        audio, hop, recordings = self._preprocessing.audio, self._layout.hop, None
        if is_sound(files[0]):
            streams = is_streaming(self.graph)
            if audio and streams:
                hop = hop or audio.frames * audio.step * audio.factor
            self._sounds = sounds = self._sounds or Sounds(port, audio, hop)
            starts = list(map(sounds.starts, files))
            counts = list(map(len, starts))
            check_size(f"the number of samples in {folder}", sum(counts), MOST_STREAMED_SAMPLES)
            recordings = np.arange(len(files)).repeat(counts) if streams else None
            clips = [(file, start) for file, in_file in zip(files, starts, strict=True) for start in in_file]
            files, labels = [file for file, _ in clips], None if labels is None else labels.repeat(counts)

        def read(row: int) -> list[Array]:
            if self._camera and not is_sound(files[row]):
                return [self._camera.of_picture(files[row])]
            media = sounds.read(*clips[row]) if is_sound(files[row]) else read_image(files[row], port)
            return self._preprocessing.sample(str(files[row]), row, [media])

        def boxes(row: int) -> Array:
            return true_boxes(files[row], self._camera.seen(files[row]) if self._camera else Region())

        dataset = _dataset(str(folder), read, len(files), None if self._has_boxes else labels)
        dataset = replace(dataset, recordings=recordings)
        return replace(dataset, true_boxes=boxes) if self._has_boxes and any(map(annotation_file, files)) else dataset

    def _of_columns(
        self, name: str, columns: list[Column], labels: Array | None, names: tuple[str, ...] = ()
    ) -> Dataset:
        arrays = [column() for column in columns]
        count = self._count(name, arrays, labels)
        if self._preprocessing.is_one_sample(arrays):
            columns = [partial(np.asarray, array[None]) for array in arrays]
        for column, array in zip(columns, arrays, strict=True):
            if array.dtype.kind == "f" and count:
                step = max(CHUNK_BYTES * count // array.nbytes, 1)
                for start in range(0, count, step):
                    check_finite(name, start, column()[start : start + step])

        def read(row: int) -> list[Array]:
            return self._preprocessing.sample(name, row, [column()[row] for column in columns])

        return _dataset(name, read, count, labels, names)

    def _count(self, name: str, arrays: Sequence[Array], labels: Array | None) -> int:
        batch = [array[None] for array in arrays] if self._preprocessing.is_one_sample(arrays) else arrays
        count = self._preprocessing.count(name, batch, labels)
        check_size(f"the number of samples in {name}", count, MOST_SAMPLES)
        if labels is not None and labels.dtype.kind not in "biuf":
            check_size(f"the size in bytes of the labels in {name}", labels.nbytes, limits.TENSOR_BYTES)
        return count

    def _of_stream(self, name: str, items: Iterable[Data]) -> Dataset:
        """Samples are kept in a file as the model takes them."""
        types = [port.type for port in self.graph.inputs]
        record = np.dtype([("", np.float32 if type.quant else type.dtype.numpy, type.shape) for type in types])
        path, labels, count = self._new_file(), list[Array](), 0
        with path.open("wb") as file:
            for item in items:
                arrays, given = self._as_batch(item, name)
                rows = self._preprocessing.count(name, arrays, given)
                check_size(f"the number of samples in {name}", count + rows, MOST_STREAMED_SAMPLES)
                check_size(f"the size in bytes of {name}", (count + rows) * record.itemsize, MOST_BYTES)
                for row in range(rows):
                    sample = self._preprocessing.sample(name, count + row, [array[row] for array in arrays])
                    file.writelines(array.tobytes() for array in sample)
                if given is not None and rows:
                    labels.append(given.reshape(rows, -1))
                count += rows
        if labels and (sum(map(len, labels)) < count or len({label.shape[1] for label in labels}) > 1):
            raise TinyccError(f"the samples of {name} differ in their number of labels; label them all alike")
        read = partial(self._streamed_sample, path, record)
        return _dataset(name, read, count, np.concatenate(labels) if labels else None)

    def _streamed_sample(self, path: Path, record: np.dtype[Any], row: int) -> list[Array]:
        return [np.asarray(field) for field in np.fromfile(path, record, 1, offset=int(row) * record.itemsize)[0]]

    def _as_batch(self, item: Data, name: str) -> tuple[list[Array], Array | None]:
        arrays, labels = self._split(item, name)
        if not self._preprocessing.is_one_sample(arrays):
            return arrays, labels
        return [array[None] for array in arrays], None if labels is None else labels.reshape(1, -1)

    def _split(self, item: Data, name: str) -> tuple[list[Array], Array | None]:
        """An array for each input, and the labels."""
        x, labels = item if isinstance(item, tuple) and len(item) == 2 else (item, None)
        if isinstance(x, Mapping):
            inputs = [x[key] for key in input_keys(x, self.graph.inputs, name)]
            labels = _labels_in(x) if labels is None else labels
        else:
            inputs = list(x) if len(self.graph.inputs) > 1 and isinstance(x, list | tuple) else [x]
        try:
            return [np.asarray(array) for array in inputs], None if labels is None else np.asarray(labels)
        except ValueError:
            raise TinyccError(f"the samples of {name} differ in shape; give them all one") from None

    def _only_port(self, path: Path) -> Value:
        if len(self.graph.inputs) != 1:
            raise TinyccError(f"{path} cannot feed {len(self.graph.inputs)} inputs; give an .npz with x0, x1 and so on")
        return self.graph.inputs[0]


def _labels_in(arrays: Mapping[str, Item]) -> Item | None:
    return next((arrays[key] for key in LABEL_KEYS if key in arrays), None)


def _as_text(words: Array) -> Array:
    return np.strings.decode(words, "utf-8", "replace") if words.dtype.kind == "S" else words.astype(str)


def _mapped(path: Path) -> Column:
    return partial(np.lib.format.open_memmap, path, "r")


def _dataset(
    name: str, read: Callable[[int], list[Array]], count: int, labels: Array | None, names: tuple[str, ...] = ()
) -> Dataset:
    """Labels that are words are numbered in the order of `names`, or else of the alphabet."""
    if not count:
        raise TinyccError(f"{name} holds no samples; give at least one, and a few hundred if you can")
    if labels is not None:
        labels = labels.reshape(count, *labels.shape[1:])
    if labels is not None and labels.dtype.kind not in "biuf":
        if labels.dtype.kind not in "OSU":
            raise TinyccError(f"the labels of {name} are {labels.dtype}; give numbers or words")
        try:
            labels = labels.astype(np.float64)
        except (ValueError, TypeError):
            words, labels = np.unique(_as_text(labels), return_inverse=True)
            names = names or tuple(words.tolist())
            numbers = {word: number for number, word in enumerate(names)}
            if unknown := set(words.tolist()).difference(numbers):
                raise TinyccError(f"{name} has the label {min(unknown)!r}, and `classes` lacks it; add it") from None
            labels = np.array([numbers[word] for word in words])[labels]
    return Dataset(name, read, np.arange(count), labels, names)
