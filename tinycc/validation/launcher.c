/* Paints the stack, runs the user's main(), and appends to its output how much of the paint is gone. */
#include <stdint.h>

#include "board.h"

#define PAINT 0xa5c35a3cu
#define PAINTED_BYTES (256 << 10)
#define OWN_BYTES 128 /* left alone, since this function's frame is there */

int tinycc_application(void);

int main(void) {
    volatile uint32_t here = 0;
    volatile uintptr_t top = (uintptr_t)&here;
    volatile uint32_t *bottom = (uint32_t *)(top - PAINTED_BYTES), *end = (uint32_t *)(top - OWN_BYTES), *word;
    for (word = end; word != bottom;) *--word = PAINT;
    int status = tinycc_application();
    while (word != end && *word == PAINT) word++;
    struct {
        char tag[4];
        uint32_t stack_bytes;
    } trailer = {{'T', 'C', 'C', 'S'}, (uint32_t)(top - (uintptr_t)word)};
    board_write(&trailer, sizeof trailer);
    return status;
}
