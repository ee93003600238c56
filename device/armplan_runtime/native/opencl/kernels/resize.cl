/* For each output row and column, tables give the input's before it, the one after, and the latter's share. */
static inline INPUT4 compute(const operands *at, int pixel, int channel, int count) {
    int row = pixel / OUTPUT_WIDTH, column = pixel % OUTPUT_WIDTH;
#define TAP(y, x) load_input(at->input + ((y) * WIDTH + (x)) * INPUT_STRIDE + channel, count)
#if NEAREST
    return TAP(at->rows[row], at->columns[column]);
#else
    int2 y = vload2(row, at->rows), x = vload2(column, at->columns);
    INPUT4 down = at->row_shares[row], right = at->column_shares[column];
    INPUT4 above = TAP(y.s0, x.s0) * (ONE - right) + TAP(y.s0, x.s1) * right;
    INPUT4 below = TAP(y.s1, x.s0) * (ONE - right) + TAP(y.s1, x.s1) * right;
    return RESULT(above * (ONE - down) + below * down);
#endif
}
