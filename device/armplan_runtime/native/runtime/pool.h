/* Threads that live as long as their model, and share out its stages. */
#ifndef ARMPLAN_POOL_H
#define ARMPLAN_POOL_H

#include "cpus.h"
#include "schedule.h"

typedef struct ap_pool ap_pool;

/* workers[0] is the caller's; a thread starts for each of the others. NULL if they cannot be started. */
ap_pool *ap_pool_start(const ap_plan *plan, const ap_worker *workers, int32_t count, ap_cpus cpus);
void ap_pool_stop(ap_pool *pool);

/* Threads do not survive fork. */
bool ap_pool_is_alive(const ap_pool *pool);

/* One inference. */
void ap_pool_run(ap_pool *pool);

#endif
