kernel void layer(PARAMETERS) {
    const operands at = OPERANDS;
    local float4 shared[TEAM];
    if (!HAS_LINE) return;
    float4 largest = -INFINITY, total = 0;
    EACH_STEP(step) largest = fmax(largest, load_step(&at, step, -INFINITY));
    FOLD(largest, fmax, shared)
    EACH_STEP(step) total += exp(load_step(&at, step, -INFINITY) - largest);
    FOLD(total, add, shared)
    EACH_STEP(step) store_step(&at, step, exp(load_step(&at, step, 0) - largest) / total);
}
