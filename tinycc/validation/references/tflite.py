"""Holds the interpreter to TFLM, tensor by tensor, or to LiteRT where TFLM cannot run a model rightly."""

import json
import math
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from tinycc.compiler.builder import Builder
from tinycc.compiler.graph import Graph, Value
from tinycc.compiler.interpreter import Evaluator, Interpreter, evaluate
from tinycc.compiler.namespace import NUMPY
from tinycc.compiler.operators import Reshape, Slice, Transpose
from tinycc.compiler.types import Array
from tinycc.frontends.importing import ImportOptions
from tinycc.frontends.tflite.constants import flip_sign
from tinycc.frontends.tflite.contraction import MEDIAPIPE_KIND
from tinycc.frontends.tflite.importer import declare_inputs
from tinycc.frontends.tflite.model_file import ModelFile
from tinycc.frontends.tflite.reader import read
from tinycc.validation.comparison import FLOAT_TOLERANCE, Check, Mismatch, compare, peak
from tinycc.validation.references.tflite_faults import (
    coarse_in_litert,
    hybrid_results,
    partly_written,
    tflm_fault,
    wrong_in_both,
)
from tinycc.validation.references.tflite_overflows import overflows

HYBRID_TOLERANCE = 0.08
"""LiteRT quantizes a hybrid layer's input as it runs, and tinycc keeps it float."""
SECONDS_PER_SAMPLE = 120
SPARE_ARENA_BYTES = 4 << 20
WORKER = Path(__file__).with_name("tflite_worker.py")


@dataclass(frozen=True)
class Runtime:
    name: str
    module: str
    package: str
    steps: int
    """How far an integer result may be from ours, given the same operands."""


TFLM = Runtime("TFLM", "tflite_micro", "tflite-micro", 0)
LITERT = Runtime("LiteRT", "ai_edge_litert", "ai-edge-litert", 2)


class _CannotRunError(Exception):
    pass


def check_tflite(
    path: Path,
    graph: Graph,
    samples: Sequence[Sequence[Array]],
    options: ImportOptions | None = None,
    evaluator: Evaluator = evaluate,
) -> Check:
    """`graph` is the file as imported with `options`, before any pass. Samples are fed one after another."""
    file = read(path)
    ports = declare_inputs(Builder(), file.subgraphs[0], options or ImportOptions())
    if sum(not port.is_constant for port in ports) != len(graph.inputs):
        return Check("the interpreter against TFLM", skipped="the values of the pinned inputs were not given")
    reasons: list[str] = []
    for runtime in (TFLM, LITERT):
        title = f"the interpreter against {runtime.name}" + "".join(f" ({reason})" for reason in reasons)
        if runtime is TFLM and (fault := tflm_fault(file, graph)):
            reasons.append(f"TFLM {fault}")
        elif not find_spec(runtime.module):
            reasons.append(f"{runtime.name} is not installed (pip install {runtime.package})")
        else:
            expected = _run(runtime, file, graph, [_with_pinned(ports, sample) for sample in samples])
            try:
                return _Comparison(file, graph, runtime).run(title, samples, expected, evaluator)
            except _CannotRunError as error:
                reasons.append(f"{runtime.name} cannot run it: {error}")
    return Check("the interpreter against TFLM", skipped="; ".join(reasons))


def _with_pinned(ports: Sequence[Value], sample: Sequence[Array]) -> list[Array]:
    given = iter(sample)
    return [port.array if port.is_constant else next(given) for port in ports]


