/* One core: an instruction a cycle, plus a wait for any operand that is not ready, plus the cycles that jumps lose. */
#include "machine.h"

static bool straddles(u32 address) { return address < MEMORY_END && (address & 3) + size_at(address) > 4; }

static inline void fetch(Core *core, const Instruction *insn) {
    if (core->pc < machine.flash_start) return;
    u32 first = core->pc / LINE_BYTES, last = (core->pc + insn->size - 1) / LINE_BYTES;
    if (first != core->fetched_line) read_flash(core, first * LINE_BYTES);
    if (last != first) read_flash(core, last * LINE_BYTES);
    core->fetched_line = last;
}

static inline void issue(Core *core, const Instruction *insn) {
    for (int operand = 0; operand < 4; operand++) {
        u64 ready = core->ready[insn->reads[operand]];
        if (ready > core->now) core->now = ready;
    }
    core->ready[insn->writes] = core->now + insn->latency;
    core->now++;
    core->instructions++;
}

static inline void jump(Core *core, u32 target) {
    stall(core, machine.chip.branch);
    if (straddles(target)) stall(core, machine.chip.straddle);
    core->pc = target;
}

/* To the next instruction, or back to the start of a zero-overhead loop. */
static inline void go_on(Core *core, const Instruction *insn) {
    core->pc += insn->size;
    if (core->pc == core->special[LEND] && core->special[LCOUNT]) {
        core->special[LCOUNT]--;
        core->pc = core->special[LBEG];
        if (core->fresh_loop) stall(core, machine.chip.loop_back);
        core->fresh_loop = false;
    }
}

