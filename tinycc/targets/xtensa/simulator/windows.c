/* Register windows. a0-a15 are a view of 64 registers, and the firmware's own handlers spill and fill old frames. */
#include "machine.h"

enum { VECTOR_BYTES = 0x40 }; /* The handlers lie in pairs, a spill and a fill, for CALL4, CALL8 and CALL12. */

/* Whether a function's frame starts that many groups of four registers from the current one. */
static bool is_live(const Core *core, int offset) {
    return core->window_start >> ((core->window_base + offset) & 15) & 1;
}

/* How many groups of four registers lie between that one and the next frame, up to three. */
static u32 free_after(const Core *core, int offset) {
    u32 groups = 0;
    while (groups < 3 && !is_live(core, offset + groups + 1)) groups++;
    return groups;
}

void rotate_window(Core *core, u32 base) {
    for (int n = 0; n < 16; n++) core->register_file[(core->window_base * 4 + n) & 63] = core->a[n];
    core->window_base = base & 15;
    for (int n = 0; n < 16; n++) core->a[n] = core->register_file[(core->window_base * 4 + n) & 63];
    core->free_frames = free_after(core, 0);
}

/* The instruction runs again after the handler. */
static void enter_handler(Core *core, int offset, u32 vector) {
    core->old_base = core->window_base;
    core->resume_pc = core->pc;
    rotate_window(core, core->window_base + offset);
    core->free_frames = 3;
    core->pc = core->special[VECBASE] + vector * VECTOR_BYTES;
    stall(core, machine.chip.exception);
}

void spill_oldest_frame(Core *core) {
    int oldest = core->free_frames + 1;
    u32 extra_groups = free_after(core, oldest);
    enter_handler(core, oldest, 2 * (extra_groups < 2 ? extra_groups : 2));
}

/* If the caller's frame was spilled, enters the handler that fills it. */
bool must_fill_caller(Core *core) {
    int groups = core->a[0] >> 30;
    if (is_live(core, -groups)) return false;
    enter_handler(core, -groups, 2 * groups - 1);
    return true;
}
