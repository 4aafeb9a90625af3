/* Runs one firmware, whose board reads input.bin and writes output.bin in the current folder.
 *
 *   simulator CHIP IMAGE PIE_TABLE MISS_CYCLES DATA_CACHE_BYTES run|profile
 *
 * IMAGE is an ImageHeader and then the memory's bytes from `code_start`. The exit status is the firmware's, or FAULT.
 * `profile` writes marks.bin, a Span for each board_mark. `run` makes the cores uneven instead, to show up races.
 */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "machine.h"

enum { CANNOT_START = 2, FAULT = 99 };
enum { EXIT = 1, READ, WRITE, MARK, START_CORE, STOP_CORE, CORE_IS_RUNNING, TRY_LOCK, UNLOCK }; /* as in board.c */
enum {
    TURN = 16,              /* the cycles that one core may run ahead of the other */
    TURN_ALONE = 100000,    /* the cycles between looks for a deadlock, with one core */
    LATE_START = 20000,     /* In a `run` the cores take turns to start this late... */
    SLOWDOWN = 4,           /* ...and to run this much slower, so that a missing wait changes the outputs. */
    IDLE_LIMIT = 100000000, /* the cycles without a store that count as a deadlock */
};

typedef struct {
    u32 entry, code_start, flash_start, code_end, flash_end;
} ImageHeader;

/* What one core did between two marks. */
typedef struct {
    i32 mark, core;
    Tally tally;
} Span;

Machine machine;
static Core *const first = &machine.cores[0], *const second = &machine.cores[1];
static Core *slowed;
static FILE *input, *output, *marks;

static _Noreturn void give_up(const char *what, const char *name) {
    fprintf(stderr, "%s %s\n", what, name);
    exit(CANNOT_START);
}

void fault(const Core *core, const char *format, ...) {
    va_list values;
    va_start(values, format);
    vfprintf(stderr, format, values);
    va_end(values);
    fprintf(stderr, ", on core %d at pc %#x\n", core == second, core->pc);
    exit(FAULT);
}

/* The core starts with one live frame, as if nothing had called it. */
static void reset(Core *core, u32 pc) {
    core->pc = pc;
    core->window_base = core->call_increment = 0;
    core->window_start = 1;
    core->free_frames = 3;
    core->mark = -1;
    core->running = true;
}

static void load_firmware(const char *path) {
    ImageHeader header;
    FILE *file = fopen(path, "rb");
    if (!file || !fread(&header, sizeof header, 1, file)) give_up("cannot read", path);
    machine.code_start = header.code_start;
    machine.flash_start = header.flash_start;
    machine.code_end = header.code_end;
    machine.flash_end = header.flash_end;
    machine.memory = calloc(MEMORY_END + 4, 1);
    machine.instructions = calloc(header.code_end - header.code_start, sizeof *machine.instructions);
    if (!machine.memory || !machine.instructions) give_up("there is not enough memory for", path);
    if (!fread(machine.memory + header.code_start, 1, MEMORY_END - header.code_start, file))
        give_up("cannot read", path);
    fclose(file);
    reset(first, header.entry);
}

/* ---- The board ---- */

static u8 *buffer_at(Core *core, u32 address, u32 bytes) {
    if ((u64)address + bytes > MEMORY_END) fault(core, "a buffer at %#x, where no memory is", address);
    return machine.memory + address;
}

static void write_file(FILE **file, const char *name, const void *data, size_t bytes) {
    if (!*file) *file = fopen(name, "wb");
    if (!*file || fwrite(data, 1, bytes, *file) != bytes) give_up("cannot write", name);
}

static void mark(Core *core, i32 id) {
    Tally now = {core->instructions, time_of(core), core->waited, core->misses}, then = core->at_mark;
    if (marks && core->mark >= 0) {
        Span span = {core->mark, core == second, now};
        span.tally.instructions -= then.instructions;
        span.tally.cycles -= then.cycles;
        span.tally.memory_cycles -= then.memory_cycles;
        span.tally.misses -= then.misses;
        write_file(&marks, "marks.bin", &span, sizeof span);
    }
    core->mark = id;
    core->at_mark = now;
}

static void start_second_core(u32 pc) {
    static unsigned starts;
    if (second->running) fault(first, "a start of core 1, which is still running");
    reset(second, pc);
    second->waited = time_of(first) - second->now;
    if (!marks) {
        slowed = starts++ % 2 ? first : second;
        slowed->waited += LATE_START;
    }
}

static _Noreturn void finish(int status) {
    if (fflush(NULL)) give_up("cannot write", "output.bin");
    exit(status);
}

/* SIMCALL: a2 says what is wanted and takes the result, and a3 and a4 are the arguments. */
void serve_board_call(Core *core) {
    static bool locked;
    u32 *a = core->a;
    switch (a[2]) {
    case EXIT: finish(a[3] & 255);
    case READ: a[2] = input ? fread(buffer_at(core, a[3], a[4]), 1, a[4], input) : 0; break;
    case WRITE: write_file(&output, "output.bin", buffer_at(core, a[3], a[4]), a[4]); break;
    case MARK: mark(core, a[3]); break;
    case START_CORE: start_second_core(a[3]); break;
    case STOP_CORE:
        mark(core, -1);
        core->running = false;
        break;
    case CORE_IS_RUNNING: a[2] = second->running; break;
    case TRY_LOCK:
        a[2] = !locked;
        locked = true;
        break;
    case UNLOCK: locked = false; break;
    default: fault(core, "the unknown system call %u", a[2]);
    }
}

/* ---- Running ---- */

/* The core that is behind in time runs next. */
static void take_turn(void) {
    Core *core = time_of(second) < time_of(first) ? second : first;
    Core *other = core == first ? second : first;
    u64 before = core->now;
    execute(core, time_of(core == slowed ? core : other) + TURN);
    if (core == slowed) core->waited += (core->now - before) * (SLOWDOWN - 1);
}

static _Noreturn void run(void) {
    u64 stores = 0, last_store = 0;
    for (;;) {
        if (second->running) take_turn();
        else execute(first, time_of(first) + TURN_ALONE);

        if (machine.stores != stores) {
            stores = machine.stores;
            last_store = first->now;
        }
        if (first->now - last_store > IDLE_LIMIT)
            fault(first, "a deadlock: nothing was stored for %d cycles", IDLE_LIMIT);
    }
}

int main(int count, char **arguments) {
    if (count != 7) give_up("usage: simulator", "CHIP IMAGE PIE_TABLE MISS_CYCLES DATA_CACHE_BYTES run|profile");
    const Chip *chip = find_chip(arguments[1]);
    if (!chip) give_up("there is no chip", arguments[1]);
    machine.chip = *chip;
    load_firmware(arguments[2]);
    if (!read_pie_table(arguments[3])) give_up("cannot read", arguments[3]);
    machine.miss_cycles = atoi(arguments[4]);
    if (chip->data_cache_bytes) machine.chip.data_cache_bytes = atoi(arguments[5]); /* The S3 lets firmware choose. */
    if (!strcmp(arguments[6], "profile")) write_file(&marks, "marks.bin", "", 0);
    input = fopen("input.bin", "rb");
    make_caches();
    run();
}
