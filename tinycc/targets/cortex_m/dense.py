"""One pixel at a time, straight from the weights in flash: dense layers, int16 layers, and bands too small to pack.

A halfword holds two channels' weights as `a + 256 * b`. SXTB16 yields `a`; the word as it is yields a mixture, from
which the end of the sum recovers `b`. Where the mixture could overflow, a second SXTB16 yields `b` itself.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from tinycc.compiler.types import Array, DType
from tinycc.targets.contraction import Contraction
from tinycc.targets.cortex_m.assembler import Assembler, Core, Function
from tinycc.targets.cortex_m.epilogue import Epilogue, Steps, largest_magnitude
from tinycc.targets.cortex_m.windows import MEMORY_HEADER, Image, ceil_divide, channel_tiles, even_unroll, tidy
from tinycc.targets.kernel import Code, Kernel, Routine, c_type

WIDEST_TILE = 8
UNROLL = 8
SAFE_MIXTURE = 512
"""Inputs over which no weights of -127 to 127 can overflow a mixture."""
DRIVER_CODE_BYTES, GATHER_CODE_BYTES = 120, 300


def dense_kernels(layer: Contraction, core: Core) -> Iterator[Kernel]:
    if not (epilogue := Epilogue.exact(layer)):
        return
    channels, is_int8 = len(layer.weights) // layer.groups, layer.input.dtype == DType.INT8
    width = 2 * ceil_divide(channels, 2 * ceil_divide(channels, WIDEST_TILE))
    can_mix = is_int8 and layer.weights.min() > -128
    mixes = can_mix and largest_magnitude(layer) < 1 << 16
    tile = _Tile(width, channels, ceil_divide(layer.reduction, 4), not is_int8, bool(mixes))
    streams = layer.banding.accumulates and layer.banding.rows > 1 and layer.reduction % (4 * layer.banding.rows) == 0
    for widens in [False, True] if is_int8 and tile.count > 1 else [False]:
        plan = _Plan(layer, core, replace(tile, halfwords=tile.halfwords or widens), epilogue)
        yield plan.pixel_by_pixel()
        if streams and is_int8 and not (widens and mixes):
            yield replace(plan, tile=replace(plan.tile, mixes=bool(can_mix))).as_rows_arrive()


@dataclass(frozen=True)
class _Tile:
    width: int
    channels: int
    quads: int
    """The inputs, in fours."""
    halfwords: bool
    """Whether they are 16 bits wide."""
    mixes: bool

    @property
    def count(self) -> int:
        return ceil_divide(self.channels, self.width)

    @property
    def sums(self) -> list[str]:
        return [f"sum{channel}" for channel in range(self.width)]

    def stride(self, steps: Steps) -> int:
        return 4 * self.quads * self.width + 4 + steps.table_bytes(self.width)


@dataclass(frozen=True)
class _Plan:
    """In flash each tile has its weights, its output offset and its epilogue's table."""

    layer: Contraction
    core: Core
    tile: _Tile
    epilogue: Epilogue

    @property
    def widens(self) -> bool:
        return self.tile.halfwords and self.layer.input.dtype == DType.INT8

    @property
    def weight_bytes(self) -> int:
        return self.layer.groups * self.tile.count * self.tile.stride(self.epilogue.steps)

    @property
    def encoding(self) -> str:
        return f"SMLAD on {'raw' if self.tile.mixes else 'widened'} weights" + ", input widened" * self.widens

    def pixel_by_pixel(self) -> Kernel:
        layer, tile, core, size = self.layer, self.tile, self.core, self.layer.input.dtype.itemsize
        _, columns, channels = layer.output_shape
        gathers = (
            layer.window.size != (1, 1) or layer.window.is_padded or layer.input_shape[2] % 4 or layer.reduction % 4
        )
        functions = [_dense(core, tile, self.epilogue.steps), *[_widener(core, _even_step(tile.quads))] * self.widens]
        patch_bytes, trips = 4 * tile.quads * size * bool(gathers), tile.quads // _even_step(tile.quads)
        cycles = sum(function.cycles(trips=trips) for function in functions) + core.operations(15)
        if gathers:
            cycles += core.operations(20 * layer.weights[0, ..., 0].size + 0.8 * patch_bytes)

        def generate() -> Code:
            image, (down, across) = Image.of(layer), layer.window.strides
            gather = [_gatherer(image, layer.weights.shape[3])] * bool(gathers)
            group = f"group * {layer.weights.shape[3]}"
            x = f"x0 + line * {down * image.pitch} + column * {across * image.depth} + {group}"
            if gathers:
                line = "0" if layer.banding.accumulates else "row + line"
                first = "0" if layer.banding.accumulates else image.first_stored_row
                x = f"{gather[0].name}(x0 + {group}, {first}, {line}, column, scratch)"
            widened = f"(char *)scratch + {patch_bytes}"
            body = f"""\
for (int line = 0; line < {1 if layer.banding.accumulates else "rows"}; line++) {{
    for (int column = 0; column < {columns}; column++, y += {channels}) {{
        for (int group = 0; group < {layer.groups}; group++) {{
            const void *x = {x};
            {f"{functions[-1].name}(x, {widened}, {trips}), x = {widened};" * self.widens}
            {functions[0].name}(x, weights + group * {self.weight_bytes // layer.groups}, y);
        }}
    }}
}}"""
            routines = (*gather, *(function.routine for function in functions))
            return Code(tidy(body), {"weights": self._weights}, routines, (MEMORY_HEADER,))

        return Kernel(
            self.encoding,
            generate,
            lambda rows: cycles * layer.groups * (1 if layer.banding.accumulates else rows * columns),
            weight_bytes=self.weight_bytes,
            code_bytes=_code_bytes(functions) + GATHER_CODE_BYTES * bool(gathers),
            scratch_bytes=patch_bytes + 8 * tile.quads * self.widens,
        )

    def as_rows_arrive(self) -> Kernel:
        """Partial sums wait in memory, which also lets a long sum use the mixture piece by piece."""
        layer, tile, core, steps = self.layer, self.tile, self.core, self.epilogue.steps
        total, length = layer.banding.rows, layer.reduction // layer.banding.rows
        step, most, sum_bytes = _even_step(length // 4), min(SAFE_MIXTURE // length, total), 4 * tile.count * tile.width
        partial = [_accumulator(core, tile, step, tile.stride(steps)), *[_widener(core, step)] * self.widens]
        finish = _finisher(core, tile.channels, tile.width, steps, tile.stride(steps))

        def generate() -> Code:
            trips = f"count * {length // 4 // step}"
            body = f"""\
if (row == 0) memset(sums, 0, {sum_bytes});
for (int done = 0; done < rows; done += {most}) {{
    const int count = rows - done < {most} ? rows - done : {most};
    const void *x = x0 + done * {length};
    {f"{partial[-1].name}(x, scratch, {trips}), x = scratch;" * self.widens}
    {partial[0].name}(x, weights + (row + done) * {length * tile.width}, sums, {trips});
}}
if (row + rows == {total}) {finish.name}(sums, weights + {layer.reduction * tile.width}, y);"""
            routines = tuple(function.routine for function in (*partial, finish))
            return Code(tidy(body), {"weights": self._weights}, routines, (MEMORY_HEADER,))

        def cost(rows: int) -> float:
            calls = ceil_divide(rows, most)
            each = sum(function.cycles(trips=rows * length / 4 / step / calls) for function in partial)
            return calls * (each + core.operations(20)) + (finish.cycles() + sum_bytes / 3) * rows / total

        return Kernel(
            f"{self.encoding}, accumulating",
            generate,
            cost,
            weight_bytes=self.weight_bytes,
            code_bytes=_code_bytes([*partial, finish]),
            scratch_bytes=2 * most * length * self.widens,
            accumulator_bytes=sum_bytes,
        )

    @cached_property
    def _weights(self) -> Array:
        layer, tile = self.layer, self.tile
        tiles = channel_tiles(len(layer.weights), tile.width, layer.groups)
        weights = np.pad(layer.weights.reshape(len(layer.weights), -1), ((0, 0), (0, -layer.reduction % 4)))[tiles]
        # [tile, pair, channel of the pair, quad, 2, 2]: SXTB16 pairs inputs two apart, int16 inputs pair as they lie.
        weights = weights.reshape(len(tiles), -1, 2, tile.quads, 2, 2)
        if tile.mixes:
            weights[:, :, 1] -= weights[:, :, 0] < 0
        weights = weights.transpose((0, 3, 5, 1, 4, 2) if layer.input.dtype == DType.INT8 else (0, 3, 4, 1, 5, 2))
        table = self.epilogue.output_table(tiles).view(np.int8)
        return np.concatenate([weights.reshape(len(tiles), -1), table], axis=1).ravel()


def _even_step(quads: int) -> int:
    return max(step for step in range(1, UNROLL + 1) if quads % step == 0)


def _code_bytes(functions: Sequence[Function]) -> int:
    return DRIVER_CODE_BYTES + sum(function.code_bytes for function in functions)


def _gatherer(image: Image, depth: int) -> Routine:
    window, (height, width, channels), type = image.window, image.shape, c_type(image.dtype)
    size = depth * image.dtype.itemsize
    top, left = (f"{name} * {window.strides[i]} - {window.pads[i][0]}" for i, name in enumerate(("row", "column")))
    return Routine.named_by_content(
        "gather",
        f"""\
/* One output pixel's window, with its padding. `x` is row `first`. */
static void *$self(const {type} *x, int first, int row, int column, void *patch) {{
    {type} *to = patch;
    for (int i = 0; i < {window.size[0]}; i++) {{
        for (int j = 0; j < {window.size[1]}; j++, to += {depth}) {{
            const int down = {top} + i * {window.dilations[0]}, across = {left} + j * {window.dilations[1]};
            if (down < 0 || down >= {height} || across < 0 || across >= {width}) memset(to, {image.zero_point}, {size});
            else {"memcpy" if size % 4 or size <= 8 else "tinycc_move"}(to, x + ((down - first) * {width} + across) * {channels}, {size});
        }}
    }}
    return patch;
}}""",
    )


def _multiply_quad(asm: Assembler, tile: _Tile) -> None:
    if not tile.halfwords:
        asm.load("ldr", "bytes", "x")
    for half in (0, 1):
        if tile.halfwords:
            asm.load("ldr", "inputs", "x", 4 * half)
        else:
            asm("sxtb16 inputs, bytes" + ", ror #8" * half)
        for a, b in zip(tile.sums[::2], tile.sums[1::2], strict=True):
            asm.load("ldr", "both", "w")
            asm.advance("w", 4)
            asm("sxtb16 even, both")
            if not tile.mixes:
                asm("sxtb16 both, both, ror #8")
            asm(f"smlad {b}, both, inputs, {b}")
            asm(f"smlad {a}, even, inputs, {a}")
    asm.advance("x", 8 if tile.halfwords else 4)


def _clear(asm: Assembler, tile: _Tile) -> None:
    asm.restore("x")
    for name in tile.sums:
        asm(f"mov {name}, #0")


def _unmix(asm: Assembler, tile: _Tile) -> None:
    for a, b in zip(tile.sums[::2], tile.sums[1::2], strict=True) if tile.mixes else ():
        asm(f"sub {b}, {b}, {a}")
        asm(f"asr {b}, {b}, #8")


def _store_outputs(asm: Assembler, channels: int, steps: Steps) -> None:
    """`w` points at a tile's row of `output_table`."""
    size = steps.saturation.dtype.itemsize
    asm.restore("y")
    asm.load("ldr", "place", "w")
    asm("add y, y, place")
    steps.emit(asm, {channel: [f"sum{channel}"] for channel in range(channels)}, "w", 4)
    steps.store(asm, [(f"sum{channel}", "y", channel * size) for channel in range(channels)])


@cache
def _dense(core: Core, tile: _Tile, steps: Steps) -> Function:
    asm = Assembler(core, "const void *x, const int8_t *w, void *y")
    asm.save("x", "y")
    for _ in asm.repeat(tile.count, spill=True):
        _clear(asm, tile)
        for _ in asm.repeat(tile.quads, even_unroll(tile.quads, UNROLL), spill=True):
            _multiply_quad(asm, tile)
        _unmix(asm, tile)
        _store_outputs(asm, min(tile.width, tile.channels), steps)
        asm.advance("w", 4 + steps.table_bytes(tile.width))
    return asm.finish("dense", f"{tile.width} channels of one pixel over {4 * tile.quads} inputs, a register each.")


@cache
def _accumulator(core: Core, tile: _Tile, step: int, stride: int) -> Function:
    asm = Assembler(core, "const void *x, const int8_t *w, int32_t *totals, int count")
    asm.save("x", "w", "totals", "count")
    for _ in asm.repeat(tile.count, spill=True):
        asm.restore("w")
        asm.add("next", "w", stride)
        asm("str next, [sp, #@w]")
        _clear(asm, tile)
        asm.restore("trips", "count")
        for _ in asm.count_down("trips", spill=True):
            for _ in range(step):
                _multiply_quad(asm, tile)
        _unmix(asm, tile)
        asm.restore("totals")
        for name in tile.sums:
            asm.load("ldr", "total", "totals")
            asm(f"add total, total, {name}")
            asm.store("str", "total", "totals")
            asm.advance("totals", 4)
        asm.save("totals")
    return asm.finish("accumulate", f"Adds `count` x {4 * step} products to the totals, {tile.width} at a time.")


@cache
def _finisher(core: Core, channels: int, width: int, steps: Steps, stride: int) -> Function:
    """Rows of `output_table` lie `stride` bytes apart."""
    asm = Assembler(core, "const int32_t *totals, const void *w, void *y")
    asm.save("totals", "y")
    for _ in asm.repeat(ceil_divide(channels, width), spill=True):
        asm.restore("totals")
        for channel in range(width):
            asm.load("ldr", f"sum{channel}", "totals")
            asm.advance("totals", 4)
        asm.save("totals")
        _store_outputs(asm, min(width, channels), steps)
        asm.advance("w", stride)
    return asm.finish("finish", f"Totals to outputs, {width} at a time.")


@cache
def _widener(core: Core, step: int) -> Function:
    asm = Assembler(core, "const void *x, void *out, int trips")
    for _ in asm.count_down("trips"):
        for _ in range(step):
            asm.load("ldr", "bytes", "x")
            for half in (0, 1):
                asm("sxtb16 inputs, bytes" + ", ror #8" * half)
                asm.store("str", "inputs", "out", 4 * half)
            asm.advance("x", 4)
            asm.advance("out", 8)
    return asm.finish("widen", f"Widens {4 * step} bytes a trip: of every four, the even ones and then the odd.")
