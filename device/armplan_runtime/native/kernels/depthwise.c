#include "depthwise.h"

void ap_depthwise(const void *constants, const ap_call *call) {
    const ap_depthwise_layer *layer = constants;
    ap_depthwise_row *make_row = (ap_depthwise_row *)layer->row;
    const uint8_t *weights = ap_constants(call, layer->weights);
    for (int32_t row = call->begin; row < call->end; row++)
        make_row(ap_pixel(call->inputs, row * layer->row_step - layer->pad_top, -layer->pad_left),
                 ap_row(&call->output, row), weights);
}
