import numpy as np

from tinycc.targets.xtensa.toolchain import XtensaToolchain


def run_routines(work, routines, main):
    """The bytes that `main` writes in the simulator. `routines` has the lines of assembly of each symbol."""
    text = '#include <stdint.h>\n#include "board.h"\n'
    for symbol, lines in routines.items():
        body = "\\n".join([".text", ".p2align 2", f"{symbol}:", *lines])
        text += f'__asm__("{body}");\n'
    (work / "main.c").write_text(text + main)
    toolchain = XtensaToolchain("esp32s3")
    toolchain.run(toolchain.build([work / "main.c"], ["-O2"], work), work, 60)
    return np.fromfile(work / "output.bin", np.uint8)
