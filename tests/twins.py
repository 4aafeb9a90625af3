"""Makes another model of the same structure, as retraining would."""

from dataclasses import replace
from functools import cache

import numpy as np

from tinycc.compiler.graph import Node, State, Value
from tinycc.compiler.operators import Conv, Dense, Elementwise, MatMul, Pad, Scan
from tinycc.compiler.types import DType, Quantization


def twin(graph, seed, harsh=False):
    """With other weights, scales and zero points. A `harsh` one also has zeros, dead channels and extreme numbers."""
    return _Retraining(np.random.default_rng(seed), harsh).graph(graph)


def code_of(net):
    return {name: text.decode() for name, text in net.sources.files.items() if name.endswith((".c", ".h"))}


def _is_one_float(value):
    return value.is_constant and value.type.size == 1 and value.type.dtype.is_float


def _shifted(quant, offset):
    return replace(quant, zero_points=tuple(x + offset for x in quant.zero_points))


class _Retraining:
    def __init__(self, rng, harsh):
        self.rng, self.harsh = rng, harsh
        self.value, self.quantization = cache(self._value), cache(self._quantization)

    def graph(self, graph):
        inputs, outputs = (list(map(self.value, values)) for values in (graph.inputs, graph.outputs))
        nodes, states = list(map(self._node, graph.nodes)), list(map(self._state, graph.states))
        return replace(graph, inputs=inputs, nodes=nodes, outputs=outputs, states=states)

    def _state(self, state):
        value = self.value(state.value)
        is_zero = value.type.quant and (state.initial == state.value.type.zero_point).all()
        initial = np.full_like(state.initial, value.type.zero_point) if is_zero else state.initial
        return State(value, initial, self.value(state.update))

    def _node(self, node):
        op, inputs = node.op, list(map(self.value, node.inputs))
        if isinstance(op, Scan):
            op = replace(op, body=self.graph(op.body))
        elif isinstance(op, Pad) and inputs[0].type.quant:
            op = replace(op, fill=inputs[0].type.zero_point)
        elif isinstance(op, MatMul) and inputs[1].is_constant:  # Weights keep their zero points.
            inputs[1] = replace(inputs[1], type=node.inputs[1].type)
        elif isinstance(op, Elementwise) and op.function in ("minimum", "maximum"):  # A limit is an activation.
            inputs = [old if _is_one_float(old) else new for old, new in zip(node.inputs, inputs, strict=True)]
        elif isinstance(op, Conv | Dense):
            inputs[1:] = self._weights_and_bias(*node.inputs[1:])
        return Node(op, tuple(inputs), tuple(map(self.value, node.outputs)))

    def _value(self, value):
        type, data = value.type, value.data
        if type.quant:
            type = replace(type, quant=self.quantization(type.quant, type.dtype))
        if data is not None and (type.quant or type.dtype.is_float):
            data = self.rng.permutation(data.ravel()).reshape(data.shape)
            data = np.asarray(data * self.rng.uniform(0.5, 1)).astype(data.dtype)
        return Value(f"{value.name}_{self.rng.integers(100)}", type, data)

    def _quantization(self, quant, dtype):
        """Tensors that shared a scale still do. A power of two is one that an operator prescribes."""
        if dtype == DType.UINT8:  # It shares its scale with the int8 tensor that stands for it inside the model.
            return _shifted(self.quantization(_shifted(quant, -128), DType.INT8), 128)
        if np.log2(quant.scales[0]) % 1 == 0:
            return quant
        scales = np.array(quant.scales) * self.rng.uniform(0.5, 2)
        if (scales[0] < 1) != (quant.scales[0] < 1):  # That decides how a comparison rounds.
            scales = np.array(quant.scales)
        low, high = dtype.bounds
        zero_point = (
            self.rng.choice([low, 0, self.rng.integers(low, high)]) if dtype.itemsize == 1 else quant.zero_points[0]
        )
        return Quantization(tuple(scales), (zero_point,) * len(scales), quant.axis)

    def _weights_and_bias(self, weights, bias):
        rng, quant = self.rng, weights.type.quant
        data = rng.permutation(weights.array.ravel()).reshape(weights.type.shape)
        biases = rng.permutation(bias.array)
        if self.harsh:
            data[rng.random(data.shape) < rng.choice([0, 0.9])] = 0
            data[rng.random(len(data)) < 0.3] = 0
            biases = biases * (rng.random() < 0.7)
            if weights.type.dtype == DType.INT8 and rng.random() < 0.4:
                data[0] = rng.choice([-128, 127])
                biases[-1] = rng.choice([0, 2e9, -2e9])
        if quant:
            factors = rng.uniform(0.5, 2, len(quant.scales))
            if self.harsh:
                factors *= rng.choice([1, 1e-4, 1e3], len(factors), p=[0.9, 0.07, 0.03])
            quant = replace(quant, scales=tuple(quant.scales * factors))
        return Value.constant(data, quant=quant), Value.constant(biases)
