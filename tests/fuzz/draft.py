"""A random network while it is being drawn."""

import math
from contextlib import suppress

import numpy as np

from tests import strategies
from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Value
from tinycc.compiler.operators import Elementwise
from tinycc.compiler.types import DType, Quantization, TensorType
from tinycc.errors import ModelError

MOST_ELEMENTS = 12_000


def width_of(type):
    """Of the real numbers that a tensor can hold."""
    return type.scale * 256**type.dtype.itemsize if type.quant else 8.0


class Draft(Builder):
    """`steps` maps each function `step(draft, x)`, which returns a new value or None, to how often it is drawn.

    `room` multiplies the limits on sizes.
    """

    def __init__(self, random, steps, in_loop=False, room=1):
        super().__init__()
        self.random, self.steps, self.in_loop, self.room = random, steps, in_loop, room
        self.values = []
        """The float and quantized tensors that later steps may read."""
        self.side_outputs = []

    def pick(self, *choices):
        return strategies.pick(self.random, *choices)

    def count(self, least, greatest):
        return int(self.random.integers(least, greatest + 1))

    def chance(self, probability):
        return bool(self.random.random() < probability)

    def long_axis(self):
        """Near where an instruction's offset or a sum runs out of bits."""
        edge = self.pick(64, 128, 128, 256, 256, 512, 1024, 2048, 4096)
        return self.pick(
            edge, edge + self.count(-4, 4), edge + 4 * self.count(-2, 2), 4 * self.count(edge // 8, edge // 4)
        )

    def quant(self, dtype, width=None):
        """For about that width of real numbers, or now and then a far different one."""
        if dtype.is_float:
            return None
        width = (width or self.random.uniform(2, 24)) * self.pick(*[1] * 12, 1 / 8, 30)
        scale = np.clip(width, 0.05, 200) / 256**dtype.itemsize
        scale = 2 ** round(math.log2(scale)) if self.chance(0.1) else scale
        if dtype == DType.UINT8:
            return Quantization.per_tensor(scale, self.pick(0, 128, self.count(0, 255)))
        if dtype == DType.INT16 and self.chance(0.03):
            return Quantization.per_tensor(scale, self.pick(-32768, self.count(-9000, 9000)))
        return strategies.quantization(self.random, dtype, scale)

    def data(self, type):
        if type.dtype.is_float or type.dtype == DType.BOOL:
            return np.asarray(self.random.normal(size=type.shape) * self.chance(0.95)).astype(type.dtype.numpy)
        bounds = type.dtype.bounds if type.quant else (-9, 9)
        return np.asarray(self.random.integers(*bounds, type.shape, type.dtype.numpy, endpoint=True))

    def constant(self, type):
        return Value.constant(self.data(type), quant=type.quant)

    def port(self, type):
        self.values.append(self.input(f"input{len(self.graph.inputs)}", type))
        return self.values[-1]

    def operand(self, type, rescaled=False):
        """Of that type, but with any scale if `rescaled`: mostly an earlier value, else a constant or a new input."""
        alike = [x for x in self.values if (x.type.shape, x.type.dtype) == (type.shape, type.dtype)]
        alike = [x for x in alike if x.type == type or (rescaled and x.type.quant and type.quant)]
        if alike and self.chance(0.75):
            return self.pick(*alike, *alike[:-1])
        if rescaled and type.quant:
            type = TensorType(type.shape, type.dtype, self.quant(type.dtype, width_of(type)))
        return self.constant(type) if self.in_loop or self.chance(0.6) else self.port(type)

    def converted(self, x, type):
        """`x` with the elements of `type`."""
        if x.type.same_elements(type):
            return x
        return self.apply(Elementwise("convert"), x, dtype=type.dtype, quant=type.quant)

    def grow(self, count):
        """Take that many steps, mostly from the latest value. One that turns out invalid is taken back."""
        steps, shares = list(self.steps), np.array(list(self.steps.values()))
        goal = len(self.graph.nodes) + count
        for _ in range(20 * count):
            x = self.values[-1] if self.chance(0.8) else self.pick(*self.values)
            step = steps[self.random.choice(len(steps), p=shares / shares.sum())]
            nodes, values, y = len(self.graph.nodes), len(self.values), None
            inputs, states, sides = len(self.graph.inputs), len(self.graph.states), len(self.side_outputs)
            self.layer_name = step.__name__
            with suppress(ModelError):
                y = step(self, x)
            if y is None or y.is_constant or not 0 < y.type.size <= MOST_ELEMENTS * self.room:
                del self.graph.nodes[nodes:], self.values[values:]
                del self.graph.inputs[inputs:], self.graph.states[states:], self.side_outputs[sides:]
                continue
            self.values.append(y)
            if len(self.graph.nodes) >= goal:
                break
        return self.values[-1]