class _Comparison:
    """Each layer reads the reference's operands, so that what is allowed for one layer does not add up."""

    def __init__(self, file: ModelFile, graph: Graph, runtime: Runtime) -> None:
        self.graph, self.runtime, self.unchecked = graph, runtime, wrong_in_both(file)
        if runtime is LITERT:
            self.unchecked |= coarse_in_litert(file)
        self.hybrid, self.partly_written = hybrid_results(file), partly_written(file)
        if self.hybrid and not _has_reference_kernels(file):
            self.hybrid |= {value.name for value in graph.outputs}
        self.producers = graph.producers()
        self.compared: set[str] = set()
        self.mismatches: list[Mismatch] = []
        self.peaks: dict[Value, float] = {}
        self.operands: dict[Value, Array] = {}
        self.wrapped: list[str] = []

    def run(
        self,
        title: str,
        samples: Sequence[Sequence[Array]],
        expected: Iterator[Mapping[str, Array]],
        evaluator: Evaluator,
    ) -> Check:
        interpreter = Interpreter(self.graph, evaluator)
        for number, sample in enumerate(samples):
            try:
                tensors = next(expected)
            except _CannotRunError as error:
                if not number:
                    raise
                title += f", until it failed on sample {number} ({error})"
                break
            interpreter.run(sample, partial(self.observe, number, tensors))
            for constant in (value for value in self.graph.outputs if value.is_constant):
                self.observe(number, tensors, constant, constant.array)
        if self.unchecked:
            title += f", but for {len(self.unchecked)} layers that it gets wrong"
        if self.wrapped:
            title += f", but for results that overflow in {self.runtime.name}, first in layer {self.wrapped[0]!r}"
        return Check(title, len(self.compared), next(iter(self.mismatches), None))

    def observe(self, number: int, tensors: Mapping[str, Array], value: Value, ours: Array) -> Array:
        self.operands[value] = self.judge(number, tensors, value, ours)
        return self.operands[value]

    def judge(self, number: int, tensors: Mapping[str, Array], value: Value, ours: Array) -> Array:
        """Returns the tensor that later layers read."""
        operands = self.producers[value].inputs if value in self.producers else ()
        operand_peak = max((self.peaks.get(operand, 0.0) for operand in operands), default=0.0)
        if value.name not in tensors:
            self.peaks[value] = max(peak(ours), operand_peak)
            return ours
        self.peaks[value] = peak(ours)
        theirs = tensors[value.name]
        if theirs.size != ours.size:
            self.mismatches.append(Mismatch(value.name, number, math.inf, 0))
            return ours
        if theirs.dtype != ours.dtype:
            theirs = flip_sign(theirs) if theirs.itemsize == 1 else theirs.view(ours.dtype)
        theirs = theirs.reshape(ours.shape)
        if value.name in self.unchecked:
            return theirs
        if value.name in self.partly_written:
            theirs = np.where(ours == 0, ours, theirs)
        if ours.dtype == np.float32:  # Both clamp a sum with an infinite mask to the largest float.
            theirs = np.where(np.isinf(ours) & (theirs == np.sign(ours) * np.finfo(np.float32).max), ours, theirs)
        self.compared.add(value.name)
        steps = self.runtime.steps if value.type.quant else 0
        tolerance = HYBRID_TOLERANCE if value.name in self.hybrid else FLOAT_TOLERANCE
        mismatch = compare(value.name, number, ours, theirs, steps, tolerance, operand_peak)
        if mismatch and value.type.quant and value in self.producers:
            mismatch = compare(value.name, number, ours, np.where(self.overflows(value), ours, theirs), steps)
            if not mismatch:
                self.wrapped.append(value.name)
        if mismatch:
            self.mismatches.append(mismatch)
        return theirs

    def overflows(self, value: Value) -> Array:
        """Those of the layer that computed the value, through whatever has only moved its elements since."""
        node = self.producers.get(value)
        if node is None:
            return np.zeros(value.type.shape, bool)
        if isinstance(node.op, Reshape | Slice | Transpose):
            return np.asarray(node.op.evaluate(NUMPY, [self.overflows(node.inputs[0])], node.signature))
        operands = [x.array if x.is_constant else self.operands[x] for x in node.inputs]
        return np.broadcast_to(overflows(node, operands), value.type.shape)


def _has_reference_kernels(file: ModelFile) -> bool:
    """Only LiteRT's default kernels know MediaPipe's custom operator, and they keep nothing but the outputs."""
    return all(operator.kind != MEDIAPIPE_KIND for operator in file.operators())


def _run(
    runtime: Runtime, file: ModelFile, graph: Graph, samples: Sequence[Sequence[Array]]
) -> Iterator[dict[str, Array]]:
    """For each sample, the runtime's contents of the tensors that the graph also has, by name."""
    main, reference_kernels = file.subgraphs[0], _has_reference_kernels(file)
    computed = {tensor for operator in main.operators for tensor in operator.outputs}
    kept = computed if reference_kernels else computed.intersection(main.outputs)
    names = {value.name for value in (*graph.outputs, *(value for node in graph.nodes for value in node.outputs))}
    wanted = {
        index: tensor.name for index, tensor in enumerate(main.tensors) if tensor in kept and tensor.name in names
    }
    elements = sum(math.prod(tensor.shape) for subgraph in file.subgraphs for tensor in subgraph.tensors)
    job = {
        "runtime": runtime.name,
        "reference_kernels": reference_kernels,
        "arena_bytes": min(8 * elements + SPARE_ARENA_BYTES, (1 << 31) - 1),
        "ports": len(main.inputs),
        "samples": len(samples),
        "tensors": list(wanted),
    }
    with tempfile.TemporaryDirectory(prefix="tinycc-") as name:
        folder = Path(name)
        model = folder / "model.tflite"
        file.content.tofile(model)
        (folder / "job.json").write_text(json.dumps(job | {"model": str(model)}), encoding="utf-8")
        inputs = {f"{n}_{port}": array for n, sample in enumerate(samples) for port, array in enumerate(sample)}
        np.savez(folder / "inputs.npz", allow_pickle=False, **inputs)
        failure = _run_worker(runtime, folder, SECONDS_PER_SAMPLE * (1 + len(samples)))
        for number in range(len(samples)):
            if not (folder / f"{number}.json").exists():
                raise _CannotRunError(failure)
            sizes = json.loads((folder / f"{number}.json").read_bytes())
            with (folder / f"{number}.bin").open("rb") as stored:
                tensors = [np.frombuffer(stored.read(np.dtype(dtype).itemsize * size), dtype) for dtype, size in sizes]
            yield dict(zip(wanted.values(), tensors, strict=True))


def _run_worker(runtime: Runtime, folder: Path, seconds: int) -> str:
    """Returns what to say if it did not get through all the samples."""
    # -P keeps this folder off the worker's path, where tflite.py would hide the package of that name.
    command = [sys.executable, "-P", str(WORKER), str(folder)]
    try:
        process = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=seconds)
    except subprocess.TimeoutExpired:
        raise _CannotRunError(f"it took more than {seconds} s") from None
    # TFLM prints its reason before Python's traceback, and LiteRT raises its own.
    printed, _, traceback = process.stderr.partition("Traceback")
    lines = printed.splitlines()[:1] if runtime is TFLM and printed else traceback.strip().splitlines()[-1:]
    return lines[0][:200] if lines else "it aborted"
