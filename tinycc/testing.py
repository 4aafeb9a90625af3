"""Helpers for users' own tests, under pytest or unittest."""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from numpy.typing import ArrayLike

from tinycc import api
from tinycc.errors import TinyccError
from tinycc.options import Model, PathLike

UPDATE = "TINYCC_UPDATE_GOLDEN"


def assert_golden(
    model: Model,
    file: PathLike,
    target: PathLike = "host",
    *,
    inputs: Sequence[ArrayLike] = (),
    **options: Any,
) -> None:
    """Fail, naming the first layer that moved, unless `tinycc.golden_check` passes with these options.

    With TINYCC_UPDATE_GOLDEN=1 in the environment, a file that is missing or fails is recorded again, on `inputs`
    if there are any.
    """
    __tracebackhide__ = True
    limits = {name: options.pop(name) for name in api.GOLDEN_LIMITS if name in options}
    net = api.compile(model, target, **options)
    if os.environ.get(UPDATE) == "1":
        with suppress(TinyccError):
            if net.golden_check(file, **limits):
                return
        net.golden_record(file, *inputs)
    if not (result := net.golden_check(file, **limits)):
        raise AssertionError(f"{file} on {net.target.name}:\n{result}\nIf that is intended, run again with {UPDATE}=1")
