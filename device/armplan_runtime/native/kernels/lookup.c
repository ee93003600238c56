#include "lookup.h"

#ifdef __aarch64__

/* For an index outside a quarter of the table, TBL gives 0 and TBX keeps the lane. Big cores are slow at TBX. */
AP_TEMPLATE u8x16 look_up(u8x16 x, u8x16 unused, const void *constants) {
    (void)unused;
    const uint8x16x4_t *quarters = constants;
    u8x16 result = vqtbl4q_u8(quarters[0], x);
#ifdef AP_OUT_OF_ORDER
    AP_UNROLL for (int i = 1; i < 4; i++) result |= vqtbl4q_u8(quarters[i], x -= 64);
#else
    AP_UNROLL for (int i = 1; i < 4; i++) result = vqtbx4q_u8(result, quarters[i], x -= 64);
#endif
    return result;
}

static void lookup_block(const ap_block *block) {
    const uint8_t *table = ap_constants(block->call, ((const ap_lookup_layer *)block->layer)->table);
    uint8x16x4_t quarters[4];
    AP_UNROLL for (int i = 0; i < 4; i++) quarters[i] = vld1q_u8_x4(table + 64 * i);
    map_vectors(block, 1, 1, 4, look_up, quarters);
}

void ap_look_up(uint8_t *out, const uint8_t *in, int32_t count, const uint8_t *table) {
    uint8x16x4_t quarters[4];
    AP_UNROLL for (int i = 0; i < 4; i++) quarters[i] = vld1q_u8_x4(table + 64 * i);
    AP_ROLLED for (int32_t at = 0; at < count; at += 32) {
        const u8x16 first = load_bytes(in + at), second = load_bytes(in + at + 16);
        store_bytes(out + at, look_up(first, first, quarters));
        store_bytes(out + at + 16, look_up(second, second, quarters));
    }
}

#else

/* Keeps the compiler from mixing one phase into the next, where each instruction would wait for the one before. */
#define END_PHASE(x) \
    __asm__("" : "+r"(x[0]), "+r"(x[1]), "+r"(x[2]), "+r"(x[3]), "+r"(x[4]), "+r"(x[5]), "+r"(x[6]), "+r"(x[7]))

/* ARMv7's VTBL reaches 32 bytes at a time, and is slower than this. Word accesses spare the one load/store unit. */
AP_TEMPLATE void look_up_eight(uint8_t *out, const uint8_t *in, const uint8_t *table) {
    uint32_t words[2], bytes[8];
    AP_UNROLL for (int i = 0; i < 2; i++) memcpy(&words[i], in + 4 * i, 4);
    AP_UNROLL for (int i = 0; i < 8; i++) bytes[i] = words[i / 4] >> 8 * (i % 4) & 255;
    END_PHASE(bytes);
    AP_UNROLL for (int i = 0; i < 8; i++) bytes[i] = table[bytes[i]];
    END_PHASE(bytes);
    AP_UNROLL for (int i = 0; i < 2; i++) {
        words[i] = bytes[4 * i] | bytes[4 * i + 1] << 8 | bytes[4 * i + 2] << 16 | bytes[4 * i + 3] << 24;
        memcpy(out + 4 * i, &words[i], 4);
    }
}

static void lookup_block(const ap_block *block) {
    const ap_lookup_layer *lookup = block->layer;
    const uint8_t *table = ap_constants(block->call, lookup->table);
    for (int32_t run = 0; run < block->runs; run++) {
        const uint8_t *in = block->inputs[0] + (ptrdiff_t)run * lookup->walk.inputs[0].run;
        uint8_t *out = block->output + (ptrdiff_t)run * lookup->walk.output.run;
        for (const uint8_t *end = in + (block->count & ~7); in != end; in += 8, out += 8) look_up_eight(out, in, table);
        for (int32_t left = block->count & 7; left; left--) *out++ = table[*in++];
    }
}

void ap_look_up(uint8_t *out, const uint8_t *in, int32_t count, const uint8_t *table) {
    for (int32_t at = 0; at < count; at += 8) look_up_eight(out + at, in + at, table);
}

#endif

void ap_lookup(const void *layer, const ap_call *call) { walk_blocks(layer, call, 1, lookup_block); }

typedef struct {
    u8x16 flip_input, flip_output, low, high;
} clamp_constants;

AP_TEMPLATE u8x16 clamp_vector(u8x16 x, u8x16 unused, const void *constants) {
    (void)unused;
    const clamp_constants *clamp = constants;
    return (u8x16)min_i8(max_i8((i8x16)(x ^ clamp->flip_input), (i8x16)clamp->low), (i8x16)clamp->high) ^
           clamp->flip_output;
}

static void clamp_block(const ap_block *block) {
    const ap_clamp_bytes_layer *clamp = block->layer;
    const clamp_constants constants = {splat_byte(clamp->flip_input), splat_byte(clamp->flip_output),
                                       splat_byte((uint8_t)clamp->low), splat_byte((uint8_t)clamp->high)};
    map_vectors(block, 1, 1, 4, clamp_vector, &constants);
}

void ap_clamp_bytes(const void *layer, const ap_call *call) { walk_blocks(layer, call, 1, clamp_block); }

AP_TEMPLATE u8x16 flip_vector(u8x16 x, u8x16 unused, const void *constants) {
    (void)unused, (void)constants;
    return x ^ 0x80;
}

static void flip_block(const ap_block *block) { map_vectors(block, 1, 1, 4, flip_vector, NULL); }

void ap_flip_sign(const void *layer, const ap_call *call) { walk_blocks(layer, call, 1, flip_block); }
