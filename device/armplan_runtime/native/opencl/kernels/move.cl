/* Elementwise layers and data movement. The layer defines fetch(), which gives a whole vector only if CONTIGUOUS. */
static inline INPUT4 compute(const operands *at, int pixel, int channel, int count) {
    if (CONTIGUOUS) return fetch(at, pixel, channel, count);
    INPUT4 value = fetch(at, pixel, channel, 1);
    if (count > 1) value.y = fetch(at, pixel, channel + 1, 1).x;
    if (count > 2) value.z = fetch(at, pixel, channel + 2, 1).x;
    if (count > 3) value.w = fetch(at, pixel, channel + 3, 1).x;
    return value;
}
