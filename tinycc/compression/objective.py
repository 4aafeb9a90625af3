"""The loss that fine-tuning lowers."""

from collections.abc import Sequence

import tensorflow as tf

from tinycc.compiler.graph import Graph, Node
from tinycc.compiler.namespace import Tensor
from tinycc.compiler.operators import Softmax
from tinycc.compression.simulation import run_batch
from tinycc.data.heads import Labels, squashing_node

TEMPERATURE = 3.0
"""Softens the original's probabilities, so that its second and third choices teach too."""


class TrainingLoss:
    """The first output learns the labels, if there are any. All else learns the original model's outputs."""

    def __init__(self, original: Graph, labels: Labels | None) -> None:
        self.original, self.labels = original, labels
        self.heads = [squashing_node(original, output) for output in original.outputs]

    def __call__(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], wanted: Tensor) -> Tensor:
        """The mean over a batch. `outputs` are those of `run_batch`."""
        taught, total = run_batch(self.original, inputs, {}), 0.0
        for index, (ours, theirs, head) in enumerate(zip(outputs, taught, self.heads, strict=True)):
            if index == 0 and self.labels and self.labels.width:
                total += _classification(_logits(ours, head), _logits(theirs, head), wanted, self.labels.classes)
            elif index == 0 and self.labels:
                values = tf.nn.softmax(_logits(ours, head)) if head else ours
                total += _relative_error(tf.reshape(values, tf.shape(wanted)), wanted)
            elif head:
                total += tf.reduce_mean(_distillation(_logits(ours, head), _logits(theirs, head)))
            elif ours.dtype.is_floating:
                total += _relative_error(ours, theirs)
        return total


def _logits(x: Tensor, head: Node | None) -> Tensor:
    """A logistic function is a softmax of two classes, in which the first has the logit 0."""
    if head is None:
        return x
    return x * head.op.beta if isinstance(head.op, Softmax) else tf.stack([tf.zeros_like(x), x], axis=-1)


def _classification(ours: Tensor, theirs: Tensor, wanted: Tensor, classes: int) -> Tensor:
    ours, theirs, wanted = tf.reshape(ours, (-1, classes)), tf.reshape(theirs, (-1, classes)), tf.reshape(wanted, (-1,))
    missed = tf.nn.sparse_softmax_cross_entropy_with_logits(wanted, ours)
    # The original's doubts are worth learning only where it is right, or new data could not correct it.
    is_right = tf.cast(tf.argmax(theirs, axis=-1) == wanted, tf.float32)
    return tf.reduce_mean(missed + is_right * _distillation(ours, theirs))


def _distillation(ours: Tensor, theirs: Tensor) -> Tensor:
    ours, theirs = (tf.nn.log_softmax(x / TEMPERATURE) for x in (ours, theirs))
    return TEMPERATURE**2 * tf.reduce_sum(tf.exp(theirs) * (theirs - ours), axis=-1)


def _relative_error(ours: Tensor, wanted: Tensor) -> Tensor:
    return tf.reduce_mean(tf.square(ours - wanted)) / (tf.reduce_mean(tf.square(wanted)) + 1e-20)
