"""Trains the weights of a graph with TensorFlow, with its zeros held and its quantization simulated."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count, islice

import numpy as np
import tensorflow as tf

from tinycc.compiler.fixed_point import dequantize
from tinycc.compiler.graph import Graph, Node, Value
from tinycc.compiler.interpreter import execute
from tinycc.compiler.namespace import Tensor
from tinycc.compiler.operators import Lookup, Pad, Softmax
from tinycc.compiler.operators.movement import Movement
from tinycc.compiler.types import Array, DType, TensorType
from tinycc.errors import TinyccError
from tinycc.passes.compression.dataset import Dataset, is_streaming, real
from tinycc.passes.compression.grids import levels_in_use
from tinycc.passes.compression.heads import Labels, before_probabilities, squashing_node
from tinycc.passes.compression.layers import Layer, layers_of
from tinycc.passes.compression.options import Compression
from tinycc.passes.compression.progress import Progress, tracked
from tinycc.passes.compression.tensorflow_namespace import TENSORFLOW
from tinycc.passes.compression.tracing import Compute, all_nodes, intercept, replace_nodes
from tinycc.passes.integer_layers import nearest
from tinycc.passes.matching import keeps_elements, with_data

BATCH = 32
EPOCHS = 8
FEWEST_STEPS, MOST_STEPS = 300, 5000
CHECKS = 6
HELD_OUT_SHARE, MOST_HELD_OUT = 0.1, 256
TEMPERATURE = 3.0


def _straight_through(x: Tensor, rounded: Tensor) -> Tensor:
    return x + tf.stop_gradient(rounded - x)


def _simulate(x: Tensor, type: TensorType) -> Tensor:
    """Real numbers as they come back from being stored in `type`."""
    if not type.quant:
        return x
    low, high = ((bound - type.zero_point) * type.scale for bound in type.dtype.bounds)
    x = tf.clip_by_value(x, low, high)
    return _straight_through(x, tf.round(x / type.scale) * type.scale)


def _as_real(value: Value) -> Value:
    if not value.type.quant:
        return value
    data = None if value.data is None else dequantize(value.data, value.type)
    return Value(value.name, TensorType(value.type.shape, DType.FLOAT32), data)


class _Parameters:
    """A layer's variables. They are in units of its typical weight, so that one learning rate suits every layer."""

    def __init__(self, layer: Layer, is_pruned: bool) -> None:
        self.layer, weights, bias = layer, layer.real_weights, layer.real_bias
        self.kept = (weights != 0 if is_pruned else ~layer.held_zeros).astype(np.float32)
        axes = tuple(range(1, weights.ndim))
        self.unit = np.sqrt((weights**2).sum(axes, keepdims=True) / np.maximum(self.kept.sum(axes, keepdims=True), 1))
        self.unit = np.where(self.unit > 0, self.unit, np.float32(1e-20))
        self.bias_unit = np.float32(max(np.sqrt(np.mean(bias**2)), self.unit.mean()))
        self.variables = [tf.Variable(x, dtype=tf.float32) for x in (weights / self.unit, bias / self.bias_unit)]
        self.levels = levels_in_use(layer)

    def real(self) -> list[Tensor]:
        weights, type = self.variables[0] * self.unit * self.kept, self.layer.weights.type
        if type.quant:
            scales, zero_points = (part.astype(np.float32) for part in type.quant.broadcast(type.rank))
            weights = _straight_through(weights, (self._stored(weights / scales + zero_points) - zero_points) * scales)
        return [weights * self.kept, self.variables[1] * self.bias_unit]

    def _stored(self, steps: Tensor) -> Tensor:
        steps = tf.clip_by_value(tf.round(steps), -127, 127)
        if self.levels is None:
            return steps
        return tf.gather(nearest(self.levels, np.arange(-127, 128)), tf.cast(steps, tf.int32) + 127)

    def node(self) -> Node:
        (weights, bias), old = (x.numpy() for x in self.real()), self.layer.weights
        if old.type.quant:
            scales, zero_points = old.type.quant.broadcast(old.type.rank)
            weights = (weights / scales).round() + zero_points
        return self.layer.rebuilt(with_data(old, weights), bias)


