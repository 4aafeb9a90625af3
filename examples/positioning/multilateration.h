/* A position from the distances to known points: the geometric median of where their circles cross. */
#ifndef MULTILATERATION_H
#define MULTILATERATION_H

#include <math.h>

#define ANCHORS 5
#define MEDIAN_STEPS 16
#define NEAREST 1e-3f /* metres; keeps the median from dividing by 0 */

typedef struct {
    float x, y;
} point_t;

static float separation(point_t a, point_t b) {
    return sqrtf((a.x - b.x) * (a.x - b.x) + (a.y - b.y) * (a.y - b.y));
}

/* Writes two points. If the circles do not cross, both are the middle of the narrowest gap between them. */
static void intersect(point_t a, float radius_a, point_t b, float radius_b, point_t *crossings) {
    float apart = separation(a, b), across = 0;
    float along = (radius_a * radius_a - radius_b * radius_b + apart * apart) / (2 * apart);
    if (radius_a + radius_b < apart) along = (apart + radius_a - radius_b) / 2;
    else if (radius_a > apart + radius_b) along = (apart + radius_a + radius_b) / 2;
    else if (radius_b > apart + radius_a) along = (apart - radius_a - radius_b) / 2;
    else if (radius_a * radius_a > along * along) across = sqrtf(radius_a * radius_a - along * along);
    point_t unit = {(b.x - a.x) / apart, (b.y - a.y) / apart};
    point_t foot = {a.x + along * unit.x, a.y + along * unit.y};
    crossings[0] = (point_t){foot.x - across * unit.y, foot.y + across * unit.x};
    crossings[1] = (point_t){foot.x + across * unit.y, foot.y - across * unit.x};
}

/* Weiszfeld's iteration, from the mean. */
static point_t geometric_median(const point_t *points, int count) {
    point_t median = {0, 0};
    for (int step = 0; step <= MEDIAN_STEPS; step++) {
        point_t sum = {0, 0};
        float total = 0;
        for (int i = 0; i < count; i++) {
            float weight = step ? 1 / (separation(points[i], median) + NEAREST) : 1;
            sum.x += weight * points[i].x;
            sum.y += weight * points[i].y;
            total += weight;
        }
        median = (point_t){sum.x / total, sum.y / total};
    }
    return median;
}

static point_t multilaterate(const point_t *anchors, const float *distances) {
    point_t crossings[ANCHORS * (ANCHORS - 1)];
    int count = 0;
    for (int a = 0; a < ANCHORS; a++)
        for (int b = 0; b < a; b++, count += 2)
            intersect(anchors[a], distances[a], anchors[b], distances[b], crossings + count);
    return geometric_median(crossings, count);
}

#endif
