/* Each output row samples at most two rows of the frame at the output's width, a channel to a row of scratch. It then
 * blends the two, maps their levels to the model's values, and interleaves the channels. */
#include "frame.h"

#include "bytes.h"
#include "lookup.h"
#include "pixels.h"

#define PREFETCH_BYTES 192

typedef struct {
    const uint8_t *row, *indices;
    const int32_t *offsets;
    int32_t windows;
} plane_reader;

AP_TEMPLATE plane_reader reader_of(const ap_frame_plane *plane, const ap_call *call, int32_t row) {
    const uint8_t *start = call->inputs->data + plane->start + (ptrdiff_t)(row >> plane->row_shift) * plane->row_bytes;
    return (plane_reader){start, ap_constants(call, plane->indices), ap_constants(call, plane->offsets), plane->windows};
}

AP_TEMPLATE void gather_window(u8x16 *x, int components, plane_reader *reader, bool is_first) {
    const uint8_t *from = reader->row + *reader->offsets++;
    const byte_window window = load_window(from);
    __builtin_prefetch(from + PREFETCH_BYTES);
    AP_UNROLL for (int c = 0; c < components; c++, reader->indices += 16) {
        const u8x16 indices = load_bytes(reader->indices);
        x[c] = is_first ? pick(window, indices) : pick_more(x[c], window, indices);
    }
}

/* `layout` has the number of components in each plane. With no loop over windows, a vector is one basic block, which
 * the compiler can schedule for in-order cores. */
AP_TEMPLATE void sample_vectors(const ap_frame_layer *frame, const ap_call *call, int32_t row, uint8_t *out,
                                const int layout[3], bool has_more_windows) {
    const int components = layout[0] + layout[1] + layout[2], firsts[3] = {0, layout[0], layout[0] + layout[1]};
    const bool is_yuv = layout[1] || frame->is_yuv, is_gray = frame->is_gray;
    const uint8_t *weights = frame->weights ? ap_constants(call, frame->weights) : NULL;
    const ap_yuv_gains gains = frame->yuv;
    const int32_t pitch = frame->pitch;
    plane_reader readers[3];
    AP_UNROLL for (int p = 0; p < 3; p++) if (layout[p]) readers[p] = reader_of(&frame->planes[p], call, row);

    AP_ROLLED for (int32_t left = frame->vectors; left; left--) {
        u8x16 x[3] = {{0}};
        AP_UNROLL for (int p = 0; p < 3; p++) {
            if (!layout[p]) continue;
            gather_window(x + firsts[p], layout[p], &readers[p], true);
            AP_ROLLED for (int32_t more = has_more_windows ? readers[p].windows - 1 : 0; more; more--)
                gather_window(x + firsts[p], layout[p], &readers[p], false);
        }
        if (is_yuv) yuv_to_rgb(x, components, gains);
        else if (is_gray && components == 3) x[0] = to_gray(x);
        if (weights) {
            const u8x16 shares = load_bytes(weights);
            AP_UNROLL for (int c = 0; c < components; c++) store_blended_halves(out + c * pitch, x[c], shares);
            weights += 16, out += 8;
        } else {
            AP_UNROLL for (int c = 0; c < components; c++) store_bytes(out + c * pitch, x[c]);
            out += 16;
        }
    }
}

AP_TEMPLATE void sample_row(const ap_frame_layer *frame, const ap_call *call, int32_t row, uint8_t *out,
                            const int layout[3]) {
    if ((frame->planes[0].windows | frame->planes[1].windows | frame->planes[2].windows) > 1)
        sample_vectors(frame, call, row, out, layout, true);
    else
        sample_vectors(frame, call, row, out, layout, false);
}

static void blend_rows(uint8_t *out, const uint8_t *upper, const uint8_t *lower, int32_t count, uint8_t share) {
    AP_ROLLED for (int32_t at = 0; at < count; at += 32) {
        const u8x16 first = blend(load_bytes(upper + at), load_bytes(lower + at), share);
        const u8x16 second = blend(load_bytes(upper + at + 16), load_bytes(lower + at + 16), share);
        store_bytes(out + at, first), store_bytes(out + at + 16, second);
    }
}

/* Writes exactly `count` pixels, at least 16: the last vector overlaps the one before it. */
AP_TEMPLATE void store_pixels(const ap_frame_layer *frame, uint8_t *out, const uint8_t *const rows[3], int32_t count,
                              int channels, bool as_floats) {
    const uint8_t *levels[3];
    u8x16 addends[3];
    f32x4 gains[3], offsets[3];
    AP_UNROLL for (int c = 0; c < channels; c++) {
        levels[c] = rows[c], addends[c] = splat_byte(frame->addends[c]);
        gains[c] = splat(frame->gains[c]), offsets[c] = splat(frame->offsets[c]);
    }
    AP_ROLLED for (int32_t next = 0; next < count; next += 16) {
        const int32_t at = ap_min(next, count - 16);
        u8x16 x[3];
        AP_UNROLL for (int c = 0; c < channels; c++) x[c] = load_bytes(levels[c] + at);
        if (!as_floats) {
            AP_UNROLL for (int c = 0; c < channels; c++) x[c] += addends[c];
            if (channels == 3) interleave_bytes(out + 3 * at, x);
            else store_bytes(out + at, x[0]);
            continue;
        }
        AP_UNROLL for (int quarter = 0; quarter < 4; quarter++) {
            float *to = (float *)out + channels * (at + 4 * quarter);
            f32x4 values[3];
            AP_UNROLL for (int c = 0; c < channels; c++)
                values[c] = quarter_to_floats(x[c], quarter) * gains[c] + offsets[c];
            if (channels == 3) interleave_floats(to, values);
            else store_floats(to, values[0], 4);
        }
    }
}

