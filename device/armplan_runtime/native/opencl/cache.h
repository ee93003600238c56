/* Files that outlive a model: compiled programs and tunings, in a folder for each driver.
 * Each starts with a hash of the rest, so a truncated or damaged one is treated as missing. */
#ifndef ARMPLAN_OPENCL_CACHE_H
#define ARMPLAN_OPENCL_CACHE_H

#include "session.h"

#define AP_EMPTY_HASH 0xCBF29CE484222325u

uint64_t ap_hash(uint64_t hash, const void *data, size_t size);
uint64_t ap_hash_sources(uint64_t hash, const ap_opencl_layer *layer);

/* Sets the session's cache_folder, and makes it. It is left empty for a user with no home. */
void ap_find_cache(ap_session *session);

/* The path is empty if there is no cache. */
void ap_cache_path(const ap_session *session, uint64_t key, const char *suffix, char path[AP_PATH_BYTES]);

/* Returns memory that the caller frees, or NULL. */
void *ap_read_cached(const char *path, size_t *size);

/* The file appears whole or not at all. On failure, errno says why. */
bool ap_write_cached(const char *path, const void *data, size_t size);

/* Deletes the least recently used programs, of any device, beyond a fixed total size. Tunings are small, and stay. */
void ap_prune_cache(const ap_session *session);

#endif
