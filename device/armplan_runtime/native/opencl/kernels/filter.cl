/* What convolutions share: the types that they multiply in, and the step from a vector's sums to its values. */
#if INTEGER
typedef int4 sum4;

static inline int4 activate(const operands *at, int4 sum, int vector) {
    sum = wrapping_add(sum, vload4(vector, at->bias));
    int4 multiplier = vload4(vector, at->multipliers);
#if LEAKY
    multiplier = sum < 0 ? vload4(vector, at->leaks) : multiplier;
#endif
    return rescale(sum, multiplier, SHIFT, ZERO_POINT, LOW, HIGH);
}
#else
/* Without the extension, halves are still what is stored, and the arithmetic is float's. */
#if HALF && HAS_FP16
typedef half4 value4;
#define load_values(first, count) ((count) == 4 ? vload4(0, first) : PARTIAL(half4, first, count))
#else
typedef float4 value4;
#define load_values load_input
#endif

/* A half that gathered thousands of products would round most of them away. */
#define WIDER_SUMS (HALF && HAS_FP16 && TAPS_Y * TAPS_X * DEPTH > 512)
#if WIDER_SUMS
typedef float4 sum4;
#else
typedef value4 sum4;
#endif

static inline float4 activate(const operands *at, sum4 sum, int vector) {
    return clip(convert_float4(sum) + vload4(vector, at->bias), LOW, HIGH);
}
#endif
