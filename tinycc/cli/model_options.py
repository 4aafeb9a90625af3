"""The model argument and the options of `tinycc.compile`, which every command that takes a model shares."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from tinycc.cli.progress import ProgressDisplay
from tinycc.errors import TinyccError

if TYPE_CHECKING:
    from tinycc.compiled import CompiledModel

InputFiles = Annotated[
    list[Path] | None,
    Option("--input", "-i", help="A .npy or raw .bin file for each input, or one .npz. By default, random inputs."),
]
Seed = Annotated[int, Option(min=0, help="Of the random inputs.")]


def _flag(name: str, help: str) -> Any:
    return Option(name, help=help)


def _data(help: str) -> Any:
    return Option(metavar="DATA", help=help, readable=False)


def _compile(
    model: Annotated[Path, Argument(help="A .tflite, .keras, .h5, .onnx or .tir file.", readable=False)],
    target: Annotated[str, Option("--target", "-t", help="One of `tinycc targets`, or a board's .toml.")] = "host",
    name: Annotated[str | None, Option(help="The prefix of C symbols. By default, the file's name.")] = None,
    optimize: Annotated[str, Option(metavar="speed|ram|flash", help="What to make smallest.")] = "speed",
    ram: Annotated[str | None, Option(metavar="SIZE", help="The most RAM to use, such as 64K.")] = None,
    flash: Annotated[str | None, Option(metavar="SIZE", help="The most flash to use, such as 512K.")] = None,
    slow_ram: Annotated[str | None, Option(metavar="SIZE", help="A second memory for what does not fit.")] = None,
    stream_input: Annotated[bool, _flag("--stream-input", "Take the input row by row.")] = False,
    keep_input: Annotated[bool, _flag("--keep-input", "Leave the inputs untouched.")] = False,
    yielding: Annotated[bool, _flag("--yielding", "Add NAME_step, which runs a little at a time.")] = False,
    weights_section: Annotated[str | None, Option(metavar="SECTION", help="The weights' linker section.")] = None,
    weights_blob: Annotated[bool, _flag("--weights-blob", "Load the weights at run time.")] = False,
    audio: Annotated[
        str | None, Option(metavar="PRESET|FILE", help="Add audio features: mlperf-kws, kws-8khz or a TOML file.")
    ] = None,
    audio_rate: Annotated[int | None, Option(metavar="HZ", help="The microphone's rate, if it is higher.")] = None,
    self_test: Annotated[bool, _flag("--self-test", "Add NAME_self_test, which checks it on a board.")] = False,
    self_test_from: Annotated[Path | None, Option(metavar="FILE", help="The same, from a golden file.")] = None,
    build_files: Annotated[bool, Option(help="Add CMakeLists.txt and the other manifests.")] = True,
    quantize: Annotated[str | None, Option(metavar="int8|int16x8|int4|weights", help="Quantize the model.")] = None,
    calibration: Annotated[Path | None, _data("Typical inputs, for quantizing and pruning.")] = None,
    float_ports: Annotated[bool, _flag("--float-ports", "Keep inputs and outputs float when quantizing.")] = False,
    codebook: Annotated[int | None, Option(metavar="N", help="Share N values among each layer's weights.")] = None,
    prune: Annotated[float | None, Option(metavar="SHARE", help="The share of weights to remove, such as 0.8.")] = None,
    prune_pattern: Annotated[
        str, Option(metavar="unstructured|block|channels|N:M", help="Which weights go together.")
    ] = "unstructured",
    finetune: Annotated[Path | None, _data("Train on these after compressing. Needs TensorFlow.")] = None,
    epochs: Annotated[int | None, Option(help="Of fine-tuning. By default, by the amount of data.")] = None,
    learning_rate: Annotated[float, Option(help="Of fine-tuning, as a share of a typical weight.")] = 0.01,
    max_drop: Annotated[str | None, Option(metavar="1%", help="Find the smallest model within this loss.")] = None,
    data: Annotated[Path | None, _data("Measure the accuracy on these.")] = None,
    data_scale: Annotated[str | None, Option(metavar="S,..", help="Multiply all DATA, such as by 1/255.")] = None,
    data_offset: Annotated[str | None, Option(metavar="B,..", help="Then add this.")] = None,
    save_ir: Annotated[Path | None, Option(metavar="FILE.tir", help="Save the model as compressed.")] = None,
    input_shape: Annotated[
        list[str] | None, Option(metavar="[INPUT=]1,96,96,3", help="Fix an input's dynamic dimensions.")
    ] = None,
    input_value: Annotated[list[str] | None, Option(metavar="[INPUT=]V,..", help="Pin an input to a constant.")] = None,
    trust_model: Annotated[bool, _flag("--trust-model", "Let TensorFlow run code that the model holds.")] = False,
    skip_pass: Annotated[list[str] | None, Option(metavar="PASS", help="Leave out a pass.")] = None,
    dump_ir: Annotated[Path | None, Option(metavar="DIR", help="Write the IR after each pass.")] = None,
) -> "CompiledModel":
    arguments = dict(locals())
    from tinycc import api

    arguments["input_shape"] = _by_input("--input-shape", input_shape, int)
    arguments["input_value"] = _by_input("--input-value", input_value, float)
    arguments["skip_pass"] = skip_pass or ()
    del arguments["save_ir"]
    with ProgressDisplay() as progress:
        net = api.compile(**arguments, progress=progress)
    if save_ir:
        net.save_ir(save_ir)
    return net


def takes_model(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's first parameter, the compiled model, by the argument and options that make one."""
    model, *shared = inspect.signature(_compile).parameters.values()
    _, *own = inspect.signature(command).parameters.values()

    @wraps(command)
    def compile_first(**arguments: Any) -> None:
        command(_compile(**{x.name: arguments.pop(x.name) for x in (model, *shared)}), **arguments)

    parameters = [x.replace(kind=x.KEYWORD_ONLY) for x in (model, shared[0], *own, *shared[1:])]
    compile_first.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    compile_first.__annotations__ = {x.name: x.annotation for x in parameters}
    return compile_first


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
