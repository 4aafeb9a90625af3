/* The MAC16 unit, the special registers, and floats without the steps of division and square root. */
#include <math.h>

#include "machine.h"

enum { UMUL, MUL, MULA, MULS }; /* the top two bits of a multiply's op1; the low two choose the factors' halves */

void multiply_accumulate(Core *core, const Instruction *insn) {
    if (insn->reads[0] != NONE) {
        u16 x = core->a[insn->reads[0]] >> (insn->op1 & 1 ? 16 : 0);
        u16 y = core->a[insn->reads[1]] >> (insn->op1 & 2 ? 16 : 0);
        int kind = insn->op1 >> 2;
        i64 sum = kind == UMUL ? (i64)x * y : (int16_t)x * (int16_t)y;
        if (kind == MULA) sum = core->accumulator + sum;
        if (kind == MULS) sum = core->accumulator - sum;
        core->accumulator = sign_extend(sum, 40);
        core->ready[ACC_FOR_RSR] = core->now - 1 + machine.chip.mac_to_rsr;
    }
    if (insn->immediate) {
        core->a[insn->s] += insn->immediate;
        core->a[insn->writes] = *(u32 *)source(core, core->a[insn->s], 4);
    }
}

static bool is_m_register(u32 number) { return number >= MR && number < MR + 4; }

u32 read_special(const Core *core, u32 number) {
    if (number == ACCLO) return core->accumulator;
    if (number == ACCHI) return core->accumulator >> 32;
    if (number == CCOUNT) return time_of(core);
    if (number == PRID) return core == machine.cores ? 0xcdcd : 0xabab;
    return is_m_register(number) ? core->a[M0 + number - MR] : core->special[number];
}

void write_special(Core *core, u32 number, u32 value) {
    if (number == ACCLO || number == ACCHI) {
        u32 low = number == ACCLO ? value : read_special(core, ACCLO);
        u32 high = number == ACCHI ? value : read_special(core, ACCHI);
        core->accumulator = sign_extend((u64)high << 32 | low, 40);
        core->ready[ACC_FOR_RSR] = core->ready[ACC_FOR_MAC];
        core->ready[ACC_FOR_WSR] = core->now - 1 + machine.chip.wsr_to_wsr;
    } else if (is_m_register(number)) {
        core->a[M0 + number - MR] = value;
    } else {
        core->special[number] = number == SAR ? value & 63 : value;
    }
}

/* ---- Floats. The values are those of op2, or for the unary ones of t. ---- */

enum { ADD_S, SUB_S, MUL_S, MADD_S = 4, MSUB_S, ROUND_S = 8, TRUNC_S, FLOOR_S, CEIL_S, FLOAT_S, UFLOAT_S, UTRUNC_S };
enum { MOV_S, ABS_S, CONST_S = 3, NEG_S = 6 };
enum { IF_UNORDERED = 1, IF_EQUAL = 2, IF_LESS = 4 };

static float arithmetic(int kind, float x, float y, float old) {
    switch (kind) {
    case ADD_S: return x + y;
    case SUB_S: return x - y;
    case MUL_S: return x * y;
    case MADD_S: return fmaf(x, y, old);
    default: return fmaf(-x, y, old);
    }
}

/* It saturates, and takes a NaN as the largest value. */
static u32 to_integer(int kind, float value) {
    double whole = trunc(value);
    if (kind == ROUND_S) whole = nearbyint(value);
    if (kind == FLOOR_S) whole = floor(value);
    if (kind == CEIL_S) whole = ceil(value);
    double lowest = kind == UTRUNC_S ? 0 : INT32_MIN, highest = kind == UTRUNC_S ? UINT32_MAX : INT32_MAX;
    return (i64)(isnan(whole) ? highest : fmax(lowest, fmin(whole, highest)));
}

static Float unary(const Instruction *insn, Float x) {
    static const float CONSTANTS[] = {0, 1, 2, 0.5f};
    switch (insn->t) {
    case CONST_S: return (Float){.value = CONSTANTS[insn->s & 3]};
    case ABS_S: return (Float){.bits = x.bits & 0x7fffffff};
    case NEG_S: return (Float){.bits = x.bits ^ 0x80000000};
    default: return x;
    }
}

static void transfer(Core *core, const Instruction *insn) {
    bool is_indexed = insn->op1, advances = insn->op2;
    u32 base = core->a[insn->s], moved = base + (is_indexed ? core->a[insn->t] : (u32)insn->immediate);
    u32 address = advances ? base : moved;
    if (insn->operation == FLOAD) core->f[insn->r].bits = *(u32 *)source(core, address, 4);
    else *(u32 *)destination(core, address, 4) = core->f[insn->r].bits;
    if (advances) core->a[insn->s] = moved;
}

void execute_float(Core *core, const Instruction *insn) {
    Float x = core->f[insn->s], y = core->f[insn->t], *result = &core->f[insn->r];
    u32 integer = core->a[insn->s], kind = insn->op2;
    switch (insn->operation) {
    case FLOAD:
    case FSTORE: transfer(core, insn); break;
    case FARITH: result->value = arithmetic(kind, x.value, y.value, result->value); break;
    case FTOINT: core->a[insn->r] = to_integer(kind, ldexpf(x.value, insn->t)); break;
    case FFROMINT: result->value = ldexpf(kind == FLOAT_S ? (float)(i32)integer : (float)integer, -insn->t); break;
    case FUNARY: *result = unary(insn, x); break;
    case RFR: core->a[insn->r] = x.bits; break;
    case WFR: result->bits = integer; break;
    case FCOMPARE: {
        u32 found = 0;
        if (isunordered(x.value, y.value)) found = IF_UNORDERED;
        if (x.value == y.value) found = IF_EQUAL;
        if (x.value < y.value) found = IF_LESS;
        set_boolean(core, insn->r, kind & found);
        break;
    }
    case FMOVCOND:
        if (move_condition(kind, core->a[insn->t])) *result = x;
        break;
    case FMOVBOOL:
        if (get_boolean(core, insn->t) == (kind & 1)) *result = x;
    }
}
