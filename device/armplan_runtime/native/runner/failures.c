#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "runner.h"

void fail(int status, const char *format, ...) {
    va_list values;
    va_start(values, format);
    vfprintf(stderr, format, values);
    va_end(values);
    fputc('\n', stderr);
    exit(status);
}

void fail_to_read(const char *path) { fail(WRONG_USAGE, "cannot read %s: %s", path, strerror(errno)); }

void fail_to_write(const char *path) { fail(FAILED, "cannot write %s: %s", path, strerror(errno)); }

void require(ap_status status) {
    if (status != AP_OK) fail(refusal_of(status) ? WRONG_USAGE : FAILED, "%s", ap_status_text(status));
}

void *allocate(size_t count, size_t size) {
    void *memory = calloc(count + 1, size);
    if (!memory) require(AP_OUT_OF_MEMORY);
    return memory;
}
