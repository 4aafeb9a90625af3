"""Every option of `tinycc.compile`, as the user gives it. The command line is made from these fields.

Nothing heavy is imported here, so that `tinycc --help` is quick.
"""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from tinycc.audio import FeatureSpec
    from tinycc.validation.data import Data

PathLike = str | os.PathLike[str]
Model = object
"""The path of a model, or a live `keras.Model`."""
Size = int | str | None
"""Bytes, or text such as "64K"."""


@dataclass(frozen=True)
class Usage:
    """How an option is typed on the command line. `kind` is what its text is read as."""

    help: str
    metavar: str | None
    kind: Any


def _flag(help: str, default: bool = False) -> Any:
    return field(default=default, metadata={Usage: Usage(help, None, bool)})


def _option(metavar: str, help: str, default: object = None, kind: Any = str) -> Any:
    return field(default=default, metadata={Usage: Usage(help, metavar, kind)})


@dataclass(frozen=True)
class Options:
    """docs/cli.md and docs/compression.md describe each."""

    model: Model
    target: PathLike = _option("TARGET", "One of `tinycc targets`, or a board's .toml.", "host")
    _: KW_ONLY

    name: str | None = _option("NAME", "The prefix of C symbols. By default, the file's name.")
    optimize: str = _option("speed|ram|flash", "What to make smallest.", "speed")
    ram: Size = _option("SIZE", "The most RAM to use, such as 64K.")
    flash: Size = _option("SIZE", "The most flash to use, such as 512K.")
    slow_ram: Size = _option("SIZE", "A second memory for what does not fit.")
    stream_input: bool = _flag("Take the input row by row.")
    keep_input: bool = _flag("Leave the inputs untouched.")
    yielding: bool = _flag("Add NAME_step, which runs a little at a time.")
    weights_section: str | None = _option("SECTION", "The weights' linker section.")
    weights_blob: bool = _flag("Load the weights at run time.")
    audio: "FeatureSpec | PathLike | None" = _option(
        "PRESET|FILE", "Add audio features: mlperf-kws, kws-8khz or a TOML file."
    )
    audio_rate: int | None = _option("HZ", "The microphone's rate, if it is higher.", kind=int)
    self_test: bool = _flag("Add NAME_self_test, which checks it on a board.")
    self_test_from: PathLike | None = _option("FILE", "The same, from a golden file.")
    build_files: bool = _flag("Add CMakeLists.txt and the other manifests.", True)

    quantize: str | None = _option("int8|int16x8|int4|weights", "Quantize the model.")
    calibration: "Data" = _option("DATA", "Typical inputs, for quantizing and pruning.")
    float_ports: bool = _flag("Keep inputs and outputs float when quantizing.")
    codebook: int | None = _option("N", "Share N values among each layer's weights.", kind=int)
    prune: float | None = _option("SHARE", "The share of weights to remove, such as 0.8.", kind=float)
    prune_pattern: str = _option("unstructured|block|channels|N:M", "Which weights go together.", "unstructured")
    finetune: "Data" = _option("DATA", "Train on these after compressing. Needs TensorFlow.")
    epochs: int | None = _option("N", "Of fine-tuning. By default, by the amount of data.", kind=int)
    learning_rate: float = _option("RATE", "Of fine-tuning, as a share of a typical weight.", 0.01, float)
    max_drop: float | str | None = _option("1%", "Find the smallest model within this loss.")
    data: "Data" = _option("DATA", "Measure the accuracy on these.")
    data_scale: "ArrayLike | None" = _option("S,..", "Multiply all DATA, such as by 1/255.")
    data_offset: "ArrayLike | None" = _option("B,..", "Then add this.")

    input_shape: Mapping[str | int, Sequence[int]] | None = _option(
        "[INPUT=]1,96,96,3", "Fix an input's dynamic dimensions.", kind=list[str]
    )
    input_value: "Mapping[str | int, ArrayLike] | None" = _option(
        "[INPUT=]V,..", "Pin an input to a constant.", kind=list[str]
    )
    trust_model: bool = _flag("Let TensorFlow run code that the model holds.")
    skip_pass: Collection[str] | None = _option("PASS", "Leave out a pass.", kind=list[str])
    dump_ir: PathLike | None = _option("DIR", "Write the IR after each pass.")
    progress: Callable[[str, int, int], None] | None = None
    """Is told the step that is under way, how much of it is done, and how much there is."""
