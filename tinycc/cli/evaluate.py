"""`tinycc evaluate`."""

import json
from typing import TYPE_CHECKING, Any

from typer import echo

from tinycc.cli.model_options import AsJson, takes_model
from tinycc.cli.sound import print_thresholds
from tinycc.cli.tables import print_table, shortened
from tinycc.errors import TinyccError

if TYPE_CHECKING:
    from tinycc.compiled import CompiledModel

SIZES = ("weight_bytes", "flash_bytes", "ram_bytes", "source_macs", "macs")
SMALLEST_ERROR = 0.00005
"""A layer with less would show as 0.00%, and is left out."""


@takes_model
def evaluate_command(net: "CompiledModel", as_json: AsJson = False) -> None:
    """Measure the accuracy on --data.

    It compares the generated code with the original model, layer by layer, and gives the sizes of both.
    """
    from tinycc.report.text import losses

    if not (facts := net.report.get("evaluation")):
        raise TinyccError("evaluate needs samples to measure on: give --data DATA")
    sizes = {key: net.report[key] for key in SIZES}
    if as_json:
        return echo(
            json.dumps(
                facts | sizes | {"target": net.target.name, "compression": net.report.get("compression")}, indent=1
            )
        )
    echo("\n".join(losses(net.report)))
    _print_scores(facts)
    _print_sizes(facts["original_weight_bytes"], sizes, net.target.name)
    _print_classes(facts)
    if facts["thresholds"]:
        print_thresholds(facts["thresholds"])
    return _print_layers(facts["layer_errors"])


def _print_layers(errors: dict[str, float]) -> None:
    if rows := [[shortened(name), f"{error:.2%}"] for name, error in errors.items() if error >= SMALLEST_ERROR]:
        echo()
        print_table(["layer", "RMS error"], rows)


def _print_scores(facts: dict[str, Any]) -> None:
    if not facts["original"]:
        return
    shape = "{:.2%}" if facts["classes"] or "true_boxes" in facts else "{:.5g}"
    rows = [[name, shape.format(x), shape.format(facts["compiled"][name])] for name, x in facts["original"].items()]
    echo()
    print_table(["", "original", f"compiled for {facts['run_on']}"], rows)


def _print_sizes(original_weight_bytes: int, sizes: dict[str, int], target: str) -> None:
    rows = [
        ["MACs", f"{sizes['source_macs']:,}", f"{sizes['macs']:,}"],
        ["weight bytes", f"{original_weight_bytes:,}", f"{sizes['weight_bytes']:,}"],
        ["flash", "", f"{sizes['flash_bytes']:,}"],
        ["RAM", "", f"{sizes['ram_bytes']:,}"],
    ]
    echo()
    print_table(["", "original", f"compiled for {target}"], rows)


def _print_classes(facts: dict[str, Any]) -> None:
    """Each class's scores, then its row of the confusion matrix."""
    if not (classes := facts["classes"]):
        return
    confusion = facts["confusion"] or [[]] * len(classes)
    predicted = [f"as {x['label']}" for x in classes] if facts["confusion"] else []
    echo()
    print_table(
        ["class", "samples", "precision", "recall", "F1", *predicted],
        (
            [shortened(x["name"]), x["samples"], *(f"{x[key]:.1%}" for key in ("precision", "recall", "f1")), *row]
            for x, row in zip(classes, confusion, strict=True)
        ),
    )
