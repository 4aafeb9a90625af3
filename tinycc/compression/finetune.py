"""Trains the weights of a graph with TensorFlow, with its zeros held and its quantization simulated."""

import math
from collections.abc import Iterator
from itertools import count

import numpy as np
import tensorflow as tf

from tinycc.compiler.fixed_point import quantize
from tinycc.compiler.graph import Graph, Node
from tinycc.compiler.namespace import Tensor
from tinycc.compiler.operators import Lookup
from tinycc.compiler.operators.movement import Movement
from tinycc.compiler.types import Array
from tinycc.compression.grids import INT4_LEVELS, INT8_LEVELS, TOP_LEVEL, levels_in_use
from tinycc.compression.layers import WeightedLayer, layers_of
from tinycc.compression.objective import TrainingLoss
from tinycc.compression.options import Compression
from tinycc.compression.outcome import Tuning
from tinycc.compression.simulation import run_batch, straight_through
from tinycc.compression.tracing import replace_nodes
from tinycc.data.dataset import Dataset, is_streaming
from tinycc.data.heads import Labels, before_probabilities
from tinycc.errors import TinyccError
from tinycc.passes.integer_layers import nearest
from tinycc.passes.matching import keeps_elements, with_data
from tinycc.progress import Progress, tracked

BATCH = 32
EPOCHS = 8
FEWEST_STEPS, MOST_STEPS = 300, 5000
WARM_UP_SHARE = 0.05
CHECKS = 6
"""How often the held-out loss is measured."""
HELD_OUT_SHARE, MOST_HELD_OUT = 0.1, 256

Batch = tuple[list[Array], Array]
"""A first axis of samples for each input, and their labels."""


class _Parameters:
    """A layer's variables. They are in units of its typical weight, so that one learning rate suits every layer."""

    def __init__(self, layer: WeightedLayer, compression: Compression) -> None:
        self.layer, is_pruned = layer, compression.share > 0
        self.levels = INT4_LEVELS if compression.pinned.get(layer.node.name) == "int4" else levels_in_use(layer)
        weights, bias = layer.real_weights, layer.real_bias
        self.kept = (~(layer.zeros if is_pruned else layer.held_zeros)).astype(np.float32)
        axes = tuple(range(1, weights.ndim))
        mean_squares = (weights**2).sum(axes, keepdims=True) / np.maximum(self.kept.sum(axes, keepdims=True), 1)
        self.unit = np.maximum(np.sqrt(mean_squares), np.float32(1e-20))
        self.bias_unit = np.float32(max(np.sqrt(np.mean(bias**2)), self.unit.mean()))
        self.weights = tf.Variable(weights / self.unit, dtype=tf.float32)
        self.bias = tf.Variable(bias / self.bias_unit, dtype=tf.float32)

    def real(self) -> list[Tensor]:
        """The weights as they would be stored, and the bias."""
        weights, type = self.weights * self.unit * self.kept, self.layer.weights.type
        if type.quant:
            scales, zero_points = (part.astype(np.float32) for part in type.quant.broadcast(type.rank))
            weights = straight_through(weights, (self._stored(weights / scales + zero_points) - zero_points) * scales)
        return [weights * self.kept, self.bias * self.bias_unit]

    def _stored(self, steps: Tensor) -> Tensor:
        steps = tf.clip_by_value(tf.round(steps), -TOP_LEVEL, TOP_LEVEL)
        if self.levels is None:
            return steps
        return tf.gather(nearest(self.levels, INT8_LEVELS), tf.cast(steps, tf.int32) + TOP_LEVEL)

    def node(self) -> Node:
        weights, bias = (x.numpy() for x in self.real())
        old = self.layer.weights
        return self.layer.rebuilt(with_data(old, quantize(weights, old.type)), bias)


