/* Decodes the instruction at a core's pc, once. The cases follow the opcode tables of the Xtensa ISA manual. */
#include <string.h>

#include "machine.h"

/* Gives the operation, the slot that it writes, and those that it reads. */
static void set(Instruction *insn, int operation, int result, int first, int second) {
    insn->operation = operation;
    insn->writes = result;
    insn->reads[0] = first;
    insn->reads[1] = second;
}

static void with_immediate(Instruction *insn, int operation, int result, int operand, i32 immediate) {
    set(insn, operation, result, operand, NONE);
    insn->immediate = immediate;
}

static void with_latency(Instruction *insn, int operation, int result, int first, int second, int latency) {
    set(insn, operation, result, first, second);
    insn->latency = latency;
}

static void load(Instruction *insn, int operation, i32 offset) {
    with_latency(insn, operation, insn->t, operation == L32R ? NONE : insn->s, NONE, machine.chip.load);
    insn->immediate = offset;
}

static void store(Instruction *insn, int operation, i32 offset) {
    set(insn, operation, SINK, insn->s, insn->t);
    insn->immediate = offset;
}

static void branch(Instruction *insn, int operation, int first, int second, u32 target) {
    set(insn, operation, SINK, first, second);
    insn->target = target;
}

static void extract(Instruction *insn, int shift, u32 mask) {
    with_immediate(insn, EXTUI, insn->r, insn->t, shift);
    insn->mask = mask;
}

/* ---- Three-register forms (op0 is 0) ---- */

static void decode_control(Instruction *insn) {
    int r = insn->r, s = insn->s, t = insn->t;
    if (r == 0 && t == 8) set(insn, RET, SINK, 0, NONE);
    if (r == 0 && t == 9) set(insn, RETW, SINK, 0, NONE);
    if (r == 0 && t == 10) set(insn, JX, SINK, s, NONE);
    if (r == 0 && t >= 12) with_immediate(insn, CALLX, (t & 3) * 4, s, t & 3);
    if (r == 1) set(insn, MOVSP, t, s, NONE);
    if (r == 2) insn->operation = NOP;                              /* the syncs and MEMW */
    if (r == 3 && t == 0 && (s == 4 || s == 5)) insn->operation = RFW; /* RFWO, RFWU */
    if (r == 5 && s == 1) insn->operation = SIMCALL;
}

static void decode_logic(Instruction *insn) {
    int r = insn->r, s = insn->s, t = insn->t, op2 = insn->op2;
    if (op2 == 0) decode_control(insn);
    if (op2 >= 1 && op2 <= 3) set(insn, AND + op2 - 1, r, s, t); /* AND, OR, XOR */
    if (op2 == 4 && r < 4) set(insn, SSR + r, SINK, s, NONE);    /* SSR, SSL, SSA8L, SSA8B */
    if (op2 == 4 && r == 4) with_immediate(insn, SSAI, SINK, NONE, (t & 1) << 4 | s);
    if (op2 == 4 && r >= 14) set(insn, r == 14 ? NSA : NSAU, t, s, NONE);
    if (op2 == 6 && s <= 1) set(insn, s ? ABS : NEG, r, t, NONE);
    if (op2 >= 8) {
        set(insn, op2 < 12 ? ADDX : SUBX, r, s, t);
        insn->immediate = op2 & 3;
    }
}

static void decode_shift(Instruction *insn) {
    int r = insn->r, s = insn->s, t = insn->t, op2 = insn->op2;
    if (op2 <= 1) with_immediate(insn, SLLI, r, s, 32 - (op2 << 4 | t));
    if (op2 == 2 || op2 == 3) with_immediate(insn, SRAI, r, t, (op2 & 1) << 4 | s);
    if (op2 == 4) extract(insn, s, ~0u); /* SRLI */
    if (op2 == 8) set(insn, SRC, r, s, t);
    if (op2 == 9) set(insn, SRL, r, t, NONE);
    if (op2 == 10) set(insn, SLL, r, s, NONE);
    if (op2 == 11) set(insn, SRA, r, t, NONE);
    if (op2 == 12 || op2 == 13) with_latency(insn, op2 == 12 ? MUL16U : MUL16S, r, s, t, machine.chip.multiply);
}

