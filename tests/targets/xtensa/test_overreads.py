"""Loads run ahead of the multiplies that they ride on, and a result does not show one that goes too far."""

from pathlib import Path

import tinycc
from tests.support import WARNINGS
from tests.targets.xtensa.layers import FAMILIES, graphs_of
from tinycc.kernel.expressions import Space
from tinycc.kernel.simplify import simplified
from tinycc.kernel.to_c import CWriter
from tinycc.targets.toolchain import call
from tinycc.targets.xtensa import XTENSA
from tinycc.targets.xtensa.toolchain import COMPILE

RUNTIME = Path(tinycc.__file__).with_name("runtime_c")
MEMORY_END, SPARE_MEMORY, SPARE_STEP = 256 << 20, 128 << 20, 1 << 20

PRELUDE = """
#include "board.h"
#include "tinycc_memory.h"
#include "tinycc_fixed_point.h"
"""


def program(nodes):
    """C that calls each kernel once for each of its buffers, with that one at the very end of the memory."""
    names, definitions, calls, data = {}, [], [], b""
    writer = CWriter("tinycc", names.get)
    for node in nodes:
        band = {"row": 0, "rows": node.op.banding(node.signature).rows, "channel": 0}
        sizes = {f"x{number}": x.type.nbytes for number, x in enumerate(node.inputs)} | {"y": node.output.type.nbytes}
        kernels = XTENSA.kernels(node)
        for kernel in kernels[:: max(len(kernels) // 3, 1)]:
            driver = simplified(kernel.generate(), band | {"channels": node.output.type.shape[-1]})
            for routine in (x for x in (*driver.callees, driver) if x not in names):
                names[routine] = f"{routine.name}_{len(names)}"
                definitions.append(writer.definition(routine))
            for last in driver.parameters:
                places = {x: SPARE_MEMORY + SPARE_STEP * number for number, x in enumerate(driver.parameters)}
                places[last] = (MEMORY_END - (last.nbytes or sizes[last.name])) // 4 * 4
                for x in (x for x in driver.parameters if x.space == Space.FLASH and x.contents):
                    calls.append(f"board_read((void *){places[x]}, {x.nbytes});")
                    data += x.contents().tobytes()
                calls.append(f"{names[driver]}({', '.join(f'({x.type.name}){at}' for x, at in places.items())});")
    return "\n".join([PRELUDE, *definitions, "int main(void) {", *calls, "return 0; }"]), data


def test_no_kernel_reads_past_the_last_word_of_a_buffer_and_all_are_cpp_too(tmp_path):
    text, data = program(graph.nodes[0] for family in FAMILIES for graph in graphs_of(family, 2, seed=4))
    (source := tmp_path / "main.c").write_text(text)
    (tmp_path / "input.bin").write_bytes(data)
    call([*COMPILE, *WARNINGS, f"-I{RUNTIME}", "-xc++", "-fsyntax-only", source], tmp_path)
    XTENSA.toolchain.run(XTENSA.toolchain.build([source], ["-O0", f"-I{RUNTIME}"], tmp_path), tmp_path, 60)
