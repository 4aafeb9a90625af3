"""`tinycc golden record` and `tinycc golden check`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option, Typer, echo

from tinycc.cli.model_options import InputFiles, Seed, takes_model

if TYPE_CHECKING:
    from tinycc.compiled import CompiledModel

app = Typer(no_args_is_help=True, rich_markup_mode=None, help="Record a model's outputs, and check later builds.")


def _growth(what: str) -> Any:
    def percent(text: str) -> float:
        return float(text.removesuffix("%"))

    return Option(parser=percent, metavar="PERCENT", help=f"Fail if {what} by more; 0 allows none.")


@app.command("record")
@takes_model
def record_command(
    net: "CompiledModel",
    output: Annotated[Path | None, Option("--output", "-o", help="The golden file. By default, NAME.golden.")] = None,
    inputs: InputFiles = None,
    samples: Annotated[int | None, Option(min=1, help="How many random inputs. By default, up to 4.")] = None,
    seed: Seed = 0,
) -> None:
    """Store inputs, outputs, a digest of each layer and the sizes."""
    from tinycc.data.input_files import read_inputs

    path, arrays = output or Path(f"{net.name}.golden"), read_inputs(inputs or (), net.graph.inputs, net.read_picture)
    golden = net.golden_record(path, *arrays, samples=samples, seed=seed)
    echo(f"Wrote {path}: {golden}")


@app.command("check")
@takes_model
def check_command(
    net: "CompiledModel",
    file: Annotated[Path, Argument(help="What `tinycc golden record` wrote.", readable=False)],
    tolerance: Annotated[float | None, Option(help="For floats, as a share of their size. By default, 1e-4.")] = None,
    max_ram_growth: Annotated[float | None, _growth("the RAM grows")] = None,
    max_flash_growth: Annotated[float | None, _growth("the flash grows")] = None,
    max_cycle_growth: Annotated[float | None, _growth("the emulated cycles grow")] = None,
) -> None:
    """Run the stored inputs on any target, and name the first layer that moved."""
    result = net.golden_check(
        file,
        tolerance=tolerance,
        max_ram_growth=max_ram_growth,
        max_flash_growth=max_flash_growth,
        max_cycle_growth=max_cycle_growth,
    )
    echo(result)
    raise Exit(not result.passed)