static inline void step(Core *core, const Instruction *insn) {
    u32 s = core->a[insn->s], t = core->a[insn->t], immediate = insn->immediate, next = core->pc + insn->size;
    u32 *out = &core->a[insn->writes & 15], *sar = &core->special[SAR];
    bool taken = false;
    switch (insn->operation) {
    case NOP: break;
    case ADDX: *out = (s << immediate) + t; break;
    case SUBX: *out = (s << immediate) - t; break;
    case AND: *out = s & t; break;
    case OR: *out = s | t; break;
    case XOR: *out = s ^ t; break;
    case NEG: *out = -t; break;
    case ABS: *out = (i32)t < 0 ? -t : t; break;
    case ADDI: *out = s + immediate; break;
    case MOVI: *out = immediate; break;
    case MOVCOND:
        if (move_condition(insn->op2, t)) *out = s;
        break;
    case MOVBOOL:
        if (get_boolean(core, insn->t) == (insn->op2 & 1u)) *out = s;
        break;
    case BOOLEAN: { /* AND, OR or XOR, where an odd op2 inverts the second operand */
        u32 x = get_boolean(core, insn->s), y = get_boolean(core, insn->t) ^ (insn->op2 & 1);
        set_boolean(core, insn->r, insn->op2 < 2 ? x & y : insn->op2 < 4 ? x | y : x ^ y);
        break;
    }
    case MIN: *out = (i32)s < (i32)t ? s : t; break;
    case MAX: *out = (i32)s > (i32)t ? s : t; break;
    case MINU: *out = s < t ? s : t; break;
    case MAXU: *out = s > t ? s : t; break;
    case SALTU: *out = s < t; break;
    case SALT: *out = (i32)s < (i32)t; break;
    case SEXT: *out = sign_extend(s, immediate + 1); break;
    case CLAMPS: *out = saturate((i32)s, immediate + 1); break;
    case NSA: *out = __builtin_clrsb(s); break;
    case NSAU: *out = s ? __builtin_clz(s) : 32; break;

    case EXTUI: *out = t >> immediate & insn->mask; break;
    case SLLI: *out = (u64)s << immediate; break;
    case SRAI: *out = (i32)t >> immediate; break;
    case SLL: *out = (u64)s << 32 >> *sar; break;
    case SRL: *out = (u64)t >> *sar; break;
    case SRA: *out = (i64)(i32)t >> *sar; break;
    case SRC: *out = ((u64)s << 32 | t) >> *sar; break;
    case SSR: *sar = s & 31; break;
    case SSL: *sar = 32 - (s & 31); break;
    case SSA8L: *sar = (s & 3) * 8; break;
    case SSA8B: *sar = 32 - (s & 3) * 8; break;
    case SSAI: *sar = immediate; break;

    case MULL: *out = s * t; break;
    case MULUH: *out = (u64)s * t >> 32; break;
    case MULSH: *out = (i64)(i32)s * (i32)t >> 32; break;
    case MUL16U: *out = (s & 0xffff) * (t & 0xffff); break;
    case MUL16S: *out = (int16_t)s * (int16_t)t; break;
    case DIVIDE: {
        if (!t) fault(core, "a division by zero");
        bool is_signed = insn->op2 & 1, is_remainder = insn->op2 & 2;
        i64 x = is_signed ? (i64)(i32)s : s, y = is_signed ? (i64)(i32)t : t;
        *out = is_remainder ? x % y : x / y;
        stall(core, machine.chip.divide);
        break;
    }
    case MAC: multiply_accumulate(core, insn); break;
    case RSR: *out = read_special(core, immediate); break;
    case WSR: write_special(core, immediate, t); break;

    case L8UI: *out = *(u8 *)source(core, s + immediate, 1); break;
    case L16UI: *out = *(u16 *)source(core, s + immediate, 2); break;
    case L16SI: *out = *(int16_t *)source(core, s + immediate, 2); break;
    case L32I: *out = *(u32 *)source(core, s + immediate, 4); break;
    case L32R: *out = *(u32 *)source(core, immediate, 4); break;
    case S8I: *(u8 *)destination(core, s + immediate, 1) = t; break;
    case S16I: *(u16 *)destination(core, s + immediate, 2) = t; break;
    case S32I: *(u32 *)destination(core, s + immediate, 4) = t; break;
    case S32C1I:
        if (s & 3) fault(core, "an unaligned S32C1I at %#x", s + immediate);
        *out = *(u32 *)source(core, s + immediate, 4);
        if (*out == core->special[SCOMPARE1]) *(u32 *)destination(core, s + immediate, 4) = t;
        break;

    case BEQ: taken = s == t; break;
    case BNE: taken = s != t; break;
    case BLT: taken = (i32)s < (i32)t; break;
    case BGE: taken = (i32)s >= (i32)t; break;
    case BLTU: taken = s < t; break;
    case BGEU: taken = s >= t; break;
    case BEQI: taken = s == immediate; break;
    case BNEI: taken = s != immediate; break;
    case BLTI: taken = (i32)s < insn->immediate; break;
    case BGEI: taken = (i32)s >= insn->immediate; break;
    case BLTUI: taken = s < immediate; break;
    case BGEUI: taken = s >= immediate; break;
    case BANY: taken = s & t; break;
    case BNONE: taken = !(s & t); break;
    case BALL: taken = !(~s & t); break;
    case BNALL: taken = ~s & t; break;
    case BBIT: taken = (s >> (t & 31) & 1) == insn->r >> 3; break;
    case BBITI: taken = (s >> immediate & 1) == insn->r >> 3; break;
    case BBOOL: taken = get_boolean(core, insn->s) == insn->r; break;
    case J: taken = true; break;
    case LOOP:
        if (straddles(next)) fault(core, "a zero-overhead loop whose first instruction spans two words");
        core->special[LCOUNT] = s - 1;
        core->special[LBEG] = next;
        core->special[LEND] = insn->target;
        core->fresh_loop = true;
        stall(core, machine.chip.loop_setup);
        taken = (insn->r == 9 && s == 0) || (insn->r == 10 && (i32)s <= 0); /* LOOPNEZ and LOOPGTZ skip the body. */
        break;

    case JX: jump(core, s); return;
    case RET: jump(core, core->a[0]); return;
    case CALL:
    case CALLX:
        core->call_increment = immediate;
        *out = immediate << 30 | next;
        jump(core, insn->operation == CALL ? insn->target : s);
        return;
    case ENTRY:
        core->window_start |= 1 << ((core->window_base + core->call_increment) & 15);
        rotate_window(core, core->window_base + core->call_increment);
        core->a[insn->s] = s - immediate;
        break;
    case RETW: {
        if (must_fill_caller(core)) return;
        u32 link = core->a[0];
        core->window_start &= ~(1 << core->window_base);
        rotate_window(core, core->window_base - (link >> 30));
        jump(core, link & 0x3fffffff);
        return;
    }
    case MOVSP:
        if (must_fill_caller(core)) return;
        *out = s;
        break;
    case RFW: /* The frame is now spilled (RFWO) or live again (RFWU). */
        core->window_start = (core->window_start & ~(1 << core->window_base)) | (insn->s == 5) << core->window_base;
        rotate_window(core, core->old_base);
        core->pc = core->resume_pc;
        stall(core, machine.chip.exception);
        return;

    case SIMCALL: serve_board_call(core); break;
    case PIE: execute_pie(core, insn->pie); break;
    default: execute_float(core, insn);
    }
    if (taken) jump(core, insn->target);
    else go_on(core, insn);
}

/* Runs until the core's time reaches `until`, or it calls the board. */
void execute(Core *core, u64 until) {
    while (time_of(core) < until) {
        if (core->pc < machine.code_start || core->pc >= machine.code_end) fault(core, "a jump out of the code");
        Instruction *insn = machine.instructions + (core->pc - machine.code_start);
        if (insn->operation == UNDECODED) decode(core, insn);
        if (insn->frames > core->free_frames) {
            spill_oldest_frame(core);
            continue;
        }
        fetch(core, insn);
        issue(core, insn);
        step(core, insn);
        if (insn->operation == SIMCALL) return;
    }
}
