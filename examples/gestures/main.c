/* Names the gesture in the latest window of an accelerometer's readings, each time that it changes. */
#include <string.h>

#include "board.h"
#include "gestures.h"

enum { READINGS = GESTURES_HOP_BYTES / sizeof(int8_t) };

static gestures_arena_t arena;

int main(void) {
    float readings[READINGS]; /* ax, ay and az for each of a hop's steps */
    int last = -1;
    if (gestures_init(&arena)) return 1;
    while (board_read(readings, sizeof readings)) {
        int8_t steps[READINGS];
        for (int i = 0; i < READINGS; i++) steps[i] = gestures_quantize_input0(readings[i]);
        if (!gestures_slide(&arena, steps) || gestures_top_class(&arena) == last) continue;
        last = gestures_top_class(&arena);
        board_write(gestures_label(last), strlen(gestures_label(last)));
        board_write("\n", 1);
    }
    return 0;
}
