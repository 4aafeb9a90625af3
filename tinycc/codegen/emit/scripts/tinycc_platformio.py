"""Compiles models as part of a PlatformIO project. Written by `tinycc script platformio`.

    extra_scripts = pre:tinycc_platformio.py
    custom_tinycc_models =
        kws = models/kws.tflite --target esp32
        wake = "models/wake word.onnx" --target esp32 --optimize ram

Each line gives a name and the arguments of `tinycc compile`, and makes a library: include NAME.h to use it. It is
compiled again when its line changes, or tinycc does, or a file or folder that the line names.
Set `custom_tinycc_executable` if tinycc is not on the PATH.
"""

import hashlib
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any


def add_models(env: Any) -> None:
    project = Path(env["PROJECT_DIR"])
    libraries = Path(env["PROJECT_WORKSPACE_DIR"], "tinycc", env["PIOENV"])
    if not (tinycc := shutil.which(env.GetProjectOption("custom_tinycc_executable", "tinycc"))):
        sys.exit("tinycc is not on the PATH; install it, or set custom_tinycc_executable")
    models = parse_models(env.GetProjectOption("custom_tinycc_models", ""))
    for library in libraries.glob("*"):
        if library.is_dir() and library.name not in models:
            shutil.rmtree(library)
            library.with_suffix(".stamp").unlink(missing_ok=True)
    for name, arguments in models.items():
        compile_if_changed(Path(tinycc).absolute(), arguments, project, libraries / name)
    env.Prepend(LIBSOURCE_DIRS=[str(libraries)])


def parse_models(text: str) -> dict[str, list[str]]:
    models = {}
    for line in filter(None, map(str.strip, text.splitlines())):
        match = re.fullmatch(r'(\w+)\s*=\s*((?:[^"]|"[^"]*")+)', line)
        if not match or match[1] in models:
            sys.exit(f"custom_tinycc_models takes one `NAME = MODEL OPTIONS` for each name, not {line!r}")
        words = shlex.shlex(match[2], posix=True)
        # A backslash is part of a Windows path.
        words.whitespace_split, words.escape, words.quotes, words.commenters = True, "", '"', ""
        models[match[1]] = list(words)
    return models


def compile_if_changed(tinycc: Path, arguments: list[str], project: Path, folder: Path) -> None:
    inputs = [tinycc, *find_inputs(arguments, project)]
    hashes = {path: hashlib.sha256(path.read_bytes()).digest() for path in inputs}
    # An upgrade writes the same launcher again, so its time counts too.
    wanted = hashlib.sha256(ascii([arguments, tinycc.stat().st_mtime, hashes]).encode()).digest()
    stamp = folder.with_suffix(".stamp")
    if folder.is_dir() and stamp.is_file() and stamp.read_bytes() == wanted:
        return
    print(f"tinycc: compiling {folder.name}", flush=True)
    stamp.unlink(missing_ok=True)
    command = [str(tinycc), "compile", *arguments, "--name", folder.name, "--output", str(folder)]
    if subprocess.run(command, cwd=project, stdout=subprocess.DEVNULL).returncode:
        sys.exit(f"tinycc could not compile {folder.name}")
    stamp.write_bytes(wanted)


def find_inputs(arguments: list[str], project: Path) -> list[Path]:
    """The files that the arguments name, those in the folders that they name, and ONNX's external weights."""
    words = [re.sub(r"^--[a-z-]+=", "", word) for word in arguments]
    named = [project / word for word in [*words, f"{words[0]}.data", f"{words[0]}_data"] if word]
    inside = [path for folder in named if folder.is_dir() for path in sorted(folder.rglob("*"))]
    return [path for path in [*named, *inside] if path.is_file()]


# SCons runs this file with `Import` among its globals.
if "Import" in globals():
    globals()["Import"]("env")
    add_models(globals()["env"])
