"""The golden file: JSON with a version and a checksum, one line for each port and layer."""

import base64
import hashlib
import json
import math
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, TypeVar, get_args

import numpy as np

from tinycc.compiler.types import Array, DType
from tinycc.errors import TinyccError
from tinycc.output_files import write_file

FORMAT, VERSION = "tinycc golden", 1
LARGEST_FILE = 256 << 20
SUMS = 8

Record = TypeVar("Record", "LayerRecord", "Sizes")


@dataclass(frozen=True)
class LayerRecord:
    name: str
    occurrence: int
    """Among the tensors of that name."""
    elements: int
    hash: str
    """Empty for floats."""
    sums: list[float]
    """`SUMS` of them, or none if the tensor must be exact."""

    def __post_init__(self) -> None:
        if len(self.sums) not in (0, SUMS) or not all(type(x) is float and math.isfinite(x) for x in self.sums):
            raise ValueError(f"layer {self.name!r} must have {SUMS} finite sums")


@dataclass(frozen=True)
class Sizes:
    target: str
    ram_bytes: int
    """The arena and any slow memory."""
    flash_bytes: int
    cycles: int | None
    """Modelled, or instructions where there is no model. None where there is no emulator."""

    def __post_init__(self) -> None:
        if not all(0 <= (amount or 0) < 1 << 63 for amount in (self.ram_bytes, self.flash_bytes, self.cycles)):
            raise ValueError("a size is out of range")


@dataclass(frozen=True, eq=False)
class Golden:
    """Inputs and outputs have a first axis of samples, which are fed in sequence from the initial state."""

    inputs: list[Array]
    outputs: list[Array]
    layers: list[LayerRecord]
    sizes: Sizes

    @property
    def samples(self) -> list[tuple[Array, ...]]:
        return [tuple(array[index] for array in self.inputs) for index in range(len(self.outputs[0]))]

    def __str__(self) -> str:
        return f"{len(self.samples)} samples and {len(self.layers)} layers, recorded on {self.sizes.target}"


def check_sample_bytes(count: int) -> None:
    """Before any are made or run. Base64 writes four letters for three bytes."""
    _check_size(count * 4 // 3)


def write_golden(path: Path, golden: Golden) -> None:
    document: dict[str, Any] = {
        "format": FORMAT,
        "version": VERSION,
        "sizes": asdict(golden.sizes),
        "layers": list(map(asdict, golden.layers)),
        "inputs": list(map(_encode, golden.inputs)),
        "outputs": list(map(_encode, golden.outputs)),
    }
    document["checksum"] = checksum(document)
    text = "{\n" + ",\n".join(f' "{key}": {_lines(value)}' for key, value in document.items()) + "\n}\n"
    _check_size(len(text))
    if _is_another_kind_of_file(path):
        raise TinyccError(f"{path} is there already and is not a golden file; move it away or give another name")
    write_file(path, text.encode())


def read_golden(path: Path) -> Golden:
    try:
        if path.stat().st_size > LARGEST_FILE or not path.is_file():
            raise ValueError(f"it is not a file of at most {LARGEST_FILE >> 20} MB")
        document = json.loads(path.read_bytes())
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise ValueError("it is some other JSON")
        if _field(document, "version", int) > VERSION:
            raise TinyccError(f"{path} is a golden file of a version after {VERSION}; upgrade tinycc")
        if document.get("checksum") != checksum(document):
            raise ValueError("its checksum is wrong")
        return _parse(document)
    except OSError as error:
        raise TinyccError(f"cannot read {path}: {error.strerror or error}; `tinycc golden record` makes one") from None
    except (ValueError, RecursionError) as error:
        raise TinyccError(
            f"{path} is damaged or is not a golden file ({error}); restore it, or run `tinycc golden record`"
        ) from None


def checksum(document: dict[str, Any]) -> str:
    """Of the contents, so that line ends and a formatter do no harm."""
    contents = {key: value for key, value in document.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(contents, sort_keys=True).encode()).hexdigest()[:16]


def _is_another_kind_of_file(path: Path) -> bool:
    """A golden file that is damaged, or was saved with its keys in another order, still names its format."""
    with suppress(OSError):
        if path.is_file() and (size := path.stat().st_size):
            return size > LARGEST_FILE or f'"{FORMAT}"'.encode() not in path.read_bytes()
    return False


def _check_size(size: int) -> None:
    if size > LARGEST_FILE:
        raise TinyccError(f"a golden file may take {LARGEST_FILE >> 20} MB; record fewer samples")


def _parse(document: dict[str, Any]) -> Golden:
    inputs, outputs = (list(map(_decode, _field(document, key, list))) for key in ("inputs", "outputs"))
    if not outputs or len({len(array) for array in (*inputs, *outputs)}) != 1:
        raise ValueError("its ports do not hold the same samples")
    layers = [_record(LayerRecord, entry) for entry in _field(document, "layers", list)]
    return Golden(inputs, outputs, layers, _record(Sizes, document.get("sizes")))


def _record(kind: type[Record], entry: object) -> Record:
    def types(annotation: Any) -> tuple[type, ...]:
        return (list,) if annotation == list[float] else get_args(annotation) or (annotation,)

    return kind(*(_field(entry, field.name, *types(field.type)) for field in fields(kind)))


def _field(entry: object, key: str, *types: type) -> Any:
    if not isinstance(entry, dict) or key not in entry or type(entry[key]) not in types:
        raise ValueError(f"{key!r} is missing or of the wrong kind")
    return entry[key]


def _encode(array: Array) -> dict[str, Any]:
    data = base64.b64encode(array.astype(array.dtype.newbyteorder("<")).tobytes())
    return {"dtype": array.dtype.name, "shape": array.shape, "base64": data.decode()}


def _decode(entry: object) -> Array:
    dtype, shape = DType(_field(entry, "dtype", str)).numpy, _field(entry, "shape", list)
    if not shape or not all(type(length) is int and 0 < length < LARGEST_FILE for length in shape):
        raise ValueError("a port has a bad shape")
    data = base64.b64decode(_field(entry, "base64", str), validate=True)
    return np.frombuffer(data, dtype.newbyteorder("<")).astype(dtype).reshape(shape)


def _lines(value: object) -> str:
    if isinstance(value, list):
        return "[" + ",".join(f"\n  {json.dumps(entry)}" for entry in value) + "\n ]"
    return json.dumps(value)
