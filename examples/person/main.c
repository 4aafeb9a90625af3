/* Says for each frame whether it shows a person. The frame is read straight into the arena. */
#include "camera.h"
#include "classes.h"

static net_arena_t arena;

int main(void) {
    if (net_init(&arena)) return 1;
    camera_init();
    while (camera_read(net_input0(&arena), NET_INPUT0_COUNT)) {
        board_mark(0);
        net_run(&arena);
        board_mark(-1);
        report_class(&arena);
    }
    return 0;
}
