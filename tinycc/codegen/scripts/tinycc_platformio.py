"""Compiles models as part of a PlatformIO project. Written by `tinycc script platformio`.

    extra_scripts = pre:tinycc_platformio.py
    custom_tinycc_models =
        kws = models/kws.tflite --target esp32
        wake = "models/wake word.onnx" --target esp32 --optimize ram

Each line gives a name and the arguments of `tinycc compile`, and makes a library: include NAME.h to use it. It is
compiled again when its line changes, or tinycc does, or a file that the line names.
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
    for stamp in libraries.glob("*.stamp"):
        if stamp.stem not in models:
            shutil.rmtree(stamp.with_suffix(""), ignore_errors=True)
            stamp.unlink()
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
    named = [project / re.sub(r"^--[a-z-]+=", "", word) for word in arguments]
    inputs = [path for path in [tinycc, *named, *sorted(named[0].rglob("*"))] if path.is_file()]
    state = arguments, tinycc.stat().st_mtime, [hashlib.sha256(path.read_bytes()).digest() for path in inputs]
    stamp, wanted = folder.with_suffix(".stamp"), hashlib.sha256(ascii(state).encode()).digest()
    if folder.is_dir() and stamp.is_file() and stamp.read_bytes() == wanted:
        return
    print(f"tinycc: compiling {folder.name}", flush=True)
    command = [str(tinycc), "compile", *arguments, "--name", folder.name, "--output", str(folder)]
    if subprocess.run(command, cwd=project, stdout=subprocess.DEVNULL).returncode:
        sys.exit(f"tinycc could not compile {folder.name}")
    stamp.write_bytes(wanted)


# SCons runs this file with `Import` among its globals.
if "Import" in globals():
    globals()["Import"]("env")
    add_models(globals()["env"])
