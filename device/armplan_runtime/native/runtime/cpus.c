#define _GNU_SOURCE
#include "cpus.h"

#include <sched.h>
#include <stdio.h>
#include <sys/auxv.h>

enum { MAX_CPUS = 64 };

/* The kernel's AT_HWCAP bits, which the C libraries name differently. */
static const unsigned long needed_features = 0
#if defined(__aarch64__) && defined(__ARM_FEATURE_DOTPROD)
                                             | 1ul << 20
#endif
#if defined(__arm__) && defined(__ARM_NEON)
                                             | 1ul << 12
#endif
#if defined(__arm__) && defined(__ARM_FEATURE_FMA)
                                             | 1ul << 16
#endif
    ;

bool ap_cpu_runs_this_build(void) {
#if defined(__arm__) && defined(__ARM_FEATURE_CRC32)
    if (!(getauxval(AT_HWCAP2) & 1ul << 4)) return false; /* CRC32 is what marks ARMv8 in 32-bit mode */
#endif
    return (getauxval(AT_HWCAP) & needed_features) == needed_features;
}

static ap_cpus allowed_cpus(void) {
    cpu_set_t set;
    ap_cpus cpus = 0;
    if (sched_getaffinity(0, sizeof set, &set)) return 0;
    for (int cpu = 0; cpu < MAX_CPUS; cpu++)
        if (CPU_ISSET(cpu, &set)) cpus |= (ap_cpus)1 << cpu;
    return CPU_COUNT(&set) == __builtin_popcountll(cpus) ? cpus : 0;
}

/* Clock rates would mislead: the ODROID-N2's little cores have the higher one. */
static int capacity_of(int cpu) {
    char path[64];
    int capacity = 0;
    snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%d/cpu_capacity", cpu);
    FILE *file = fopen(path, "r");
    if (!file) return 0;
    if (fscanf(file, "%d", &capacity) != 1) capacity = 0;
    fclose(file);
    return capacity;
}

ap_cpus ap_big_cpus(int32_t threads) {
    ap_cpus allowed = allowed_cpus(), big = 0;
    int capacities[MAX_CPUS], most = 0;
    for (int cpu = 0; cpu < MAX_CPUS; cpu++) {
        capacities[cpu] = allowed >> cpu & 1 ? capacity_of(cpu) : 0;
        if (capacities[cpu] > most) most = capacities[cpu];
    }
    /* Two clusters of the same big core can differ a little, as on the RK3588. */
    for (int cpu = 0; cpu < MAX_CPUS; cpu++)
        if (5 * capacities[cpu] > 4 * most) big |= (ap_cpus)1 << cpu;
    return big != allowed && __builtin_popcountll(big) >= threads ? big : 0;
}

ap_cpus ap_pin(ap_cpus cpus) {
    if (!cpus) return 0;
    ap_cpus before = allowed_cpus();
    cpu_set_t set;
    CPU_ZERO(&set);
    for (int cpu = 0; cpu < MAX_CPUS; cpu++)
        if (cpus >> cpu & 1) CPU_SET(cpu, &set);
    return sched_setaffinity(0, sizeof set, &set) ? 0 : before;
}
