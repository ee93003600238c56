/* Sums, means, products, extremes and global pooling. */

/* A long sum goes in runs, so that its terms are not rounded to the size of the whole. */
#define RUN (32 * TEAM)

kernel void layer(PARAMETERS) {
    const operands at = OPERANDS;
    local INPUT4 shared[TEAM];
    if (!HAS_LINE) return;
    INPUT4 total = IDENTITY;
    for (int start = MEMBER; start < STEPS; start += RUN) {
        INPUT4 part = IDENTITY;
        for (int step = start; step < min(start + RUN, STEPS); step += TEAM)
            part = COMBINE(part, load_step(&at, step, IDENTITY));
        total = COMBINE(total, part);
    }
    FOLD(total, COMBINE, shared)
    store_result(&at, RESULT((&at), total, 0, LENGTH));
}
