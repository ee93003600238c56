/* What the runtime asks of the processor: that it has the plan's instructions, and which cores are the big ones. */
#ifndef ARMPLAN_CPUS_H
#define ARMPLAN_CPUS_H

#include <stdbool.h>
#include <stdint.h>

/* Bit n is CPU n. */
typedef uint64_t ap_cpus;

bool ap_cpu_runs_this_build(void);

/* The big cores that this thread may use; 0 where all its cores are alike, or the big ones are too few. */
ap_cpus ap_big_cpus(int32_t threads);

/* Keeps the calling thread on these CPUs, and returns those it had. 0 changes nothing. */
ap_cpus ap_pin(ap_cpus cpus);

#endif
