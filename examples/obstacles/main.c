/* Classifies each frame as its rows arrive from the camera. No frame is ever held. */
#include "camera.h"
#include "classes.h"

static net_arena_t arena;
static NET_ALIGNED(4) int8_t row[NET_INPUT0_ROW_BYTES];

int main(void) {
    if (net_init(&arena)) return 1;
    camera_init();
    while (camera_read(row, sizeof row)) {
        board_mark(0);
        int is_last = net_push_row(&arena, row);
        board_mark(-1);
        if (is_last) report_class(&arena);
    }
    return 0;
}
