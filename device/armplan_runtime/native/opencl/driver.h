/* Finds the OpenCL library and a device while the program runs. */
#ifndef ARMPLAN_OPENCL_DRIVER_H
#define ARMPLAN_OPENCL_DRIVER_H

#include "session.h"

/* Takes the first GPU of any library or, if there is none, the first device of another kind. Opens its queues. */
bool ap_connect(ap_session *session);
/* The queue for a run. That for a timed one has timestamps if the device offers them. */
cl_command_queue ap_queue(ap_session *session, bool timed);

void ap_disconnect(ap_session *session);

/* Whether the driver was opened before a fork. Its threads are then gone, and any call may wait for ever. */
bool ap_is_forked(void);
bool ap_require_unforked(ap_session *session);

#endif
