"""Reads the options that turn a model's outputs into answers: the names of its classes, and its boxes."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tinycc.compiler.graph import Graph
from tinycc.compiler.types import Array
from tinycc.data.array_files import StoredArray, check_size, open_arrays
from tinycc.data.heads import class_axis
from tinycc.data.reader import parse_numbers
from tinycc.errors import TinyccError
from tinycc.options import Options
from tinycc.vision.boxes import BoxDecoder
from tinycc.vision.heads import SSD_PRESET

MOST_BYTES = 4 << 20


def decoder_for(graph: Graph, options: Options) -> BoxDecoder | None:
    return BoxDecoder.of(graph, options.boxes, _anchors(options.anchors)) if options.boxes else None


def labels_for(
    graph: Graph, options: Options, decoder: BoxDecoder | None, of_data: Sequence[str] = ()
) -> tuple[str, ...]:
    """Those given, or else the data's if they fit the model."""
    count = decoder.classes if decoder else max(class_axis(graph), 2) if graph.outputs else 0
    if options.labels is None:
        return tuple(of_data) if len(of_data) == count and not decoder else ()
    is_file = isinstance(options.labels, str | os.PathLike)
    names = _lines(Path(options.labels)) if isinstance(options.labels, str | os.PathLike) else tuple(options.labels)
    if decoder and decoder.heads[0].first_label and len(names) + 1 == count:
        names = ("background", *names)
    if not names or count not in (None, len(names)):
        raise TinyccError(
            f"{options.labels if is_file else '--labels'} names {len(names)} classes, and the model has "
            f"{count or 'some'}; give one name on each line, in the model's order"
        )
    return names


def _lines(path: Path) -> tuple[str, ...]:
    try:
        check_size(f"the size in bytes of {path}", path.stat().st_size, MOST_BYTES)
        return tuple(filter(None, map(str.strip, path.read_text("utf-8-sig").split("\n"))))
    except OSError as error:
        raise TinyccError(f"cannot read {path}: {error.strerror or error}") from None
    except UnicodeDecodeError:
        raise TinyccError(f"{path} is not UTF-8 text; save it as that") from None


def _anchors(given: object) -> Array | str | None:
    if isinstance(given, str) and given.lower() == SSD_PRESET:
        return SSD_PRESET
    if not (isinstance(given, str | os.PathLike) and (path := Path(given)).suffix.lower() == ".npy"):
        return parse_numbers(
            "--anchors", None if given is None else given if isinstance(given, str) else np.asarray(given)
        )
    try:
        with open_arrays(path, MOST_BYTES) as stored:
            if not isinstance(stored, StoredArray):
                raise TinyccError(f"{path} holds several arrays; save the anchors alone, with numpy.save")
            return parse_numbers("--anchors", stored.load())
    except OSError as error:
        raise TinyccError(f"cannot read {path}: {error.strerror or error}") from None