static void decode_multiply(Instruction *insn) {
    int r = insn->r, s = insn->s, t = insn->t, op2 = insn->op2;
    if (op2 <= 4) insn->operation = BOOLEAN; /* ANDB, ANDBC, ORB, ORBC, XORB */
    if ((op2 == 6 || op2 == 7) && machine.chip.lx7) set(insn, op2 == 6 ? SALTU : SALT, r, s, t);
    if (op2 == 8) with_latency(insn, MULL, r, s, t, machine.chip.multiply);
    if (op2 == 10 || op2 == 11) with_latency(insn, op2 == 10 ? MULUH : MULSH, r, s, t, machine.chip.multiply);
    if (op2 >= 12) set(insn, DIVIDE, r, s, t); /* QUOU, QUOS, REMU, REMS */
}

static void decode_special_register(Instruction *insn) {
    int number = insn->r << 4 | insn->s, latency = insn->op2 ? machine.chip.wsr : machine.chip.rsr;
    bool is_accumulator = number == ACCLO || number == ACCHI, is_m = number >= MR && number < MR + 4;
    int m = M0 + number - MR;
    if (insn->op2 == 0) with_latency(insn, RSR, insn->t, is_accumulator ? ACC_FOR_RSR : is_m ? m : NONE, NONE, latency);
    else if (is_accumulator) with_latency(insn, WSR, ACC_FOR_MAC, insn->t, ACC_FOR_WSR, latency);
    else with_latency(insn, WSR, is_m ? m : SINK, insn->t, NONE, latency);
    insn->immediate = number;
}

static void decode_select(Instruction *insn) {
    int r = insn->r, s = insn->s, t = insn->t, op2 = insn->op2;
    if (op2 <= 1) decode_special_register(insn);
    if (op2 == 2 || op2 == 3) with_immediate(insn, op2 == 2 ? SEXT : CLAMPS, r, s, t + 7);
    if (op2 >= 4 && op2 <= 7) set(insn, MIN + op2 - 4, r, s, t); /* MIN, MAX, MINU, MAXU */
    if (op2 >= 8 && op2 <= 11) set(insn, MOVCOND, r, s, t);      /* MOVEQZ, MOVNEZ, MOVLTZ, MOVGEZ */
    if (op2 == 12 || op2 == 13) set(insn, MOVBOOL, r, s, NONE);  /* MOVF, MOVT */
    if (op2 >= 8) insn->reads[2] = r;                            /* It may keep its old value. */
}

/* Once decoded, a float access has its register in r, whether it is indexed in op1, and whether it advances in op2. */
static void float_access(Instruction *insn, bool is_store, int number, bool is_indexed, bool advances) {
    set(insn, is_store ? FSTORE : FLOAD, is_store ? SINK : F0 + number, insn->s, is_indexed ? insn->t : NONE);
    if (is_store) insn->reads[2] = F0 + number;
    insn->r = number;
    insn->op1 = is_indexed;
    insn->op2 = advances;
}

static void decode_float_arithmetic(Instruction *insn) {
    int r = insn->r, s = insn->s, t = insn->t, op2 = insn->op2;
    if (op2 <= 5 && op2 != 3) with_latency(insn, FARITH, F0 + r, F0 + s, F0 + t, machine.chip.fp);
    if (op2 == 4 || op2 == 5) insn->reads[2] = F0 + r; /* MADD.S, MSUB.S */
    if ((op2 >= 8 && op2 <= 11) || op2 == 14) with_latency(insn, FTOINT, r, F0 + s, NONE, machine.chip.fp);
    if (op2 == 12 || op2 == 13) with_latency(insn, FFROMINT, F0 + r, s, NONE, 2);
    if (op2 == 15 && (t <= 1 || t == 6)) set(insn, FUNARY, F0 + r, F0 + s, NONE); /* MOV.S, ABS.S, NEG.S */
    if (op2 == 15 && t == 3) set(insn, FUNARY, F0 + r, NONE, NONE);               /* CONST.S */
    if (op2 == 15 && t == 4) with_latency(insn, RFR, r, F0 + s, NONE, machine.chip.rsr);
    if (op2 == 15 && t == 5) set(insn, WFR, F0 + r, s, NONE);
}

