"""The Helium instructions that the kernels use, with the Cortex-M55's timings.

The core issues one instruction a cycle. A vector instruction then keeps one of three pipes busy for two, so code runs
at full speed only if neighbours use different pipes.
"""

from functools import partial

from tinycc.targets.cortex_m import instructions as thumb
from tinycc.targets.machine import Memory, RegisterClass, Row, Table

MEMORY_PIPE, INTEGER_PIPE, MULTIPLY_PIPE = 16, 32, 64

VECTORS = tuple(f"q{number}" for number in range(8))
CLASSES = {
    "r": thumb.CLASSES["r"],
    "even": RegisterClass(tuple(f"r{number}" for number in range(0, 13, 2))),
    "low": RegisterClass(tuple(f"r{number}" for number in range(8))),
    "q": RegisterClass(VECTORS, prefix="q_"),
}

_integer = partial(Row, units=INTEGER_PIPE, busy=2)
_multiply = partial(Row, latency=2, units=MULTIPLY_PIPE, busy=2)
_load = partial(Row, units=MEMORY_PIPE, busy=2, memory=Memory.LOAD)
_store = partial(Row, units=MEMORY_PIPE, busy=2, memory=Memory.STORE)
_masked = partial(Row, "vpst;", units=MEMORY_PIPE, cycles=2, busy=3, size=8, implicit="<p0>")
"""VPST makes the next instruction skip the bytes that are off in P0. As one row, the two stay together."""

_VECTOR, _SCALAR, _SHIFTED = "<=q>, <q>, <q>", "<=q>, <q>, <r>", "<=q>, <q>, #<0..32>"
_ADDRESSES = "q early early early early"


def _accesses(data: str, base: str, size: int, reach: int = 127) -> tuple[str, str]:
    """At an offset from a pointer, and at a pointer that then moves on."""
    offset = f"#<{-reach * size}..{reach * size}/{size}>"
    return f"{data}, [<{base}>, {offset}]", f"{data}, [<+{base} quick>], {offset}"


SCALAR_ROWS = (
    _load("ldr ldrb", _accesses("<=&r>", "r", 1, 255), latency=2, busy=1),
    _store("str strb", _accesses("<r>", "r", 1, 255), busy=1),
    _store("strd", _accesses("<r>, <r>", "r", 4, 255), busy=1),
    Row("beq bne", "<label>", cycles=2, implicit="<nzcv>"),
    Row("dls", "<=r>, <r>", cycles=3),
    Row("wls", "<=r>, <r>, <label>", cycles=3),
    Row("le", "<+r>, <label>", cycles=0),
    Row("vctp.8 vctp.16 vctp.32", "<r>", implicit="<=p0>"),
    Row("vmsr", "p0, <r>", units=MULTIPLY_PIPE, implicit="<=p0>"),
)
MEMORY_ROWS = (
    _load("vldrw.u32", _accesses("<=q>", "r", 4)),
    _store("vstrw.32", _accesses("<q late>", "r", 4)),
    # Whole vectors that may not be on a word, and are then taken to need twice the accesses.
    _load("vldrb.u8", _accesses("<=q>", "r", 1), busy=4, latency=3),
    _store("vstrb.8", _accesses("<q late>", "r", 1), busy=4),
    # These widen or narrow each lane.
    _load("vldrb.s16 vldrb.u16 vldrb.s32", _accesses("<=q>", "low", 1)),
    _load("vldrh.s32", _accesses("<=q>", "low", 2)),
    _store("vstrb.16 vstrb.32", _accesses("<q late>", "low", 1)),
    _store("vstrh.32", _accesses("<q late>", "low", 2)),
    _masked(_accesses("(vldrbt|vldrht|vldrwt).(u8|u16|s16|u32|s32) <=q>", "low", 4, 31), memory=Memory.LOAD),
    _masked(_accesses("(vstrbt|vstrht|vstrwt).(8|16|32) <q late>", "low", 1), memory=Memory.STORE),
    # Gathers and scatters move two lanes a cycle.
    _load("vldrb.u8", f"<=&q>, [<r>, <{_ADDRESSES}>]", latency=9, cycles=8),
    _store("vstrb.16", f"<q>, [<r>, <{_ADDRESSES}>]", cycles=4),
    _store("vstrw.32", f"<q>, [<+{_ADDRESSES}>, #<-508..508/4>]!"),
)
ARITHMETIC_ROWS = (
    _integer("vadd.i32 vsub.i32", (_VECTOR, _SCALAR)),
    _integer("vmax.s8 vmax.s16 vmax.s32 vmin.s32", _VECTOR),
    _integer("vmov", "<=q>, <q>"),
    _integer("vdup.8 vdup.16 vdup.32", "<=q>, <r>"),
    _integer("vidup.u32", "<=q>, <+even>, #<1..8>"),
    _integer("vpsel", _VECTOR, implicit="<p0>"),
    _integer("vshl.i32 vshr.s32", _SHIFTED),
    _integer("vshl.s32", (_VECTOR, "<+q>, <r>")),
    _integer("vqshl.s32", (_VECTOR, "<+q>, <r>"), latency=2),
    _integer("vrshr.s32", _SHIFTED, latency=2),
    _integer("vsli.32 vsri.32", "<+q>, <q>, #<1..31>"),
    _integer("vshlc", "<+q>, <+r>, #<1..32>"),
    _multiply("vmul.i32 vqdmulh.s32 vqrdmulh.s32 vmul.f32 vadd.f32", (_VECTOR, _SCALAR)),
    _multiply("vmulh.s32 vmaxnm.f32 vminnm.f32", _VECTOR),
    _multiply("vcvt.f32.s32 vcvta.s32.f32", "<=q>, <q>"),
    _multiply("vcmp.f32", "gt, <q>, <q>", latency=1, implicit="<=p0>"),
    _multiply("vmla.s16 vmla.s32 vqdmlah.s32", "<+q>, <q>, <r>"),
    _multiply("vfma.f32", ("<+q>, <q>, <q>", "<+q>, <q>, <r>")),
    _multiply("vmladav.s8 vmladav.s16 vmladav.s32", "<=even>, <q>, <q>"),
    _multiply("vmladava.s8 vmladava.s16 vmladava.s32", "<+even>, <q>, <q>"),
)
TABLE = Table(CLASSES, (*SCALAR_ROWS, *MEMORY_ROWS, *ARITHMETIC_ROWS, *thumb.CORE_ROWS), (*thumb.FLAGS, "p0"))
