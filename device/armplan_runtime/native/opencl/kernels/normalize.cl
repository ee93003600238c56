/* Zero mean and unit variance along the last axis. Sums start from the first element, so that a large mean does not
 * round away a small spread. */
kernel void layer(PARAMETERS) {
    const operands at = OPERANDS;
    local float4 shared[TEAM];
    if (!HAS_LINE) return;
    float4 first = load_step(&at, 0, 0).xxxx, mean = 0, squares = 0;
    EACH_STEP(step) mean += load_step(&at, step, first) - first;
    FOLD(mean, add, shared)
    mean /= LENGTH;
    EACH_STEP(step) {
        float4 distance = lanes_of(step) ? load_step(&at, step, 0) - first - mean : (float4)0;
        squares += distance * distance;
    }
    FOLD(squares, add, shared)
    float4 scale = rsqrt(squares / LENGTH + EPSILON);
    EACH_STEP(step) store_step(&at, step, (load_step(&at, step, 0) - first - mean) * scale);
}
