/* Depthwise convolution. Weights are [vector][tap]. A work item's pixels lie side by side in one row, so that
 * they share the columns that their windows overlap in. */
#define SPAN ((PIXELS - 1) * STRIDE_X + (TAPS_X - 1) * DILATION_X + 1)
#define SHARES_COLUMNS (SPAN <= PIXELS * TAPS_X && TAPS_X <= 9)

#if INTEGER
typedef int4 value4;
#define load_values(first, count) (load_input(first, count) - INPUT_ZERO)
#define load_weights(first) load_short(first, 4)
#define add_product(sum, x, w) mad24(x, w, sum)
#else
#define load_weights(first) load_values(first, 4)
#if WIDER_SUMS
#define add_product(sum, x, w) ((sum) + convert_float4((x) * (w)))
#else
#define add_product(sum, x, w) ((sum) + (x) * (w))
#endif
#endif

static inline value4 load_column(global const INPUT *row, int x, int count) {
    value4 loaded = load_values(row + clamp(x, 0, WIDTH - 1) * INPUT_STRIDE, count);
    return !PADDED || (x >= 0 && x < WIDTH) ? loaded : (value4)0;
}

kernel void layer(PARAMETERS) {
    const operands at = OPERANDS;
    int vector = get_global_id(0), first_column = get_global_id(1) * PIXELS, output_row = get_global_id(2);
    int channel = vector * 4, count = LANES(CHANNELS, channel), left = first_column * STRIDE_X - PAD_X;
    if (channel >= CHANNELS || first_column >= OUTPUT_WIDTH || output_row >= OUTPUT_PIXELS / OUTPUT_WIDTH) return;

    sum4 sums[PIXELS];
    EACH(p, PIXELS) sums[p] = 0;
    for (int tap_y = 0; tap_y < TAPS_Y; tap_y++) {
        int y = output_row * STRIDE_Y - PAD_Y + tap_y * DILATION_Y;
        if (PADDED && (y < 0 || y >= HEIGHT)) continue;
        global const INPUT *row = at.input + y * WIDTH * INPUT_STRIDE + channel;
#if SHARES_COLUMNS
        value4 columns[SPAN];
        EACH(i, SPAN) columns[i] = load_column(row, left + i, count);
#define COLUMN(i) columns[i]
        UNROLL
#else
#define COLUMN(i) load_column(row, left + (i), count)
#endif
        for (int tap_x = 0; tap_x < TAPS_X; tap_x++) {
            value4 w = load_weights(at.weights + ((vector * TAPS_Y + tap_y) * TAPS_X + tap_x) * 4);
            EACH(p, PIXELS) sums[p] = add_product(sums[p], COLUMN(p * STRIDE_X + tap_x * DILATION_X), w);
        }
    }
    EACH(p, PIXELS) {
        if (first_column + p < OUTPUT_WIDTH)
            finish(&at, activate(&at, sums[p], vector), output_row * OUTPUT_WIDTH + first_column + p, channel, count);
    }
}
