"""`tinycc run` on a sound file."""

from pathlib import Path
from typing import TYPE_CHECKING

from typer import echo

from tinycc.cli.tables import print_table

if TYPE_CHECKING:
    from tinycc.compiled import CompiledModel
    from tinycc.compiler.types import Array


def run_sound(net: "CompiledModel", path: Path) -> "Array | list[Array]":
    """The outputs for one clip or, with a first axis over the runs, for a stream. Prints any detections."""
    audio = net.sources.audio
    if not audio or not (audio.detector or len(audio.spec.read(path)) > audio.spec.clip_samples):
        return net.run_audio(path)
    heard = net.listen(path)
    echo(f"The model ran {len(heard.seconds):,} times, every {1000 * audio.period:g} ms of sound.")
    if heard.detections:
        rows = ([f"{x.seconds:.2f}", x.class_index, f"{x.score:.3f}"] for x in heard.detections)
        print_table(["seconds", "class", "score"], rows)
    elif audio.detector:
        echo("Nothing was detected.")
    return heard.outputs if len(heard.outputs) > 1 else heard.outputs[0]
