#include "rotary.h"

#include "vector.h"

typedef void row_function(float *out, const float *x, const float *cos, const float *sin, int32_t pairs);

AP_TEMPLATE void turn_halves(float *out, const float *x, const float *cos, const float *sin, int32_t pairs) {
    for (int32_t at = 0, other = pairs; at < pairs; at += 4, other += 4) {
        const int32_t room = pairs - at;
        const f32x4 real = load_floats(x + at, room), imaginary = load_floats(x + other, room);
        const f32x4 first = real * load_floats(cos + at, room) - imaginary * load_floats(sin + at, room);
        const f32x4 second = imaginary * load_floats(cos + other, room) + real * load_floats(sin + other, room);
        store_floats(out + at, first, room);
        store_floats(out + other, second, room);
    }
}

AP_TEMPLATE void turn_neighbours(float *out, const float *x, const float *cos, const float *sin, int32_t pairs) {
    for (int32_t at = 0, room = 2 * pairs; room > 0; at += 4, room -= 4) {
        const f32x4 part = load_floats(x + at, room);
        const f32x4 turned = (f32x4){part[1], part[0], part[3], part[2]} * (f32x4){-1, 1, -1, 1};
        store_floats(out + at, part * load_floats(cos + at, room) + turned * load_floats(sin + at, room), room);
    }
}

AP_TEMPLATE void turn_matrices(ap_rotary_layer layer, const ap_call *call, row_function *turn) {
    float *out = (float *)call->output.data + (ptrdiff_t)call->begin * layer.rows * 2 * layer.pairs;
    for (int32_t matrix = call->begin; matrix < call->end; matrix++) {
        const float *in[3];
        EACH(i, 3) in[i] = (const float *)call->inputs[i].data + ap_row_start(&layer.operands[i], matrix, 0);
        for (int32_t row = 0; row < layer.rows; row++, out += 2 * layer.pairs) {
            turn(out, in[0], in[1], in[2], layer.pairs);
            EACH(i, 3) in[i] += layer.operands[i].row_stride;
        }
    }
}

void ap_rotary_halves(const void *layer, const ap_call *call) {
    turn_matrices(*(const ap_rotary_layer *)layer, call, turn_halves);
}

void ap_rotary_interleaved(const void *layer, const ap_call *call) {
    turn_matrices(*(const ap_rotary_layer *)layer, call, turn_neighbours);
}
