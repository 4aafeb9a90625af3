"""The Python API. The command line is a thin layer over it, with the same verbs and option names."""

import reprlib
from collections.abc import Callable, Collection, Iterable, Sequence
from difflib import get_close_matches
from inspect import signature
from typing import TYPE_CHECKING, Any, ParamSpec

from numpy.typing import ArrayLike

from tinycc import exploration
from tinycc.arguments import TEXTS, as_path
from tinycc.compilation import Compilation
from tinycc.compiled import CompiledModel
from tinycc.compiler.types import Array
from tinycc.data.reader import Data
from tinycc.errors import TinyccError
from tinycc.options import Model, Options, PathLike
from tinycc.targets.registry import all_targets
from tinycc.targets.target import Target
from tinycc.validation import golden
from tinycc.validation.application import Application
from tinycc.validation.bench import Benchmark
from tinycc.validation.golden.file import Golden
from tinycc.validation.verify import Verification

if TYPE_CHECKING:
    from tinycc.validation.accuracy import Evaluation

GOLDEN_LIMITS = ("tolerance", "max_ram_growth", "max_flash_growth", "max_cycle_growth")
NOT_KEYWORDS = {
    "output": "call write(folder) on the result",
    "report": "call write(folder, report=True) on the result",
    "export_onnx": "call export_onnx(path) on the result",
    "save_ir": "call save_ir(path) on the result",
    "no_build_files": "give build_files=False",
}
"""What to do in Python for these options of the command."""
Fields = ParamSpec("Fields")


def _compiler(options: Callable[Fields, Options]) -> Callable[Fields, CompiledModel]:
    """A function whose parameters are the fields of `Options`, to type checkers and to `help` as well."""

    def compile(*arguments: Fields.args, **keywords: Fields.kwargs) -> CompiledModel:
        """Compile a model in memory. docs/cli.md describes the options."""
        _check_keywords(keywords, signature(options).parameters)
        return CompiledModel(Compilation(options(*arguments, **keywords)))

    compile.__signature__ = signature(options).replace(return_annotation=CompiledModel)  # type: ignore[attr-defined]
    return compile


def _check_keywords(given: Collection[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            guesses = [f"did you mean {guess}?" for guess in get_close_matches(name, known, 1)]
            way_out = NOT_KEYWORDS.get(name) or "".join(guesses) or "help(tinycc.compile) lists them"
            raise TinyccError(f"there is no option {name!r}; {way_out}")


compile = _compiler(Options)


def inspect(model: Model, target: PathLike = "host", **options: Any) -> dict[str, Any]:
    """The ports, layers, shapes and estimated costs: the contents of report.json."""
    return compile(model, target, **options).report


def run(model: Model, *inputs: ArrayLike, target: PathLike = "host", **options: Any) -> Array | list[Array]:
    return compile(model, target, **options).run(*inputs)


def verify(model: Model, target: PathLike = "host", *, samples: int = 4, seed: int = 0, **options: Any) -> Verification:
    return compile(model, target, **options).verify(samples=samples, seed=seed)


def evaluate(model: Model, data: Data, target: PathLike = "host", **options: Any) -> "Evaluation":
    """The generated code against the original model. `compile(..., data=data)` keeps the compiled model too."""
    if not (evaluation := compile(model, target, data=data, **options).evaluation):
        raise TinyccError("evaluate needs samples to measure on: give data")
    return evaluation


def bench(model: Model, target: PathLike, **options: Any) -> Benchmark:
    return compile(model, target, **options).bench()


def explore(model: Model, target: PathLike = "host", **options: Any) -> exploration.Front:
    """The builds that no other beats on RAM, flash and time at once, and with `data` on accuracy too."""
    _check_keywords(options, signature(Options).parameters)
    return exploration.explore(Options(model, target, **options))


def golden_record(
    model: Model, file: PathLike, *inputs: ArrayLike, samples: int | None = None, seed: int = 0, **options: Any
) -> Golden:
    return compile(model, **options).golden_record(file, *inputs, samples=samples, seed=seed)


def golden_check(model: Model, file: PathLike, target: PathLike = "host", **options: Any) -> golden.GoldenCheck:
    limits = {name: options.pop(name) for name in GOLDEN_LIMITS if name in options}
    return compile(model, target, **options).golden_check(file, **limits)


def build(
    sources: PathLike | Sequence[PathLike], *models: CompiledModel, flags: Sequence[str] = ("-O2",)
) -> Application:
    """Link your own C, which has `int main(void)`, with models compiled for one target. See docs/applications.md."""
    files = sources if isinstance(sources, Iterable) and not isinstance(sources, str) else [sources]
    paths = [as_path("build's first argument", file) for file in files]
    for model in models:
        if not isinstance(model, CompiledModel):
            raise TinyccError(f"build takes what tinycc.compile returns, after the C files, not {reprlib.repr(model)}")
    TEXTS.check("flags", flags)
    return Application(paths, [model.sources for model in models], flags)


def list_targets() -> list[Target]:
    return all_targets()
