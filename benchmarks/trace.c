/* QEMU user-mode plugin (plugin API 1, QEMU 7.2): traces a marked region of an ARM program.
 *
 * The guest brackets the region with any system call whose first argument is MARK_START or
 * MARK_STOP, and runs it twice. The first pass warms the cache model and sizes the region. The
 * second is reported: instructions, cache misses, and evenly spread windows of executed code.
 *
 * A system call with MARK_LAYER + N starts layer N: the report then gets the totals so far.
 *
 * Arguments: out=FILE, l1=KiB, l2=KiB, line=BYTES. Only the thread that marks the region is traced,
 * unless threads=all is given, for a program whose threads take turns.
 */
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MARK_START = 0x7A110001, MARK_STOP = 0x7A110002, MARK_LAYER = 0x7B000000, MOST_LAYERS = 1 << 20 };
enum { WINDOWS = 600, WINDOW_LENGTH = 1000 };

/* Debian ships no qemu-plugin.h: these are the calls that the plugin needs. */
int qemu_plugin_version = 1;
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t, void (*)(uint64_t, void *));
void qemu_plugin_register_vcpu_tb_exec_cb(void *, void (*)(unsigned, void *), int, void *);
void qemu_plugin_register_vcpu_mem_cb(void *, void (*)(unsigned, uint32_t, uint64_t, void *), int,
                                      int, void *);
void qemu_plugin_register_vcpu_syscall_cb(uint64_t, void (*)(uint64_t, unsigned, int64_t, uint64_t));
size_t qemu_plugin_tb_n_insns(const void *);
uint64_t qemu_plugin_tb_vaddr(const void *);
void *qemu_plugin_tb_get_insn(const void *, size_t);
const void *qemu_plugin_insn_data(const void *);
size_t qemu_plugin_insn_size(const void *);
uint64_t qemu_plugin_insn_vaddr(const void *);
enum { NO_REGISTERS = 0, LOADS_AND_STORES = 3 };

typedef struct {
    uint64_t address;
    unsigned instructions, size;
    uint8_t code[];
} Block;

/* Set-associative, least recently used; each set is kept newest first. */
typedef struct {
    uint64_t *lines, misses;
    unsigned sets, ways;
} Cache;

static Cache l1_data, l1_code, l2;
static unsigned line_size = 64, line_shift, passes, window_index, traced_cpu;
static uint64_t executed, stride, next_window, window_end, jitter = 1, last_line;
static bool tracing, all_threads;
static FILE *report;

static Cache make_cache(unsigned kib, unsigned ways) {
    unsigned lines = kib * 1024 / line_size;
    return (Cache){.lines = calloc(lines, sizeof(uint64_t)), .sets = lines / ways, .ways = ways};
}

static bool hits(Cache *cache, uint64_t line) {
    uint64_t *set = cache->lines + (line & (cache->sets - 1)) * cache->ways, moved = line;
    for (unsigned way = 0; way < cache->ways; way++) {
        uint64_t held = set[way];
        set[way] = moved;
        if (held == line) return true;
        moved = held;
    }
    cache->misses++;
    return false;
}

static bool is_traced(unsigned cpu) { return tracing && (all_threads || cpu == traced_cpu); }

static void on_access(unsigned cpu, uint32_t info, uint64_t address, void *unused) {
    uint64_t line = address >> line_shift;
    if (!is_traced(cpu) || line == last_line) return;
    last_line = line;
    if (!hits(&l1_data, line)) hits(&l2, line);
}

/* One window per stride, at a random place in it, so that no loop period aliases with it. */
static void plan_window(void) {
    jitter = jitter * 6364136223846793005u + 1442695040888963407u;
    uint64_t slack = stride > WINDOW_LENGTH ? stride - WINDOW_LENGTH : 1;
    next_window = window_index++ * stride + (jitter >> 33) % slack;
}

