/* The int8 softmax, along the last axis. */

/* Of two positive, normal floats. OpenCL's own division may be 2.5 units off, which would change some bytes. */
static inline float correctly_rounded_quotient(float a, float b) {
    uint hidden = 1 << 23, a_bits = as_uint(a), b_bits = as_uint(b);
    ulong dividend = (ulong)(a_bits % hidden + hidden) << 26, divisor = b_bits % hidden + hidden;
    uint quotient = (uint)(dividend / divisor) | (dividend % divisor != 0);
    return ldexp(convert_float(quotient), (int)(a_bits / hidden) - (int)(b_bits / hidden) - 26);
}

static inline uint4 powers_of(const operands *at, int step, int4 largest) {
    int4 gap = largest - load_step(at, step, largest);
    uint4 powers = (uint4)(at->powers[gap.x], at->powers[gap.y], at->powers[gap.z], at->powers[gap.w]);
    return powers & as_uint4(lanes_of(step));
}

kernel void layer(PARAMETERS) {
    const operands at = OPERANDS;
    local int4 shared_largest[TEAM];
    local ulong4 shared_total[TEAM];
    if (!HAS_LINE) return;
    int4 largest = -128;
    EACH_STEP(step) largest = max(largest, load_step(&at, step, -128));
    FOLD(largest, max, shared_largest)
    ulong4 total = 0;
    EACH_STEP(step) total += convert_ulong4(powers_of(&at, step, largest));
    FOLD(total, add, shared_total)
    float factor = correctly_rounded_quotient(LEVELS, convert_float(total.x));
    EACH_STEP(step) {
        float4 levels = rint(convert_float4(powers_of(&at, step, largest)) * factor);
        store_step(&at, step, convert_int4(fmin(levels + ZERO_POINT, 127)));
    }
}
