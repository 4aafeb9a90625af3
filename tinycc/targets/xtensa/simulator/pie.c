/* Runs PIE. `q` is the vector registers and `arg` an instruction's operands. */
#include <string.h>

#include "pie.h"

/* ---- Lanes and accumulators ---- */

static inline i64 get(const Pie *pie, const Vector *vector, int lane) {
    if (pie->bits == 8) return pie->is_unsigned ? vector->u8[lane] : vector->s8[lane];
    if (pie->bits == 16) return pie->is_unsigned ? vector->u16[lane] : vector->s16[lane];
    return vector->s32[lane];
}

static inline void put(const Pie *pie, Vector *vector, int lane, i64 value) {
    if (pie->bits == 8) vector->u8[lane] = value;
    else if (pie->bits == 16) vector->u16[lane] = value;
    else vector->u32[lane] = value;
}

/* Both accumulators saturate. */
static inline i64 accumulate(const Pie *pie, i64 sum, i64 product, int bits) {
    if (!pie->is_unsigned) return saturate(sum + product, bits);
    i64 top = (1ll << bits) - 1, total = (sum & top) + product;
    return sign_extend(total > top ? top : total, bits);
}

/* The 16 bytes from `offset` of `low` followed by `high`. */
static Vector funnel(Vector low, Vector high, int offset) {
    Vector both[] = {low, high}, result;
    memcpy(&result, (u8 *)both + offset, 16);
    return result;
}

/* Regroups QACC's bits as 8 wide lanes or 16 narrow ones. */
static void view_qacc(VectorUnit *unit, bool wide) {
    if (wide && !unit->wide)
        for (int lane = 0; lane < 8; lane++)
            unit->qacc[lane] = unit->qacc[2 * lane + 1] * (1 << 20) + (unit->qacc[2 * lane] & 0xfffff);
    if (!wide && unit->wide)
        for (int lane = 7; lane >= 0; lane--) {
            i64 pair = unit->qacc[lane];
            unit->qacc[2 * lane] = sign_extend(pair, 20);
            unit->qacc[2 * lane + 1] = pair >> 20;
        }
    unit->wide = wide;
}

static void fill_qacc(VectorUnit *unit, const Pie *pie, Vector values) {
    unit->wide = pie->bits == 16;
    for (int lane = 0; lane < 128 / pie->bits; lane++) unit->qacc[lane] = get(pie, &values, lane);
}

/* QACC, ACCX and SAR_BYTE as the bytes that loads, stores, RUR and WUR see. */
static void pack_state(VectorUnit *unit, u8 state[STATE_BYTES]) {
    view_qacc(unit, true);
    memset(state, 0, STATE_BYTES);
    for (int lane = 0; lane < 8; lane++) memcpy(state + 5 * lane, &unit->qacc[lane], 5);
    memcpy(state + ACCX_BYTE, &unit->accx, 5);
    state[SAR_BYTE] = unit->sar_byte;
}

static void read_state(VectorUnit *unit, void *to, int offset, int bytes) {
    u8 state[STATE_BYTES];
    pack_state(unit, state);
    memcpy(to, state + offset, bytes);
}

static void write_state(VectorUnit *unit, const void *from, int offset, int bytes) {
    u8 state[STATE_BYTES];
    pack_state(unit, state);
    memcpy(state + offset, from, bytes);
    for (int lane = 0; lane < 8; lane++) unit->qacc[lane] = sign_extend(*(u64 *)(state + 5 * lane), 40);
    unit->accx = sign_extend(*(u64 *)(state + ACCX_BYTE), 40);
    unit->sar_byte = state[SAR_BYTE] & 15;
}

/* ---- Memory ---- */

/* The chip silently drops an address's low bits. Generated code that relies on that is almost always wrong. */
static u32 checked(Core *core, u32 address, u32 bytes) {
    if (address & (bytes - 1)) fault(core, "an unaligned vector access of %u bytes at %#x", bytes, address);
    return address;
}

/* Accesses the address in the operand at `position`, and then advances that register. */
static void *stream(Core *core, const Pie *pie, int position, u32 bytes, bool store) {
    u32 *pointer = &core->a[pie->operands[position]], step = pie->operands[position + 1];
    u32 address = pie->kind == LOAD_UNALIGNED ? *pointer & -16 : checked(core, *pointer, bytes);
    if (pie->advance == BY_IMMEDIATE) *pointer += step;
    if (pie->advance == BY_REGISTER) *pointer += core->a[step];
    if (pie->advance == BY_SIZE) *pointer += bytes;
    return store ? destination(core, address, bytes) : source(core, address, bytes);
}
static Vector load(Core *core, const Pie *pie, int position) {
    return *(Vector *)stream(core, pie, position, 16, false);
}
static void store(Core *core, const Pie *pie, int position, Vector value) {
    *(Vector *)stream(core, pie, position, 16, true) = value;
}

