"""Digests of a model's layers that do not depend on how it was optimized or scheduled.

They are of the imported graph, whose tensors have the source's names and layout. Wherever the firmware holds one of
those tensors, its own numbers are taken; the interpreter fills in what was fused away, rearranged or never computed.
Golden files hold these digests, so any change to how they are made needs a new file version.
"""

import hashlib
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tinycc.compiler.graph import Graph, Node, Value
from tinycc.compiler.interpreter import Interpreter, evaluate
from tinycc.compiler.namespace import Namespace
from tinycc.compiler.types import Array, TensorType
from tinycc.validation.golden.file import SUMS, LayerRecord
from tinycc.validation.golden.precision import Precision, after_unseen_rounding, centred, precisions
from tinycc.validation.harness import Sample, Trace, completed

INNER_SUFFIXES = ("/part", "/")
"""Front ends give these to the tensors that they make up while lowering one layer."""
STRAY_STEPS = 3
"""A few elements may round the other way, however small the tensor."""


class Digest:
    """One tensor over all samples. Integers are hashed, and what may be a little off is summed.

    It is `unsure` if two runs can have rounded differently before it with no digest showing that.
    """

    def __init__(self, name: str, occurrence: int, type: TensorType, precision: Precision, unsure: bool) -> None:
        self.name, self.occurrence, self.type, self.precision = name, occurrence, type, precision
        self._unsure = unsure
        self._hash = None if type.dtype.is_float else hashlib.sha256()
        self._sums = np.zeros(SUMS) if precision.allowance(type, 1, 1) else None
        self._count, self._squares = 0, 0.0

    def add(self, array: Array) -> None:
        numbers = centred(array, self.type)
        if self._hash:
            self._hash.update(numbers.tobytes())
        if self._sums is not None:
            self._sums += _signed_sums(numbers, self._count)
            self._squares += float(np.square(numbers, dtype=np.float64).sum())
        self._count += numbers.size

    @property
    def record(self) -> LayerRecord:
        hash = self._hash.hexdigest()[:16] if self._hash else ""
        sums = [] if self._sums is None else [float(f"{x:.8g}") for x in self._sums]
        return LayerRecord(self.name, self.occurrence, self.type.size, hash, sums)

    def is_identical(self, recorded: LayerRecord) -> bool:
        return bool(recorded.hash) and self.record.hash == recorded.hash

    def is_close(self, recorded: LayerRecord, tolerance: float, diverged: bool) -> bool:
        """Until the runs have `diverged`, by rounding some integer differently, only float error is allowed."""
        if self._sums is None or not recorded.sums or recorded.elements != self.type.size:
            return False
        count = max(self._count, 1)
        magnitude = math.sqrt(self._squares / count)
        if diverged or self._unsure:
            allowed = self.precision.allowance(self.type, magnitude, tolerance) * math.sqrt(count)
        elif self.type.dtype.is_float:
            allowed = tolerance * magnitude * math.sqrt(count)
        else:  # An error of a hundredth of a step moves one element in a hundred, by a whole step.
            steps = tolerance * magnitude
            allowed = max(steps, math.sqrt(steps)) * math.sqrt(count) + STRAY_STEPS
        return math.dist(self._sums, recorded.sums) <= allowed


def digest_layers(
    imported: Graph, built: Graph, samples: Sequence[Sample], traces: Iterable[Trace]
) -> tuple[list[Digest], list[Array]]:
    """The digests, in the model's order, and the firmware's outputs with a first axis of samples."""
    precision = precisions(imported)
    # Integer layers may be a step from the floats that simulate them, and releases differ in which ones they hold.
    simulated = {x for x in precision if imported.simulates_quantization and precision[x] == Precision.ROUNDED}
    held: dict[Value, Array] = {}

    def fill_in(node: Node, operands: Sequence[Array], xp: Namespace) -> list[Array]:
        if all(x in held and not np.ma.is_masked(held[x]) for x in node.outputs):
            return [np.ma.getdata(held[x]).reshape(x.type.shape) for x in node.outputs]
        results = zip(node.outputs, evaluate(node, operands, xp), strict=True)
        return [completed(held[x], ours) if x in held else ours for x, ours in results]

    def observe(value: Value, array: Array) -> Array:
        if value in digests:
            digests[value].add(array)
        return array

    digests, interpreter, outputs = _empty_digests(imported, precision), Interpreter(imported, fill_in), []
    for sample, trace in zip(samples, traces, strict=True):
        tensors = {**trace.layers, **dict(zip(built.outputs, trace.outputs, strict=True))}
        held = {value: array for value, array in tensors.items() if value not in simulated}
        interpreter.run(sample, observe)
        outputs.append(trace.outputs)
    return list(digests.values()), [np.stack(column) for column in zip(*outputs, strict=True)]


def _empty_digests(graph: Graph, precision: Mapping[Value, Precision]) -> dict[Value, Digest]:
    recorded, seen, digests = _source_tensors(graph), Counter[str](), {}
    unsure = after_unseen_rounding(graph, precision, recorded)
    for value in filter(recorded.__contains__, graph.producers()):
        digests[value] = Digest(value.name, seen[value.name], value.type, precision[value], value in unsure)
        seen[value.name] += 1
    return digests


def _source_tensors(graph: Graph) -> set[Value]:
    """One layer may be several nodes of one name. Its results are the tensors that leave them."""
    leaving = {value for node in graph.nodes for value in node.inputs if value.name != node.name} | {*graph.results}
    return {value for value in leaving if not value.name.endswith(INNER_SUFFIXES)}


def _signed_sums(numbers: Array, first: int) -> Array:
    """A count sketch: the distance between two is about the Euclidean distance between their tensors.

    Each position's sum and sign come from arithmetic, because NumPy's random streams may change between versions.
    """
    mixed = np.arange(first + 1, first + 1 + numbers.size).astype(np.uint32)
    for factor in (0x9E3779B1, 0x85EBCA6B, 0xC2B2AE35):
        mixed *= np.uint32(factor)
        mixed ^= mixed >> 15
    halves = np.bincount((mixed % (2 * SUMS)).astype(np.intp), numbers, 2 * SUMS)
    return halves[:SUMS] - halves[SUMS:]
