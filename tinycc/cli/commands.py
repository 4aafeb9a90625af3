"""The verbs."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option, Typer, echo

import tinycc
from tinycc.cli import golden, script
from tinycc.cli.bench import print_benchmark
from tinycc.cli.evaluate import evaluate_command
from tinycc.cli.explore import explore_command
from tinycc.cli.model_options import AsJson, InputFiles, Seed, takes_model
from tinycc.cli.run import run_command
from tinycc.cli.tables import print_table, shortened

if TYPE_CHECKING:
    from tinycc.compiled import CompiledModel

app = Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.add_typer(golden.app, name="golden")
app.add_typer(script.app, name="script")


def _print_version(wanted: bool) -> None:
    if wanted:
        echo(f"tinycc {tinycc.__version__}")
        raise Exit


@app.callback()
def _tinycc(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Compile TFLite, Keras and ONNX models to static C for microcontrollers."""


@app.command("compile")
@takes_model
def compile_command(
    net: "CompiledModel",
    output: Annotated[Path | None, Option("--output", "-o", help="The output folder. By default, NAME.")] = None,
    export_onnx: Annotated[Path | None, Option(metavar="FILE", help="Also write the optimized graph as ONNX.")] = None,
    report: Annotated[bool, Option("--report", help="Also write report.html.")] = False,
) -> None:
    """Write a model as a folder of C."""
    if export_onnx:
        net.export_onnx(export_onnx)
    folder = net.write(output or net.name, report)
    echo(net)
    echo(f"Wrote {folder}: {' '.join(net.files)}{' report.html' * report}")


@app.command("inspect")
@takes_model
def inspect_command(net: "CompiledModel", as_json: AsJson = False) -> None:
    """List a model's layers, shapes and estimated costs."""
    from tinycc.report.facts import nested
    from tinycc.report.text import summary

    if as_json:
        return echo(json.dumps(net.report, indent=1))
    headings = [
        "#",
        "layer",
        "operator",
        "result",
        "MACs",
        "weights",
        "RAM",
        f"est. {net.report['cost_unit']}",
        "group",
        "kernel",
    ]
    rows = [
        [
            *(number, shortened(x["name"]), x["operator"], x["output"], runs * x["macs"], x["weight_bytes"]),
            *(x["ram_bytes"], runs * x["estimated_cost"], x["group"], x["kernel"]),
        ]
        for number, runs, x in nested(net.report["layers"])
    ]
    print_table(headings, rows)
    if len(rows) > len(net.report["layers"]):
        echo("A loop's layers are numbered after it. Their MACs and costs are of all its steps, and part of its own.")
    return echo(summary(net.report, usage=()))


app.command("run")(run_command)


@app.command("verify")
@takes_model
def verify_command(
    net: "CompiledModel",
    inputs: InputFiles = None,
    samples: Annotated[int, Option(min=1, help="How many random inputs to try.")] = 4,
    seed: Seed = 0,
) -> None:
    """Check every layer of the built code.

    It is compared with tinycc's interpreter, and that with TFLM and onnxruntime.
    """
    from tinycc.data.input_files import read_inputs

    result = net.verify(
        *(read_inputs(inputs, net.graph.inputs, net.read_picture) if inputs else ()), samples=samples, seed=seed
    )
    echo(result)
    echo("PASS" if result.passed else "FAIL")
    raise Exit(not result.passed)


app.command("evaluate")(evaluate_command)
app.command("explore")(explore_command)


@app.command("bench")
@takes_model
def bench_command(net: "CompiledModel", as_json: AsJson = False) -> None:
    """Count each layer's cycles on an emulated chip."""
    result = net.bench()
    if as_json:
        echo(json.dumps(result.as_dict(), indent=1))
    else:
        print_benchmark(result, net.report["estimated_memory_cycles"])


@app.command("targets")
def targets_command() -> None:
    """List the chips and boards."""
    from tinycc.targets.registry import all_targets

    def scaled(amount: int | None, unit: int) -> int | None:
        return amount and amount // unit

    print_table(
        ["target", "RAM KB", "slow RAM KB", "flash KB", "MHz", "description"],
        (
            [
                x.name,
                *(scaled(size, 1024) for size in (x.ram_bytes, x.slow_ram_bytes, x.flash_bytes)),
                *(scaled(x.clock_hz, 10**6), x.description),
            ]
            for x in all_targets()
        ),
    )
