"""The steps of TFLM's integer audio front end: calls of runtime_c/tinycc_signal.h."""

import math

import numpy as np

from tinycc.codegen.plain.kernels import plain_kernel
from tinycc.compiler import signal_math
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Signal
from tinycc.kernel import band
from tinycc.kernel.build import assign, loop
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Expr, Operand, Var, apply
from tinycc.kernel.operators import Operator
from tinycc.kernel.statements import Evaluate
from tinycc.kernel.types import INT32, VOID

HEADER = "tinycc_signal.h"
OPERATIONS = {
    "window": 8,
    "headroom": 5,
    "scale_up": 5,
    "fft": 5.5,
    "energies": 3,
    "band_sums": 13,
    "roots": 52,
    "noise": 14,
    "without_noise": 11,
    "gain_control": 35,
    "logarithms": 33,
}
"""For each element of the first operand and, in the FFT, for each of its binary digits."""
CODE_OPERATIONS = {"fft": 1400, "roots": 150, "window": 120}
OTHER_CODE_OPERATIONS = 80


def operations(step: str, length: int) -> float:
    return OPERATIONS[step] * length * (math.log2(length) if step == "fft" else 1)


def signal_kernels(node: Node, op: Signal) -> list[Kernel]:
    length, results, frame = node.inputs[0].type.shape[-1], node.output.type.shape[-1], Var("frame")
    x, y = band.operand(node) + frame * length, band.result(node) + frame * results

    def called(*arguments: Operand) -> Operator:
        size = CODE_OPERATIONS.get(op.step, OTHER_CODE_OPERATIONS)
        slots = ", ".join(f"{{{index}}}" for index in range(len(arguments)))
        return Operator(f"tinycc_signal_{op.step}({slots})", operations(op.step, length), HEADER, size=size)

    arguments: list[Operand]
    if op.step == "headroom":
        arguments = [x, 1, length]
        statement = assign(y[0], apply(called(*arguments), *arguments, type=INT32))
    else:
        count = length if op.step == "fft" else results
        arguments = [y.cast(VOID.pointer(writable=True)), _untyped(x), *_tables(node, op), *op.settings, count]
        statement = Evaluate(apply(called(*arguments), *arguments, type=VOID))
    body = loop(frame, node.inputs[0].type.size // length, statement)
    return [plain_kernel(node, "plain", f"audio_{op.step}", f"TFLM's audio front end: {op.step}.", body)]


def _tables(node: Node, op: Signal) -> list[Expr]:
    """The arguments between the first operand and the settings."""
    others = [band.operand(node, number) for number in range(1, len(node.inputs))]
    match op.step:
        case "scale_up" | "roots":
            return [others[0][0]]
        case "fft":
            length = node.inputs[0].type.shape[-1]
            turns, sources = signal_math.fft_turns(length), signal_math.fft_sources(length)
            return [band.constant("turns", turns), band.constant("sources", sources)]
        case "band_sums":
            return [band.constant("spans", np.array(op.spans, np.uint16)), _untyped(others[0])]
        case "logarithms":
            return [band.constant("corrections", signal_math.log_corrections())]
    return list(map(_untyped, others))


def _untyped(pointer: Expr) -> Expr:
    """The runtime takes as unsigned what the graph holds as signed."""
    return pointer.cast(VOID.pointer())
