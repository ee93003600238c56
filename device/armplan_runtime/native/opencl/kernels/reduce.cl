/* Sums, means, products, extremes and global pooling. */
kernel void layer(PARAMETERS) {
    const operands at = OPERANDS;
    local INPUT4 shared[TEAM];
    if (!HAS_LINE) return;
    INPUT4 total = IDENTITY;
    EACH_STEP(step) total = COMBINE(total, load_step(&at, step, IDENTITY));
    FOLD(total, COMBINE, shared)
    store_result(&at, RESULT((&at), total, 0, LENGTH));
}
