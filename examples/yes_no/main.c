/* From a microphone's samples to micro_speech's scores: after the first second, and then after every hop. */
#include "board.h"
#include "net_audio.h"

#define BLOCK_SAMPLES 160 /* as an I2S driver would deliver them */

static net_arena_t arena;
static net_audio_t audio;
static int16_t samples[BLOCK_SAMPLES];

int main(void) {
    if (net_init(&arena)) return 1;
    net_audio_init(&audio);
    while (board_read(samples, sizeof samples)) {
        board_mark(0);
        const int has_run = net_audio_listen(&audio, &arena, samples, BLOCK_SAMPLES);
        board_mark(-1);
        if (has_run) board_write(net_output0(&arena), NET_OUTPUT0_BYTES);
    }
    return 0;
}
