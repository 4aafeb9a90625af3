"""The inner loops of a depthwise convolution: transposing rows into strips, and dot products along those."""

import math
from dataclasses import dataclass
from functools import lru_cache

from tinycc.kernel.statements import Assembly
from tinycc.targets.drivers.geometry import Image
from tinycc.targets.helium.assembler import VECTOR_BYTES, Assembler, load_of
from tinycc.targets.helium.requantizer import LANES, SUMS_BYTES, Requantizer
from tinycc.targets.tiling import ceil_divide, even_unroll

STRIPS = 8
"""The input channels that are transposed together."""
MOST_VECTORS = 6
"""Of weights in registers."""


@dataclass(frozen=True)
class Strips:
    image: Image
    rows: int
    """The output rows of a block."""
    itemsize: int
    multiplier: int
    padding: int

    @property
    def lanes(self) -> int:
        return VECTOR_BYTES // self.itemsize

    @property
    def word_rows(self) -> int:
        return 4 // self.itemsize

    @property
    def loaded_rows(self) -> int:
        """Of each word."""
        return min(self.word_rows, self.image.down.span(self.rows))

    @property
    def words(self) -> int:
        """Of a column."""
        return ceil_divide(self.image.down.span(self.rows), self.word_rows)

    @property
    def height(self) -> int:
        return self.words * self.word_rows

    @property
    def columns(self) -> int:
        """With those of padding."""
        return self.image.across.span(self.image.across.outputs)

    @property
    def stored_columns(self) -> int:
        return self.columns - self.image.across.pad - self.image.across.pad_after

    @property
    def pitch(self) -> int:
        """The bytes from one strip to the next: an odd number of words, so that a scatter meets no bank twice."""
        return 4 * (self.columns * self.words | 1)

    @property
    def phases(self) -> int:
        """The output rows that read the same vectors, each with the weights moved along by a stride."""
        if self.columns > 1:
            return self.rows
        return min(self.word_rows // math.gcd(self.word_rows, self.image.down.stride), self.rows)

    @property
    def vectors(self) -> int:
        """Those that one window lies in."""
        whole_columns = (self.image.across.span(1) - 1) * self.height
        return ceil_divide(whole_columns + self.image.down.span(self.phases), self.lanes)

    @property
    def channel_bytes(self) -> int:
        return self.vectors * self.lanes + (4 if self.multiplier > 1 else 0)

    @property
    def first_channels(self) -> int:
        """The first strips that are used. With fewer than all, the later ones come out even."""
        return self.image.depth % STRIPS or STRIPS

    @property
    def first_groups(self) -> int:
        return ceil_divide(self.first_channels * self.multiplier, LANES)


@lru_cache(256)
def depthwise_block(strips: Strips, requantizer: Requantizer) -> Assembly:
    """`table` says where each row of the block's input starts, and which are padding."""
    working = "void *sums, void *strips, const int32_t *table"
    asm = Assembler(f"const void *x, const void *weights, void *y, {working}, int pixels", stack_bytes=VECTOR_BYTES)
    asm.save_all("x", "y", "sums")
    _set_up(asm, strips)
    depth, groups = strips.image.depth, STRIPS * strips.multiplier // LANES
    chunks = ceil_divide(depth, STRIPS)
    asm.constant("groups", strips.first_groups)
    asm.constant("x_step", strips.first_channels * strips.itemsize)
    asm.constant("y_overlap", strips.first_groups * LANES - strips.first_channels * strips.multiplier)
    asm.save_all("groups", "x_step", "y_overlap")
    for _ in asm.repeat(chunks, spill=True):
        _transpose(asm, strips)
        asm.restore("strip", "strips")
        for _ in asm.times(None, "groups", trips=groups - (groups - strips.first_groups) / chunks):
            _group_sums(asm, strips)
            requantizer.pixels(asm, None, depth * strips.multiplier)
        _next_chunk(asm, strips, requantizer.itemsize)
    down, across = strips.image.down, strips.image.across
    summary = f"{down.size}x{across.size} windows over {depth} channels. Each eight are transposed into strips,"
    return asm.finish("depthwise", f"{summary} where a sum is a dot product. Each four are then requantized.")


def _next_chunk(asm: Assembler, strips: Strips, output_size: int) -> None:
    """Only the first may be short."""
    if strips.first_channels == STRIPS:
        asm.advance_saved("x", STRIPS * strips.itemsize)
        return
    for name in ("x", "y", "x_step", "y_overlap"):
        asm.restore(name)
    asm("add x, x, x_step", f"sub y, y, y_overlap, lsl #{output_size - 1}")
    asm.constant("groups", STRIPS * strips.multiplier // LANES)
    asm.constant("x_step", STRIPS * strips.itemsize)
    asm.constant("y_overlap", 0)
    asm.save_all("x", "y", "groups", "x_step", "y_overlap")


def _set_up(asm: Assembler, strips: Strips) -> None:
    """Leaves the even strips' addresses at the top of the stack, and fills the columns of padding."""
    asm.restore("strips")
    asm.constant("index", 0)
    asm.constant("pitch", strips.pitch)
    asm("vidup.u32 q_numbers, index, #2", "vdup.32 q_strips, strips", "vmla.s32 q_strips, q_numbers, pitch")
    asm.store("vstrw.32", "q_strips", "sp")
    asm.splat("q_padding", strips.padding, strips.itemsize)
    across = strips.image.across
    for first, count in ((0, across.pad), (strips.columns - across.pad_after, across.pad_after)):
        _point_at(asm, strips, 4 * first * strips.words - 4)
        for _ in asm.repeat(count * strips.words):
            asm("vstrw.32 q_padding, [q_even, #4]!", "vstrw.32 q_padding, [q_odd, #4]!")
    asm.fence()


def _point_at(asm: Assembler, strips: Strips, offset: int) -> None:
    for addresses, distance in (("q_even", offset), ("q_odd", offset + strips.pitch)):
        asm.constant("distance", distance)
        asm(f"vadd.i32 {addresses}, q_strips, distance")


def _transpose(asm: Assembler, strips: Strips) -> None:
    """Two vectors hold the halves of each channel's word. Swapping halves gives whole words, which are scattered."""
    image, rows = strips.image, strips.loaded_rows
    step = 4 * strips.words if strips.stored_columns > 1 else 4
    pixel_bytes, halves = image.depth * strips.itemsize, ("q_low", "q_high")

    def load() -> None:
        mnemonic = "vldrb.u16" if strips.itemsize == 1 else load_of(STRIPS, 2, is_aligned=pixel_bytes % 4 == 0)
        for half, first in zip(halves, range(0, strips.word_rows, strips.word_rows // 2), strict=True):
            is_pair = strips.itemsize == 1 and first + 1 < rows
            if is_pair:
                asm.stream(mnemonic, "q_next", f"row{first + 1}", pixel_bytes)
            if first < rows:
                asm.stream(mnemonic, half, f"row{first}", pixel_bytes)
            else:
                asm("vmov q_high, q_low")
            if is_pair:
                asm(f"vmla.s16 {half}, q_next, byte_up")

    def scatter() -> None:
        asm("vmov q_words, q_low", "vsli.32 q_words, q_high, #16", "vsri.32 q_high, q_low, #16")
        for words, addresses in (("q_words", "q_even"), ("q_high", "q_odd")):
            if image.down.overhangs:
                asm(f"vpsel {words}, {words}, q_padding")
            asm(f"vstrw.32 {words}, [{addresses}, #{step}]!")

    asm.restore("x")
    asm.restore("table")
    asm.load("vldrw.u32", "q_strips", "sp")
    _point_at(asm, strips, 4 * image.across.pad * strips.words - step)
    asm.splat("q_padding", strips.padding, strips.itemsize)
    asm.constant("byte_up", 256)
    for _ in asm.repeat(strips.words):
        for row in range(rows):
            asm.load("ldr", "offset", "table", 4 * row)
            asm(f"add row{row}, x, offset")
        if image.down.overhangs:
            asm.load("ldr", "mask", "table", 4 * strips.word_rows)
            asm("vmsr p0, mask")
        asm.advance("table", 4 * (strips.word_rows + 1))
        asm.overlapped(strips.stored_columns, load, scatter)
        if back := 4 - step * strips.stored_columns:
            asm.constant("distance", back)
            asm("vadd.i32 q_even, q_even, distance", "vadd.i32 q_odd, q_odd, distance")
    asm.fence()


def _group_sums(asm: Assembler, strips: Strips) -> None:
    """Of four channels: two at a time if their weights fit the registers, and as many phases together as then do."""
    width = 2 if 2 * strips.vectors <= MOST_VECTORS else 1
    together = max(n for n in (1, 2, 3) if strips.phases % n == 0 and n * width * strips.vectors <= MOST_VECTORS)
    asm.restore("first_sum", "sums")
    for _ in asm.repeat(LANES // width, unroll=2 if strips.vectors * strips.phases <= together else 1, spill=True):
        for channel in range(width):
            if strips.multiplier > 1:
                asm.stream("ldr", "offset", "weights", 4)
                asm.save("offset", f"offset{channel}")
            for vector in range(strips.vectors):
                asm.stream(load_of(strips.lanes, 1), f"q_phase0_{channel}_{vector}", "weights", strips.lanes)
        for phase in range(0, strips.phases, together):
            for index in range(1, together):
                _move_weights(asm, strips, width, index - 1, index)
            _sweep(asm, strips, width, range(phase, phase + together))
            _move_weights(asm, strips, width, together - 1, 0)
        asm.advance("first_sum", 4 * width)
        if strips.multiplier == 1:
            asm.advance("strip", width * strips.pitch)


def _move_weights(asm: Assembler, strips: Strips, width: int, source: int, to: int) -> None:
    """Along by one stride. Where a column is one word, they stay within it."""
    bits = 8 * strips.itemsize * strips.image.down.stride
    for channel in range(width if strips.phases > 1 else 0):
        asm.constant("carry", 0)
        for vector in range(strips.vectors):
            old, new = (f"q_phase{index}_{channel}_{vector}" for index in (source, to))
            if strips.words == 1:
                asm(f"vshl.i32 {new}, {old}, #{bits}")
                continue
            if new != old:
                asm(f"vmov {new}, {old}")
            asm(f"vshlc {new}, carry, #{bits}")


def _sweep(asm: Assembler, strips: Strips, width: int, phases: range) -> None:
    """Across the columns, or down the only one. Each place, `step` elements on, has an output for each phase."""
    down, across = strips.image.down, strips.image.across
    if strips.columns > 1:
        places, step = across.outputs, across.stride * strips.height
        place_pixels, phase_pixels = 1, across.outputs
    else:
        places, step = strips.rows // strips.phases, strips.phases * down.stride
        place_pixels, phase_pixels = strips.phases, 1
    for channel in range(width):
        if strips.multiplier > 1:
            asm.restore("offset", f"offset{channel}")
            asm(f"add x{channel}, strip, offset")
        else:
            asm.add(f"x{channel}", "strip", channel * strips.pitch)
    asm.add("sums", "first_sum", phases.start * phase_pixels * SUMS_BYTES)
    x_steps = [VECTOR_BYTES] * (strips.vectors - 1)
    x_steps.append(step * strips.itemsize - sum(x_steps) if places > 1 else 0)
    sum_steps = [phase_pixels] * (len(phases) - 1)
    sum_steps.append(place_pixels - sum(sum_steps))
    for _ in asm.repeat(places, even_unroll(places, 6 if strips.vectors == 1 else 1)):
        for vector, x_step in enumerate(x_steps):
            multiply = f"vmladav{'a' if vector else ''}.s{8 * strips.itemsize}"
            for channel in range(width):
                asm.stream("vldrw.u32", f"q_x{channel}", f"x{channel}", x_step)
                asm(f"{multiply} sum0_{channel}, q_x{channel}, q_phase0_{channel}_{vector}")
            for index in range(1, len(phases)):
                for channel in range(width):
                    asm(f"{multiply} sum{index}_{channel}, q_x{channel}, q_phase{index}_{channel}_{vector}")
        for index, pixels in enumerate(sum_steps):
            sums = ", ".join(f"sum{index}_{channel}" for channel in range(width))
            asm.stream("strd" if width == 2 else "str", sums, "sums", pixels * SUMS_BYTES)
