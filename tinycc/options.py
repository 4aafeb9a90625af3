"""Every option of `tinycc.compile`, as the user gives it. The command line is made from these fields.

Nothing heavy is imported here, so that `tinycc --help` is quick.
"""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import TYPE_CHECKING, Any

from tinycc import arguments
from tinycc.arguments import ANYTHING, COUNT, FLAG, NAME_OR_PATH, NUMBER, PATH, TEXT, WHOLE_NUMBER, Expected
from tinycc.errors import TinyccError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from tinycc.audio import AudioSpec
    from tinycc.data.columns import Names
    from tinycc.data.reader import Data

PathLike = str | os.PathLike[str]
Model = object
"""The path of a model, or a live `keras.Model`."""
Size = int | str | None
"""Bytes, or text such as "64K"."""

PINS = Expected("a dictionary of precisions by layer, such as {'dense*': 'int16'}", dict[str, str] | list[str])

NEEDS_ONE_OF = {
    "audio_rate": ("audio",),
    "audio_threshold": ("audio",),
    "audio_smoothing": ("audio_threshold",),
    "audio_hold_off": ("audio_threshold",),
    "audio_background": ("audio_threshold",),
    "time_axis": ("hop",),
    "float_ports": ("quantize", "max_drop"),
    "precision": ("quantize", "codebook", "max_drop"),
    "min_accuracy": ("data", "max_drop"),
    "epochs": ("finetune",),
    "learning_rate": ("finetune",),
    "anchors": ("boxes",),
    "data_scale": ("calibration", "finetune", "data", "camera"),
    "data_offset": ("calibration", "finetune", "data", "camera"),
    "data_columns": ("calibration", "finetune", "data"),
    "data_label": ("calibration", "finetune", "data"),
    "data_hop": ("calibration", "finetune", "data"),
}
"""Options that would do nothing alone."""


@dataclass(frozen=True)
class Usage:
    """How an option is typed on the command line. `kind` is what its text is read as."""

    help: str
    metavar: str | None
    kind: Any


def _flag(help: str, default: bool = False) -> Any:
    return field(default=default, metadata={Usage: Usage(help, None, bool), Expected: FLAG})


def _option(metavar: str, help: str, default: object = None, kind: Any = str, takes: Expected = ANYTHING) -> Any:
    return field(default=default, metadata={Usage: Usage(help, metavar, kind), Expected: takes})