class _Trainer:
    def __init__(self, graph: Graph, objective: TrainingLoss, compression: Compression, steps: int) -> None:
        self._graph, self._objective = graph, objective
        self._layers = {node: _Parameters(layer, compression) for node, layer in layers_of(graph).items()}
        self._variables = [variable for layer in self._layers.values() for variable in (layer.weights, layer.bias)]
        rate, warm_up = compression.learning_rate, int(steps * WARM_UP_SHARE)
        schedule = tf.keras.optimizers.schedules.CosineDecay(
            rate * WARM_UP_SHARE if warm_up else rate, steps - warm_up, warmup_target=rate, warmup_steps=warm_up
        )
        self._optimizer = tf.keras.optimizers.Adam(schedule, epsilon=1e-12)
        self._optimizer.build(self._variables)
        self.loss = tf.function(self._loss, autograph=False)
        self.learn = tf.function(self._learn, autograph=False)

    def graph(self) -> Graph:
        """With the weights as they are now."""
        return replace_nodes(self._graph, {node: layer.node() for node, layer in self._layers.items()})

    def _loss(self, inputs: list[Tensor], wanted: Tensor) -> Tensor:
        outputs = run_batch(self._graph, inputs, {node: layer.real() for node, layer in self._layers.items()})
        return self._objective(inputs, outputs, wanted)

    def _learn(self, inputs: list[Tensor], wanted: Tensor) -> None:
        with tf.GradientTape() as tape:
            loss = self._loss(inputs, wanted)
        gradients = tape.gradient(loss, self._variables, unconnected_gradients=tf.UnconnectedGradients.ZERO)
        self._optimizer.apply_gradients(zip(gradients, self._variables, strict=True))


def finetune(
    graph: Graph, original: Graph, data: Dataset, compression: Compression, progress: Progress
) -> tuple[Graph, Tuning]:
    """The weights that did best on a part of the data that is held out; the given ones, if none did better."""
    _check_trainable(graph)
    labels, data = Labels.of(original, data), data.shuffled(graph)
    held_out = min(int(len(data) * HELD_OUT_SHARE), MOST_HELD_OUT)
    training, checking = data[held_out:], data[: held_out or None]
    steps = _steps(len(training), compression.epochs)
    trainer = _Trainer(graph, TrainingLoss(original, labels), compression, steps)

    def held_out_loss() -> float:
        return float(np.mean([trainer.loss(*batch) for batch in _batches(checking, labels)]))

    batches = (batch for epoch in count() for batch in _batches(training.shuffled(graph, epoch), labels))
    checked_steps = range(steps - 1, -1, -math.ceil(steps / CHECKS))
    best, first_loss = graph, held_out_loss()
    least_loss = first_loss
    for step in tracked(range(steps), "Fine-tuning", progress):
        trainer.learn(*next(batches))
        if step in checked_steps and (loss := held_out_loss()) < least_loss:
            best, least_loss = trainer.graph(), loss
    return best, Tuning(held_out, labels is not None, first_loss, least_loss)


def _steps(samples: int, epochs: int | None) -> int:
    per_epoch = math.ceil(samples / BATCH)
    return epochs * per_epoch if epochs else min(max(EPOCHS * per_epoch, FEWEST_STEPS), MOST_STEPS)


def _batches(data: Dataset, labels: Labels | None) -> Iterator[Batch]:
    """The last one wraps around to the first samples, so that all have one shape and a step is compiled once."""
    for start in range(0, len(data), BATCH):
        batch = data[np.arange(start, start + BATCH) % len(data)]
        wanted = np.zeros(BATCH)
        if labels:
            wanted = labels.values[batch.rows].astype(np.int64 if labels.width else np.float32)
        yield [np.stack(column) for column in zip(*batch, strict=True)], wanted


def _check_trainable(graph: Graph) -> None:
    if is_streaming(graph):
        raise TinyccError("--finetune cannot train a streaming model, which keeps state between runs; leave it out")
    for node in graph.all_nodes():
        if isinstance(node.op, Lookup) or (isinstance(node.op, Movement) and not keeps_elements(node)):
            raise TinyccError(f"--finetune cannot train through layer {node.name!r}; fine-tune the float model instead")
    if not layers_of(before_probabilities(graph)):
        raise TinyccError("--finetune found no convolution or dense layer to train; leave it out")
