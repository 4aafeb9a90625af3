"""The flash that a module takes. Weights, tables and assembly are known; what a C compiler makes of C is not."""

from typing import NamedTuple

from tinycc.codegen.emit.builds import Build
from tinycc.codegen.emit.functions import Module

LAYER_BYTES = 72
"""Of a layer's call and its case in the switch."""
INTERFACE_BYTES = 600
"""Of the header's calls, and the routines that move and fill."""
C_MARGIN = 1.5
"""How far over its estimate C may come, from GCC or clang at -O2 or -Os."""


class Flash(NamedTuple):
    weights: int
    exact: int
    """Assembly, and tables that are not weights."""
    estimated: int
    """Compiled C."""

    @property
    def likely_code(self) -> int:
        """All but the weights."""
        return self.exact + self.estimated

    @property
    def likely(self) -> int:
        return self.weights + self.likely_code

    @property
    def most_code(self) -> int:
        return self.exact + int(self.estimated * C_MARGIN)

    @property
    def most(self) -> int:
        return self.weights + self.most_code


def flash_of(module: Module, build: Build) -> Flash:
    code = [definition for definition in module.library if build in definition.builds]
    layers = sum(len(procedure.layers) for procedure in module.procedures)
    return Flash(
        weights=sum(constant.nbytes for constant in module.constants.of(build)),
        exact=sum(x.nbytes for x in code if x.is_assembly) + sum(x.table_bytes for x in module.procedures),
        estimated=sum(x.nbytes for x in code if not x.is_assembly) + LAYER_BYTES * layers + INTERFACE_BYTES,
    )