@dataclass(frozen=True)
class Options:
    """docs/cli.md and docs/compression.md describe each."""

    model: Model
    target: PathLike = _option("TARGET", "One of `tinycc targets`, or a board's .toml.", "host", takes=NAME_OR_PATH)
    _: KW_ONLY

    name: str | None = _option("NAME", "The prefix of C symbols. By default, the file's name.", takes=TEXT)
    optimize: str = _option("speed|ram|flash", "What matters most.", "speed", takes=TEXT)
    ram: Size = _option("SIZE", "The most RAM to use, such as 64K.")
    flash: Size = _option("SIZE", "The most flash to use, such as 512K.")
    slow_ram: Size = _option("SIZE", "A second memory for what does not fit.")
    stream_input: bool = _flag("Take the input row by row.")
    keep_input: bool = _flag("Leave the inputs untouched.")
    yielding: bool = _flag("Add NAME_step, which runs a little at a time.")
    hop: int | None = _option("N", "Add NAME_slide, which moves the input on by N time steps.", kind=int, takes=COUNT)
    time_axis: int | None = _option("AXIS", "The input's axis that --hop moves along.", kind=int, takes=WHOLE_NUMBER)
    cores: int = _option("1|2", "Share each run between two cores.", 1, int, takes=COUNT)
    weights_section: str | None = _option("SECTION", "The weights' linker section.", takes=TEXT)
    weights_blob: bool = _flag("Load the weights at run time.")
    updatable: bool = _flag("Let the same firmware take any retrained model's weights blob.")
    weights_in_ram: Size = _option("SIZE", "Copy so much of the most read weights and code to RAM.")
    audio: "AudioSpec | PathLike | None" = _option(
        "PRESET|FILE", "Add audio features: a preset such as micro-wake-word, or a TOML file."
    )
    audio_rate: int | None = _option("HZ", "The microphone's rate, if it is higher.", kind=int, takes=COUNT)
    audio_threshold: float | None = _option(
        "SCORE", "Add NAME_audio_detect, for scores above this.", kind=float, takes=NUMBER
    )
    audio_smoothing: int = _option("N", "Detect by the mean of the last N scores.", 1, int, takes=COUNT)
    audio_hold_off: float = _option("SECONDS", "The least time between two detections.", 1.0, float, takes=NUMBER)
    audio_background: "ArrayLike | None" = _option("0,1,..", "Classes that are never detected, such as silence.")
    camera: str | None = _option(
        "FORMAT:WxH", "Add C that makes the input from frames, such as rgb565:320x240.", takes=TEXT
    )
    labels: PathLike | Sequence[str] | None = _option(
        "FILE", "The classes' names, one on each line.", takes=arguments.LINES
    )
    boxes: str | None = _option("fomo|yolo|ssd", "Add C that decodes a detector's boxes.", takes=TEXT)
    anchors: "ArrayLike | PathLike | None" = _option("W,H,..|FILE.npy", "The detector's anchors, if it needs them.")
    self_test: bool = _flag("Add NAME_self_test, which checks it on a board.")
    self_test_from: PathLike | None = _option("FILE", "Add NAME_self_test with a golden file's samples.", takes=PATH)
    build_files: bool = _flag("Add CMakeLists.txt and the other manifests.", True)

    quantize: str | None = _option("int8|int16x8|int4|weights", "Quantize the model.", takes=TEXT)
    calibration: "Data" = _option("DATA", "Typical inputs, for quantizing and pruning.")
    float_ports: bool = _flag("Keep inputs and outputs float when quantizing.")
    precision: Mapping[str, str] | Sequence[str] | None = _option(
        "LAYER=int4|int8|int16|float", "Pin the precision of a layer, or of a glob's.", kind=list[str], takes=PINS
    )
    codebook: int | None = _option("N", "Share N values among each layer's weights.", kind=int, takes=WHOLE_NUMBER)
    prune: float | None = _option("SHARE", "The share of weights to remove, such as 0.8.", kind=float, takes=NUMBER)
    prune_pattern: str = _option(
        "unstructured|block|channels|low-rank|N:M", "Which weights go together.", "unstructured", takes=TEXT
    )
    finetune: "Data" = _option("DATA", "Train on these after compressing. Needs TensorFlow.")
    epochs: int | None = _option("N", "Passes over the --finetune data.", kind=int, takes=WHOLE_NUMBER)
    learning_rate: float = _option(
        "RATE", "The step of --finetune, as a share of a typical weight.", 0.01, float, takes=NUMBER
    )
    max_drop: float | str | None = _option("1%", "Find the smallest model within this loss.")
    min_accuracy: float | str | None = _option("90%", "Fail if the accuracy on --data is lower.")
    data: "Data" = _option("DATA", "Measure the accuracy on these.")
    data_scale: "ArrayLike | None" = _option("S,..", "Multiply all DATA, such as by 1/255.")
    data_offset: "ArrayLike | None" = _option("B,..", "Add this to all DATA, after --data-scale.")
    data_columns: "Names | None" = _option("A,B,..", "A table's inputs, by heading or number.", takes=arguments.NAMES)
    data_label: "Names | None" = _option("NAME|none", "A table's column of labels.", takes=arguments.NAMES)
    data_hop: int | None = _option("N", "Cut logs and long sounds into a sample every N steps.", kind=int, takes=COUNT)

    input_shape: Mapping[str | int, Sequence[int]] | None = _option(
        "[INPUT=]1,96,96,3", "Fix an input's dynamic dimensions.", kind=list[str], takes=arguments.SHAPES
    )
    input_value: "Mapping[str | int, ArrayLike] | None" = _option(
        "[INPUT=]V,..", "Pin an input to a constant.", kind=list[str], takes=arguments.VALUES
    )
    trust_model: bool = _flag("Let TensorFlow run code that the model holds.")
    skip_pass: Collection[str] | None = _option("PASS", "Leave out a pass.", kind=list[str], takes=arguments.TEXTS)
    dump_ir: PathLike | None = _option("DIR", "Write the IR after each pass.", takes=PATH)
    progress: Callable[[str, int, int], None] | None = None
    """Is told the step that is under way, how much of it is done, and how much there is."""

    def __post_init__(self) -> None:
        given = set()
        for option in fields(self):
            value = getattr(self, option.name)
            if Expected in option.metadata and value is not option.default:
                option.metadata[Expected].check(option.name, value)
                if option.default is None or value != option.default:
                    given.add(option.name)
        for name, needed in NEEDS_ONE_OF.items():
            if name in given and given.isdisjoint(needed):
                others = " or ".join(map(as_typed, needed))
                raise TinyccError(f"{as_typed(name)} does nothing without {others}; add that, or leave it out")


def as_typed(name: str) -> str:
    return "--" + name.replace("_", "-")
