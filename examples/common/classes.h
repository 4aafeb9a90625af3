/* What the classifying applications share. */
#ifndef CLASSES_H
#define CLASSES_H

#include <stdint.h>

#include "board.h"
#include "net.h"

/* Writes the index of the highest score. */
static inline void report_class(net_arena_t *arena) {
    int32_t best = 0;
    for (int i = 1; i < NET_OUTPUT0_COUNT; i++)
        if (net_output0(arena)[i] > net_output0(arena)[best]) best = i;
    board_write(&best, sizeof best);
}

#endif
