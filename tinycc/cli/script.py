"""`tinycc script`: helpers for build systems, and projects that test a model on a board."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option, Typer, echo

from tinycc.cli.model_options import takes_model

if TYPE_CHECKING:
    from tinycc.compiled import CompiledModel

app = Typer(
    help="Write a build helper, or a test project for a board.",
    no_args_is_help=True,
    rich_markup_mode=None,
    context_settings={"token_normalize_func": str.lower},
)


def _add_helper(system: str, title: str) -> None:
    @app.command(system, help=f"Write a helper with which {title} compiles each model again when it changes.")
    def command(output: Annotated[Path, Option("--output", "-o", help="The folder to write it in.")] = Path()) -> None:
        from tinycc.codegen.emit.build_files import write_script

        echo(f"Wrote {write_script(system, output)}; its first lines show how to use it")


def _add_project(system: str, title: str) -> None:
    @app.command(system, help=f"Write a project for {title} that runs a model's self-test and times its layers.")
    @takes_model
    def command(
        net: "CompiledModel",
        output: Annotated[Path | None, Option("--output", "-o", help="Its folder. By default, NAME_test.")] = None,
    ) -> None:
        from tinycc.codegen.emit.projects import PROJECTS

        folder = net.write_project(system, output or f"{net.name}_test")
        echo(f"Wrote {folder}, for {net.target.chip.name}. There: {PROJECTS[system].next_step}")


_add_helper("cmake", "CMake")
_add_helper("platformio", "PlatformIO")
_add_project("esp-idf", "ESP-IDF")
_add_project("arduino", "Arduino")
_add_project("pico", "the Pico SDK")
