"""Holds a model to `--min-accuracy`."""

import math

from tinycc.compiler.graph import Graph
from tinycc.compression.options import Limits
from tinycc.compression.search import Quality
from tinycc.data.dataset import Dataset
from tinycc.data.heads import Labels
from tinycc.errors import TinyccError
from tinycc.progress import Progress
from tinycc.validation.accuracy import Evaluation, evaluate
from tinycc.validation.accuracy_metrics import Classification, Score


def check_labels(graph: Graph, data: Dataset | None, limits: Limits) -> None:
    """Before the slow steps."""
    if limits.min_accuracy is not None and not (data and (labels := Labels.of(graph, data)) and labels.width):
        raise TinyccError(
            "--min-accuracy needs --data with a class label for each sample; limit other models with --max-drop"
        )


def check_accuracy(evaluation: Evaluation, limits: Limits) -> None:
    original, compiled = _accuracy(evaluation.original), _accuracy(evaluation.compiled)
    if limits.allow_accuracy(compiled):
        return
    advice = "compress it less" if limits.allow_accuracy(original) else "check the data, or train it further"
    raise TinyccError(
        f"the accuracy is {compiled:.2%} on {evaluation.drift.samples:,} samples of {evaluation.drift.source}, "
        f"under --min-accuracy {limits.min_accuracy:g}%. The original model's is {original:.2%}; {advice}"
    )


def quality(original: Graph, compiled: Graph, data: Dataset, progress: Progress) -> Quality:
    evaluation = evaluate(original, compiled, data, progress)
    return Quality(evaluation.worst_loss, _accuracy(evaluation.compiled))


def _accuracy(score: Score | None) -> float:
    return score.accuracy if isinstance(score, Classification) else math.nan
