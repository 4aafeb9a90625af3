/* One of the ESP32-S3's vector instructions (PIE), decoded. */
#ifndef PIE_H
#define PIE_H

#include "machine.h"

enum Kind {
    /* Loads into a q register. */
    LOAD, LOAD_LOW, LOAD_HIGH, LOAD_BROADCAST, LOAD_PAIRS, LOAD_UNALIGNED, LOAD_OFFSET, LOAD_INDEXED,
    /* Other transfers. */
    LOAD_LANES, LOAD_QACC, LOAD_ACCX, STORE, STORE_LOW, STORE_HIGH, STORE_OFFSET, STORE_QACC, STORE_ACCX, STORE_FUNNEL,
    /* These can also load or store on the side. */
    ADD, SUBTRACT, MULTIPLY, LARGER, SMALLER, MAC_ACCX, MAC_QACC, MAC_SCALAR, FUNNEL_IN_PLACE,
    /* These touch no memory. */
    EQUAL, GREATER, LESS, BIT_AND, BIT_OR, BIT_XOR, BIT_NOT, RELU, SHIFT_LEFT, SHIFT_RIGHT, MOVE, MOVE_TO_A, MOVE_TO_Q,
    MOVE_LANES, ZIP, UNZIP, ZERO, ZERO_ACCX, ZERO_QACC, NARROW_QACC, NARROW_ACCX, FUNNEL, BYTES_LEFT, BYTES_RIGHT,
    READ_STATE, WRITE_STATE,
};

enum { OPERANDS = 7, QACC_BIT = 1 << 8, ACCX_BIT = 1 << 9 };             /* q0-q7 are bits 0-7 */
enum { QACC_HIGH = 20, ACCX_BYTE = 40, SAR_BYTE = 48, STATE_BYTES = 52 }; /* offsets in `pack_state` */

struct Pie {
    enum Kind kind;
    enum { ALONE, WITH_LOAD, WITH_BROADCAST, WITH_STORE } side;
    enum { STAY, BY_IMMEDIATE, BY_REGISTER, BY_SIZE } advance; /* of the address register */
    int bits;                                                  /* of a lane */
    int state_offset;       /* of the part of QACC, ACCX or SAR_BYTE that it loads, stores, reads or writes */
    int operands[OPERANDS]; /* register numbers and immediates, in the assembler's order */
    bool is_unsigned;
    bool updates_queue; /* .QUP */
    u32 reads, late;    /* Sets of registers. `late` results cost the next instruction a cycle if it reads them. */
};

#endif
