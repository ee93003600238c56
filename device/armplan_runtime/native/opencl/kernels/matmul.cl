/* Products of two computed tensors: [MATRICES, ROWS, DEPTH] by [MATRICES, DEPTH, CHANNELS]. */
kernel void layer(PARAMETERS) {
    const operands at = OPERANDS;
    int first_channel = get_global_id(0) * VECTORS * 4, first_row = get_global_id(1) * PIXELS;
    int matrix = get_global_id(2);
    if (first_channel >= CHANNELS || first_row >= ROWS || matrix >= MATRICES) return;

    float4 sums[PIXELS][VECTORS];
    EACH(p, PIXELS) EACH(v, VECTORS) sums[p][v] = 0;
    for (int k = 0; k < DEPTH; k++) {
        global const float *right_row = at.input1 + (matrix * DEPTH + k) * INPUT1_STRIDE;
        float left[PIXELS];
        EACH(p, PIXELS) left[p] = at.input[(matrix * ROWS + min(first_row + p, ROWS - 1)) * INPUT_STRIDE + k];
        EACH(v, VECTORS) {
            int channel = min(first_channel + v * 4, (CHANNELS - 1) / 4 * 4);
            float4 right = load_float(right_row + channel, LANES(CHANNELS, channel));
            EACH(p, PIXELS) sums[p][v] += left[p] * right;
        }
    }
    EACH(p, PIXELS) EACH(v, VECTORS) {
        int row = first_row + p, channel = first_channel + v * 4;
        if (row < ROWS && channel < CHANNELS)
            finish(&at, sums[p][v], matrix * ROWS + row, channel, LANES(CHANNELS, channel));
    }
}
