// Slow or failing storage, for the files whose path holds FS_MATCH. Preload it; it sees open64, pread64, statx and flock.
//
// FS_OPEN_MS, FS_READ_MS  latency           FS_RATE     the share of reads that fail, with FS_ERRNO (EIO)
// FS_NTH                  that read fails   FS_HANG     reads from that one on never return
// FS_STAT_FAILS           so many of the first calls of statx fail
// FS_NOFLOCK              flock's errno     FS_STATS    print the counts at exit
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { DESCRIPTORS = 65536 };
static char matched[DESCRIPTORS];
static _Atomic long opens, reads, failures, reading, most_reading;

static double setting(const char *name) {
    const char *value = getenv(name);
    return value ? atof(value) : 0;
}

static void delay(const char *name) {
    if (setting(name)) usleep(setting(name) * 1000);
}

static double chance(unsigned long count) {
    count *= 0x9E3779B97F4A7C15ul, count ^= count >> 31, count *= 0xBF58476D1CE4E5B9ul, count ^= count >> 29;
    return (count >> 11) * 0x1p-53;
}

int open64(const char *path, int flags, ...) {
    static int (*_Atomic real)(const char *, int, ...);
    if (!real) real = dlsym(RTLD_NEXT, "open64");
    va_list rest;
    va_start(rest, flags);
    int mode = va_arg(rest, int), matches = getenv("FS_MATCH") && strstr(path, getenv("FS_MATCH"));
    va_end(rest);
    if (matches) opens++, delay("FS_OPEN_MS");
    int descriptor = real(path, flags, mode);
    if (descriptor >= 0 && descriptor < DESCRIPTORS) matched[descriptor] = matches;
    return descriptor;
}

ssize_t pread64(int descriptor, void *buffer, size_t size, off64_t offset) {
    static ssize_t (*_Atomic real)(int, void *, size_t, off64_t);
    if (!real) real = dlsym(RTLD_NEXT, "pread64");
    if (descriptor >= 0 && descriptor < DESCRIPTORS && matched[descriptor]) {
        long number = ++reads, at_once = ++reading;
        if (at_once > most_reading) most_reading = at_once;
        delay("FS_READ_MS");
        reading--;
        while (setting("FS_HANG") && number >= setting("FS_HANG")) sleep(1000);
        if (number == setting("FS_NTH") || chance(number) < setting("FS_RATE")) {
            failures++;
            errno = setting("FS_ERRNO") ? setting("FS_ERRNO") : EIO;
            return -1;
        }
    }
    return real(descriptor, buffer, size, offset);
}

int statx(int folder, const char *path, int flags, unsigned mask, struct statx *found) {
    static _Atomic long calls;
    // Rust first calls it with no path, to see whether there is such a call.
    const char *volatile given = path;
    if (given && getenv("FS_MATCH") && strstr(path, getenv("FS_MATCH")) && calls++ < setting("FS_STAT_FAILS")) {
        errno = ESTALE;
        return -1;
    }
    return syscall(SYS_statx, folder, path, flags, mask, found);
}

int flock(int descriptor, int operation) {
    int (*real)(int, int) = dlsym(RTLD_NEXT, "flock");
    if (!setting("FS_NOFLOCK")) return real(descriptor, operation);
    errno = setting("FS_NOFLOCK");
    return -1;
}

__attribute__((destructor)) static void report(void) {
    if (getenv("FS_STATS") && opens)
        fprintf(stderr, "faulty_disk: opens=%ld reads=%ld failed=%ld at_once=%ld\n", opens, reads, failures, most_reading);
}
