/* Turns a camera's bytes into the input of a network that was trained on pixels from 0 to 1. */
#ifndef CAMERA_H
#define CAMERA_H

#include "board.h"
#include "net.h"

static int8_t camera_levels[256];

static inline void camera_init(void) {
    for (int level = 0; level < 256; level++) camera_levels[level] = net_quantize_input0((float)level / 255);
}

/* Returns 0 when there are no more pictures. */
static inline int camera_read(int8_t *pixels, size_t count) {
    if (!board_read(pixels, count)) return 0;
    for (size_t i = 0; i < count; i++) pixels[i] = camera_levels[(uint8_t)pixels[i]];
    return 1;
}

#endif
