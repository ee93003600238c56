/* The first index of a line's largest or smallest element. A NaN wins either way. */
static inline int4 merit_of(INPUT4 value) {
#if INTEGER
    return SMALLEST ? ~value : value;
#else
    int4 magnitude = as_int4(value) & INT_MAX, ordered = as_int4(value) < 0 ? -magnitude : magnitude;
    return isnan(value) ? (int4)INT_MAX : SMALLEST ? -ordered : ordered;
#endif
}

kernel void layer(PARAMETERS) {
    const operands at = OPERANDS;
    local int4 shared[TEAM];
    if (!HAS_LINE) return;
    int4 own = INT_MIN, index = 0;
    EACH_STEP(step) {
        int4 merit = merit_of(load_step(&at, step, 0)), better = lanes_of(step) & (merit > own);
        own = better ? merit : own;
        index = better ? (ALONG ? step * 4 + (int4)(0, 1, 2, 3) : (int4)step) : index;
    }
    int4 best = own;
    FOLD(best, max, shared)
    index = own == best ? index : (int4)INT_MAX;
    FOLD(index, min, shared)
    store_result(&at, index);
}
