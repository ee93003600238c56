/* A record is the raw tensors of one run: dense, little-endian, back to back, in plan.json's order.
 * A tensor with a bounded axis comes after its shape, an int32 for each axis, and has only the bytes of that shape. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "runner.h"

static size_t shape_bytes(const ap_tensor *tensor) {
    return tensor->varies ? (size_t)tensor->rank * sizeof(int32_t) : 0;
}

static size_t data_bytes(const ap_tensor *tensor, const int32_t *shape) {
    return tensor->varies ? ap_bytes_at(tensor, shape) : tensor->bytes;
}

static bool fits(const ap_tensor *tensor, const int32_t *shape) {
    for (int32_t axis = 0; tensor->varies && axis < tensor->rank; axis++)
        if (shape[axis] < 0 || shape[axis] > tensor->shape[axis]) return false;
    return true;
}

size_t input_bytes(void) {
    size_t bytes = 0;
    for (int32_t i = 0; i < armplan_plan.input_count; i++) bytes += armplan_plan.inputs[i].bytes;
    return bytes;
}

size_t record_capacity(void) {
    size_t bytes = input_bytes();
    for (int32_t i = 0; i < armplan_plan.input_count; i++) bytes += shape_bytes(&armplan_plan.inputs[i]);
    return bytes;
}

int open_inputs(const char *path) {
    int file = open(path, O_RDONLY | O_NONBLOCK);
    if (file < 0) fail_to_read(path);
    return file;
}

FILE *take_stdout(void) {
    FILE *file = fdopen(dup(STDOUT_FILENO), "wb");
    if (!file) fail_to_write("the standard output");
    dup2(STDERR_FILENO, STDOUT_FILENO);
    return file;
}

size_t read_fully(int file, void *data, size_t bytes) {
    size_t done = 0;
    while (done < bytes) {
        /* A FIFO that has had no writer yet would read as empty, but it is not ready. */
        int ready = poll(&(struct pollfd){.fd = file, .events = POLLIN}, 1, -1);
        ssize_t count = ready < 0 ? -1 : read(file, (uint8_t *)data + done, bytes - done);
        if (count > 0) done += (size_t)count;
        else if (count == 0) break;
        else if (errno != EAGAIN && errno != EINTR) return done;
    }
    errno = 0;
    return done;
}

static bool read_more(int file, uint8_t *record, size_t bytes, reading *progress) {
    size_t count = read_fully(file, record + progress->bytes, bytes);
    progress->bytes += count, progress->error = errno;
    if (count < bytes) progress->outcome = errno ? UNREADABLE : ENDED;
    return count == bytes;
}

reading read_record(int file, uint8_t *record) {
    reading progress = {.outcome = WHOLE};
    for (int32_t i = 0, shape[AP_MAX_RANK]; i < armplan_plan.input_count; i++) {
        const ap_tensor *tensor = &armplan_plan.inputs[i];
        const uint8_t *start = record + progress.bytes;
        if (!read_more(file, record, shape_bytes(tensor), &progress)) break;
        memcpy(shape, start, shape_bytes(tensor));
        if (!fits(tensor, shape)) return (reading){.outcome = MISSHAPEN, .bytes = progress.bytes};
        if (!read_more(file, record, data_bytes(tensor, shape), &progress)) break;
    }
    return progress;
}

ap_status fill_inputs(ap_model *model, const uint8_t *record) {
    for (int32_t i = 0, shape[AP_MAX_RANK]; i < armplan_plan.input_count; i++) {
        const ap_tensor *tensor = &armplan_plan.inputs[i];
        memcpy(shape, record, shape_bytes(tensor));
        ap_status status = tensor->varies ? ap_set_input_shape(model, i, shape) : AP_OK;
        if (status != AP_OK) return status;
        memcpy(ap_input(model, i), record + shape_bytes(tensor), data_bytes(tensor, shape));
        record += shape_bytes(tensor) + data_bytes(tensor, shape);
    }
    return AP_OK;
}

size_t output_record_bytes(const ap_model *model) {
    size_t bytes = 0;
    for (int32_t i = 0, shape[AP_MAX_RANK]; i < armplan_plan.output_count; i++)
        bytes += shape_bytes(&armplan_plan.outputs[i]) + ap_output_shape(model, i, shape);
    return bytes;
}

void write_record(FILE *file, const ap_model *model) {
    for (int32_t i = 0, shape[AP_MAX_RANK]; i < armplan_plan.output_count && !ferror(file); i++) {
        size_t bytes = ap_output_shape(model, i, shape);
        fwrite(shape, 1, shape_bytes(&armplan_plan.outputs[i]), file);
        fwrite(ap_output(model, i), 1, bytes, file);
    }
}
