"""Builds generated code and holds it to the interpreter."""

import itertools
from dataclasses import replace

import numpy as np

import tinycc
from tinycc.codegen.emit.sources import Sources
from tinycc.codegen.options import CodegenOptions
from tinycc.codegen.schedule.candidates import candidates
from tinycc.codegen.schedule.choices import Choice
from tinycc.codegen.schedule.cores import Split
from tinycc.codegen.schedule.groups import Group
from tinycc.codegen.schedule.lowering import lower
from tinycc.codegen.schedule.program import Program
from tinycc.codegen.schedule.search import CONTROL_BYTES, PROGRESS_BYTES
from tinycc.compiler.builder import Builder
from tinycc.compiler.fixed_point import NO_CLAMP
from tinycc.compiler.graph import Graph, Node, Value
from tinycc.compiler.interpreter import Interpreter
from tinycc.compiler.operators import Elementwise
from tinycc.compiler.types import DType, Quantization, TensorType
from tinycc.compiler.verifier import verify
from tinycc.data.samples import random_samples
from tinycc.targets.registry import find_target
from tinycc.validation.harness import Firmware, Mode
from tinycc.validation.verify import check_generated_code, check_passes

WARNINGS = ("-Wall", "-Wextra", "-Werror")
SANITIZERS = ("-O1", "-pedantic", "-fsanitize=address,undefined", "-fno-sanitize-recover=all")
ALIGNED_ACCESSES = ("-DBOARD_TRAP_UNALIGNED",)
"""For Cortex-M: any other access faults."""


def flags_for(target):
    return (*WARNINGS, *(SANITIZERS if target in ("host", "portable") else ("-O2",)))


def assert_matches(graph, target="host", *, samples=2, flags=None, **options):
    """Compile a graph, run it, and compare every layer. On the host that is under sanitizers."""
    net = tinycc.compile(graph, target, name="net", **options)
    data = random_samples(net.graph.inputs, samples)
    firmware = Firmware(net.sources, Mode.TRACE, flags or flags_for(target))
    for check in (check_generated_code(firmware, data), check_passes(graph, net.graph, data)):
        assert check.passed, str(check)
    return net


def assert_kernels_match(graphs, target="host", *, samples=2, flags=None, keep=None, extremes=True, halves=False):
    """Run every kernel for every node of `graphs`, whole and in uneven bands, in one firmware, with no passes.

    The kernels are the tuned ones on a chip and the plain ones on the host, or those that `keep(kernel, is_tuned)`
    accepts. With `extremes`, one more sample holds only the least and greatest integers. With `halves`, the
    last run of each kernel that can take a band of channels is in two such bands. Returns their encodings.
    """
    chip, bands = find_target(target), itertools.cycle([1, 2, 3, 5])
    keep = keep or (lambda kernel, is_tuned: is_tuned or target in ("host", "portable"))
    merged, ways, plans, halved = Graph(), {}, {}, {}
    for node in (node for graph in graphs for node in graph.nodes):
        found = candidates(node, chip.isa, None)
        inputs = tuple(x if x.is_constant else Value(x.name, x.type) for x in node.inputs)
        merged.inputs += [x for x in inputs if not x.is_constant]
        for kernel, is_tuned in [(x, False) for x in found.plain] + [(x, True) for x in found.tuned]:
            splits = found.banding.rows > 1 and (kernel.accumulator_bytes or not found.banding.accumulates)
            for band in [found.banding.rows, *([next(bands)] if splits else [])] if keep(kernel, is_tuned) else []:
                name = f"{kernel.encoding} in bands of {band}: {node.op} {node.signature}"
                copy = Node(node.op, inputs, tuple(Value(name, x.type) for x in node.outputs))
                merged.nodes.append(copy)
                ways[copy], plans[copy] = replace(found, tuned=()), (kernel, band)
                is_last = band != found.banding.rows or not splits
                if halves and is_last and 0 < kernel.channel_multiple < node.output.type.shape[-1]:
                    halved[copy] = Split.CHANNELS
    if not merged.nodes:
        return set()
    merged.outputs = [merged.nodes[-1].output]
    verify(merged)
    network = lower(merged, ways.get, chip.chip.alignment)
    chosen = [(layer, *plans[layer.node]) for layer in network.layers]
    groups = [
        Group([layer], [Choice(layer, (kernel,), halved.get(layer.node, Split.NONE))], [band])
        for layer, kernel, band in chosen
    ]
    program = Program(network, groups, chip.isa, control_bytes=CONTROL_BYTES + PROGRESS_BYTES if halved else 0)
    sources = Sources(program, "net", chip, CodegenOptions(cores=2 if halved else 1))
    data = random_samples(merged.inputs, samples)
    if extremes:
        data.append([_saturated(array) for array in data[0]])
    check = check_generated_code(Firmware(sources, Mode.TRACE, flags or flags_for(target)), data)
    assert check.passed, str(check)
    return {kernel.encoding for _, kernel, _ in chosen}


def assert_quantizes_exactly(target, encoding):
    """Floats to int8 by that kernel, on both sides of every half step and at the extremes."""
    builder, inputs, results = Builder(), [], []
    cases = [(1 / 255, -128, NO_CLAMP), (0.37, 5, NO_CLAMP), (2.0**-3, 127, NO_CLAMP), (0.0123, -9, (-0.5, 0.7))]
    for scale, zero_point, clamp in cases:
        edges = ((np.arange(-260, 260) + 0.5) * np.float32(scale)).astype(np.float32).view(np.int32)
        near = (edges[:, None] + np.arange(-2, 3, dtype=np.int32)).view(np.float32)
        inputs.append(np.append(near, np.float32([0, -0.0, 1e-42, 3e38, -3e38, np.inf, -np.inf]))[None])
        x = builder.input("x", TensorType(inputs[-1].shape, DType.FLOAT32))
        quant = Quantization.per_tensor(scale, zero_point)
        results.append(builder.apply(Elementwise("convert", clamp=clamp), x, dtype=DType.INT8, quant=quant))
    graph = builder.finish(*results)
    net = tinycc.compile(graph, target)
    assert {stage.kernel.encoding for stage in net.sources.program.stages} == {encoding}
    for got, expected in zip(net.run(*inputs), Interpreter(graph).run(inputs), strict=True):
        np.testing.assert_array_equal(got, expected)


def _saturated(array):
    if array.dtype.kind not in "iu" or array.dtype.itemsize > 2:
        return array
    limits = np.iinfo(array.dtype)
    return np.where(array % 2, limits.min, limits.max).astype(array.dtype)