static void decode_register_forms(Instruction *insn) {
    int r = insn->r, s = insn->s, t = insn->t, op2 = insn->op2;
    switch (insn->op1) {
    case 0: decode_logic(insn); break;
    case 1: decode_shift(insn); break;
    case 2: decode_multiply(insn); break;
    case 3: decode_select(insn); break;
    case 4:
    case 5: extract(insn, (insn->op1 & 1) << 4 | s, (2u << op2) - 1); break;
    case 8: /* LSX, LSXP, SSX, SSXP */
        if (op2 <= 1 || op2 == 4 || op2 == 5) float_access(insn, op2 >= 4, r, true, op2 & 1);
        break;
    case 9:
        if (op2 == 0) load(insn, L32I, r * 4 - 64);  /* L32E */
        if (op2 == 4) store(insn, S32I, r * 4 - 64); /* S32E */
        break;
    case 10: decode_float_arithmetic(insn); break;
    case 11:
        if (op2 >= 1 && op2 <= 7) set(insn, FCOMPARE, SINK, F0 + s, F0 + t);
        if (op2 >= 8 && op2 <= 11) set(insn, FMOVCOND, F0 + r, F0 + s, t);
        if (op2 == 12 || op2 == 13) set(insn, FMOVBOOL, F0 + r, F0 + s, NONE);
    }
}

/* ---- MAC16 (op0 is 4). A factor is an a-register (A) or an m-register (D). ---- */

/* Fields that a form does not use must be zero: the S3 keeps other instructions there. */
static bool is_mac(const Instruction *insn) {
    bool accumulates = insn->op1 >> 2 == 2, is_signed = insn->op1 >= 4;
    bool m_in_r = !(insn->r & 11), m_in_t = !(insn->t & 11);
    switch (insn->op2) {
    case 0:
    case 1: return accumulates && insn->r < 8 && m_in_t;      /* MULA.DD with a load */
    case 2: return is_signed && m_in_r && m_in_t && !insn->s; /* DD */
    case 3: return is_signed && !insn->r && m_in_t;           /* AD */
    case 4:
    case 5: return accumulates && insn->r < 8;      /* MULA.DA with a load */
    case 6: return is_signed && m_in_r && !insn->s; /* DA */
    case 7: return !insn->r;                        /* AA */
    case 8:
    case 9: return !insn->op1 && insn->r < 4 && !insn->t; /* LDINC, LDDEC */
    default: return false;
    }
}

/* The factors are the first two slots read, and the immediate is the step of the load's pointer, if it has a load. */
static void decode_mac(Instruction *insn) {
    int form = insn->op2;
    bool multiplies = form < 8, loads = form <= 1 || form == 4 || form == 5 || form >= 8;
    int x = form == 3 || form == 7 ? insn->s : M0 + (insn->r >> 2 & 1);
    int y = form >= 4 ? insn->t : M0 + 2 + (insn->t >> 2 & 1);
    with_latency(insn, MAC, SINK, multiplies ? x : NONE, multiplies ? y : NONE, machine.chip.load);
    if (multiplies && insn->op1 >= 8) insn->reads[3] = ACC_FOR_MAC;
    if (loads) {
        insn->writes = M0 + (insn->r & 3);
        insn->reads[2] = insn->s;
        insn->immediate = form & 1 ? -4 : 4;
    }
}

/* ---- The rest ---- */

static void decode_with_byte(Instruction *insn, u32 byte) {
    int s = insn->s, t = insn->t;
    switch (insn->r) {
    case 0: load(insn, L8UI, byte); break;
    case 1: load(insn, L16UI, byte * 2); break;
    case 2:
    case 11: load(insn, L32I, byte * 4); break; /* and L32AI */
    case 4: store(insn, S8I, byte); break;
    case 5: store(insn, S16I, byte * 2); break;
    case 6:
    case 15: store(insn, S32I, byte * 4); break; /* and S32RI */
    case 9: load(insn, L16SI, byte * 2); break;
    case 10: with_immediate(insn, MOVI, t, NONE, sign_extend(s << 8 | byte, 12)); break;
    case 12: with_immediate(insn, ADDI, t, s, sign_extend(byte, 8)); break;
    case 13: with_immediate(insn, ADDI, t, s, sign_extend(byte, 8) * 256); break; /* ADDMI */
    case 14:
        load(insn, S32C1I, byte * 4);
        insn->reads[1] = t;
    }
}

