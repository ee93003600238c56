/* Layer or RMS normalization along the last axis. Sums start from the first element, so that a large mean does not
 * round away a small spread. Returns whether the variance was finite. */
static inline bool normalize_line(const operands *at, local float4 *shared, float shrink, float epsilon) {
    float4 first = CENTRED ? load_step(at, 0, 0).xxxx : (float4)0, mean = 0, squares = 0;
#define FROM_FIRST(step) (load_step(at, step, first) * shrink - first * shrink)
#if CENTRED
    EACH_STEP(step) mean += FROM_FIRST(step);
    FOLD(mean, add, shared)
    mean /= LENGTH;
#endif
    EACH_STEP(step) {
        float4 distance = select((float4)0, FROM_FIRST(step) - mean, lanes_of(step));
        squares += distance * distance;
    }
    FOLD(squares, add, shared)
    float4 scale = rsqrt(squares / LENGTH + epsilon);
    EACH_STEP(step) store_step(at, step, (FROM_FIRST(step) - mean) * scale);
    return isfinite(squares.x);
}

kernel void layer(PARAMETERS) {
    const operands at = OPERANDS;
    local float4 shared[TEAM];
    /* Scaled down, no floats' squares overflow, and the result is the same. */
    if (HAS_LINE && !normalize_line(&at, shared, 1, EPSILON)) normalize_line(&at, shared, 0x1p-81f, 0);
}
