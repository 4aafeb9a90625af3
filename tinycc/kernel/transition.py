"""Kernel IR as the `Code` text that the emitter still takes."""

from textwrap import dedent

from tinycc.compiler.graph import Node
from tinycc.kernel.band import ACCUMULATORS, BAND_VARIABLES, CHANNEL, CHANNELS
from tinycc.kernel.contract import Code, Routine
from tinycc.kernel.expressions import Var
from tinycc.kernel.simplify import simplified
from tinycc.kernel.statements import Assembly, Function
from tinycc.kernel.to_c import CWriter, runtime_headers
from tinycc.kernel.types import VOID
from tinycc.kernel.verifier import verify


def as_code(function: Function | Code, node: Node, splits_channels: bool = False) -> Code:
    if isinstance(function, Code):
        return function
    verify(function, BAND_VARIABLES)
    sums = Var("sums", VOID.pointer(writable=True))
    known = {} if splits_channels else {CHANNEL.name: 0, CHANNELS.name: (1, *node.output.type.shape)[-1]}
    function = simplified(function, {**known, ACCUMULATORS: sums})
    routines: dict[Function | Assembly, Routine] = {}
    writer = CWriter("tinycc", lambda callee: routines[callee].name if callee in routines else "$self")
    for callee in function.callees:
        routines[callee] = Routine.named_by_content(callee.name, writer.definition(callee))
    functions = [x for x in (function, *function.callees) if isinstance(x, Function)]
    headers = tuple(dict.fromkeys(header for x in functions for header in runtime_headers(x)))
    constants = {x.name: x.contents() for x in function.buffers if x.contents}
    return Code(dedent("\n".join(writer.body(function))), constants, tuple(routines.values()), headers)
