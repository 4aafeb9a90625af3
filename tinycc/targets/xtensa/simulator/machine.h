/* A simulator of the ESP32 and ESP32-S3 that counts cycles. docs/simulator.md gives the source of each timing rule.
 *
 *   main.c     loads the firmware, serves its calls to the board, and lets the cores take turns
 *   chips.c    the timing rules             memory.c   the caches, the flash bus and the accesses that fault
 *   decode.c   bytes to an Instruction      execute.c  one core's pipeline and its integer instructions
 *   windows.c  the register windows         units.c    the MAC16 and floating-point units
 *   pie*.c     the S3's vector instructions
 */
#ifndef MACHINE_H
#define MACHINE_H

#include <stdbool.h>
#include <stdint.h>

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef int32_t i32;
typedef uint64_t u64;
typedef int64_t i64;

enum { LINE_BYTES = 32, MEMORY_START = 0x10000, MEMORY_END = 256 << 20 };

typedef struct {
    const char *name;

    /* Latencies: with n, the nth instruction afterwards uses the result without waiting. */
    int load;       /* any integer load, LDINC and LDDEC included */
    int rsr;        /* RSR and RFR */
    int multiply;   /* MULL, MULSH, MULUH and MUL16 */
    int mac_to_rsr; /* from a MAC16 multiply to RSR of the accumulator */
    int wsr;        /* from WSR of ACCLO, ACCHI or m0-m3 to a multiply or RSR */
    int wsr_to_wsr; /* between two WSRs of the accumulator */
    int fp;         /* float arithmetic */

    /* Cycles lost. */
    int branch;     /* by a taken branch, jump, call or return */
    int straddle;   /* and by landing on an instruction that spans two words */
    int loop_setup; /* by LOOP, LOOPNEZ or LOOPGTZ */
    int loop_back;  /* when a zero-overhead loop first goes back */
    int divide;
    int exception; /* on entering a window handler, and again on leaving it */

    /* The LRU caches in front of flash. With no data cache, constants go through the code's. */
    int code_cache_bytes, data_cache_bytes, ways;
    bool cores_share_caches;

    bool lx7; /* It has PIE, SALT and unaligned scalar accesses. */
} Chip;

/* Instructions that differ only in a field share an operation: ADDX is ADD, ADDX2, ADDX4 and ADDX8. */
enum Operation {
    UNDECODED, NOP, ADDX, SUBX, AND, OR, XOR, NEG, ABS, ADDI, MOVI, MOVCOND, MOVBOOL, BOOLEAN, MIN, MAX, MINU, MAXU,
    SALTU, SALT, SEXT, CLAMPS, NSA, NSAU, EXTUI, SLLI, SRAI, SLL, SRL, SRA, SRC, SSR, SSL, SSA8L, SSA8B, SSAI,
    MULL, MULUH, MULSH, MUL16U, MUL16S, DIVIDE, MAC, RSR, WSR,
    L8UI, L16UI, L16SI, L32I, L32R, S8I, S16I, S32I, S32C1I,
    BEQ, BNE, BLT, BGE, BLTU, BGEU, BEQI, BNEI, BLTI, BGEI, BLTUI, BGEUI, BANY, BNONE, BALL, BNALL, BBIT, BBITI, BBOOL,
    J, JX, CALL, CALLX, RET, ENTRY, RETW, MOVSP, RFW, LOOP, SIMCALL,
    FLOAD, FSTORE, FARITH, FTOINT, FFROMINT, FUNARY, RFR, WFR, FCOMPARE, FMOVCOND, FMOVBOOL, PIE,
};

/* The special registers' numbers. m0-m3 follow from MR. */
enum Special {
    LBEG, LEND, LCOUNT, SAR, BR, SCOMPARE1 = 12, ACCLO = 16, ACCHI, MR = 32, VECBASE = 231, CCOUNT = 234, PRID,
};

/* What an instruction can wait for: a0-a15, m0-m3, f0-f15, and the accumulator as a multiply, an RSR and a WSR see it.
 * Nothing writes NONE and nothing reads SINK, so they stand for operands that an instruction lacks. */
enum Slot { M0 = 16, F0 = 20, ACC_FOR_MAC = 36, ACC_FOR_RSR, ACC_FOR_WSR, NONE, SINK, SLOTS };

typedef struct Pie Pie;

typedef struct {
    u8 operation, size;
    u8 r, s, t, op1, op2; /* the encoding's fields, named as in the Xtensa ISA manual */
    u8 frames;            /* how many groups of four registers it reaches past a0-a3 */
    u8 reads[4], writes;  /* slots */
    u8 latency;
    i32 immediate;
    union {
        u32 target; /* of a branch */
        u32 mask;   /* of EXTUI */
        Pie *pie;   /* of a vector instruction */
    };
} Instruction;

typedef union {
    u8 u8[16];
    int8_t s8[16];
    u16 u16[8];
    int16_t s16[8];
    u32 u32[4];
    i32 s32[4];
} Vector;

