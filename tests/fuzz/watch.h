/* Checks that a layer writes only its band and its working memory, even where a stray write would do no harm. */
#include <stdint.h>
#include <string.h>

#include "board.h"

#define STRAYED 100 /* plus the layer: the exit status */

typedef uint32_t __attribute__((may_alias)) watch_word;

/* For all but the models: memcpy, and a memmove that is inlined, have unaligned accesses, which are trapped. */
void *(*volatile watch_move)(void *, const void *, size_t) = memmove;

static watch_word watch_copy[1 << 15];
static const uint8_t *watch_arena;
static uint32_t watch_bytes;
static int watch_status;
static uint32_t watch_budget = 1 << 18; /* bytes to compare, since emulators are slow */

static int watch_is_on(void) { return watch_arena && watch_bytes <= sizeof watch_copy && watch_bytes <= watch_budget; }

static void watch_begin(int layer) {
    if (layer >= 0 && watch_is_on()) memcpy(watch_copy, watch_arena, watch_bytes);
}

static inline void watch_allow(uintptr_t offset, uint32_t bytes) {
    if (offset < watch_bytes) watch_move((uint8_t *)watch_copy + offset, watch_arena + offset, bytes);
}

/* `others` is three pairs of an offset and a size. */
static inline void watch_end(int layer, const void *band, uint32_t bytes, const uint32_t *others) {
    if (!watch_is_on()) return;
    watch_allow((uintptr_t)band - (uintptr_t)watch_arena, bytes);
    for (int i = 0; i < 6; i += 2) watch_allow(others[i], others[i + 1]);
    for (uint32_t i = 0; i < watch_bytes / 4; i++)
        if (watch_copy[i] != ((const watch_word *)watch_arena)[i] && !watch_status) watch_status = STRAYED + layer;
    watch_budget -= watch_bytes;
}
