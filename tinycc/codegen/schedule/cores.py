"""The ways in which two cores can share a band."""

from enum import StrEnum
from typing import NamedTuple

from tinycc.codegen.schedule.layers import Layer, round_up
from tinycc.kernel.contract import Kernel


class Split(StrEnum):
    NONE = "none"

    ROWS = "rows"
    """Each core reads half of the input and all of the weights."""

    CHANNELS = "channels"
    """Each core reads all of the input and half of the weights."""


class Part(NamedTuple):
    """What one core computes of a band."""

    row: int
    rows: int
    channel: int
    channels: int


def possible_splits(layer: Layer, kernel: Kernel, cores: int) -> list[Split]:
    splits = [Split.NONE]
    if cores > 1 and layer.rows > 1 and not layer.accumulates:
        splits.append(Split.ROWS)
    if cores > 1 and 0 < kernel.channel_multiple < layer.channels:
        splits.append(Split.CHANNELS)
    return splits


def parts(layer: Layer, kernel: Kernel, split: Split, row: int, rows: int) -> list[Part]:
    """For core 0, and for core 1 if it has a share."""
    if split == Split.CHANNELS:
        cut = _half(layer.channels, kernel.channel_multiple)
        return [Part(row, rows, 0, cut), Part(row, rows, cut, layer.channels - cut)]
    if split == Split.ROWS and rows > kernel.row_multiple:
        cut = _half(rows, kernel.row_multiple)
        return [Part(row, cut, 0, layer.channels), Part(row + cut, rows - cut, 0, layer.channels)]
    return [Part(row, rows, 0, layer.channels)]


def part_cost(layer: Layer, kernel: Kernel, part: Part) -> float:
    if part.channels == layer.channels:
        return kernel.cost(part.rows)
    share = kernel.channel_share(part.rows, part.channels) if kernel.channel_share else part.channels / layer.channels
    return kernel.cost(part.rows) * share


def keeps_in_place(layer: Layer, split: Split) -> bool:
    """Whether neither core writes a part of the result whose place in an operand the other still reads."""
    if split == Split.ROWS:
        windows = (x.window for x in layer.operands if x.tensor and x.tensor.nbytes == layer.results[0].nbytes)
        return all((x.rows, x.stride, x.extent, x.pad) == (layer.rows, 1, 1, 0) for x in windows)
    return split == Split.NONE


def _half(count: int, multiple: int) -> int:
    """The multiple that is nearest to half of `count`, which is more than one multiple."""
    return max(round_up(count - multiple, 2 * multiple) // 2, multiple)
