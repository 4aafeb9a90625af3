/* As much of ESP-IDF's FreeRTOS as generated code uses, on POSIX threads. */
#pragma once
#include <pthread.h>
#include <stddef.h>
#include <stdint.h>

typedef uint32_t TickType_t;
typedef int BaseType_t;
typedef unsigned UBaseType_t;
typedef struct {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    int given;
} StaticSemaphore_t, *SemaphoreHandle_t;
typedef struct task *TaskHandle_t;

#define pdTRUE 1
#define pdPASS 1
#define portMAX_DELAY 0xffffffffu
#define portNUM_PROCESSORS 2
#define pdMS_TO_TICKS(ms) ((TickType_t)(ms))
#define taskSCHEDULER_RUNNING 2

BaseType_t xPortGetCoreID(void), xPortInIsrContext(void);
