"""Reads an HDF5 file in a child process, because the HDF5 library can crash or loop for ever on a damaged one."""

import faulthandler
import io
import pickle
import subprocess
import sys
import time
from collections.abc import Callable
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
OBJECTS = 20 * limits.OPERATORS
PATIENCE_SECONDS = 4
SLACK_SECONDS = 1
SLOWEST_BYTES_PER_SECOND = 10_000_000
DAMAGED = "the file's HDF5 data is damaged; save the model again"
STARTED = b"started"


@dataclass
class Contents:
    """Arrays by their path, and the texts of each group's attributes by (path, name). The root's path is empty."""

    arrays: dict[str, Array] = field(default_factory=dict)
    texts: dict[tuple[str, str], list[str]] = field(default_factory=dict)


class _Watchdog:
    """Ends the process if one step takes too long, so that only a stalled reader runs out of time."""

    def __init__(self) -> None:
        self._deadline = 0.0

    def allow(self, size: int) -> None:
        """Grant the time to read so many bytes."""
        seconds = PATIENCE_SECONDS + size / SLOWEST_BYTES_PER_SECOND
        # Each new deadline starts a thread, which takes longer than most steps do.
        if time.monotonic() + seconds > self._deadline:
            faulthandler.dump_traceback_later(seconds + SLACK_SECONDS, exit=True)
            self._deadline = time.monotonic() + seconds + SLACK_SECONDS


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
    allow = _Watchdog().allow
    allow(0)
    result: Contents | ModelError
    try:
        result = _contents(h5py.File(io.BytesIO(data)), allow)
    except ModelError as error:
        result = error
    faulthandler.cancel_dump_traceback_later()
    pickle.dump(result, output, pickle.HIGHEST_PROTOCOL)


def _contents(file: Any, allow: Callable[[int], None]) -> Contents:
    """`allow` is told of each step, and of how many bytes it reads."""
    import h5py

    links: dict[str, int] = {}

    def note(path: bytes, link: Any) -> None:
        allow(0)
        links[path.decode()] = link.type

    file.id.links.visit(note, info=True)
    limits.check_limit("the number of objects in the file", len(links), OBJECTS)
    contents, sizes = Contents(texts=_texts("", file)), {}
    for path, link_type in links.items():
        allow(0)
        require(link_type == h5py.h5l.TYPE_HARD, _outside(path))
        item = file[path]
        if isinstance(item, h5py.Dataset):
            require(not (item.external or item.is_virtual), _outside(path))
            limits.check_limit(f"the size in bytes of {path!r}", item.nbytes, limits.TENSOR_BYTES)
            if not path.startswith(OPTIMIZER_GROUPS):
                require(item.dtype.kind in "fiub", f"{path!r} does not hold plain numbers; save the model in float32")
                sizes[path] = item.nbytes
        else:
            contents.texts |= _texts(path, item)
    limits.check_limit("the weights' size in bytes", sum(sizes.values()), limits.UNPACKED_BYTES)
    for path, size in sizes.items():
        allow(size)
        contents.arrays[path] = np.asarray(file[path][()])
    return contents


def _texts(path: str, group: Any) -> dict[tuple[str, str], list[str]]:
    return {
        (path, name): [x.decode() if isinstance(x, bytes) else str(x) for x in np.array(group.attrs[name], object).flat]
        for name in group.attrs
        if name.startswith(ATTRIBUTES)
    }


def _outside(path: str) -> str:
    return f"{path!r} is a link to data elsewhere, which tinycc does not follow; save the model again as one file"
