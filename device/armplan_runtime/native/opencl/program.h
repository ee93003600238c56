/* Compiles a step's program for the device, or finds it in the cache. */
#ifndef ARMPLAN_OPENCL_PROGRAM_H
#define ARMPLAN_OPENCL_PROGRAM_H

#include "session.h"

/* Returns NULL if it does not build. */
cl_program ap_program(ap_session *session, const ap_step *step, int32_t blocking);

#endif