static Vector load_broadcast(Core *core, const Pie *pie) {
    int bytes = pie->bits / 8;
    const u8 *element = stream(core, pie, 1, bytes, false);
    Vector result;
    for (int lane = 0; lane < 16; lane++) result.u8[lane] = element[lane & (bytes - 1)];
    return result;
}

static void transfer(Core *core, const Pie *pie) {
    const int *arg = pie->operands;
    VectorUnit *unit = &core->vector;
    Vector *q = unit->q;
    int state_bytes = pie->state_offset == ACCX_BYTE ? 8 : pie->bits == 32 ? 4 : 16;
    switch (pie->kind) {
    case LOAD: q[arg[0]] = load(core, pie, 1); break;
    case LOAD_UNALIGNED:
        unit->sar_byte = core->a[arg[1]] & 15;
        q[arg[0]] = load(core, pie, 1);
        break;
    case LOAD_LOW:
    case LOAD_HIGH: memcpy(q[arg[0]].u8 + 8 * (pie->kind == LOAD_HIGH), stream(core, pie, 1, 8, false), 8); break;
    case LOAD_BROADCAST: q[arg[0]] = load_broadcast(core, pie); break;
    case LOAD_PAIRS: {
        Vector loaded = load(core, pie, 2);
        for (int lane = 0; lane < 8; lane++) {
            q[arg[0]].u16[lane] = loaded.u16[lane / 2];
            q[arg[1]].u16[lane] = loaded.u16[4 + lane / 2];
        }
        break;
    }
    case LOAD_OFFSET: q[arg[0]] = *(Vector *)source(core, checked(core, core->a[arg[1]] + arg[2], 16), 16); break;
    case LOAD_INDEXED:
        q[arg[0]].u32[arg[3]] = *(u32 *)source(core, checked(core, core->a[arg[2]] + 4 * q[arg[1]].u16[arg[4]], 4), 4);
        break;
    case LOAD_LANES: fill_qacc(unit, pie, load(core, pie, 0)); break;
    case LOAD_QACC:
    case LOAD_ACCX: write_state(unit, stream(core, pie, 0, state_bytes, false), pie->state_offset, state_bytes); break;
    case STORE: store(core, pie, 1, q[arg[0]]); break;
    case STORE_LOW:
    case STORE_HIGH: memcpy(stream(core, pie, 1, 8, true), q[arg[0]].u8 + 8 * (pie->kind == STORE_HIGH), 8); break;
    case STORE_OFFSET: *(Vector *)destination(core, checked(core, core->a[arg[1]] + arg[2], 16), 16) = q[arg[0]]; break;
    case STORE_QACC:
    case STORE_ACCX: read_state(unit, stream(core, pie, 0, state_bytes, true), pie->state_offset, state_bytes); break;
    case STORE_FUNNEL: store(core, pie, 2, funnel(q[arg[0]], q[arg[1]], unit->sar_byte)); break;
    default: break;
    }
}

/* ---- Arithmetic ---- */

static i64 lanewise(const Pie *pie, i64 x, i64 y, u32 sar) {
    switch (pie->kind) {
    case ADD: return saturate(x + y, pie->bits);
    case SUBTRACT: return saturate(x - y, pie->bits);
    case MULTIPLY: return x * y >> sar;
    case LARGER: return x > y ? x : y;
    case SMALLER: return x < y ? x : y;
    case EQUAL: return -(x == y);
    case GREATER: return -(x > y);
    case LESS: return -(x < y);
    case BIT_AND: return x & y;
    case BIT_OR: return x | y;
    case BIT_XOR: return x ^ y;
    case BIT_NOT: return ~x;
    case SHIFT_LEFT: return (u64)x << sar;
    case SHIFT_RIGHT: return x >> sar;
    default: return x; /* MOVE */
    }
}

static void interleave(const Pie *pie, Vector *x, Vector *y) {
    Vector in[] = {*x, *y}, out[2];
    int lanes = 128 / pie->bits;
    for (int lane = 0; lane < 2 * lanes; lane++) {
        if (pie->kind == ZIP) put(pie, &out[lane >= lanes], lane & (lanes - 1), get(pie, &in[lane & 1], lane / 2));
        else put(pie, &out[lane & 1], lane / 2, get(pie, &in[lane >= lanes], lane & (lanes - 1)));
    }
    *x = out[0];
    *y = out[1];
}

