/* Serves files and commands over the console that started it. It is typed in, so it is small and has no C library.
 *
 * A frame is '#', a message, its CRC-32, and '#'. Within it, '}' and the next byte stand for that byte ^ 0x40.
 * Each sound request gets one ANSWER with the same id, in order. Every request may safely be repeated.
 *
 *   kind      number    data      the answer's number, or -errno
 *   PING                          0
 *   CREATE    size      path      the size that the file had; it keeps its contents up to the new size
 *   OPEN                path      the file's size
 *   WRITE     offset    bytes     0
 *   READ      offset              0, with up to BLOCK bytes as data
 *   CHECKSUM  offset              0, with the CRC-32 of up to SPAN bytes as data
 *   START     job       command   0; ends the job before, if that still runs
 *   STATUS                        the job's wait status, or RUNNING after a short wait
 *
 * Three presses of Enter or Ctrl-C, or IDLE_SECONDS of silence, give the console back as it was.
 */
#include <asm/ioctls.h>
#include <asm/signal.h>
#include <asm/termbits.h>
#include <asm/unistd.h>
#include <linux/fcntl.h>
#include <linux/wait.h>
#include <stdint.h>

enum { PING, CREATE, OPEN, WRITE, READ, CHECKSUM, START, STATUS, ANSWER };
enum { BLOCK = 512, SPAN = 16 * BLOCK, RUNNING = 1 << 16, IDLE_SECONDS = 20, PRESSES_TO_QUIT = 3 };
enum { EDGE = '#', ESCAPE = '}', FLIP = 0x40, CTRL_C = 3, XON = 17, XOFF = 19 };
enum { HEADER_BYTES = 8, CRC_BYTES = 4, FROM_START = 0, FROM_END = 2, NAPS = 10, NAP_NANOSECONDS = 20000000 };

static struct {
    uint16_t kind, id;
    int32_t number;
    uint8_t data[SPAN];
} message;

static uint8_t *const message_bytes = (uint8_t *)&message;
static char **environment;
static long file = -1, child;
static int job, job_status;

static long call(long number, long a, long b, long c, long d) {
#if defined(__aarch64__)
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b;
    register long x2 __asm__("x2") = c, x3 __asm__("x3") = d;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3) : "memory");
    return x0;
#elif defined(__arm__)
    register long r7 __asm__("r7") = number, r0 __asm__("r0") = a, r1 __asm__("r1") = b;
    register long r2 __asm__("r2") = c, r3 __asm__("r3") = d;
    __asm__ volatile("svc 0" : "+r"(r0) : "r"(r7), "r"(r1), "r"(r2), "r"(r3) : "memory");
    return r0;
#else
    register long r10 __asm__("r10") = d;
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c), "r"(r10) : "rcx", "r11", "memory");
    return number;
#endif
}

static long write_all(long to, const uint8_t *bytes, long count) {
    for (long done; count; bytes += done, count -= done)
        if ((done = call(__NR_write, to, (long)bytes, count, 0)) < 0) return done;
    return 0;
}

static uint32_t crc32(const uint8_t *bytes, long count) {
    uint32_t crc = ~0u;
    while (count--) {
        crc ^= *bytes++;
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
    }
    return ~crc;
}

static void store(uint8_t *place, uint32_t word) {
    for (int byte = 0; byte < 4; byte++) place[byte] = (uint8_t)(word >> 8 * byte);
}

static void answer(long number, long data_bytes) {
    static uint8_t frame[2 * (HEADER_BYTES + BLOCK + CRC_BYTES + 1)];
    long count = HEADER_BYTES + data_bytes, length = 0;
    message.kind = ANSWER;
    message.number = (int32_t)number;
    store(message_bytes + count, crc32(message_bytes, count));
    frame[length++] = EDGE;
    for (long at = 0; at < count + CRC_BYTES; at++) {
        uint8_t byte = message_bytes[at];
        if (byte == EDGE || byte == ESCAPE || byte == XON || byte == XOFF) frame[length++] = ESCAPE, byte ^= FLIP;
        frame[length++] = byte;
    }
    frame[length++] = EDGE;
    write_all(1, frame, length);
}

static long open_file(long flags) {
    call(__NR_close, file, 0, 0, 0);
    file = call(__NR_openat, AT_FDCWD, (long)message.data, flags | O_CLOEXEC, 0600);
    return file < 0 ? file : call(__NR_lseek, file, 0, FROM_END, 0);
}

