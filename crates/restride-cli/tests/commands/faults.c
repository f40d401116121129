// Preloaded into the command, this disturbs one of its calls that change a file.
//
// FAULT_STEP is the number of that call, from 0. FAULT_SIGNAL is the signal that the process gets
// just before it, or 0 to have the call fail instead.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

// A shell's background jobs ignore Ctrl-C, and the command would inherit that.
__attribute__((constructor)) static void take_interrupts(void) { signal(SIGINT, SIG_DFL); }

static int fails(const char *call) {
    static atomic_int steps;
    if (atomic_fetch_add(&steps, 1) != atoi(getenv("FAULT_STEP"))) return 0;
    fprintf(stderr, "fault in %s\n", call);
    int signal = atoi(getenv("FAULT_SIGNAL"));
    if (signal == 0) {
        errno = EIO;
        return 1;
    }
    kill(getpid(), signal);
    // Another thread handles the signal, and gets time to do so before this call.
    usleep(5000);
    return 0;
}

static int is_file(int descriptor) {
    struct stat status;
    return fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode);
}

#define STEP(type, name, counts, parameters, arguments)                                            \
    type name parameters {                                                                         \
        if ((counts) && fails(#name)) return -1;                                                   \
        return ((type(*) parameters)dlsym(RTLD_NEXT, #name))arguments;                             \
    }

typedef const char *Path;
STEP(int, mkdir, 1, (Path path, mode_t mode), (path, mode))
STEP(int, rmdir, 1, (Path path), (path))
STEP(int, rename, 1, (Path from, Path to), (from, to))
STEP(int, linkat, 1, (int a, Path from, int b, Path to, int flags), (a, from, b, to, flags))
STEP(int, unlink, 1, (Path path), (path))
STEP(int, unlinkat, 1, (int folder, Path path, int flags), (folder, path, flags))
STEP(int, chmod, 1, (Path path, mode_t mode), (path, mode))
STEP(int, flock, 1, (int file, int how), (file, how))
STEP(int, ftruncate64, 1, (int file, off64_t length), (file, length))
STEP(int, fsync, 1, (int file), (file))
STEP(int, msync, 1, (void *start, size_t length, int flags), (start, length, flags))
STEP(ssize_t, write, is_file(file), (int file, const void *bytes, size_t count), (file, bytes, count))

int open64(Path path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    mode_t mode = flags & O_CREAT ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    if (flags & O_CREAT && fails("open64")) return -1;
    return ((int (*)(Path, int, ...))dlsym(RTLD_NEXT, "open64"))(path, flags, mode);
}
