/* Pointwise, general, dilated and grouped convolution, and fully connected layers.
 *
 * Weights are [output vector][tap][input vector] blocks of 4 x 4. Each loaded input serves VECTORS blocks and each
 * block serves PIXELS inputs, so a multiply-add costs 1 / PIXELS + 1 / (4 * VECTORS) loaded values. */
#if INTEGER
typedef char4 value4;
typedef char16 block; /* [output][input], as the dot product takes them */
#define load_values(first, count) ((count) == 4 ? vload4(0, first) : PARTIAL(char4, first, count))
#define load_block(first) vload16(0, first)

#if HAS_DOT_ACCUMULATE
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_accumulate_int8 : enable
#define add_dot(sum, a, b) arm_dot_acc(a, b, sum)
#elif HAS_DOT
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_int8 : enable
#define add_dot(sum, a, b) ((sum) + arm_dot(a, b))
#endif

#ifdef add_dot
static inline int4 add_products(int4 sum, char4 x, char16 w) {
    return (int4)(add_dot(sum.x, x, w.s0123), add_dot(sum.y, x, w.s4567), add_dot(sum.z, x, w.s89ab),
                  add_dot(sum.w, x, w.scdef));
}

static inline int add_values(int sum, char4 x) { return add_dot(sum, x, (char4)1); }
#else
static inline int4 add_products(int4 sum, char4 x, char16 w) {
    sum = mad24(convert_int4(w.s048c), (int4)x.x, sum);
    sum = mad24(convert_int4(w.s159d), (int4)x.y, sum);
    sum = mad24(convert_int4(w.s26ae), (int4)x.z, sum);
    return mad24(convert_int4(w.s37bf), (int4)x.w, sum);
}

static inline int add_values(int sum, char4 x) { return sum + x.x + x.y + x.z + x.w; }
#endif

#else
typedef struct {
    value4 x, y, z, w; /* the outputs' weights for each input */
} block;

static inline block load_block(global const INPUT *first) {
    block w = {load_values(first, 4), load_values(first + 4, 4), load_values(first + 8, 4), load_values(first + 12, 4)};
    return w;
}

static inline sum4 add_products(sum4 sum, value4 x, block w) {
#if WIDER_SUMS
    return sum + convert_float4(x.x * w.x + x.y * w.y + x.z * w.z + x.w * w.w);
#else
    return sum + x.x * w.x + x.y * w.y + x.z * w.z + x.w * w.w;
#endif
}
#endif

#define GROUP_VECTORS BLOCKS(GROUP_OUTPUTS, 4)
#define FILTER_SIZE (TAPS_Y * TAPS_X * BLOCKS(DEPTH, 4) * 16)

typedef struct {
    int sources[PIXELS], filters[VECTORS]; /* where the tap's input pixels and the vectors' weights start */
    bool inside[PIXELS];
    sum4 sums[PIXELS][VECTORS];
    int input_sums[PIXELS]; /* for weights that were offset to fit in a byte */
} tile;

static inline void aim_at_tap(tile *t, int first_pixel, int tap) {
    EACH(p, PIXELS) {
        int pixel = min(first_pixel + p, OUTPUT_PIXELS - 1);
        int y = pixel / OUTPUT_WIDTH * STRIDE_Y - PAD_Y + tap / TAPS_X * DILATION_Y;
        int x = pixel % OUTPUT_WIDTH * STRIDE_X - PAD_X + tap % TAPS_X * DILATION_X;
        t->inside[p] = !PADDED || (y >= 0 && y < HEIGHT && x >= 0 && x < WIDTH);
        t->sources[p] = (POINTWISE ? pixel : t->inside[p] ? y * WIDTH + x : 0) * INPUT_STRIDE;
    }
}

static inline void add_vector(tile *t, global const INPUT *input, global const INPUT *weights, int count) {
    value4 x[PIXELS];
    EACH(p, PIXELS) {
        value4 loaded = load_values(input + t->sources[p], count);
        x[p] = t->inside[p] ? loaded : (value4)(INPUT_ZERO, count > 1 ? INPUT_ZERO : 0, count > 2 ? INPUT_ZERO : 0,
                                                count > 3 ? INPUT_ZERO : 0);
#if OFFSET_WEIGHTS
        t->input_sums[p] = add_values(t->input_sums[p], x[p]);
#endif
    }
    EACH(v, VECTORS) {
        block w = load_block(weights + t->filters[v]);
        EACH(p, PIXELS) t->sums[p][v] = add_products(t->sums[p][v], x[p], w);
    }
}

kernel void layer(PARAMETERS) {
    const operands at = OPERANDS;
    int first_vector = get_global_id(0) * VECTORS, first_pixel = get_global_id(1) * PIXELS, group = get_global_id(2);
    if (first_vector >= GROUP_VECTORS || first_pixel >= OUTPUT_PIXELS || group >= GROUPS) return;

    tile t;
    EACH(v, VECTORS) t.filters[v] = min(first_vector + v, GROUP_VECTORS - 1) * FILTER_SIZE;
    EACH(p, PIXELS) {
        t.input_sums[p] = 0;
        EACH(v, VECTORS) t.sums[p][v] = 0;
    }
    global const INPUT *input = at.input + group * DEPTH, *weights = at.weights + group * GROUP_VECTORS * FILTER_SIZE;
    for (int tap = 0; tap < TAPS_Y * TAPS_X; tap++) {
        aim_at_tap(&t, first_pixel, tap);
        for (int channel = 0; channel < DEPTH / 4 * 4; channel += 4, weights += 16)
            add_vector(&t, input + channel, weights, 4);
        if (DEPTH % 4) {
            add_vector(&t, input + DEPTH / 4 * 4, weights, DEPTH % 4);
            weights += 16;
        }
    }

    EACH(v, VECTORS) {
        int channel = (first_vector + v) * 4, vector = group * GROUP_VECTORS + first_vector + v;
        EACH(p, PIXELS) {
            if (channel >= GROUP_OUTPUTS || first_pixel + p >= OUTPUT_PIXELS) continue;
#if OFFSET_WEIGHTS
            t.sums[p][v] = wrapping_add(t.sums[p][v], vload4(vector, at.offsets) * t.input_sums[p]);
#endif
            finish(&at, activate(&at, t.sums[p][v], vector), first_pixel + p, group * GROUP_OUTPUTS + channel,
                   LANES(GROUP_OUTPUTS, channel));
        }
    }
}
