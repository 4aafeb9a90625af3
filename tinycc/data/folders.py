"""Folders of images or sound files, with a subfolder for each class."""

from pathlib import Path

import numpy as np

from tinycc.compiler.types import Array
from tinycc.errors import TinyccError
from tinycc.vision.pictures import IMAGES

SOUNDS = (".aif", ".aiff", ".au", ".caf", ".flac", ".mp3", ".oga", ".ogg", ".opus", ".w64", ".wav", ".wave")
NOTES = (
    *(".csv", ".db", ".html", ".ini", ".json", ".log", ".md"),
    *(".tsv", ".txt", ".xml", ".xmp", ".yaml", ".yml", "license", "readme"),
)
"""The suffixes or names of what lies beside samples, and is none."""
SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation"}


def files_by_class(folder: Path) -> tuple[list[Path], Array | None]:
    """The files, and the name of the subfolder that each is in, if they are in any. No sample is passed over."""
    # The search starts in each subfolder, since it would not follow one that is a link.
    paths = (path for entry in folder.iterdir() for path in (entry.rglob("*") if entry.is_dir() else [entry]))
    visible = (path for path in paths if not any(part.startswith(".") for part in path.relative_to(folder).parts))
    files = sorted(path for path in visible if path.is_symlink() or not path.is_dir())
    media = [path for path in files if path.suffix.lower() in IMAGES + SOUNDS]
    if not media:
        raise TinyccError(f"{folder} holds no images or sound files; tinycc reads {' '.join(IMAGES + SOUNDS)}")
    loose = [path for path in media if path.parent == folder]
    if 0 < len(loose) < len(media):
        raise TinyccError(f"{loose[0]} is in no class's folder; move it into one, or away")
    _check_all_are_read([path for path in files if loose or path.parent != folder], is_sound(media[0]))
    classes = [] if loose else [path.relative_to(folder).parts[0] for path in media]
    if classes and SPLITS.issuperset(map(str.lower, classes)):
        raise TinyccError(f"the folders in {folder} are not classes; give one of them, such as {folder / classes[0]}")
    return media, np.array(classes) if classes else None


def is_sound(path: Path) -> bool:
    return path.suffix.lower() in SOUNDS


def _check_all_are_read(files: list[Path], are_sounds: bool) -> None:
    kind, suffixes, usual = ("a sound", SOUNDS, "WAV") if are_sounds else ("an image", IMAGES, "PNG")
    for path in files:
        if (path.suffix or path.name).lower() not in suffixes + NOTES:
            raise TinyccError(f"{path} is not {kind} file that tinycc reads; save it as {usual}, or move it away")
