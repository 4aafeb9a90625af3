"""The `tinycc` command. Its modules import the compiler only inside a command, so that help is quick."""

import os
import sys

from tinycc.errors import TinyccError


def main() -> None:
    # One thread is quicker to start, and most matrices here are too small for more.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from tinycc.cli.commands import app

    try:
        app(prog_name="tinycc")
    except TinyccError as error:
        sys.exit(f"error: {error}")
    except MemoryError:
        sys.exit("error: this machine ran out of memory; use a smaller model or fewer samples")
