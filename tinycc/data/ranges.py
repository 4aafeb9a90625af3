"""Refuses data that is on another scale than the one a model's inputs were quantized for."""

import logging

import numpy as np

from tinycc.compiler.fixed_point import dequantize
from tinycc.compiler.graph import Graph, Value
from tinycc.compiler.operators import Reshape, Transpose
from tinycc.compiler.types import Array, TensorType
from tinycc.data.dataset import Dataset
from tinycc.errors import TinyccError
from tinycc.passes.matching import CONVERT

MOST_SAMPLES, MOST_VALUES = 256, 1 << 20
MOST_CLIPPED = 0.15
"""Of the values that are not zero. Accurate keyword models exist that clip the first of their ten coefficients."""
OUTLIERS = 0.02
FEWEST_STEPS, CONVINCING_VALUES = 8, 64
WAY_OUT = "scale it as in training with --data-scale and --data-offset"


def real_range(type: TensorType) -> tuple[float, float]:
    lowest, highest = (dequantize(np.full((1,) * type.rank, end), type) for end in type.dtype.bounds)
    return float(lowest.min()), float(highest.max())


def check_ranges(graph: Graph, data: Dataset, margin: float = 0.1) -> None:
    """A value counts as clipped if it is outside the range by more than `margin` times its width."""
    types = {index: type for index, port in enumerate(graph.inputs) if (type := _first_quantized(graph, port))}
    if not types:
        return
    count = min(MOST_SAMPLES, len(data), MOST_VALUES // sum(port.type.size for port in graph.inputs) + 1)
    samples = list(data[np.random.default_rng(0).choice(len(data), count, replace=False)])
    for index, type in types.items():
        values = np.stack([sample[index].ravel() for sample in samples])
        least, greatest = real_range(type)
        slack = margin * (greatest - least)
        is_clipped = (values < least - slack) | (values > greatest + slack)
        share = np.count_nonzero(is_clipped) / (np.count_nonzero(values) or 1)
        is_mostly_clipped = is_clipped.mean(axis=1) > 0.5
        ranges = (
            f"{data.name} holds {values.min():.4g} to {values.max():.4g}, and input {graph.inputs[index].name!r} is "
            f"quantized for the range {least:.4g} to {greatest:.4g}"
        )
        if share > MOST_CLIPPED or is_mostly_clipped.mean() > OUTLIERS:
            raise TinyccError(f"{ranges}, which would clip it; {WAY_OUT}, or clip it yourself if the device will")
        if _is_rounded_away(values, type):
            raise TinyccError(f"{ranges}, which would round nearly all of it away; {WAY_OUT}")
        if share > OUTLIERS:
            logging.getLogger("tinycc").warning(f"Warning: {ranges}, which clips {share:.0%} of it.")


def _first_quantized(graph: Graph, value: Value) -> TensorType | None:
    """The port's type, or that of its quantized copy if a float port only feeds one."""
    readers = graph.consumers()
    while not value.type.quant:
        nodes = readers.get(value, [])
        if len(nodes) != 1 or not (nodes[0].op == CONVERT or isinstance(nodes[0].op, Reshape | Transpose)):
            return None
        value = nodes[0].output
    return value.type


def _is_rounded_away(values: Array, type: TensorType) -> bool:
    """As when pixels of 0 to 1 meet an input of 0 to 255. Flags and small counts have few values, and pass."""
    assert type.quant
    if type.quant.axis is not None or len(np.unique(values)) < CONVINCING_VALUES:
        return False
    return bool(np.ptp(values) < FEWEST_STEPS * type.scale)
