/* Finds faces in a camera's frames, and reports where each is in the frame, in pixels. */
#include "board.h"
#include "faces_boxes.h"
#include "faces_camera.h"

enum { MOST_FACES = 8, CAMERA = 0, NETWORK };

static faces_arena_t arena;
static uint8_t frame[FACES_CAMERA_FRAME_BYTES]; /* On an ESP32-CAM, the camera driver's buffer in PSRAM. */

int main(void) {
    if (faces_init(&arena)) return 1;
    while (board_read(frame, sizeof frame)) {
        board_mark(CAMERA);
        faces_camera_frame(&arena, frame);
        board_mark(NETWORK);
        faces_run(&arena);
        board_mark(-1);

        faces_box_t boxes[MOST_FACES];
        const int32_t count = faces_boxes(&arena, 0.5f, boxes, MOST_FACES);
        board_write(&count, sizeof count);
        for (int i = 0; i < count; i++) {
            const int32_t centre[2] = {
                FACES_CAMERA_LEFT + (int32_t)(boxes[i].x * FACES_CAMERA_WIDTH + 0.5f),
                FACES_CAMERA_TOP + (int32_t)(boxes[i].y * FACES_CAMERA_HEIGHT + 0.5f),
            };
            board_write(centre, sizeof centre);
        }
    }
    return 0;
}
