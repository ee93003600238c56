/* Makes a step's kernel ready to start, and starts it. */
#ifndef ARMPLAN_OPENCL_LAUNCH_H
#define ARMPLAN_OPENCL_LAUNCH_H

#include "session.h"

/* Builds the program for the launch's choice unless it has one, binds the operands, and shapes the work groups. */
bool ap_prepare(ap_session *session, const ap_step *step, ap_launch *launch);

/* Prepares an empty launch in the same way, reusing the choice and the program of one that is ready. */
bool ap_prepare_like(ap_session *session, const ap_step *step, ap_launch *launch, const ap_launch *ready);

/* Recomputes the work sizes. Call it after changing the choice's work group. */
bool ap_shape_groups(ap_session *session, const ap_step *step, ap_launch *launch);

/* Queues the kernel, and stores its event in the launch unless it has already failed. Returns OpenCL's error. */
int32_t ap_start(ap_session *session, const ap_step *step, ap_launch *launch, bool timed);

/* Call once the queue has finished. Releases the event, keeps the GPU's time if `timed`, and returns success. */
bool ap_conclude(ap_session *session, const ap_step *step, ap_launch *launch, bool timed);

void ap_release(ap_session *session, ap_launch *launch);

/* The first of the plan's steps that has the same program. */
const ap_step *ap_first_like(const ap_plan *plan, const ap_step *step);

#endif
