"""Holds a model to `--min-accuracy`, and tells `--max-drop`'s search how good and how costly a model is."""

import math

from tinycc.codegen.emit.budgets import generate
from tinycc.codegen.options import CodegenOptions, Objective
from tinycc.codegen.schedule.prices import LayerPrices
from tinycc.codegen.schedule.timing import timing
from tinycc.compiler.graph import Graph
from tinycc.compression.options import Limits
from tinycc.compression.search import Goal, Quality
from tinycc.data.dataset import Dataset
from tinycc.data.heads import Labels
from tinycc.errors import TinyccError
from tinycc.progress import Progress
from tinycc.targets.target import Target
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


def goal(name: str, target: Target, options: CodegenOptions) -> Goal:
    """What `--optimize` asks for. Few cuts save RAM, so that objective counts flash as well."""

    def cost(graph: Graph) -> float:
        sources = generate(graph, name, target, options)
        if options.optimize == Objective.SPEED:
            return timing(sources.program, target).cycles
        return sources.flash_bytes + (sources.ram_bytes if options.optimize == Objective.RAM else 0)

    objectives = [Objective.SPEED, Objective.RAM] if options.optimize == Objective.SPEED else [options.optimize]
    return Goal([LayerPrices(target, objective) for objective in objectives], cost)


def _accuracy(score: Score | None) -> float:
    return score.accuracy if isinstance(score, Classification) else math.nan