/* `arg` holds the operands that follow those of a load or store on the side. */
static void compute(Core *core, const Pie *pie, const int *arg) {
    VectorUnit *unit = &core->vector;
    Vector *q = unit->q, zero = {0}, result = {0};
    u32 *a = core->a, shift_mask = pie->bits == 8 ? 31 : 63;
    int lanes = 128 / pie->bits;
    switch (pie->kind) {
    case MAC_ACCX: {
        i64 sum = 0;
        for (int lane = 0; lane < lanes; lane++) sum += get(pie, &q[arg[0]], lane) * get(pie, &q[arg[1]], lane);
        unit->accx = accumulate(pie, unit->accx, sum, 40);
        break;
    }
    case MAC_QACC:
    case MAC_SCALAR:
        view_qacc(unit, lanes == 8);
        for (int lane = 0; lane < lanes; lane++) {
            i64 product = get(pie, &q[arg[0]], lane) * get(pie, &q[arg[1]], pie->kind == MAC_SCALAR ? arg[2] : lane);
            unit->qacc[lane] = accumulate(pie, unit->qacc[lane], product, unit->wide ? 40 : 20);
        }
        break;
    case NARROW_QACC: /* both narrowings leave the accumulator shifted */
        view_qacc(unit, lanes == 8);
        for (int lane = 0; lane < lanes; lane++)
            put(pie, &q[arg[0]], lane, saturate(unit->qacc[lane] >>= a[arg[1]] & shift_mask, pie->bits));
        break;
    case NARROW_ACCX: a[arg[0]] = saturate(unit->accx >>= a[arg[1]] & 63, 32); break;
    case RELU:
        for (int lane = 0; lane < lanes; lane++) {
            i64 x = get(pie, &q[arg[0]], lane);
            if (x <= 0) put(pie, &q[arg[0]], lane, x * sign_extend(a[arg[1]], pie->bits) >> (a[arg[2]] & shift_mask));
        }
        break;
    case ZERO: q[arg[0]] = zero; break;
    case ZERO_ACCX: unit->accx = 0; break;
    case ZERO_QACC: memset(unit->qacc, 0, sizeof unit->qacc); break;
    case MOVE_TO_A: a[arg[1]] = q[arg[0]].u32[arg[2]]; break;
    case MOVE_TO_Q: q[arg[0]].u32[arg[2]] = a[arg[1]]; break;
    case MOVE_LANES: fill_qacc(unit, pie, q[arg[0]]); break;
    case READ_STATE: read_state(unit, &a[arg[0]], pie->state_offset, 4); break;
    case WRITE_STATE: write_state(unit, &a[arg[0]], pie->state_offset, 4); break;
    case ZIP:
    case UNZIP: interleave(pie, &q[arg[0]], &q[arg[1]]); break;
    case FUNNEL_IN_PLACE: q[arg[0]] = funnel(q[arg[0]], q[arg[1]], unit->sar_byte); break;
    case FUNNEL: {
        Vector high = q[arg[2]];
        q[arg[0]] = funnel(q[arg[1]], high, unit->sar_byte);
        if (pie->updates_queue) q[arg[1]] = high;
        return;
    }
    case BYTES_RIGHT:
        result = funnel(q[arg[1]], q[arg[0]], arg[2] + 1);
        q[arg[0]] = funnel(q[arg[0]], zero, arg[2] + 1);
        q[arg[1]] = result;
        break;
    case BYTES_LEFT:
        result = funnel(q[arg[1]], q[arg[0]], 15 - arg[2]);
        q[arg[1]] = funnel(zero, q[arg[1]], 15 - arg[2]);
        q[arg[0]] = result;
        break;
    default:
        for (int lane = 0; lane < lanes; lane++)
            put(pie, &result, lane,
                lanewise(pie, get(pie, &q[arg[1]], lane), get(pie, &q[arg[2]], lane), core->special[SAR]));
        q[arg[0]] = result;
    }
    if (pie->updates_queue) q[arg[2]] = funnel(q[arg[2]], q[arg[3]], unit->sar_byte);
}

void execute_pie(Core *core, const Pie *pie) {
    VectorUnit *unit = &core->vector;
    if (pie->reads & unit->late && core->now == unit->late_at) stall(core, 1);
    unit->late = pie->late;
    unit->late_at = core->now + 1;

    if (pie->kind < ADD) {
        transfer(core, pie);
        return;
    }
    if (pie->side == WITH_STORE) store(core, pie, 1, unit->q[pie->operands[0]]);
    compute(core, pie, pie->operands + (pie->side == ALONE ? 0 : pie->advance == BY_SIZE ? 2 : 3));
    if (pie->side == WITH_LOAD) unit->q[pie->operands[0]] = load(core, pie, 1);
    if (pie->side == WITH_BROADCAST) unit->q[pie->operands[0]] = load_broadcast(core, pie);
}
