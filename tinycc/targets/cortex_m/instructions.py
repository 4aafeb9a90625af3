"""The Thumb-2, DSP and FPU instructions that the kernels use, with the Cortex-M7's timings."""

from tinycc.targets.machine import Memory, RegisterClass, Row, Table

ARGUMENTS = ("r0", "r1", "r2", "r3")
SAVED = ("r4", "r5", "r6", "r7", "r8", "r9", "r10", "r11", "lr")
FLOATS = tuple(f"s{number}" for number in range(32))
CLASSES = {"r": RegisterClass((*ARGUMENTS, "r12", *SAVED), fixed=("sp",)), "s": RegisterClass(FLOATS, prefix="s_")}
FLAGS = ("nzcv", "ge")

MULTIPLIER, SHIFTER, STORE, FPU = 1, 2, 4, 8

LEADS = ("leads",)
"""It can only be the first of a pair."""
ALONE = ("alone",)

_UNARY, _BINARY, _IMMEDIATE = "<=r>, <r>", "<=r>, <r>, <r>", "<=r>, <r>, #<i>"
_OFFSET, _WORD_OFFSET = "[<r early>, #<-255..4095>]", "[<r early>, #<-1020..1020/4>]"
_ADDRESSES = (_OFFSET, "[<r early>, <r early>]", "[<r early>, <r early>, lsl #<0..3>]")
_LOADS = tuple(f"<=r>, {address}" for address in _ADDRESSES)
_SATURATE = ("<=r>, #<0..32>, <r early>", "<=r>, #<0..32>, <r early>, (asr|lsl) #<1..31>")

CORE_ROWS = (
    Row("add and bic eor orr rsb sub", (_BINARY, _IMMEDIATE)),
    Row("add and bic eor orr rsb sub", "<=r>, <r>, <r early>, (asr|lsl|lsr) #<0..31>", units=SHIFTER),
    Row("mov", (_UNARY, "<=r>, #<i>")),
    Row("movw", "<=r>, #<0..65535>"),
    Row("movt", "<+r>, #<0..65535>"),
    Row("subs", (_BINARY, _IMMEDIATE), implicit="<=nzcv>"),
    Row("cmp", ("<r>, <r>", "<r>, #<i>"), implicit="<=nzcv>"),
    Row("beq bne", "<label>", implicit="<nzcv late>"),
    Row("asr lsl lsr", (_BINARY, _IMMEDIATE), units=SHIFTER),
    Row("ubfx", "<=r>, <r early>, #<0..31>, #<1..32>", units=SHIFTER, traits=LEADS),
    Row("ssat usat", _SATURATE, 2, SHIFTER, traits=LEADS),
    Row("mul", _BINARY, 2, MULTIPLIER),
    Row("mla", "<=r>, <r>, <r>, <r late>", 2, MULTIPLIER),
    Row("smull", "<=r>, <=r>, <r>, <r>", 2, MULTIPLIER),
    Row("smlal", "<+r late>, <+r late>, <r>, <r>", 2, MULTIPLIER),
    Row("ldr", _LOADS, memory=Memory.LOAD),
    Row("ldrb ldrsb ldrh ldrsh", _LOADS, 2, memory=Memory.LOAD),
    Row("str strb strh", tuple(f"<r late>, {address}" for address in _ADDRESSES), 2, STORE, memory=Memory.STORE),
    Row("strd", f"<r late>, <r late>, {_WORD_OFFSET}", 2, STORE, memory=Memory.STORE, traits=ALONE),
    Row("pld", _OFFSET),
)
DSP_ROWS = (
    Row("qadd qadd16", _BINARY, 2, traits=LEADS),
    Row("sxtb16", (_UNARY, f"{_UNARY}, ror #<8..24/8>"), traits=LEADS),
    Row("ssub8 ssub16 sadd16", _BINARY, implicit="<=ge>", traits=LEADS),
    Row("sel", _BINARY, implicit="<ge>", traits=LEADS),
    Row("pkhbt", ("<=r>, <r>, <r early>", "<=r>, <r>, <r early>, lsl #<1..31>"), units=SHIFTER, traits=LEADS),
    Row(
        "sxtab16 uxtab16", ("<=r>, <r>, <r early>", "<=r>, <r>, <r early>, ror #<8..24/8>"), units=SHIFTER, traits=LEADS
    ),
    Row("smmul smuad smuadx smulbb smulbt smultb smultt", _BINARY, 2, MULTIPLIER),
    Row("smmla smmlar smlad smladx smlabb smlabt smlatb smlatt", "<=r>, <r>, <r>, <r late>", 2, MULTIPLIER),
    Row("smlald", "<+r late>, <+r late>, <r>, <r>", 2, MULTIPLIER),
)
FPU_ROWS = (
    Row("vldr", f"<=s>, {_WORD_OFFSET}", memory=Memory.LOAD),
    Row("vstr", f"<s late>, {_WORD_OFFSET}", 2, STORE, memory=Memory.STORE),
    Row("vmov", ("<=s>, <r>", "<=r>, <s>"), 3, FPU),
    Row("vcvt.f32.s32 vcvt.s32.f32 vcvtb.f32.f16", "<=s>, <s>", 3, FPU),
    Row("vadd.f32 vmul.f32", "<=s>, <s>, <s>", 3, FPU),
    Row("vfma.f32", "<+s late late>, <s>, <s>", 5, FPU),
)
TABLE = Table(CLASSES, (*CORE_ROWS, *DSP_ROWS, *FPU_ROWS), FLAGS)