static int32_t pixel_bytes(const ap_frame_layer *frame) {
    return frame->channels * (frame->mapping == AP_SCALE_FLOAT ? (int32_t)sizeof(float) : 1);
}

/* `spare` has three rows of scratch, which `levels` may be, and then room for the output's pixels. */
static void write_picture(const ap_frame_layer *frame, const ap_call *call, int32_t row, const uint8_t *levels,
                          uint8_t *spare) {
    const int32_t count = frame->right - frame->left, pitch = frame->pitch, bytes = pixel_bytes(frame);
    const uint8_t *rows[3];
    /* Grey's one row serves every channel, so it is the last to be overwritten. */
    for (int32_t c = frame->channels; c--;) {
        rows[c] = levels + frame->sources[c] * pitch;
        if (frame->mapping != AP_LOOK_UP) continue;
        uint8_t *mapped = spare + (frame->is_gray ? c : frame->sources[c]) * pitch;
        ap_look_up(mapped, rows[c], pitch, (const uint8_t *)ap_constants(call, frame->tables) + 256 * c);
        rows[c] = mapped;
    }
    uint8_t *const out = ap_pixel(&call->output, row, frame->left);
    const bool is_direct = count >= 16 && call->output.pixel_stride == bytes;
    uint8_t *const to = is_direct ? out : spare + 3 * pitch;
    switch (bytes) {
    case 1: store_pixels(frame, to, rows, ap_max(count, 16), 1, false); break;
    case 3: store_pixels(frame, to, rows, ap_max(count, 16), 3, false); break;
    case 4: store_pixels(frame, to, rows, ap_max(count, 16), 1, true); break;
    default: store_pixels(frame, to, rows, ap_max(count, 16), 3, true);
    }
    if (!is_direct) copy_runs(out, call->output.pixel_stride, to, bytes, count, bytes);
}

static void write_black(const ap_frame_layer *frame, const ap_call *call, int32_t row, int32_t begin, int32_t end) {
    const int32_t bytes = pixel_bytes(frame), step = call->output.pixel_stride;
    const uint8_t *black = ap_constants(call, frame->black);
    if (step == bytes) copy_bytes(ap_pixel(&call->output, row, begin), black, (end - begin) * bytes);
    else copy_runs(ap_pixel(&call->output, row, begin), step, black, 0, end - begin, bytes);
}

typedef void row_sampler(const ap_frame_layer *frame, const ap_call *call, int32_t row, uint8_t *out);

static void convert_rows(const ap_frame_layer *frame, const ap_call *call, row_sampler *sample) {
    const ap_frame_row *rows = ap_constants(call, frame->rows);
    const int32_t slot_bytes = 3 * frame->pitch;
    /* Even and odd rows of the frame have a slot each, so that neighbouring output rows can share them. */
    uint8_t *const slots = call->scratch, *const spare = slots + 2 * slot_bytes;
    int32_t held[2] = {-1, -1};
    for (int32_t row = call->begin; row < call->end; row++) {
        if (row < frame->top || row >= frame->bottom) {
            write_black(frame, call, row, 0, frame->width);
            continue;
        }
        const ap_frame_row taps = rows[row - frame->top];
        for (int32_t wanted = taps.before; wanted <= taps.after; wanted++) {
            if (held[wanted & 1] != wanted) sample(frame, call, wanted, slots + (wanted & 1) * slot_bytes);
            held[wanted & 1] = wanted;
        }
        const uint8_t *upper = slots + (taps.before & 1) * slot_bytes, *lower = slots + (taps.after & 1) * slot_bytes;
        if (taps.share) blend_rows(spare, upper, lower, frame->is_gray ? frame->pitch : slot_bytes, (uint8_t)taps.share);
        write_picture(frame, call, row, taps.share ? spare : upper, spare);
        if (frame->left) write_black(frame, call, row, 0, frame->left);
        if (frame->right < frame->width) write_black(frame, call, row, frame->right, frame->width);
    }
}

#define FRAME_KERNEL(name, ...)                                                                                \
    static void sample_##name(const ap_frame_layer *frame, const ap_call *call, int32_t row, uint8_t *out) {   \
        sample_row(frame, call, row, out, (const int[3]){__VA_ARGS__});                                        \
    }                                                                                                          \
    void ap_frame_##name(const void *layer, const ap_call *call) { convert_rows(layer, call, sample_##name); }

FRAME_KERNEL(luma, 1)
FRAME_KERNEL(packed, 3)
FRAME_KERNEL(semiplanar, 1, 2)
FRAME_KERNEL(planar, 1, 1, 1)