def run_batch(graph: Graph, inputs: Sequence[Tensor], trained: dict[Node, list[Tensor]]) -> list[Tensor]:
    """The real outputs before any softmax, with a first axis of samples. `trained` holds weights and biases."""
    parameters = {node: [x.real_weights, x.real_bias.astype(np.float32)] for node, x in layers_of(graph).items()}
    parameters |= trained

    def around(node: Node, operands: Sequence[Tensor], compute: Compute) -> list[Tensor]:
        op, type = node.op, node.output.type
        if isinstance(op, Pad) and type.quant:
            op = replace(op, fill=(op.fill - type.zero_point) * type.scale)
        given = [operands[0], *parameters[node]] if node in parameters else operands
        (result,) = compute(op, list(map(tf.convert_to_tensor, given)))
        return [result if isinstance(op, Movement) else _simulate(result, type)]

    twin = intercept(before_probabilities(graph), around, _as_real)
    given = [_simulate(x, port.type) for x, port in zip(inputs, graph.inputs, strict=True)]
    starts = real([state.initial for state in graph.states], [state.value for state in graph.states])

    def run(sample: list[Tensor]) -> list[Tensor]:
        sources = dict(zip(twin.inputs, [*sample, *map(tf.constant, starts)], strict=True))
        return execute(twin, sources, TENSORFLOW)[: len(graph.outputs)]

    return list(tf.vectorized_map(run, given))


class _Objective:
    """The first output learns the labels, if there are any. All else learns the original model's outputs."""

    def __init__(self, original: Graph, labels: Labels | None) -> None:
        self.original, self.labels = original, labels
        self.heads = [squashing_node(original, output) for output in original.outputs]

    def __call__(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], wanted: Tensor) -> Tensor:
        taught = run_batch(self.original, inputs, {})
        total = self._first(outputs[0], taught[0], wanted) if self.labels else 0.0
        for ours, theirs, head in islice(zip(outputs, taught, self.heads, strict=True), bool(self.labels), None):
            if head:
                total += tf.reduce_mean(_distillation(_logits(ours, head), _logits(theirs, head)))
            elif ours.dtype.is_floating:
                total += _relative_error(ours, theirs)
        return total

    def _first(self, ours: Tensor, theirs: Tensor, wanted: Tensor) -> Tensor:
        assert self.labels
        head, width = self.heads[0], self.labels.width
        if not width:
            logits = _logits(ours, head) if head else None
            return _relative_error(tf.reshape(ours if logits is None else tf.nn.softmax(logits), wanted.shape), wanted)
        ours, theirs = (tf.reshape(_logits(x, head), (-1, max(width, 2))) for x in (ours, theirs))
        wanted = tf.reshape(wanted, (-1,))
        # The original's doubts are worth learning only where it is right, or new data could not correct it.
        is_right = tf.cast(tf.argmax(theirs, axis=-1) == wanted, tf.float32)
        missed = tf.nn.sparse_softmax_cross_entropy_with_logits(wanted, ours)
        return tf.reduce_mean(missed + is_right * _distillation(ours, theirs))


def _logits(x: Tensor, head: Node | None) -> Tensor:
    if head is None:
        return x
    return x * head.op.beta if isinstance(head.op, Softmax) else tf.stack([tf.zeros_like(x), x], axis=-1)


def _distillation(ours: Tensor, theirs: Tensor) -> Tensor:
    ours, theirs = (tf.nn.log_softmax(x / TEMPERATURE) for x in (ours, theirs))
    return TEMPERATURE**2 * tf.reduce_sum(tf.exp(theirs) * (theirs - ours), axis=-1)


