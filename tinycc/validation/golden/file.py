"""The golden file: JSON with a version and a checksum, one line for each port and layer."""

import base64
import hashlib
import json
import sys
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta

from tinycc.compiler.types import Array, DType
from tinycc.errors import TinyccError
from tinycc.output_files import write_file

FORMAT, VERSION = "tinycc golden", 1
LARGEST_FILE = 256 << 20
SUMS = 8

Amount = Annotated[int, Meta(ge=0, le=sys.maxsize)]
Finite = Annotated[float, Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
Length = Annotated[int, Meta(gt=0, lt=LARGEST_FILE)]


@dataclass(frozen=True)
class LayerRecord:
    name: str
    occurrence: int
    """Among the tensors of that name."""
    elements: int
    hash: str
    """Empty for floats."""
    sums: list[Finite]
    """`SUMS` of them, or none if the tensor must be exact."""

    def __post_init__(self) -> None:
        if len(self.sums) not in (0, SUMS):
            raise ValueError(f"layer {self.name!r} must have {SUMS} sums")


@dataclass(frozen=True)
class Sizes:
    target: str
    ram_bytes: Amount
    """The arena and any slow memory."""
    flash_bytes: Amount
    cycles: Amount | None
    """Modelled on Cortex-M, and otherwise instructions. None where there is no emulator."""
    cycles_with_flash: Amount | None = None
    """Where the flash and its cache are simulated. Growth is judged by this if the file has it."""


@dataclass(frozen=True)
class _StoredPort:
    dtype: DType
    shape: Annotated[list[Length], Meta(min_length=1)]
    base64: bytes

    def array(self) -> Array:
        dtype = self.dtype.numpy
        return np.frombuffer(self.base64, dtype.newbyteorder("<")).astype(dtype).reshape(self.shape)


@dataclass(frozen=True)
class _StoredGolden:
    sizes: Sizes
    layers: list[LayerRecord]
    inputs: list[_StoredPort]
    outputs: Annotated[list[_StoredPort], Meta(min_length=1)]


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
        if msgspec.convert(document.get("version"), int) > VERSION:
            raise TinyccError(f"{path} is a golden file of a version after {VERSION}; upgrade tinycc")
        if document.get("checksum") != checksum(document):
            raise ValueError("its checksum is wrong")
        return _parse(document)
    except OSError as error:
        raise TinyccError(f"cannot read {path}: {error.strerror or error}; `tinycc golden record` makes one") from None
    except (msgspec.ValidationError, ValueError, RecursionError) as error:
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
    stored = msgspec.convert(document, _StoredGolden)
    inputs, outputs = [port.array() for port in stored.inputs], [port.array() for port in stored.outputs]
    if len({len(array) for array in (*inputs, *outputs)}) != 1:
        raise ValueError("its ports do not hold the same samples")
    return Golden(inputs, outputs, stored.layers, stored.sizes)


def _encode(array: Array) -> dict[str, Any]:
    data = base64.b64encode(array.astype(array.dtype.newbyteorder("<")).tobytes())
    return {"dtype": array.dtype.name, "shape": array.shape, "base64": data.decode()}


def _lines(value: object) -> str:
    if isinstance(value, list):
        return "[" + ",".join(f"\n  {json.dumps(entry)}" for entry in value) + "\n ]"
    return json.dumps(value)
