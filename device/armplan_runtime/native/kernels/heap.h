/* A binary heap of keyed indices. Its greatest entry comes first: by key, and then by index. */
#ifndef ARMPLAN_HEAP_H
#define ARMPLAN_HEAP_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

typedef struct {
    int64_t key;
    int32_t index;
} entry;

static inline bool greater(entry a, entry b) { return a.key != b.key ? a.key > b.key : a.index > b.index; }

static void sink(entry *heap, int32_t size, int32_t place, entry item) {
    for (int32_t child; (child = 2 * place + 1) < size; place = child) {
        if (child + 1 < size && greater(heap[child + 1], heap[child])) child++;
        if (!greater(heap[child], item)) break;
        heap[place] = heap[child];
    }
    heap[place] = item;
}

static void make_heap(entry *heap, int32_t size) {
    for (int32_t place = size / 2; place--;) sink(heap, size, place, heap[place]);
}

/* Removes the greatest entry from the heap. */
static int32_t take_greatest(entry *heap, int32_t size) {
    const int32_t index = heap[0].index;
    sink(heap, size - 1, 0, heap[size - 1]);
    return index;
}

/* An integer that sorts as the float does, with -0 equal to +0. */
static inline int32_t float_key(float x) {
    int32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits < 0 ? -(bits & INT32_MAX) : bits;
}

#endif
