#define _GNU_SOURCE
#include "cache.h"

#include <errno.h>
#include <glob.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_PROGRAM_BYTES = 64 << 20 };

/* FNV-1a. */
uint64_t ap_hash(uint64_t hash, const void *data, size_t size) {
    for (const uint8_t *byte = data; size--; byte++) hash = (hash ^ *byte) * 0x100000001B3u;
    return hash;
}

static uint64_t hash_text(uint64_t hash, const char *text) { return ap_hash(hash, text, strlen(text) + 1); }

uint64_t ap_hash_sources(uint64_t hash, const ap_opencl_layer *layer) {
    for (int32_t i = 0; i < layer->source_count; i++) hash = hash_text(hash, layer->sources[i]);
    return hash;
}

void ap_find_cache(ap_session *session) {
    const char *chosen = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    const char *root = chosen && *chosen ? chosen : home;
    if (!root || !*root || strlen(root) > AP_PATH_BYTES - 128) return;
    char *folder = session->cache_folder;
    snprintf(folder, AP_PATH_BYTES, "%s%s/armplan/opencl/%016" PRIx64 "/", root, root == home ? "/.cache" : "",
             hash_text(hash_text(AP_EMPTY_HASH, session->name), session->driver));
    for (char *slash = folder; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = 0;
        mkdir(folder, 0777);
    }
}

void ap_cache_path(const ap_session *session, uint64_t key, const char *suffix, char path[AP_PATH_BYTES]) {
    *path = 0;
    if (*session->cache_folder)
        snprintf(path, AP_PATH_BYTES, "%.4032s%016" PRIx64 ".%s", session->cache_folder, key, suffix);
}

void *ap_read_cached(const char *path, size_t *size) {
    FILE *file = fopen(path, "rbe");
    if (!file) return NULL;
    struct stat about;
    uint64_t hash;
    bool has_hash =
        !fstat(fileno(file), &about) && about.st_size > (off_t)sizeof hash && fread(&hash, sizeof hash, 1, file);
    void *data = has_hash ? malloc(*size = (size_t)about.st_size - sizeof hash) : NULL;
    bool whole = data && fread(data, *size, 1, file) && hash == ap_hash(AP_EMPTY_HASH, data, *size);
    futimens(fileno(file), NULL); /* Pruning goes by this time. */
    fclose(file);
    if (!whole) free(data);
    return whole ? data : NULL;
}

bool ap_write_cached(const char *path, const void *data, size_t size) {
    char partial[AP_PATH_BYTES + 8];
    snprintf(partial, sizeof partial, "%s.XXXXXX", path);
    errno = ENOENT;
    int file = *path ? mkstemp(partial) : -1;
    if (file < 0) return false;
    uint64_t hash = ap_hash(AP_EMPTY_HASH, data, size);
    errno = ENOSPC; /* A short write does not set errno. */
    bool written = write(file, &hash, sizeof hash) == sizeof hash && write(file, data, size) == (ssize_t)size;
    if (!close(file) && written && !rename(partial, path)) return true;
    unlink(partial);
    return false;
}

typedef struct {
    const char *path;
    time_t used;
    off_t bytes;
} cached_file;

static int newest_first(const void *a, const void *b) {
    const time_t first = ((const cached_file *)a)->used, second = ((const cached_file *)b)->used;
    return (first < second) - (first > second);
}

void ap_prune_cache(const ap_session *session) {
    if (!*session->cache_folder) return;
    char pattern[2 * AP_PATH_BYTES + 32], *end = pattern;
    for (const char *letter = session->cache_folder; *letter; *end++ = *letter++)
        if (strchr("*?[\\", *letter)) *end++ = '\\';
    strcpy(end, "../*/*.program");
    glob_t found;
    if (glob(pattern, GLOB_NOSORT, NULL, &found)) return;
    cached_file *files = calloc(found.gl_pathc, sizeof *files);
    size_t count = 0;
    struct stat about;
    for (size_t i = 0; files && i < found.gl_pathc; i++)
        if (!stat(found.gl_pathv[i], &about))
            files[count++] = (cached_file){found.gl_pathv[i], about.st_mtime, about.st_size};
    if (count) qsort(files, count, sizeof *files, newest_first);
    off_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if ((kept += files[i].bytes) > MOST_PROGRAM_BYTES) unlink(files[i].path);
    free(files);
    globfree(&found);
}
