/* The runner's command line. */
#define _GNU_SOURCE
#include <getopt.h>
#include <limits.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cpus.h"
#include "runner.h"

enum { MAX_RUNS = 1000000, MAX_SECONDS = 1000000, MAX_TOP = 1000000 };

static const struct {
    const char *name;
    int fewest_operands, most_operands;
} modes[] = {
    [RUN] = {"run", 4, 4},
    [SEQUENCE] = {"sequence", 4, 5},
    [TUNE] = {"tune", 5, 5},
    [BENCH] = {"bench", 5, 6},
    [PROFILE] = {"profile", 5, 6},
    [STREAM] = {"stream", 0, 2},
    [SERVE] = {"serve", 3, 3},
};

enum { STREAM_OPTION_COUNT = 6 };

/* Those that only a stream takes come first. */
static const struct option options[] = {
    {"json", no_argument, NULL, 'j'},
    {"top", required_argument, NULL, 'k'},
    {"tensors", no_argument, NULL, 'o'},
    {"drop-stale", no_argument, NULL, 'd'},
    {"threads", required_argument, NULL, 't'},
    {"weights", required_argument, NULL, 'w'},
    {"load-state", required_argument, NULL, 'l'},
    {"save-state", required_argument, NULL, 's'},
    {"reset", no_argument, NULL, 'r'},
    {"length", required_argument, NULL, 'n'},
    {0},
};

__attribute__((noreturn)) static void fail_on_usage(void) {
    fail(WRONG_USAGE, "usage: runner stream [--json [--top N] [--tensors]] [--drop-stale] [--threads N]"
                      " [--weights FILE] [INPUTS [OUTPUTS]]"
                      " | runner run WEIGHTS THREADS INPUTS OUTPUTS"
                      " | runner sequence WEIGHTS THREADS INPUTS OUTPUTS [TIMEOUT]"
                      " | runner tune WEIGHTS THREADS INPUTS OUTPUTS SECONDS"
                      " | runner bench|profile WEIGHTS THREADS INPUTS RUNS SECONDS [WARMUPS]."
                      " Before the mode: --load-state FILE, --save-state FILE, --reset, --length NAME=VALUE");
}

static int32_t parse_count(const char *what, const char *text, int32_t least, int32_t most) {
    char *end;
    long value = strtol(text, &end, 10);
    if (*end || end == text || value < least || value > most)
        fail(WRONG_USAGE, "%s must be from %d to %d, not '%s'", what, least, most, text);
    return (int32_t)value;
}

static uint64_t parse_duration(const char *text) {
    char *end;
    double seconds = strtod(text, &end);
    if (*end || end == text || !(seconds >= 0 && seconds <= MAX_SECONDS))
        fail(WRONG_USAGE, "SECONDS must be from 0 to %d, not '%s'", MAX_SECONDS, text);
    return (uint64_t)(seconds * 1e9);
}

static unsigned parse_timeout(const char *text) { return (unsigned)parse_count("TIMEOUT", text, 1, MAX_SECONDS); }

static void parse_length(arguments *args, const char *text) {
    const char *equals = strrchr(text, '=');
    for (int32_t i = 0; equals && i < armplan_plan.length_count; i++) {
        const ap_length *length = &armplan_plan.lengths[i];
        size_t name_bytes = (size_t)(equals - text);
        if (length->input < 0 && strlen(length->name) == name_bytes && !memcmp(length->name, text, name_bytes)) {
            args->lengths[i] = parse_count(length->name, equals + 1, length->low, length->high);
            return;
        }
    }
    fail(WRONG_USAGE, "--length takes NAME=VALUE for a length of the state, not '%s'", text);
}

