"""The kernel of a loop, which copies each step's operands to its body's places, runs the body, and copies back."""

from collections.abc import Iterator

from tinycc.codegen.schedule.layers import Tensor
from tinycc.codegen.schedule.program import Program
from tinycc.compiler.graph import Node
from tinycc.compiler.operators import Scan
from tinycc.kernel import band
from tinycc.kernel.build import Body, function, let, loop, stage
from tinycc.kernel.expressions import Buffer, Expr, Space, Var, apply
from tinycc.kernel.operators import Operator
from tinycc.kernel.statements import Evaluate, Function
from tinycc.kernel.types import UINT8, VOID, Type

ARENA = Buffer("arena", UINT8.pointer(writable=True), Space.WORKING)
"""The whole model's, through which a body reaches weights that were bound at run time."""
BODY = Buffer("body", Type("tinycc_loop_body", 1).pointer(writable=True))
"""The function that runs the body once."""
INNER = Var("inner", UINT8.pointer(writable=True))
"""What the body's places count from."""


def loop_driver(node: Node, op: Scan, body: Program) -> Function:
    step = Var("step")
    index = op.length - 1 - step if op.reverse else step
    read = [body.network.tensors[value] for value in op.body.inputs]
    written = [*read[: op.carried], *body.network.outputs]

    def inside(tensor: Tensor, outside: Buffer) -> Expr:
        return (INNER + body.place(tensor).offset).viewed_as(outside.type.pointee)

    def loads() -> Iterator[Body]:
        for number, tensor in enumerate(read):
            x, count = band.operand(node, number), tensor.value.type.size
            yield stage(inside(tensor, x), x + index * count if op.is_sequence(number) else x, count)

    def stores() -> Iterator[Body]:
        for number, tensor in enumerate(written):
            y = Buffer(result_name(number), Type.of(tensor.value.type.dtype).pointer(writable=True))
            count = tensor.value.type.size
            yield stage(y if number < op.carried else y + index * count, inside(tensor, y), count)

    before, after = list(loads()), list(stores())
    run_body = Evaluate(apply(Operator("{0}({1}, {2})"), BODY, INNER, ARENA, type=VOID))
    return function(
        "loop",
        f"Runs a body {op.length} times. Its tensors lie in the scratch, where the carried ones stay between steps.",
        let(INNER, band.scratch(body.arena_bytes).viewed_as(UINT8)),
        before[: op.carried],
        loop(step, op.length, before[op.carried :], run_body, after[op.carried :]),
        after[: op.carried],
    )


def result_name(number: int) -> str:
    return f"y{number or ''}"
