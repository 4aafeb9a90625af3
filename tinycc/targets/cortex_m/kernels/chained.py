"""int8 convolution on chains of four pixels. It packs no weights, so it needs little scratch however deep it is."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

from tinycc.compiler.types import DType
from tinycc.kernel.contract import Code, Kernel, Routine
from tinycc.targets.arithmetic.contraction import Contraction
from tinycc.targets.c_text import lines
from tinycc.targets.cortex_m.assembler import Core
from tinycc.targets.cortex_m.driver import Loop, code
from tinycc.targets.cortex_m.epilogue import Epilogue
from tinycc.targets.cortex_m.gatherer import Gatherer
from tinycc.targets.cortex_m.kernels.chains import CHAIN, FRACTION_BITS, LINKS, input_linker
from tinycc.targets.cortex_m.kernels.dense_tile import MIXTURE_LIMIT, Tiles, dense_function
from tinycc.targets.cortex_m.kernels.dense_weights import dense_constants
from tinycc.targets.cortex_m.requantizer import HEAD_STARTS, exact_epilogue, largest_magnitude, line_epilogue
from tinycc.targets.cortex_m.windows import COPYING_CODE_BYTES, Image, first_stored_row
from tinycc.targets.tiling import ceil_divide

UNROLLS = (8, 2)
"""The shorter loop is for when flash is dear."""
DRIVER_CODE_BYTES = 200
CHAIN_OPERATIONS = 50
"""Of the C around each four pixels."""


def chained_kernels(layer: Contraction, core: Core) -> Iterator[Kernel]:
    fits = 128 * largest_magnitude(layer) + HEAD_STARTS <= 128 * MIXTURE_LIMIT
    if layer.input.dtype != DType.INT8 or math.prod(layer.output_shape[:2]) < LINKS or not fits:
        return
    line = line_epilogue(layer, FRACTION_BITS)
    if not (epilogue := line or exact_epilogue(layer)):
        return
    channels, quads = len(layer.weights) // layer.groups, ceil_divide(layer.reduction, 4)
    links = (_Overlapping if _Overlapping.suits(layer) else _Separate)(layer, core, quads)
    tiles = Tiles(channels, quads, epilogue.steps, halfwords=True, pixels=CHAIN, chains=True, overlap=links.overlap)
    for unroll in UNROLLS if quads > 2 * UNROLLS[-1] else UNROLLS[:1]:
        yield _kernel(links, replace(tiles, fraction_bits=FRACTION_BITS if line else 0, unroll=unroll), epilogue)


@dataclass(frozen=True)
class _Separate:
    """Scratch holds three runs of links. Windows are gathered into their upper halves, and the fourth behind them."""

    layer: Contraction
    core: Core
    quads: int

    @property
    def overlap(self) -> int:
        """The quads that each run has in common with the one before it."""
        return 0

    @property
    def copies(self) -> bool:
        return not Gatherer.of(self.layer).is_needless

    @property
    def shape(self) -> tuple[int, int]:
        """How many stretches of inputs are linked, and the quads in each."""
        return CHAIN, self.quads

    @property
    def scratch_bytes(self) -> int:
        return (2 * LINKS + self.copies) * 4 * self.quads

    def finding_cycles(self, pixels: int) -> float:
        return pixels * Gatherer.of(self.layer).cycles(self.core) * self.copies

    def find(self, group: Loop) -> tuple[str, tuple[Routine, ...]]:
        """C that points each of `x` at a stretch of inputs, and the routines that it calls."""
        layer, start = self.layer, f"x0{group.times(self.layer.weights.shape[3])}"
        window = f"{start} + (pixel + i) * {layer.input_shape[2]}"
        gather = (Gatherer.of(layer).routine(),) if self.copies else ()
        for routine in gather:
            patch = f"(char *)scratch + (2 * i + (i < {LINKS})) * {4 * self.quads}"
            window = f"{routine.name}({start}, {first_stored_row(layer.window)}, row, pixel + i, {patch})"
        return f"for (int i = 0; i < {CHAIN}; i++) x[i] = i && i >= count ? x[0] : {window};", gather


class _Overlapping(_Separate):
    """In one dimension, a single run of links serves as all three. Behind it is room for the rows that it links."""

    @staticmethod
    def suits(layer: Contraction) -> bool:
        (_, width, depth), window = layer.input_shape, layer.window
        is_column = width == layer.output_shape[1] == 1 and not any(window.pads[1]) and window.dilations[0] == 1
        return is_column and window.size[0] > window.strides[0] and layer.groups == 1 and depth % 4 == 0

    @property
    def _step(self) -> int:
        """The quads from one window to the next."""
        return self.layer.window.strides[0] * self.layer.input_shape[2] // 4

    @property
    def overlap(self) -> int:
        return self.quads - self._step

    @property
    def copies(self) -> bool:
        return self.layer.window.is_padded

    @property
    def shape(self) -> tuple[int, int]:
        return 2, self.quads + (LINKS - 1) * self._step

    @property
    def scratch_bytes(self) -> int:
        return 8 * self.shape[1] + 4 * (self.quads + LINKS * self._step)

    def finding_cycles(self, pixels: int) -> float:
        return ceil_divide(pixels, CHAIN) * Image.of(self.layer).padding_cycles(self.core, CHAIN)

    def find(self, group: Loop) -> tuple[str, tuple[Routine, ...]]:
        room, step = f"(char *)scratch + {8 * self.shape[1]}", 4 * self._step
        rows, padder = Image.of(self.layer).padded_rows("pixel", f"(count < {CHAIN} ? count : {CHAIN})", room)
        text = lines(
            f"x[0] = {rows};",
            "/* A short chain would read past the band. */",
            f"if (count < {CHAIN}) x[0] = memmove({room}, x[0], count * {step} + {4 * self.overlap});",
            f"x[1] = x[0] + {step};",
        )
        return text, padder


def _kernel(links: _Separate, tiles: Tiles, epilogue: Epilogue) -> Kernel:
    layer, core, (stretches, quads) = links.layer, links.core, links.shape
    link, multiply = input_linker(core, stretches, quads), dense_function(core, tiles)
    _, columns, channels = layer.output_shape

    def generate() -> Code:
        pixel, group = Loop("pixel", f"rows * {columns}", step=CHAIN), Loop("group", layer.groups)
        finding, callees = links.find(group)
        arguments = [
            f"weights{group.times(tiles.weight_bytes)}",
            f"table{group.times(tiles.table_bytes // 4)}",
            f"y + pixel * {channels}{group.times(tiles.channels)}",
            *(f"count > {i} ? {i * channels * layer.output.dtype.itemsize} : 0" for i in range(1, CHAIN)),
        ]
        body = group.around(
            f"const int8_t *x[{stretches}];",
            finding,
            f"{link.name}({', '.join(f'x[{i}]' for i in range(stretches))}, scratch);",
            f"{multiply.name}(scratch, {', '.join(arguments)});",
        )
        loop = pixel.around(f"const int count = rows * {columns} - pixel;", body)
        return code(loop, [*callees, link, multiply], **dense_constants(layer, tiles, epilogue))

    def passes(rows: int) -> int:
        return ceil_divide(rows * columns, CHAIN)

    per_chain = link.cycles() + multiply.cycles() + core.operations(CHAIN_OPERATIONS)
    return Kernel(
        "SMLAD on chains of 4 pixels" + ", overlapping" * bool(links.overlap),
        generate,
        cache(lambda rows: layer.groups * (passes(rows) * per_chain + links.finding_cycles(rows * columns))),
        weight_bytes=layer.groups * (tiles.weight_bytes + tiles.table_bytes),
        code_bytes=DRIVER_CODE_BYTES + COPYING_CODE_BYTES * links.copies + link.code_bytes + multiply.code_bytes,
        scratch_bytes=links.scratch_bytes,
        passes=passes,
    )
