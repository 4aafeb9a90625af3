"""`tinycc run`."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option, echo

from tinycc.arguments import output_file
from tinycc.cli.model_options import InputFiles, takes_model
from tinycc.cli.sound import run_sound
from tinycc.cli.tables import print_table
from tinycc.errors import TinyccError

if TYPE_CHECKING:
    from tinycc.compiled import CompiledModel
    from tinycc.compiler.types import Array
    from tinycc.vision.boxes import Box


@takes_model
def run_command(
    net: "CompiledModel",
    inputs: InputFiles = None,
    output: Annotated[Path | None, Option("--output", "-o", help="Save the outputs as .npz, or one as .npy.")] = None,
    draw: Annotated[Path | None, Option(metavar="FILE.png", help="Save the picture with its --boxes.")] = None,
    threshold: Annotated[float, Option(min=0, max=1, help="The least score of a box.")] = 0.5,
) -> None:
    """Build a model and run it, natively or in an emulator."""
    import numpy as np

    from tinycc.data.input_files import read_inputs
    from tinycc.data.samples import random_samples
    from tinycc.output_files import write_file
    from tinycc.vision.pictures import is_picture

    ports = net.graph.inputs
    if draw and not (net.sources.options.boxes and inputs and is_picture(inputs[0])):
        raise TinyccError("--draw needs --boxes, and a picture as --input; add them, or leave it out")
    if output:
        output_file(output, [".npy", ".npz"] if len(net.outputs) == 1 else [".npz"], inputs or ())
    if inputs and len(inputs) == 1 and inputs[0].suffix.lower() in (".wav", ".flac"):
        result = run_sound(net, inputs[0])
    else:
        result = net.run(*(read_inputs(inputs, ports, net.read_picture) if inputs else random_samples(ports, 1)[0]))
    arrays = {
        port.role: x for port, x in zip(net.outputs, result if isinstance(result, list) else [result], strict=True)
    }
    if not inputs:
        echo("No --input was given, so the inputs are random.")
    for port in net.outputs:
        echo(f"{port.role} {port.name!r}: {port.type}\n{arrays[port.role]}")
    if all(arrays[port.role].size == port.type.size for port in net.outputs):
        boxes = net.boxes(result, threshold) if net.sources.options.boxes else []
        _print_answer(net, arrays["output0"], boxes)
        if draw and inputs:
            net.draw_boxes(inputs[0], boxes, draw)
    if output:
        saved = io.BytesIO()
        if output.suffix.lower() == ".npy":
            np.save(saved, result)
        else:
            np.savez(saved, allow_pickle=False, **arrays)
        write_file(output, saved.getvalue())


def _print_answer(net: "CompiledModel", first_output: "Array", boxes: Sequence["Box"]) -> None:
    from tinycc.compiler.fixed_point import dequantize
    from tinycc.data.heads import predicted_classes

    options = net.sources.options
    if boxes:
        print_table(
            ["class", "score", "x", "y", "width", "height"], ([net.label(x.label), x.score, *x[:4]] for x in boxes)
        )
    elif options.boxes:
        echo("No box reaches the threshold.")
    elif options.labels and first_output.size in (1, len(options.labels)):
        (top,) = predicted_classes(dequantize(first_output, net.outputs[0].type), first_output.size)
        echo(f"Top class: {top}, {net.label(top)!r}")
