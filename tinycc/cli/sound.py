"""What `tinycc run` and `tinycc evaluate` do for sound."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from typer import echo

from tinycc.cli.tables import print_table

if TYPE_CHECKING:
    from tinycc.compiled import CompiledModel
    from tinycc.compiler.types import Array


def run_sound(net: "CompiledModel", path: Path) -> "Array | list[Array]":
    """The outputs for one clip or, with a first axis over the runs, for a stream. Prints any detections."""
    audio = net.sources.audio
    if not audio:
        return net.run_audio(path)
    spec, samples = audio.spec, audio.spec.read(path)
    if len(samples) <= spec.clip_samples:
        if not audio.detector:
            return net.run_audio(samples)
        samples = spec.with_tail(spec.clips(samples), spec.factor)
    heard = net.listen(samples)
    echo(f"Runs of the model: {len(heard.seconds):,}, one every {1000 * audio.period:g} ms of sound.")
    if heard.detections:
        # A lone score is that of the second of two labels.
        names = net.sources.options.labels[-audio.classes :] or range(audio.classes)
        rows = ([f"{x.seconds:.2f}", names[x.class_index], f"{x.score:.3f}"] for x in heard.detections)
        print_table(["seconds", "class", "score"], rows)
    elif audio.detector:
        echo("Nothing was detected.")
    return heard.outputs if len(heard.outputs) > 1 else heard.outputs[0]


def print_thresholds(curve: dict[str, Any]) -> None:
    headings = {"found": "keywords found", "confused": "taken for another", "false_alarms": "false alarms"}
    shown = [key for key in headings if curve["points"][0][key] is not None]
    echo(f"\nDetections among {curve['keyword_clips']:,} clips of keywords and {curve['other_clips']:,} others:")
    rows = ([f"{point['threshold']:.4g}", *(f"{point[key]:.1%}" for key in shown)] for point in curve["points"])
    print_table(["threshold", *(headings[key] for key in shown)], rows)
