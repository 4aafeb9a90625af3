/* Decodes PIE. ../pie.csv gives the encodings, and a mnemonic's parts give its meaning. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "pie.h"

/* The first prefix that matches counts. */
static const struct { const char *prefix; enum Kind kind; } KINDS[] = {
    {"ee.vld.128", LOAD}, {"ee.vld.l", LOAD_LOW}, {"ee.vld.h", LOAD_HIGH}, {"ee.vldbc", LOAD_BROADCAST},
    {"ee.vldhbc", LOAD_PAIRS}, {"ee.ld.128.usar", LOAD_UNALIGNED}, {"ld.qr", LOAD_OFFSET}, {"ee.ldxq", LOAD_INDEXED},
    {"ee.ldqa", LOAD_LANES}, {"ee.ld.qacc", LOAD_QACC}, {"ee.ld.accx", LOAD_ACCX},
    {"ee.vst.128", STORE}, {"ee.vst.l", STORE_LOW}, {"ee.vst.h", STORE_HIGH}, {"st.qr", STORE_OFFSET},
    {"ee.st.qacc", STORE_QACC}, {"ee.st.accx", STORE_ACCX}, {"ee.srcq.128", STORE_FUNNEL},
    {"ee.vadds", ADD}, {"ee.vsubs", SUBTRACT}, {"ee.vmul.", MULTIPLY}, {"ee.vmax", LARGER}, {"ee.vmin", SMALLER},
    {"ee.vmulas", MAC_QACC}, {"ee.vsmulas", MAC_SCALAR}, {"ee.src.q.ld", FUNNEL_IN_PLACE},
    {"ee.vcmp.eq", EQUAL}, {"ee.vcmp.gt", GREATER}, {"ee.vcmp.lt", LESS}, {"ee.andq", BIT_AND}, {"ee.orq", BIT_OR},
    {"ee.xorq", BIT_XOR}, {"ee.notq", BIT_NOT}, {"ee.vrelu", RELU}, {"ee.vsl", SHIFT_LEFT}, {"ee.vsr", SHIFT_RIGHT},
    {"mv.qr", MOVE}, {"ee.movi.32.a", MOVE_TO_A}, {"ee.movi.32.q", MOVE_TO_Q}, {"ee.mov.", MOVE_LANES},
    {"ee.vzip", ZIP}, {"ee.vunzip", UNZIP}, {"ee.zero.accx", ZERO_ACCX}, {"ee.zero.qacc", ZERO_QACC}, {"ee.zero.q", ZERO},
    {"ee.srcmb", NARROW_QACC}, {"ee.srs", NARROW_ACCX}, {"ee.src.q", FUNNEL}, {"ee.slci", BYTES_LEFT},
    {"ee.srci", BYTES_RIGHT}, {"rur.", READ_STATE}, {"wur.", WRITE_STATE},
};

typedef struct {
    char name[48], operands[400];
    u32 size, match, mask;
} Encoding;
static Encoding encodings[256];
static int encoding_count;

bool read_pie_table(const char *path) {
    FILE *file = fopen(path, "r");
    if (!file) return false;
    for (char line[512]; encoding_count < 256 && fgets(line, sizeof line, file);) {
        Encoding *encoding = &encodings[encoding_count];
        int fields = sscanf(line, "%47[^,],%u,%x,%x,%399[^,]", encoding->name, &encoding->size, &encoding->match,
                            &encoding->mask, encoding->operands);
        if (fields >= 4) encoding_count++; /* the heading has fewer */
    }
    fclose(file);
    return true;
}

static bool has(const char *name, const char *part) { return strstr(name, part) != NULL; }

static int state_offset(const char *name) {
    if (has(name, "sar_byte")) return SAR_BYTE;
    int offset = has(name, "accx") ? ACCX_BYTE : has(name, "qacc_h") ? QACC_HIGH : 0;
    if (has(name, ".h.32")) offset += 16;
    if (has(name, "ur.")) offset += 4 * (name[strlen(name) - 1] - '0'); /* RUR and WUR end with a word's number. */
    return offset;
}

