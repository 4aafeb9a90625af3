"""Depthwise convolutions: a run of neighbouring outputs of one channel at a time, which share their loads."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tinycc.compiler.types import Array
from tinycc.kernel import band
from tinycc.kernel.build import Body, call, loop, when
from tinycc.kernel.contract import Kernel
from tinycc.kernel.expressions import Var
from tinycc.kernel.statements import Assembly
from tinycc.kernel.types import INT8
from tinycc.targets.arithmetic.requantization.problem import shared
from tinycc.targets.drivers.loops import overlapping
from tinycc.targets.machine import OutOfRegisters
from tinycc.targets.scalar.assembler import WORD, Assembler, Core, as_words, padded
from tinycc.targets.scalar.epilogue import Epilogue
from tinycc.targets.scalar.layer import LINE, LINES, PADDED_BYTES, Layer
from tinycc.targets.tiling import ceil_divide, even_width

RUN_COST = 1.0
"""Of starting a run, in outputs."""
COMPACT_RUN = 3
"""Shorter runs are offered too, for their smaller code, down to this."""
AT, DOWN, START = Var("at", INT8.pointer()), Var("down"), Var("start")


@dataclass(frozen=True)
class Run:
    """Distances are in bytes. A channel's record has its start, the weights of each piece, and its constants."""

    core: Core
    pieces: tuple[tuple[int, ...], ...]
    """The places of the taps, in sets that lie along the run and whose weights are held together."""
    x_step: int
    depth: int
    multiplier: int
    weight_zero_point: int
    epilogue: Epilogue

    @property
    def y_step(self) -> int:
        return self.depth * self.multiplier


def depthwise_kernels(layer: Layer) -> Iterator[Kernel]:
    """The runs go across the image, or down it if it has one column."""
    core, image = layer.core, layer.image
    if (zero_point := shared(layer.contraction.weight_zero_points)) is None:
        return
    goes_down = image.across.outputs == 1
    rows, columns = (np.arange(axis.size) * axis.dilation for axis in (image.down, image.across))
    places, weights = rows[:, None] * layer.input.pitch + columns * image.depth, layer.contraction.weights[..., 0]
    x_step = image.across.stride * image.depth
    if goes_down:
        places, weights = places.T, weights.transpose(0, 2, 1)
        x_step = image.down.stride * layer.input.pitch
    held = even_width(places.shape[1], core.held_weights)
    pieces = [np.s_[..., line, at : at + held] for line in range(len(places)) for at in range(0, places.shape[1], held)]
    shape = tuple(tuple(places[piece].tolist()) for piece in pieces)
    run = Run(core, shape, x_step, image.depth, layer.channels // image.depth, zero_point, layer.epilogue)
    stored = padded(np.concatenate([core.stored(weights[piece]) for piece in pieces], axis=1), WORD)
    records = np.concatenate([as_words(layer.starts)[:, None], stored.view("<u4"), layer.constants], axis=1)

    length = (image.down if goes_down else image.across).outputs
    longest = min(core.depthwise_outputs, core.unrolled_products // places.size, length)
    while longest:
        outputs = min(range(1, longest + 1), key=lambda n: ceil_divide(length, n) * (n + RUN_COST))
        try:
            yield _kernel(layer, run, outputs, records.view("<i4").ravel(), goes_down)
            longest = outputs // 2 if outputs >= 2 * COMPACT_RUN else 0
        except OutOfRegisters:
            longest = outputs - 1


def _kernel(layer: Layer, run: Run, outputs: int, records: Array, goes_down: bool) -> Kernel:
    image, weights = layer.image, layer.records(records.size, lambda: records)
    row_multiple = outputs if goes_down else 1
    rows, y_pitch = layer.chunk_rows(row_multiple, PADDED_BYTES // 2), image.across.outputs * layer.channels
    y = band.result(layer.contraction.node) + LINE * y_pitch

    def runs(width: int) -> Body:
        x_at, y_at = AT + START * run.x_step, y + START * run.y_step
        if goes_down:
            return overlapping(START, LINES, width, call(_routine(run, width), x_at, y_at, weights))
        x_at, y_at = x_at + DOWN * (image.down.stride * layer.input.pitch), y_at + DOWN * y_pitch
        one = call(_routine(run, width), x_at, y_at, weights)
        return loop(DOWN, LINES, overlapping(START, image.across.outputs, width, one))

    body = when(outputs <= LINES, runs(outputs), otherwise=runs(1)) if row_multiple > 1 else runs(outputs)
    size = "x".join(map(str, layer.contraction.window.size))
    return layer.kernel(
        f"depthwise_{size}",
        "Runs of outputs, channel by channel. The last run of a line steps back to end with it.",
        f"depthwise, runs of {outputs}",
        layer.each_chunk(AT, rows, band.scratch(layer.input.room_bytes(rows)), body),
        row_multiple=row_multiple,
    )


@lru_cache(maxsize=1024)
def _routine(run: Run, outputs: int) -> Assembly:
    asm = run.core.assembler("const int8_t *x, int8_t *y, const int32_t *weights")
    sums = [f"h_sum{index}" for index in range(outputs)]
    asm.save_all("x", "y")
    for _ in asm.repeat(run.depth, spill=True):
        for _ in asm.repeat(run.multiplier, spill=True):
            asm.restore("x")
            asm.read_words("weights", "start")
            unset = asm.start_sums(sums, "start")
            for places in run.pieces:
                _multiply_piece(asm, run, places, sums, unset)
            asm.advance("weights", -sum(run.core.batched(len(places)) for places in run.pieces) % WORD)
            asm.restore("y")
            run.epilogue.write(asm, "weights", [(name, index * run.y_step) for index, name in enumerate(sums)])
            asm.advance_saved("y", 1)
        asm.advance_saved("x", 1)
    return asm.finish("depthwise_run", f"{outputs} outputs of each channel. An input is loaded once for all its taps.")


def _multiply_piece(asm: Assembler, run: Run, places: tuple[int, ...], sums: list[str], unset: dict[str, str]) -> None:
    weights = list(asm.read_bytes("weights", [f"weight{index}" for index in range(len(places))]))
    for weight in weights:
        asm.add(weight, weight, -run.weight_zero_point)
    uses = defaultdict(list)
    for index, total in enumerate(sums):
        for place, weight in zip(places, weights, strict=True):
            uses[place + index * run.x_step].append((total, weight))
    for place, products in sorted(uses.items()):
        asm.load(asm.signed_byte_load, "input", "x", place)
        for index, (total, weight) in enumerate(products, 1):
            product = "input" if index == len(products) else "product"
            asm.times(product, "input", weight)
            asm.plus(total, unset.pop(total, total), product)
