"""The `tinycc` command. Its modules import the compiler only inside a command, so that help is quick."""

import atexit
import gc
import io
import os
import signal
import sys

from tinycc.errors import TinyccError


def main() -> None:
    # One thread is quicker to start, and most matrices here are too small for more.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # A compile keeps most of what it makes, so frequent collections find little and take a fifth of its time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)  # Nor is it worth taking apart, object by object, as the process ends.
    # An exit, unlike the signal's own effect, stops tools and removes temporary and half-written files.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    if isinstance(sys.stdout, io.TextIOWrapper):  # A pipe on Windows cannot encode most letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    from tinycc.cli.commands import app

    try:
        # On Windows, Typer would otherwise read `[`, `$` and `%` in a quoted path as a shell does.
        app(prog_name="tinycc", windows_expand_args=False)
    except TinyccError as error:
        sys.exit(f"error: {error}")
    except OSError as error:  # Such as a full disk under the temporary folder.
        sys.exit(f"error: {error}; free some space or check the permissions, and try again")
    except MemoryError:
        sys.exit("error: this machine ran out of memory; use a smaller model or fewer samples")
