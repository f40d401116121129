// Preloaded into the command, this aborts at what Windows would refuse: to replace, rename or remove
// a file that is mapped, to rename or remove a folder with anything open in it, and to lock a file
// that is open only for appending.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static void refuse(const char *path, const char *state) {
    fprintf(stderr, "as on Windows, %s is %s\n", path, state);
    abort();
}

static int is_within(const char *inner, const char *outer) {
    size_t length = strlen(outer);
    return strncmp(inner, outer, length) == 0 && strchr("/\n", inner[length]);
}

static void check_unused(const char *path) {
    char whole[PATH_MAX], line[2 * PATH_MAX], link[32];
    struct stat status;
    if (!realpath(path, whole) || stat(whole, &status) != 0) return;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps)) {
        if (strchr(line, '/') && is_within(strchr(line, '/'), whole)) refuse(path, "mapped");
    }
    fclose(maps);
    for (int file = 0; S_ISDIR(status.st_mode) && file < 256; file++) {
        snprintf(link, sizeof link, "/proc/self/fd/%d", file);
        ssize_t length = readlink(link, line, sizeof line - 1);
        line[length < 0 ? 0 : length] = 0;
        if (is_within(line, whole)) refuse(path, "open");
    }
}

#define NEXT(name) ((int (*)())dlsym(RTLD_NEXT, #name))

int rename(const char *from, const char *to) {
    check_unused(from);
    check_unused(to);
    return NEXT(rename)(from, to);
}

int unlink(const char *path) { return check_unused(path), NEXT(unlink)(path); }

int rmdir(const char *path) { return check_unused(path), NEXT(rmdir)(path); }

int flock(int file, int how) {
    int flags = fcntl(file, F_GETFL);
    if ((flags & O_ACCMODE) == O_WRONLY && flags & O_APPEND) refuse("a lock", "only for appending");
    return NEXT(flock)(file, how);
}
