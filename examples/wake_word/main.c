/* From a microphone's samples to a wake word. Reports when each one was heard, and how surely. */
#include "board.h"
#include "net_audio.h"

#define BLOCK_SAMPLES 160 /* as an I2S driver would deliver them */

static net_arena_t arena;
static net_audio_t audio;
static int16_t samples[BLOCK_SAMPLES];

int main(void) {
    if (net_init(&arena)) return 1;
    net_audio_init(&audio);
    for (uint32_t heard = BLOCK_SAMPLES; board_read(samples, sizeof samples); heard += BLOCK_SAMPLES) {
        board_mark(0);
        const int detected = net_audio_detect(&audio, &arena, samples, BLOCK_SAMPLES);
        board_mark(-1);
        if (detected >= 0) {
            const float report[2] = {(float)heard / NET_AUDIO_RATE, audio.score};
            board_write(report, sizeof report);
        }
    }
    return 0;
}
