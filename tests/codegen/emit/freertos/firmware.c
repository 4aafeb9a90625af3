/* The pretended FreeRTOS, and a firmware that only calls net_run. It prints what the tasks did. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "freertos/FreeRTOS.h"
#include "freertos/semphr.h"
#include "freertos/task.h"
#include "net.h"

struct task {
    StaticSemaphore_t notified;
    void (*code)(void *);
    void *argument;
    int core;
    _Atomic unsigned priority;
};
static _Thread_local struct task *current;
static _Atomic int heap_is_full, tasks_made, steps_by_helpers, wrong_helpers, rests, sleeps, caller_core;
static _Atomic int holds_up = -1; /* the core that is held up in each run, or 2 to make each run take long */
static _Atomic TickType_t now; /* Only the test moves it. */

SemaphoreHandle_t xSemaphoreCreateBinaryStatic(StaticSemaphore_t *semaphore) {
    *semaphore = (StaticSemaphore_t){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 0};
    return semaphore;
}

BaseType_t xSemaphoreGive(SemaphoreHandle_t semaphore) {
    pthread_mutex_lock(&semaphore->mutex);
    semaphore->given = 1;
    pthread_cond_signal(&semaphore->changed);
    pthread_mutex_unlock(&semaphore->mutex);
    return pdTRUE;
}

/* No wait times out, so that a lost wake-up hangs. */
BaseType_t xSemaphoreTake(SemaphoreHandle_t semaphore, TickType_t ticks) {
    sleeps += ticks && ticks != portMAX_DELAY;
    pthread_mutex_lock(&semaphore->mutex);
    while (ticks && !semaphore->given) pthread_cond_wait(&semaphore->changed, &semaphore->mutex);
    int was_given = semaphore->given;
    semaphore->given = 0;
    pthread_mutex_unlock(&semaphore->mutex);
    return was_given;
}

static void *start(void *task) {
    current = task;
    current->code(current->argument);
    return NULL;
}

BaseType_t xTaskCreatePinnedToCore(void (*code)(void *), const char *name, uint32_t stack_bytes, void *argument,
                                   UBaseType_t priority, TaskHandle_t *made, BaseType_t core) {
    static struct task tasks[8];
    pthread_t thread;
    if (heap_is_full || !name || !stack_bytes) return -1;
    *made = &tasks[tasks_made++];
    **made = (struct task){.code = code, .argument = argument, .core = core, .priority = priority};
    xSemaphoreCreateBinaryStatic(&(*made)->notified);
    return !pthread_create(&thread, NULL, start, *made) && !pthread_detach(thread);
}

BaseType_t xPortGetCoreID(void) { return current ? current->core : caller_core; }
BaseType_t xPortInIsrContext(void) { return 0; }
BaseType_t xTaskGetSchedulerState(void) { return taskSCHEDULER_RUNNING; }
BaseType_t xTaskNotifyGive(TaskHandle_t task) { return xSemaphoreGive(&task->notified); }
uint32_t ulTaskNotifyTake(BaseType_t clear, TickType_t ticks) { return clear && xSemaphoreTake(&current->notified, ticks); }
UBaseType_t uxTaskPriorityGet(TaskHandle_t task) { return task ? task->priority : 5u + caller_core; }
void vTaskPrioritySet(TaskHandle_t task, UBaseType_t priority) { task->priority = priority; }
void vTaskDelay(TickType_t ticks) { rests += ticks >= 2; }
TickType_t xTaskGetTickCount(void) { return now; }

/* Stands for a task of higher priority, which takes one core away in the middle of a run. */
void net_layer_begin(int layer) {
    if (holds_up == (current != NULL) && layer == 1) usleep(20000);
    if (!current) return;
    steps_by_helpers++;
    wrong_helpers += current->core == caller_core || current->priority != 5u + caller_core;
}
void net_layer_end(int layer) { now += 600 * (current && layer == 1 && holds_up == 2); }

static int differs(void) {
    static net_arena_t arena;
    static char first[NET_OUTPUT0_BYTES], has_run;
    if (!has_run) net_init(&arena);
    for (int i = 0; i < NET_INPUT0_COUNT; i++) net_input0(&arena)[i] = i * 7 % 200 - 100;
    net_run(&arena);
    if (!has_run++) memcpy(first, net_output0(&arena), sizeof first);
    return memcmp(first, net_output0(&arena), sizeof first) != 0;
}

int main(void) {
    heap_is_full = 1;
    int wrong = differs();
    printf("steps_with_no_heap %d\n", steps_by_helpers);
    heap_is_full = 0;
    for (int run = 0; run < 12; run++) {
        caller_core = run / 3 % 2;
        holds_up = run % 3 - 1;
        wrong += differs();
    }
    printf("early_rests %d\n", rests);
    holds_up = 2;
    for (int run = 0; run < 6; run++) wrong += differs();
    printf("wrong_outputs %d\nwrong_helpers %d\ntasks %d\n", wrong, wrong_helpers, tasks_made);
    printf("steps %d\nsleeps %d\nrests %d\n", steps_by_helpers, sleeps, rests);
    return 0;
}
