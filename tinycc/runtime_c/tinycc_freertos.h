/* The second core under ESP-IDF and Arduino: a helper task, and waits that let other tasks run. */
#ifndef TINYCC_FREERTOS_H
#define TINYCC_FREERTOS_H

#include "freertos/FreeRTOS.h"
#include "freertos/semphr.h"
#include "freertos/task.h"
#if __has_include("freertos/idf_additions.h")
#include "freertos/idf_additions.h"
#endif

/* Most waits are shorter than a switch of tasks, so a core looks this often before it sleeps. */
#define TINYCC_POLLS 4096
/* A delay of one tick may end at once. */
#define TINYCC_WHOLE_TICK 2
#define TINYCC_LONGEST_WITHOUT_REST pdMS_TO_TICKS(1000)
#ifdef __OPTIMIZE__
#define TINYCC_HELPER_STACK_BYTES 3072
#else
#define TINYCC_HELPER_STACK_BYTES 8192
#endif

/* A task that is pinned to one of the chip's cores, and is core 1 for callers on the other. */
typedef struct {
    TaskHandle_t task;
    void (*run_core)(void *, int);
    void *arena;
} tinycc_helper_t;

static struct {
    tinycc_helper_t helpers[2];
    SemaphoreHandle_t available; /* taken while a run uses a helper */
    SemaphoreHandle_t wake[2];
    StaticSemaphore_t semaphores[3];
    uint32_t asleep[2];
    uint32_t last_rest; /* core 1's, in ticks */
} tinycc_rtos;

/* Before any task runs, so that no two can race to do it. */
__attribute__((constructor)) static void tinycc_make_semaphores(void) {
    for (int core = 0; core < 2; core++) tinycc_rtos.wake[core] = xSemaphoreCreateBinaryStatic(&tinycc_rtos.semaphores[core]);
    tinycc_rtos.available = xSemaphoreCreateBinaryStatic(&tinycc_rtos.semaphores[2]);
    xSemaphoreGive(tinycc_rtos.available);
}

static void tinycc_wait(const uint32_t *count, uint32_t least, int core) {
    for (int polls = 0; polls < TINYCC_POLLS; polls++)
        if (tinycc_read_count(count) >= least) return;
    tinycc_write_count(&tinycc_rtos.asleep[core], 1);
    /* The timeout serves firmware that runs several arenas at once, which share these semaphores. */
    while (tinycc_read_count(count) < least) xSemaphoreTake(tinycc_rtos.wake[core], TINYCC_WHOLE_TICK);
    tinycc_write_count(&tinycc_rtos.asleep[core], 0);
}

static void tinycc_tell(uint32_t *count, uint32_t value, int core) {
    tinycc_write_count(count, value);
    if (tinycc_read_count(&tinycc_rtos.asleep[1 - core])) xSemaphoreGive(tinycc_rtos.wake[1 - core]);
    /* Runs that follow each other closely would keep out the idle task, which feeds the watchdog. */
    if (core == 1 && xTaskGetTickCount() - tinycc_read_count(&tinycc_rtos.last_rest) > TINYCC_LONGEST_WITHOUT_REST) {
        vTaskDelay(TINYCC_WHOLE_TICK);
        tinycc_write_count(&tinycc_rtos.last_rest, xTaskGetTickCount());
    }
}

static void tinycc_help(void *argument) {
    const tinycc_helper_t *helper = (const tinycc_helper_t *)argument;
    for (int is_first = 1;; is_first = 0) {
        TickType_t idle_from = xTaskGetTickCount();
        ulTaskNotifyTake(pdTRUE, portMAX_DELAY);
        TickType_t now = xTaskGetTickCount();
        if (is_first || now - idle_from >= TINYCC_WHOLE_TICK) tinycc_write_count(&tinycc_rtos.last_rest, now);
        helper->run_core(helper->arena, 1);
    }
}

/* Returns 0, having done nothing, if there is no other core, no memory for a task, or another run is using it. */
static int tinycc_run_on_both_cores(void (*run_core)(void *, int), void *arena) {
    if (portNUM_PROCESSORS < 2 || xPortInIsrContext() || xTaskGetSchedulerState() != taskSCHEDULER_RUNNING) return 0;
    if (!xSemaphoreTake(tinycc_rtos.available, 0)) return 0;
    const int other_core = 1 - (int)xPortGetCoreID();
    const UBaseType_t priority = uxTaskPriorityGet(NULL);
    tinycc_helper_t *helper = &tinycc_rtos.helpers[other_core];
    const int has_helper = helper->task || xTaskCreatePinnedToCore(tinycc_help, "model", TINYCC_HELPER_STACK_BYTES, helper,
                                                                   priority, &helper->task, other_core) == pdPASS;
    if (has_helper) {
        helper->run_core = run_core;
        helper->arena = arena;
        vTaskPrioritySet(helper->task, priority);
        xTaskNotifyGive(helper->task);
        run_core(arena, 0);
    }
    xSemaphoreGive(tinycc_rtos.available);
    return has_helper;
}

#endif
