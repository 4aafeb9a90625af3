/* From a second of microphone samples to a word. The samples are taken in small pieces and never held whole. */
#include "classes.h"
#include "net_audio.h"

#define PIECE_SAMPLES 80

enum { FEATURES, NETWORK };

static net_arena_t arena;
static net_audio_t audio;

/* Writes the network's input. Returns 0 when there is no more sound. */
static int hear_clip(void) {
    int16_t samples[PIECE_SAMPLES];
    net_audio_init(&audio);
    for (int heard = 0; heard < NET_AUDIO_CLIP_SAMPLES; heard += PIECE_SAMPLES) {
        if (!board_read(samples, sizeof samples)) return 0;
        net_audio_push(&audio, samples, PIECE_SAMPLES);
    }
    return net_audio_features(&audio, net_input0(&arena));
}

int main(void) {
    if (net_init(&arena)) return 1;
    for (board_mark(FEATURES); hear_clip(); board_mark(FEATURES)) {
        board_mark(NETWORK);
        net_run(&arena);
        board_mark(-1);
        report_class(&arena);
    }
    board_mark(-1);
    return 0;
}