static void sample(const Block *block) {
    if (executed >= window_end && executed + block->instructions > next_window) {
        window_end = executed + WINDOW_LENGTH;
        plan_window();
        fputs("window\n", report);
    }
    if (executed >= window_end) return;
    fprintf(report, "block %u ", block->instructions);
    for (unsigned i = 0; i < block->size; i++) fprintf(report, "%02x", block->code[i]);
    fputc('\n', report);
}

static void on_block(unsigned cpu, void *data) {
    if (!is_traced(cpu)) return;
    const Block *block = data;
    uint64_t last = (block->address + block->size - 1) >> line_shift;
    for (uint64_t line = block->address >> line_shift; line <= last; line++)
        if (!hits(&l1_code, line)) hits(&l2, line);
    if (passes == 1) sample(block);
    executed += block->instructions;
}

static void on_translate(uint64_t id, void *tb) {
    size_t count = qemu_plugin_tb_n_insns(tb);
    Block *block = malloc(sizeof(Block) + 4 * count);
    *block = (Block){.address = qemu_plugin_tb_vaddr(tb), .instructions = count};
    for (size_t i = 0; i < count; i++) {
        void *instruction = qemu_plugin_tb_get_insn(tb, i);
        const uint8_t *code = qemu_plugin_insn_data(instruction);
        size_t size = qemu_plugin_insn_size(instruction);
        /* Near a page's end, QEMU appends the Thumb halfword that it peeked at: drop it. */
        if (size > 4) size = 4;
        if (i + 1 < count)
            size = qemu_plugin_insn_vaddr(qemu_plugin_tb_get_insn(tb, i + 1)) -
                   qemu_plugin_insn_vaddr(instruction);
        memcpy(block->code + block->size, code, size);
        block->size += size;
        qemu_plugin_register_vcpu_mem_cb(instruction, on_access, NO_REGISTERS, LOADS_AND_STORES, NULL);
    }
    qemu_plugin_register_vcpu_tb_exec_cb(tb, on_block, NO_REGISTERS, block);
}

static void report_totals(const char *label) {
    fprintf(report, "%s %lu %lu %lu %lu\n", label, executed, l1_data.misses, l1_code.misses, l2.misses);
}

static void on_syscall(uint64_t id, unsigned cpu, int64_t number, uint64_t argument) {
    if ((uint32_t)argument == MARK_START && !tracing) {
        stride = executed / WINDOWS > WINDOW_LENGTH ? executed / WINDOWS : WINDOW_LENGTH;
        executed = window_index = l1_data.misses = l1_code.misses = l2.misses = 0;
        plan_window();
        traced_cpu = cpu;
        tracing = true;
    } else if ((uint32_t)argument == MARK_STOP && tracing) {
        tracing = false;
        if (++passes != 2) return;
        report_totals("totals");
        fflush(report);
    } else if ((uint32_t)argument - MARK_LAYER < MOST_LAYERS && tracing && passes == 1) {
        fprintf(report, "layer %u", (uint32_t)argument - MARK_LAYER);
        report_totals("");
        if (executed < window_end) fputs("window\n", report);
    }
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv) {
    unsigned l1_kib = 32, l2_kib = 512;
    for (int i = 0; i < argc; i++) {
        if (!strncmp(argv[i], "out=", 4)) report = fopen(argv[i] + 4, "w");
        all_threads |= !strcmp(argv[i], "threads=all");
        sscanf(argv[i], "l1=%u", &l1_kib);
        sscanf(argv[i], "l2=%u", &l2_kib);
        sscanf(argv[i], "line=%u", &line_size);
    }
    line_shift = __builtin_ctz(line_size);
    l1_data = make_cache(l1_kib, 4);
    l1_code = make_cache(l1_kib, 4);
    l2 = make_cache(l2_kib, 16);
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translate);
    qemu_plugin_register_vcpu_syscall_cb(id, on_syscall);
    return report ? 0 : 1;
}