/* Returns the index of the first operand. Only a stream's options may stand among its operands. */
static int parse_options(arguments *args, int count, char **words, bool of_stream) {
    const struct option *allowed = of_stream ? options : options + STREAM_OPTION_COUNT;
    opterr = optind = 0;
    for (int option; (option = getopt_long(count, words, of_stream ? "" : "+", allowed, NULL)) != -1;) {
        if (option == 'j') args->json = true;
        else if (option == 'k') args->top = parse_count("--top", optarg, 1, MAX_TOP);
        else if (option == 'o') args->tensors = true;
        else if (option == 'd') args->drop_stale = true;
        else if (option == 't') args->threads = parse_count("--threads", optarg, 1, AP_MAX_THREADS);
        else if (option == 'w') args->weights = optarg;
        else if (option == 'l') args->load_state = optarg;
        else if (option == 's') args->save_state = optarg;
        else if (option == 'r') args->reset = true;
        else if (option == 'n') parse_length(args, optarg);
        else fail_on_usage();
    }
    return optind;
}

static runner_mode parse_mode(const char *word) {
    for (runner_mode mode = RUN; word && mode <= SERVE; mode++)
        if (!strcmp(word, modes[mode].name)) return mode;
    fail_on_usage();
}

/* The kernel gives the program's real path, so a deployment that moves `current` meanwhile cannot mix two versions. */
static const char *weights_beside_runner(void) {
    static char path[PATH_MAX + sizeof "weights.bin"];
    if (readlink("/proc/self/exe", path, PATH_MAX) < 0 || !strchr(path, '/'))
        fail(WRONG_USAGE, "without /proc the runner cannot find its own folder; give --weights FILE");
    strcpy(strrchr(path, '/') + 1, "weights.bin");
    return path;
}

static int32_t big_core_count(void) {
    cpu_set_t allowed;
    ap_cpus big = ap_big_cpus(1);
    if (big) return __builtin_popcountll(big);
    return sched_getaffinity(0, sizeof allowed, &allowed) ? 1 : ap_min(CPU_COUNT(&allowed), AP_MAX_THREADS);
}

static void parse_stream_operands(arguments *args, int count, char **operands) {
    if ((args->top || args->tensors) && !args->json) fail(WRONG_USAGE, "--top and --tensors need --json");
    if (args->top && !ap_meaning_of(&armplan_plan))
        fail(WRONG_USAGE, "--top needs a plan that says what its outputs mean; compile it with --labels or --detect");
    if (count > 0 && strcmp(operands[0], "-")) args->inputs = operands[0];
    if (count > 1 && strcmp(operands[1], "-")) args->outputs = operands[1];
    if (!args->weights) args->weights = weights_beside_runner();
    if (!args->threads) args->threads = big_core_count();
}

static void parse_operands(arguments *args, int count, char **operands) {
    args->weights = operands[0];
    args->threads = parse_count("THREADS", operands[1], 1, AP_MAX_THREADS);
    if (args->mode == SERVE) {
        args->timeout = parse_timeout(operands[2]);
        return;
    }
    args->inputs = operands[2];
    if (args->mode == BENCH || args->mode == PROFILE) args->runs = parse_count("RUNS", operands[3], 1, MAX_RUNS);
    else args->outputs = operands[3];
    if (count > 4 && args->mode == SEQUENCE) args->timeout = parse_timeout(operands[4]);
    else if (count > 4) args->duration_ns = parse_duration(operands[4]);
    if (count > 5) args->warmups = parse_count("WARMUPS", operands[5], 0, MAX_RUNS);
}

arguments parse_arguments(int count, char **words) {
    arguments args = {.lengths = allocate((size_t)armplan_plan.length_count, sizeof(int32_t))};
    for (int32_t i = 0; i < armplan_plan.length_count; i++) args.lengths[i] = -1;
    int used = parse_options(&args, count, words, false);
    args.mode = parse_mode(used < count ? words[used] : NULL);
    used += args.mode == STREAM ? parse_options(&args, count - used, words + used, true) : 1;
    count -= used, words += used;
    if (count < modes[args.mode].fewest_operands || count > modes[args.mode].most_operands) fail_on_usage();
    if (args.mode == STREAM) parse_stream_operands(&args, count, words);
    else parse_operands(&args, count, words);
    return args;
}
