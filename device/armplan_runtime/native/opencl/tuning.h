/* Each kernel's blocking and work groups: timed on the device once, and then read from the cache. */
#ifndef ARMPLAN_OPENCL_TUNING_H
#define ARMPLAN_OPENCL_TUNING_H

#include "session.h"

/* Gives every launch its choice: the stored one, or else the default. */
void ap_load_tuning(ap_session *session);

/* Implements ap_tune. */
void ap_search_tuning(ap_session *session, double seconds, const char *path);

#endif
