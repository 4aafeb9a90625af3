"""The model argument and the options of `tinycc.compile`, which every command that takes a model shares."""

from collections.abc import Callable
from dataclasses import Field, fields
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from tinycc.cli.progress import ProgressDisplay
from tinycc.errors import TinyccError
from tinycc.options import Options, Usage
from tinycc.progress import Progress

InputFiles = Annotated[
    list[Path] | None,
    Option("--input", "-i", help="A picture, a .npy or .bin file for each input, or one .npz. By default, random."),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Seed = Annotated[int, Option(min=0, help="The seed of the random inputs.")]
ModelFile = Annotated[Path, Argument(help="A .tflite, .keras, .h5, .onnx or .tir file.", readable=False)]
SavedIr = Annotated[Path | None, Option(metavar="FILE.tir", help="Save the model as compressed.")]
SHORT_NAMES = {"target": ["-t"]}


def takes_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's first parameter, the `Options`, by the argument and options that make them."""
    return _with_model_parameters(command, lambda own, **given: command(_options(given), **own))


def takes_model(command: Callable[..., None]) -> Callable[..., None]:
    """The same for a command whose first parameter is the compiled model."""

    def run(own: dict[str, Any], save_ir: Path | None, **given: Any) -> None:
        from tinycc.compilation import Compilation
        from tinycc.compiled import CompiledModel
        from tinycc.vision.pictures import is_picture

        # A picture is a use for --data-scale too, which the options alone would refuse.
        scaling = []
        if any(map(is_picture, own.get("inputs") or ())):
            scaling = [given.pop(name) for name in ("data_scale", "data_offset")]
        with ProgressDisplay() as progress:
            net = CompiledModel(Compilation(_options(given, progress), pixel_scaling=scaling))
        if save_ir:
            net.save_ir(save_ir)
        command(net, **own)

    save_ir = Parameter("save_ir", Parameter.KEYWORD_ONLY, annotation=SavedIr, default=None)
    return _with_model_parameters(command, run, save_ir)


def _with_model_parameters(
    command: Callable[..., None], run: Callable[..., None], *more: Parameter
) -> Callable[..., None]:
    """`run` gets the command's own arguments as a dictionary, and then the others."""
    model = Parameter("model", Parameter.KEYWORD_ONLY, annotation=ModelFile)
    target, *shared = [_parameter(field) for field in fields(Options) if Usage in field.metadata]
    _, *own = (x.replace(kind=x.KEYWORD_ONLY) for x in signature(command).parameters.values())

    @wraps(command)
    def parsed(**arguments: Any) -> None:
        for_command = {x.name: arguments.pop(x.name) for x in own}
        run(for_command, **arguments)

    parameters = [model, target, *own, *shared, *more]
    parsed.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    parsed.__annotations__ = {x.name: x.annotation for x in parameters}
    return parsed


def _parameter(field: Field[Any]) -> Parameter:
    usage, name = field.metadata[Usage], field.name.replace("_", "-")
    names = [f"--{name}/--no-{name}" if field.default is True else f"--{name}", *SHORT_NAMES.get(name, ())]
    option = Option(field.default, *names, metavar=usage.metavar, help=usage.help)
    return Parameter(field.name, Parameter.KEYWORD_ONLY, default=option, annotation=usage.kind | None)


def _options(given: dict[str, Any], progress: Progress | None = None) -> Options:
    given["input_shape"] = _by_input("--input-shape", given["input_shape"], int)
    given["input_value"] = _by_input("--input-value", given["input_value"], float)
    return Options(**given, progress=progress)


def _by_input(option: str, entries: list[str] | None, number: Callable[[str], float]) -> dict[str, list[float]]:
    """Entries that name no input go to the inputs in order."""
    parsed = {}
    for position, entry in enumerate(entries or ()):
        key, _, numbers = entry.rpartition("=")
        try:
            parsed[key or str(position)] = [number(word) for word in numbers.strip("[]()").replace("x", ",").split(",")]
        except ValueError:
            raise TinyccError(f"{option} takes numbers with commas, such as NAME=1,512, not {entry!r}") from None
    return parsed
