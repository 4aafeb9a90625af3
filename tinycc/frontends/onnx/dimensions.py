"""Which of the inputs' dynamic dimensions have a length without the user's word: the batch, wherever it stands."""

import re
from collections.abc import Mapping, Sequence

from onnx import ValueInfoProto

from tinycc.frontends.importing import ImportOptions

BATCH_NAME = re.compile("batch", re.IGNORECASE)
LENGTH_NAME = re.compile("seq|time|len|frame|step|token|height|width|^[thwl]$", re.IGNORECASE)


def named_lengths(ports: Sequence[ValueInfoProto], options: ImportOptions) -> dict[str, int]:
    """Dimensions of one name are equally long: as in a shape that the user gave, or else 1 for a batch."""
    batches: dict[str, int] = {}
    given: dict[str, int] = {}
    for index, port in enumerate(ports):
        names = [str(dim.dim_param) for dim in port.type.tensor_type.shape.dim]
        batches.update({names[axis]: 1 for axis in _batch_axes(port)})
        given.update(zip(names, options.given_shape(index, port.name) or (), strict=False))
    # Some exporters write "?" or "None" for every dimension that they do not know.
    return {name: length for name, length in (batches | given).items() if name.isidentifier() and name != "None"}


def default_shape(port: ValueInfoProto, lengths: Mapping[str, int]) -> list[int | None]:
    """With `None` for each length that only the user can know."""
    batch_axes = _batch_axes(port)
    return [
        dim.dim_value if dim.dim_value > 0 else lengths.get(dim.dim_param, 1 if axis in batch_axes else None)
        for axis, dim in enumerate(port.type.tensor_type.shape.dim)
    ]


def _batch_axes(port: ValueInfoProto) -> list[int]:
    """The one that is named so, or else the first of several, unless its name says that it is a length."""
    names = [str(dim.dim_param) for dim in port.type.tensor_type.shape.dim]
    named = [axis for axis, name in enumerate(names) if BATCH_NAME.search(name) and not LENGTH_NAME.search(name)]
    if named:
        return named[:1]
    return [0] if len(names) > 1 and not LENGTH_NAME.search(names[0]) else []
