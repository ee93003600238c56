/* The kernel of layers whose vectors share no work. It follows a file that defines compute(). */
kernel void layer(PARAMETERS) {
    const operands at = OPERANDS;
    EACH(p, PIXELS) EACH(v, VECTORS) {
        int pixel = get_global_id(1) * PIXELS + p, channel = (get_global_id(0) * VECTORS + v) * 4;
        if (pixel < OUTPUT_PIXELS && channel < CHANNELS) {
            int count = LANES(CHANNELS, channel);
            finish(&at, compute(&at, pixel, channel, count), pixel, channel, count);
        }
    }
}
