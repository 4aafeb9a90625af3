"""Compiles TFLite, Keras and ONNX models to static C for microcontrollers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tinycc.errors import BudgetError, ModelError, TinyccError, ToolError

if TYPE_CHECKING:
    from tinycc.api import (
        bench,
        build,
        compile,
        evaluate,
        explore,
        golden_check,
        golden_record,
        inspect,
        list_targets,
        run,
        verify,
    )
    from tinycc.compiled import CompiledModel

__all__ = [
    "BudgetError",
    "CompiledModel",
    "ModelError",
    "TinyccError",
    "ToolError",
    "bench",
    "build",
    "compile",
    "evaluate",
    "explore",
    "golden_check",
    "golden_record",
    "inspect",
    "list_targets",
    "run",
    "verify",
]


def __getattr__(name: str) -> Any:
    # The API loads NumPy and the whole compiler, which `tinycc --help` should not wait for.
    if name in __all__:
        return getattr(import_module("tinycc.api"), name)
    if name == "__version__":
        return import_module("importlib.metadata").version("tinycc-mcu")
    raise AttributeError(f"module 'tinycc' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*__all__, *globals()})
