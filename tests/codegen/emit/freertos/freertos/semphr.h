#pragma once

SemaphoreHandle_t xSemaphoreCreateBinaryStatic(StaticSemaphore_t *semaphore);
BaseType_t xSemaphoreGive(SemaphoreHandle_t semaphore), xSemaphoreTake(SemaphoreHandle_t semaphore, TickType_t ticks);
