"""Trains a compressed graph with TensorFlow: first to do what the original did, then to learn any labels."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np
import tensorflow as tf

from tinycc.compiler.graph import Graph, Node
from tinycc.compiler.namespace import Tensor
from tinycc.compiler.operators import Lookup
from tinycc.compiler.operators.movement import Movement
from tinycc.compiler.types import Array
from tinycc.compression.augmentation import varied
from tinycc.compression.layers import layers_of
from tinycc.compression.objective import TrainingLoss, waists
from tinycc.compression.options import Compression
from tinycc.compression.outcome import Tuning
from tinycc.compression.parameters import Parameters, layer_inputs
from tinycc.compression.sparsity import pattern_unit
from tinycc.compression.tracing import independent_runs, replace_nodes
from tinycc.data.dataset import Dataset, is_streaming
from tinycc.data.heads import Labels, before_probabilities
from tinycc.errors import TinyccError
from tinycc.passes.matching import keeps_elements
from tinycc.progress import Progress, tracked

BATCH = 32
EPOCHS, RECOVERY_EPOCHS = 8, 80
FEWEST_STEPS, MOST_STEPS = 300, 6000
WARM_UP_SHARE = 0.05
ZEROS_EVERY, ZEROS_UNTIL = 10, 0.7
"""Zeros are chosen again after so many steps, for that share of the recovery."""
LITTLE_GAIN = 0.9
"""Moving the zeros can undo what it gains. If this share of the loss is left, a second try holds them."""
FEW_ZEROS = 0.2
"""Rounding alone can leave this share of a layer's weights at 0."""
CHECKS = 6
"""How often the held-out loss is measured."""
HELD_OUT_SHARE, MOST_HELD_OUT = 0.1, 256
MEASURED_SAMPLES = 64

Batch = tuple[list[Array], Array]
"""A first axis of samples for each input, and their labels."""


def finetune(
    graph: Graph, original: Graph, data: Dataset, compression: Compression, progress: Progress
) -> tuple[Graph, Tuning]:
    """The weights that did best on a part of the data that is held out; the given ones, if none did better."""
    _check_trainable(graph)
    labels, data = Labels.of(original, data), data.shuffled(graph)
    held_out = min(int(len(data) * HELD_OUT_SHARE), MOST_HELD_OUT)
    trainer = _Trainer(graph, original, compression, data[held_out:], data[: held_out or None], labels)
    first_loss, batches = trainer.held_out_loss(), trainer.batches()

    def steps(epochs: int) -> int:
        per_epoch = math.ceil((len(data) - held_out) / BATCH)
        return (compression.epochs or 0) * per_epoch or min(max(epochs * per_epoch, FEWEST_STEPS), MOST_STEPS)

    def better(training: Iterator[tuple[Graph, float]]) -> tuple[Graph, float]:
        return min([best, *training], key=lambda found: found[1])

    best = graph, first_loss
    if compression.is_deep:
        random, loss = np.random.default_rng(0), TrainingLoss(original, None, waists(graph, original))
        variations = ((varied(graph, inputs, random), wanted) for inputs, wanted in batches)
        best = better(trainer.train(loss, variations, steps(RECOVERY_EPOCHS), progress, trainer.free_zeros))
        if trainer.free_zeros and best[1] > LITTLE_GAIN * first_loss:
            best = better(replace(trainer).train(loss, variations, steps(RECOVERY_EPOCHS), progress))
    if labels or not compression.is_deep:
        best = better(replace(trainer, graph=best[0]).train(trainer.goal, batches, steps(EPOCHS), progress))
    return best[0], Tuning(held_out, labels is not None, first_loss, best[1])


@dataclass(frozen=True, eq=False)
class _Trainer:
    graph: Graph
    original: Graph
    compression: Compression
    training: Dataset
    checking: Dataset
    labels: Labels | None

    @cached_property
    def goal(self) -> TrainingLoss:
        return TrainingLoss(self.original, self.labels)

    @property
    def free_zeros(self) -> list[Node]:
        """The layers whose zeros may move. Those of a model that came pruned stay where they are."""
        came_pruned = any(layer.held_zeros.mean() > FEW_ZEROS for layer in layers_of(self.original).values())
        is_free = self.compression.leaves_zeros and not came_pruned
        return [node for node, x in self._layers.items() if is_free and x.layer.zeros.mean() > FEW_ZEROS]

    def batches(self) -> Iterator[Batch]:
        return (
            batch for epoch in count() for batch in _batches(self.training.shuffled(self.graph, epoch), self.labels)
        )

    def held_out_loss(self) -> float:
        return float(np.mean([self._checked_loss(*batch) for batch in _batches(self.checking, self.labels)]))

    def train(
        self, loss: TrainingLoss, batches: Iterator[Batch], steps: int, progress: Progress, free: Collection[Node] = ()
    ) -> Iterator[tuple[Graph, float]]:
        """Now and then gives the graph as it is, with its held-out loss. The zeros of the `free` layers may move."""
        variables = [variable for layer in self._layers.values() for variable in (layer.weights, layer.bias)]
        rate, warm_up = self.compression.learning_rate, int(steps * WARM_UP_SHARE)
        schedule = tf.keras.optimizers.schedules.CosineDecay(
            rate * WARM_UP_SHARE if warm_up else rate, steps - warm_up, warmup_target=rate, warmup_steps=warm_up
        )
        optimizer = tf.keras.optimizers.Adam(schedule, epsilon=1e-12)
        optimizer.build(variables)

        def learn(inputs: list[Tensor], wanted: Tensor) -> None:
            with tf.GradientTape() as tape:
                share_left = 1 - tf.cast(optimizer.iterations, tf.float32) / steps
                found = loss(self.graph, self._real(), inputs, wanted, share_left)
            gradients = tape.gradient(found, variables, unconnected_gradients=tf.UnconnectedGradients.ZERO)
            optimizer.apply_gradients(zip(gradients, variables, strict=True))

        compiled, checked_steps = tf.function(learn, autograph=False), range(steps - 1, -1, -math.ceil(steps / CHECKS))
        for step in tracked(range(steps), "Learning the labels" if loss.labels else "Fine-tuning", progress):
            compiled(*next(batches))
            for node in free if step % ZEROS_EVERY == 0 and step < ZEROS_UNTIL * steps else ():
                self._layers[node].choose_zeros()
            if step in checked_steps and math.isfinite(held_out := self.held_out_loss()):
                yield replace_nodes(self.graph, {node: layer.node() for node, layer in self._layers.items()}), held_out

    @cached_property
    def _layers(self) -> dict[Node, Parameters]:
        inputs = layer_inputs(self.graph, independent_runs(self.graph, self.training[:MEASURED_SAMPLES]))
        layers = layers_of(self.graph, pattern_unit(self.compression)).items()
        return {node: Parameters(x, inputs[node], self.compression) for node, x in layers}

    @cached_property
    def _checked_loss(self) -> Any:
        return tf.function(lambda *batch: self.goal(self.graph, self._real(), *batch), autograph=False)

    def _real(self) -> dict[Node, list[Tensor]]:
        return {node: layer.real() for node, layer in self._layers.items()}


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
