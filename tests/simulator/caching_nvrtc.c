// A stand-in for an NVRTC whose cache always hits. It has no log unless it is told not to use that cache.
// REAL is the path of the real library, which does the work.
#include <dlfcn.h>
#include <stddef.h>
#include <string.h>

static int is_cached;

static int forward(const char *name, const void *a, const void *b, const void *c, const void *d, const void *e, const void *f) {
    int (*function)(const void *, const void *, const void *, const void *, const void *, const void *) = dlsym(dlopen(REAL, RTLD_NOW), name);
    return function(a, b, c, d, e, f);
}

// No function of NVRTC's that we call has more than six arguments, and all of them go in registers.
#define FORWARD(name) int name(void *a, void *b, void *c, void *d, void *e, void *f) { return forward(#name, a, b, c, d, e, f); }
FORWARD(nvrtcVersion) FORWARD(nvrtcCreateProgram) FORWARD(nvrtcDestroyProgram) FORWARD(nvrtcGetProgramLog)
FORWARD(nvrtcGetCUBIN) FORWARD(nvrtcGetCUBINSize) FORWARD(nvrtcGetPTX) FORWARD(nvrtcGetPTXSize)

int nvrtcCompileProgram(void *program, int count, const char *const *options) {
    is_cached = 1;
    for (int i = 0; i < count; ++i) is_cached &= strcmp(options[i], "--no-cache") != 0;
    return forward("nvrtcCompileProgram", program, (void *)(size_t)count, options, 0, 0, 0);
}

int nvrtcGetProgramLogSize(void *program, size_t *size) {
    return is_cached ? *size = 0 : forward("nvrtcGetProgramLogSize", program, size, 0, 0, 0, 0);
}
