"""int8 kernels for any core that has a 32-bit multiplier and no more: Thumb without DSP, and RISC-V."""

from collections.abc import Iterator

from tinycc.compiler.graph import Node
from tinycc.kernel.contract import Kernel
from tinycc.targets.scalar.assembler import Core


def tuned_kernels(core: Core, node: Node) -> Iterator[Kernel]:
    yield from ()
