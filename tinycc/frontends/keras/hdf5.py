"""Reads an HDF5 file in a child process, because the HDF5 library can crash or loop for ever on a damaged one."""

import faulthandler
import io
import pickle
import subprocess
import sys
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tinycc.compiler import limits
from tinycc.compiler.operators.base import require
from tinycc.compiler.types import Array
from tinycc.errors import ModelError, ToolError

SIGNATURE = b"\x89HDF\r\n\x1a\n"
ATTRIBUTES = ("model_config", "keras_version", "weight_names")
OPTIMIZER_GROUPS = ("optimizer/", "optimizer_weights/")
PATIENCE_SECONDS = 5
SLOWEST_BYTES_PER_SECOND = 2_000_000
DAMAGED = "the file's HDF5 data is damaged; save the model again"
STARTED = b"started"


@dataclass
class Contents:
    """Arrays by their path, and the texts of each group's attributes by (path, name). The root's path is empty."""

    arrays: dict[str, Array] = field(default_factory=dict)
    texts: dict[tuple[str, str], list[str]] = field(default_factory=dict)


def read(data: bytes) -> Contents:
    program = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
    command = [sys.executable, "-c", program, *map(str, sys.path)]
    child = subprocess.run(command, input=data, capture_output=True, check=False)
    if not child.stdout.startswith(STARTED):
        raise ToolError(f"cannot start h5py to read the model; reinstall it\n{child.stderr.decode(errors='replace')}")
    require(child.returncode == 0, DAMAGED)
    result: Contents | ModelError = pickle.loads(memoryview(child.stdout)[len(STARTED) :])
    if isinstance(result, ModelError):
        raise result
    return result


def serve() -> None:
    """The child: a file's bytes in, and its pickled contents or refusal out."""
    import h5py

    data, output = sys.stdin.buffer.read(), sys.stdout.buffer
    output.write(STARTED)
    output.flush()
    faulthandler.dump_traceback_later(PATIENCE_SECONDS + len(data) / SLOWEST_BYTES_PER_SECOND, exit=True)
    result: Contents | ModelError
    try:
        result = _contents(h5py.File(io.BytesIO(data)))
    except ModelError as error:
        result = error
    pickle.dump(result, output, pickle.HIGHEST_PROTOCOL)


def _contents(file: Any) -> Contents:
    import h5py

    links: dict[str, Any] = {}
    file.visititems_links(links.__setitem__)
    items = {"": file}
    for path, link in links.items():
        require(isinstance(link, h5py.HardLink), _outside(path))
        items[path] = file[path]
    datasets = {path: item for path, item in items.items() if isinstance(item, h5py.Dataset)}
    for path, dataset in datasets.items():
        require(not (dataset.external or dataset.is_virtual), _outside(path))
        limits.check_limit(f"the size in bytes of {path!r}", dataset.nbytes, limits.TENSOR_BYTES)
    weights = {path: dataset for path, dataset in datasets.items() if not path.startswith(OPTIMIZER_GROUPS)}
    limits.check_limit("the weights' size in bytes", sum(x.nbytes for x in weights.values()), limits.UNPACKED_BYTES)

    contents = Contents()
    for path, dataset in weights.items():
        require(dataset.dtype.kind in "fiub", f"{path!r} does not hold plain numbers; save the model in float32")
        contents.arrays[path] = np.asarray(dataset[()])
    for path, item in items.items():
        for name in item.attrs:
            if name.startswith(ATTRIBUTES):
                texts = np.ravel(np.asarray(item.attrs[name], object))
                contents.texts[path, name] = [x.decode() if isinstance(x, bytes) else str(x) for x in texts]
    return contents


def _outside(path: str) -> str:
    return f"{path!r} is a link to data elsewhere, which tinycc does not follow; save the model again as one file"
