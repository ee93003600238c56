#include "conv_regions.h"

typedef struct {
    ap_tile_job job;
    ap_routine *const *routines;
} tile_call;

/* Lists the calls that make rows [begin, end) with one panel, and returns how many there are. */
static int32_t list_calls(const ap_conv_regions_layer *layer, const ap_call *call, int32_t begin, int32_t end,
                          tile_call *calls) {
    tile_call *next = calls;
    for (const ap_conv_region *region = layer->regions; region < layer->regions + layer->region_count; region++) {
        const int32_t row = ap_max(begin, region->first_row);
        const int32_t pixels = (ap_min(end, region->end_row) - row) * region->width;
        if (pixels <= 0) continue;
        ap_tile_job job = {.input = ap_pixel(call->inputs, row * layer->row_step - layer->pad_top, -layer->pad_left),
                           .output = ap_row(&call->output, row),
                           .offsets = ap_constants(call, region->offsets),
                           .tiles = pixels / region->tile_pixels};
        if (job.tiles) *next++ = (tile_call){job, region->tile};
        job.offsets += job.tiles * region->tile_pixels;
        job.tiles = pixels % region->tile_pixels;
        if (job.tiles) *next++ = (tile_call){job, region->pixel};
    }
    return (int32_t)(next - calls);
}

void ap_conv_regions(const void *constants, const ap_call *call) {
    const ap_conv_regions_layer *layer = constants;
    int32_t row = call->begin, end = call->end, first = 0, last = layer->panels;
    if (layer->split_panels) first = row, last = end, row = 0, end = layer->height;

    const uint8_t *weights = ap_constants(call, layer->weights);
    for (; row < end; row += layer->block_rows) {
        tile_call calls[2 * AP_MOST_REGIONS];
        const int32_t count = list_calls(layer, call, row, ap_min(row + layer->block_rows, end), calls);
        for (int32_t i = 0; i < count; i++) calls[i].job.output += first * layer->output_step;
        for (int32_t panel = first; panel < last; panel++) {
            for (tile_call *each = calls; each < calls + count; each++) {
                each->job.panel = weights + (ptrdiff_t)panel * layer->panel_bytes;
                ((ap_tile *)each->routines[panel >= layer->full_panels])(&each->job);
                each->job.output += layer->output_step;
            }
        }
    }
}