typedef struct {
    Vector q[8];
    i64 accx;
    i64 qacc[16]; /* QACC's 320 bits, as 16 lanes of 20 or, if `wide`, 8 of 40 */
    bool wide;
    u32 sar_byte;
    u32 late; /* the registers that an instruction issued at `late_at` would wait for */
    u64 late_at;
} VectorUnit;

typedef union {
    float value;
    u32 bits;
} Float;

typedef struct {
    u32 line;
    u64 arrival; /* when the bus delivers it */
} Way;

typedef struct {
    u32 sets;
    Way *ways; /* in each set, the most recently used first */
} Cache;

typedef struct {
    u64 instructions, cycles;
    u64 memory_cycles; /* the part of `cycles` spent waiting for flash */
    u64 misses;
} Tally;

typedef struct {
    u32 pc;
    u32 a[M0 + 4]; /* the window's a0-a15, then m0-m3 */
    u32 special[256];
    i64 accumulator;
    Float f[16];
    VectorUnit vector;

    u32 register_file[64], window_base, window_start, call_increment;
    u32 free_frames;         /* as Instruction.frames: how far the window reaches without a spill */
    u32 old_base, resume_pc; /* while in a window handler */

    u64 now;          /* the pipeline's clock, which stands still during a miss */
    u64 waited;       /* the rest of the elapsed time */
    u64 ready[SLOTS]; /* the `now` from which each slot can be read */
    bool fresh_loop;  /* The zero-overhead loop has not gone back yet. */
    u32 fetched_line;
    Cache *code_cache, *data_cache;

    bool running;
    u64 instructions, misses;
    i32 mark; /* the id of the last board_mark */
    Tally at_mark;
} Core;

/* Addresses rise in this order: code in RAM, code in flash, constants in flash, RAM. */
typedef struct {
    Chip chip;
    Core cores[2];
    u8 *memory;
    Instruction *instructions; /* one for each byte of code, decoded when first run */
    u32 code_start, flash_start, code_end, flash_end;
    u32 miss_cycles;
    u64 bus_free; /* when the flash bus has served every miss so far */
    u64 stores;
} Machine;
extern Machine machine;

/* main.c */
void serve_board_call(Core *core);
_Noreturn void fault(const Core *core, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* chips.c */
const Chip *find_chip(const char *name);

/* decode.c and execute.c */
void decode(Core *core, Instruction *insn);
void execute(Core *core, u64 until);

/* windows.c */
void rotate_window(Core *core, u32 base);
void spill_oldest_frame(Core *core);
bool must_fill_caller(Core *core);

/* units.c */
void multiply_accumulate(Core *core, const Instruction *insn);
u32 read_special(const Core *core, u32 number);
void write_special(Core *core, u32 number, u32 value);
void execute_float(Core *core, const Instruction *insn);

/* pie_decode.c and pie.c */
bool read_pie_table(const char *path);
bool decode_pie(Core *core, Instruction *insn, u32 word);
void execute_pie(Core *core, const Pie *pie);

/* memory.c */
void make_caches(void);
void read_flash(Core *core, u32 address);
u8 *unusual_access(Core *core, u32 address, u32 bytes, bool is_store);

static inline i64 sign_extend(u64 value, int bits) { return (i64)(value << (64 - bits)) >> (64 - bits); }
static inline u64 time_of(const Core *core) { return core->now + core->waited; }
static inline void stall(Core *core, u64 cycles) { core->now += cycles; }

static inline i64 saturate(i64 value, int bits) {
    i64 top = (1ll << (bits - 1)) - 1;
    return value > top ? top : value < ~top ? ~top : value;
}

static inline u32 size_at(u32 address) {
    int op0 = machine.memory[address] & 15;
    return op0 < 8 ? 3 : op0 < 14 ? 2 : 4;
}

/* The test of MOVEQZ, MOVNEZ, MOVLTZ or MOVGEZ. */
static inline bool move_condition(int op2, i32 value) {
    switch (op2 & 3) {
    case 0: return value == 0;
    case 1: return value != 0;
    case 2: return value < 0;
    default: return value >= 0;
    }
}

static inline u32 get_boolean(const Core *core, int number) { return core->special[BR] >> number & 1; }
static inline void set_boolean(Core *core, int number, bool value) {
    core->special[BR] = (core->special[BR] & ~(1u << number)) | (u32)value << number;
}

static inline bool is_aligned_ram(u32 address, u32 bytes) {
    return address >= machine.flash_end && address < MEMORY_END && !(address & (bytes - 1));
}

/* Where to load from, once the access is checked and timed. */
static inline void *source(Core *core, u32 address, u32 bytes) {
    return is_aligned_ram(address, bytes) ? machine.memory + address : unusual_access(core, address, bytes, false);
}

/* Where to store. */
static inline void *destination(Core *core, u32 address, u32 bytes) {
    machine.stores++;
    return is_aligned_ram(address, bytes) ? machine.memory + address : unusual_access(core, address, bytes, true);
}

#endif