static void decode_jump(Instruction *insn, u32 word, u32 pc) {
    static const i32 CONSTANTS[] = {-1, 1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 32, 64, 128, 256};
    int r = insn->r, s = insn->s, n = insn->t & 3, m = insn->t >> 2;
    u32 byte = word >> 16, near = pc + 4 + sign_extend(byte, 8);
    if (n == 0) {
        branch(insn, J, NONE, NONE, pc + 4 + sign_extend(word >> 6, 18));
    } else if (n == 1) { /* BEQZ, BNEZ, BLTZ, BGEZ */
        branch(insn, BEQI + m, s, NONE, pc + 4 + sign_extend(word >> 12, 12));
    } else if (n == 2) { /* BEQI, BNEI, BLTI, BGEI */
        branch(insn, BEQI + m, s, NONE, near);
        insn->immediate = CONSTANTS[r];
    } else if (m == 0) {
        with_immediate(insn, ENTRY, SINK, s, (word >> 12) * 8);
    } else if (m == 1) {
        if (r <= 1) branch(insn, BBOOL, NONE, NONE, near);                 /* BF, BT */
        if (r >= 8 && r <= 10) branch(insn, LOOP, s, NONE, pc + 4 + byte); /* LOOP, LOOPNEZ, LOOPGTZ */
    } else {
        branch(insn, m == 2 ? BLTUI : BGEUI, s, NONE, near);
        insn->immediate = r < 2 ? 32768 << r : CONSTANTS[r];
    }
}

static void decode_scalar(Instruction *insn, u32 word, u32 pc) {
    static const u8 COMPARES[] = {BNONE, BEQ, BLT, BLTU, BALL,  BBIT, BBITI, BBITI,
                                  BANY,  BNE, BGE, BGEU, BNALL, BBIT, BBITI, BBITI};
    u32 byte = word >> 16 & 255;
    int r = insn->r, s = insn->s, t = insn->t;
    switch (word & 15) {
    case 0: decode_register_forms(insn); break;
    case 1: load(insn, L32R, ((pc + 3) & ~3u) + ((0xffff0000u | word >> 8) << 2)); break;
    case 2: decode_with_byte(insn, byte); break;
    case 3: /* LSI, SSI, LSIP, SSIP */
        if (r % 4 == 0) float_access(insn, r & 4, t, false, r & 8);
        insn->immediate = byte * 4;
        break;
    case 4:
        if (is_mac(insn)) decode_mac(insn);
        break;
    case 5:
        with_immediate(insn, CALL, (t & 3) * 4, NONE, t & 3);
        insn->target = (pc & ~3u) + 4 + sign_extend(word >> 6, 18) * 4;
        break;
    case 6: decode_jump(insn, word, pc); break;
    case 7:
        branch(insn, COMPARES[r], s, COMPARES[r] == BBITI ? NONE : t, pc + 4 + sign_extend(byte, 8));
        insn->immediate = (r & 1) << 4 | t;
        break;

    /* The two-byte forms. */
    case 8: load(insn, L32I, r * 4); break;
    case 9: store(insn, S32I, r * 4); break;
    case 10: set(insn, ADDX, r, s, t); break;
    case 11: with_immediate(insn, ADDI, r, s, t ? t : -1); break;
    case 12:
        if (t < 8) with_immediate(insn, MOVI, s, NONE, (t << 4 | r) - (t >= 6 ? 128 : 0));
        else branch(insn, t < 12 ? BEQI : BNEI, s, NONE, pc + 4 + ((t & 3) << 4 | r));
        break;
    case 13:
        if (r == 0) set(insn, ADDI, t, s, NONE); /* MOV.N */
        if (r == 15 && t <= 1) set(insn, t ? RETW : RET, SINK, 0, NONE);
        if (r == 15 && t == 3) insn->operation = NOP;
    }
}

static void reach(Instruction *insn, int slot) {
    if (slot < M0 && slot / 4 > insn->frames) insn->frames = slot / 4;
}

void decode(Core *core, Instruction *insn) {
    u32 word = 0, size = size_at(core->pc);
    memcpy(&word, machine.memory + core->pc, size);
    *insn = (Instruction){
        .size = size, .t = word >> 4 & 15, .s = word >> 8 & 15, .r = word >> 12 & 15, .op1 = word >> 16 & 15,
        .op2 = word >> 20 & 15, .reads = {NONE, NONE, NONE, NONE}, .writes = SINK, .latency = 1,
    };
    if (!decode_pie(core, insn, word)) decode_scalar(insn, word, core->pc);
    if (insn->operation == UNDECODED) fault(core, "the instruction %#x, which is illegal or not simulated", word);
    for (int operand = 0; operand < 4; operand++) reach(insn, insn->reads[operand]);
    reach(insn, insn->writes);
}