def _relative_error(ours: Tensor, wanted: Tensor) -> Tensor:
    return tf.reduce_mean(tf.square(ours - wanted)) / (tf.reduce_mean(tf.square(wanted)) + 1e-20)


def _batch(data: Dataset, labels: Labels | None) -> tuple[list[Array], Array]:
    """`BATCH` samples, repeated if there are fewer, so that the training step is compiled once."""
    data = data[np.arange(BATCH) % len(data)]
    wanted = labels.values[data.rows].astype(np.int64 if labels.width else np.float32) if labels else np.zeros(BATCH)
    return [np.stack(column) for column in zip(*data, strict=True)], wanted


def _batches(data: Dataset, labels: Labels | None) -> Iterator[tuple[list[Array], Array]]:
    return (_batch(data[start : start + BATCH], labels) for start in range(0, max(len(data) - BATCH, 0) + 1, BATCH))


def _check_trainable(graph: Graph) -> None:
    if is_streaming(graph):
        raise TinyccError("--finetune cannot train a streaming model, which keeps state between runs; leave it out")
    for node in all_nodes(graph):
        if isinstance(node.op, Lookup) or (isinstance(node.op, Movement) and not keeps_elements(node)):
            raise TinyccError(f"--finetune cannot train through layer {node.name!r}; fine-tune the float model instead")
    if not layers_of(before_probabilities(graph)):
        raise TinyccError("--finetune found no convolution or dense layer to train; leave it out")


def finetune(graph: Graph, original: Graph, data: Dataset, compression: Compression, progress: Progress) -> Graph:
    """The weights that did best on a part of the data that is held out; the given ones, if none did better."""
    _check_trainable(graph)
    labels, data = Labels.of(original, data), data.shuffled(graph)
    held_out = min(int(len(data) * HELD_OUT_SHARE), MOST_HELD_OUT)
    training, checking = data[held_out:], data[:held_out] if held_out else data
    per_epoch = math.ceil(len(training) / BATCH)
    steps = (compression.epochs or 0) * per_epoch or min(max(EPOCHS * per_epoch, FEWEST_STEPS), MOST_STEPS)
    layers = {node: _Parameters(layer, compression.share > 0) for node, layer in layers_of(graph).items()}
    variables = [variable for layer in layers.values() for variable in layer.variables]
    rate = compression.learning_rate
    schedule = tf.keras.optimizers.schedules.CosineDecay(rate / 20, steps - steps // 20, 0, "rate", rate, steps // 20)
    optimizer, objective = tf.keras.optimizers.Adam(schedule, epsilon=1e-12), _Objective(original, labels)
    optimizer.build(variables)

    def loss(inputs: list[Tensor], wanted: Tensor) -> Tensor:
        return objective(inputs, run_batch(graph, inputs, {node: x.real() for node, x in layers.items()}), wanted)

    def learn(inputs: list[Tensor], wanted: Tensor) -> None:
        with tf.GradientTape() as tape:
            total = loss(inputs, wanted)
        gradients = tape.gradient(total, variables, unconnected_gradients=tf.UnconnectedGradients.ZERO)
        optimizer.apply_gradients(zip(gradients, variables, strict=True))

    compiled_loss, compiled_learn = (tf.function(x, autograph=False) for x in (loss, learn))

    def held_out_loss() -> float:
        return sum(float(compiled_loss(*batch)) for batch in _batches(checking, labels))

    best, least = graph, held_out_loss()
    batches = (batch for epoch in count() for batch in _batches(training.shuffled(graph, epoch), labels))
    for step in tracked(range(steps), "Fine-tuning", progress):
        compiled_learn(*next(batches))
        if (steps - 1 - step) % math.ceil(steps / CHECKS) == 0 and (score := held_out_loss()) < least:
            best, least = replace_nodes(graph, {node: layer.node() for node, layer in layers.items()}), score
    return best
