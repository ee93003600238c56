/* Max and average pooling. Taps outside the image take no part. */
static inline INPUT4 compute(const operands *at, int pixel, int channel, int count) {
    int top = pixel / OUTPUT_WIDTH * STRIDE_Y - PAD_Y, left = pixel % OUTPUT_WIDTH * STRIDE_X - PAD_X;
    INPUT4 total = IDENTITY;
    int taps = 0;
    for (int row = 0; row < TAPS_Y; row++) {
        int y = top + row * DILATION_Y;
        if (y < 0 || y >= HEIGHT) continue;
        for (int column = 0; column < TAPS_X; column++) {
            int x = left + column * DILATION_X;
            if (x < 0 || x >= WIDTH) continue;
            total = COMBINE(total, load_input(at->input + (y * WIDTH + x) * INPUT_STRIDE + channel, count));
            taps++;
        }
    }
    return RESULT(at, total, pixel, taps);
}