static bool read_mnemonic(Pie *pie, const char *name) {
    unsigned row = 0, rows = sizeof KINDS / sizeof *KINDS;
    while (row < rows && strncmp(name, KINDS[row].prefix, strlen(KINDS[row].prefix))) row++;
    if (row == rows) return false;
    pie->kind = KINDS[row].kind == MAC_QACC && has(name, "accx") ? MAC_ACCX : KINDS[row].kind;
    pie->bits = has(name, "16") ? 16 : has(name, "32") ? 32 : 8;
    pie->is_unsigned = has(name, ".u8") || has(name, ".u16");
    pie->updates_queue = has(name, ".qup");
    pie->state_offset = state_offset(name);
    if (has(name, ".ip")) pie->advance = BY_IMMEDIATE;
    if (has(name, ".xp")) pie->advance = BY_REGISTER;
    if (has(name, ".incp")) pie->advance = BY_SIZE;
    if (pie->kind >= ADD && pie->kind <= FUNNEL_IN_PLACE) {
        if (has(name, ".ldbc")) pie->side = WITH_BROADCAST;
        if (has(name, ".ld.")) pie->side = WITH_LOAD;
        if (has(name, ".st.")) pie->side = WITH_STORE;
    }
    return true;
}

/* Each operand is "KIND DIRECTION BIT:WEIGHT ...", and its value the sum of the weights of the bits that are set. */
static void read_operands(Instruction *insn, Pie *pie, const char *text, u32 word) {
    bool loads = pie->kind <= LOAD_INDEXED || pie->side == WITH_LOAD || pie->side == WITH_BROADCAST;
    char kind, direction[8];
    for (int operand = 0, uses = 0, length;
         operand < OPERANDS && sscanf(text, " %c %7[a-z]%n", &kind, direction, &length) == 2; operand++) {
        int value = 0, bit, weight;
        for (text += length; sscanf(text, " %d:%d%n", &bit, &weight, &length) == 2; text += length)
            value += (int)(word >> bit & 1) * weight;
        text += *text == ';';
        pie->operands[operand] = value;

        bool in = strstr(direction, "in"), out = strstr(direction, "out");
        if (kind == 'a' && in) insn->reads[uses++] = value;
        if (kind == 'a' && !in) insn->writes = value;
        if (kind == 'q' && in && pie->kind != LOAD_LOW && pie->kind != LOAD_HIGH) pie->reads |= 1 << value;
        if (kind == 'q' && out &&
            ((loads && operand == 0) || pie->kind == LOAD_PAIRS || pie->kind == MULTIPLY || pie->kind == RELU))
            pie->late |= 1 << value;
    }
}

static void note_accumulators(Pie *pie) {
    switch (pie->kind) {
    case LOAD_QACC:
        pie->reads |= QACC_BIT;
        pie->late |= QACC_BIT;
        break;
    case LOAD_LANES:
    case MAC_QACC:
    case MAC_SCALAR: pie->late |= QACC_BIT; break;
    case LOAD_ACCX:
    case MAC_ACCX: pie->late |= ACCX_BIT; break;
    case STORE_QACC:
    case NARROW_QACC: pie->reads |= QACC_BIT; break;
    case STORE_ACCX:
    case NARROW_ACCX: pie->reads |= ACCX_BIT; break;
    case READ_STATE:
        if (pie->state_offset < SAR_BYTE) pie->reads |= pie->state_offset < ACCX_BYTE ? QACC_BIT : ACCX_BIT;
        break;
    default: break;
    }
}

bool decode_pie(Core *core, Instruction *insn, u32 word) {
    for (const Encoding *encoding = encodings; encoding < encodings + encoding_count; encoding++) {
        if (encoding->size != insn->size || (word & encoding->mask) != encoding->match) continue;
        if (!machine.chip.lx7) fault(core, "%s, which only the ESP32-S3 has", encoding->name);
        insn->operation = PIE;
        insn->pie = calloc(1, sizeof *insn->pie);
        if (!read_mnemonic(insn->pie, encoding->name)) fault(core, "%s, which is not simulated", encoding->name);
        read_operands(insn, insn->pie, encoding->operands, word);
        note_accumulators(insn->pie);
        return true;
    }
    return false;
}
