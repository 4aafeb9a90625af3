/* From five signal strengths to a position: a filter, a network for each anchor, and multilateration. */
#include "anchor0.h"
#include "anchor1.h"
#include "anchor2.h"
#include "anchor3.h"
#include "anchor4.h"
#include "board.h"
#include "multilateration.h"

#define NOT_HEARD -105.0f /* dBm */
#define DRIFT 4.0f        /* the variance, in dB squared, that a second's walk adds to the true strength */
#define NOISE 16.0f       /* the variance of one reading */

typedef struct {
    int32_t restart; /* this reading does not follow the one before */
    float rssi[ANCHORS];
} reading_t;

typedef struct {
    float distances[ANCHORS];
    point_t position;
} fix_t;

typedef struct {
    float rssi, variance;
} filter_t;

static const point_t anchors[ANCHORS] = {ANCHOR_POSITIONS};

/* The networks have no state, so they take turns in one arena. */
static union {
    anchor0_arena_t anchor0;
    anchor1_arena_t anchor1;
    anchor2_arena_t anchor2;
    anchor3_arena_t anchor3;
    anchor4_arena_t anchor4;
} arena;

#define NETWORK(name) {name##_init, name##_input0, name##_run, name##_output0}
static const struct {
    int (*init)(void *);
    float *(*input)(void *);
    void (*run)(void *);
    const float *(*output)(void *);
} networks[ANCHORS] = {NETWORK(anchor0), NETWORK(anchor1), NETWORK(anchor2), NETWORK(anchor3), NETWORK(anchor4)};

/* A Kalman filter of a random walk. A missed reading only makes it less sure. */
static void filter_update(filter_t *filter, float rssi) {
    filter->variance += DRIFT;
    if (rssi <= NOT_HEARD) return;
    float gain = filter->variance / (filter->variance + NOISE);
    filter->rssi += gain * (rssi - filter->rssi);
    filter->variance *= 1 - gain;
}

static float distance_to(int anchor, const filter_t *filters) {
    float *input = networks[anchor].input(&arena);
    for (int i = 0; i < ANCHORS; i++) input[i] = (filters[i].rssi - TYPICAL_RSSI) / RSSI_SPREAD;
    networks[anchor].run(&arena);
    return *networks[anchor].output(&arena);
}

int main(void) {
    static filter_t filters[ANCHORS];
    reading_t reading;
    for (int i = 0; i < ANCHORS; i++)
        if (networks[i].init(&arena)) return 1;
    while (board_read(&reading, sizeof reading)) {
        fix_t fix;
        board_mark(0);
        for (int i = 0; i < ANCHORS; i++) {
            if (reading.restart) filters[i] = (filter_t){reading.rssi[i], NOISE};
            else filter_update(&filters[i], reading.rssi[i]);
        }
        for (int i = 0; i < ANCHORS; i++) fix.distances[i] = distance_to(i, filters);
        fix.position = multilaterate(anchors, fix.distances);
        board_mark(-1);
        board_write(&fix, sizeof fix);
    }
    return 0;
}