static void end_job(void) {
    if (child <= 0) return;
    call(__NR_kill, child, SIGKILL, 0, 0);
    call(__NR_kill, -child, SIGKILL, 0, 0);
    call(__NR_wait4, child, 0, 0, 0);
}

static long start_job(void) {
    if (message.number != job) {
        end_job();
        job = message.number;
        job_status = RUNNING;
        child = call(__NR_clone, SIGCHLD, 0, 0, 0);
        if (!child) {
            const char *words[] = {"sh", "-c", (char *)message.data, 0};
            call(__NR_setsid, 0, 0, 0, 0);
            call(__NR_execve, (long)"/bin/sh", (long)words, (long)environment, 0);
            call(__NR_exit, 127, 0, 0, 0);
        }
    }
    return child < 0 ? child : 0;
}

static long await_job(void) {
    static const long nap[] = {0, NAP_NANOSECONDS};
    for (int naps = 0; child > 0 && naps < NAPS; naps++) {
        if (call(__NR_wait4, child, (long)&job_status, WNOHANG, 0) > 0) child = 0;
        else call(__NR_nanosleep, (long)nap, 0, 0, 0);
    }
    return job_status;
}

static void serve(long data_bytes) {
    long result = 0, answer_bytes = 0;
    message.data[data_bytes] = 0;
    if (message.kind == CREATE) {
        result = open_file(O_RDWR | O_CREAT);
        call(__NR_ftruncate, file, message.number, 0, 0);
    } else if (message.kind == OPEN) {
        result = open_file(O_RDONLY);
    } else if (message.kind == START) {
        result = start_job();
    } else if (message.kind == STATUS) {
        result = await_job();
    } else if (message.kind != PING) {
        call(__NR_lseek, file, message.number, FROM_START, 0);
        result = message.kind == WRITE
                     ? write_all(file, message.data, data_bytes)
                     : call(__NR_read, file, (long)message.data, message.kind == READ ? BLOCK : SPAN, 0);
        if (result > 0) answer_bytes = result, result = 0;
        if (message.kind == CHECKSUM) store(message.data, crc32(message.data, answer_bytes)), answer_bytes = CRC_BYTES;
    }
    answer(result, answer_bytes);
}

/* The CRC-32 of any message followed by its own is this constant. */
static int is_sound(long length) {
    return length >= HEADER_BYTES + CRC_BYTES && crc32(message_bytes, length) == 0x2144df1c && message.kind < ANSWER;
}

static void listen(void) {
    static uint8_t heard[BLOCK];
    long count, length = 0, presses = 0, flip = 0;
    while ((count = call(__NR_read, 0, (long)heard, sizeof heard, 0)) > 0) {
        for (long at = 0; at < count; at++) {
            uint8_t byte = heard[at];
            if (byte == EDGE) {
                if (is_sound(length)) serve(length - HEADER_BYTES - CRC_BYTES), presses = 0;
                length = 0;
            } else if (byte == CTRL_C || byte == '\r') {
                if (++presses == PRESSES_TO_QUIT) return;
            } else if (byte != ESCAPE && length < SPAN) {
                message_bytes[length++] = (uint8_t)(byte ^ flip);
            }
            flip = byte == ESCAPE ? FLIP : 0;
        }
    }
}

__attribute__((used)) static void start(long *stack) {
    static struct termios before, raw;
    environment = (char **)stack + stack[0] + 2;
    call(__NR_ioctl, 0, TCGETS, (long)&before, 0);
    raw.c_cflag = before.c_cflag;
    raw.c_cc[VTIME] = 10 * IDLE_SECONDS;
    call(__NR_ioctl, 0, TCSETS, (long)&raw, 0);
    answer(0, 0);
    listen();
    end_job();
    call(__NR_ioctl, 0, TCSETSF, (long)&before, 0);
    call(__NR_exit, 0, 0, 0, 0);
}

#if defined(__aarch64__)
__asm__(".text\n.global _start\n_start: mov x0, sp\nbl start");
#elif defined(__arm__)
__asm__(".text\n.global _start\n.type _start, %function\n_start: mov r0, sp\nbl start");
#else
__asm__(".text\n.global _start\n_start: mov %rsp, %rdi\ncall start");
#endif
