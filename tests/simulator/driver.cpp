// A stand-in for libcuda, at least as strict as the real one. Device memory is host memory.
// streams.cpp has the streams, events and graphs.
//
//   SIMULATOR_CAPABILITY  90 for sm_90          SIMULATOR_DRIVER  13000 for CUDA 13.0
//   SIMULATOR_MEMORY      the card's bytes      SIMULATOR_LOG     a file that gets a line for each event
//   SIMULATOR_REFUSE_LAUNCHES  graphs do not launch    SIMULATOR_FAULT  every wait reports a kernel's illegal address
//   SIMULATOR_BREAK_CAPTURES   so many captures are broken, as by another thread's cudaDeviceSynchronize
//   SIMULATOR_IDLE_WHEN_TIMED  kernels only move the clock while a timer runs
//   SIMULATOR_PLANTED          a library whose kernels take the place of those of the same names
//
// These are lists, with commas between, and apply to the kernels whose names hold one of the items:
//   SIMULATOR_SKIP    does nothing, or with SIMULATOR_SKIP_FROM only on a grid of at least so many blocks
//   SIMULATOR_CRASH   aborts          SIMULATOR_HANG     never ends        SIMULATOR_REFUSE  does not launch
//   SIMULATOR_SLOW    takes ten ticks instead of one                       SIMULATOR_FAULT_IN  ends the context
#include <cuda.h>
#include <dlfcn.h>
#include <elf.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <sstream>

#include "simulator.h"

using namespace simulator;

// Their header is not in NVIDIA's runtime wheel.
extern "C" CUresult cuProfilerStart(), cuProfilerStop();

struct CUctx_st {} the_context;
struct CUmod_st { std::string image; };

namespace {

bool started;
int retained;
thread_local int context_depth;
using Ranges = std::map<uintptr_t, size_t>;
Ranges allocations, pinned;
size_t allocated_bytes, uploaded_bytes;

long number(const char* name, const char* otherwise) { return std::stol(setting(name, otherwise)); }
long capability() { return number("SIMULATOR_CAPABILITY", "90"); }
size_t card_bytes() { return number("SIMULATOR_MEMORY", "8000000000"); }

bool named(const Kernel& kernel, const char* variable) {
    std::istringstream items(setting(variable));
    for (std::string item; std::getline(items, item, ',');) {
        if (kernel.name.find(item) != std::string::npos) return true;
    }
    return false;
}

int most_shared_bytes() { return (capability() == 90 || capability() == 100 ? 227 : capability() == 80 || capability() == 87 ? 163 : 99) << 10; }

bool computes(const Launch& launch) {
    const long blocks = long(launch.grid.x) * launch.grid.y * launch.grid.z;
    return !is_idle() && !(named(*launch.kernel, "SIMULATOR_SKIP") && blocks >= number("SIMULATOR_SKIP_FROM", "0"));
}

bool holds(const Ranges& ranges, const void* start, size_t bytes) {
    const uintptr_t address = reinterpret_cast<uintptr_t>(start);
    const auto after = ranges.upper_bound(address);
    return after != ranges.begin() && address + bytes <= std::prev(after)->first + std::prev(after)->second;
}

void run(Launch& launch, bool early) {
    const Kernel& kernel = *launch.kernel;
    for (size_t i = 0; i < launch.cells.size(); ++i) {
        const void* pointer = *reinterpret_cast<void**>(&launch.cells[i]);
        if (kernel.parameters[i].is_pointer && pointer && !holds(pinned, pointer, 1)) require_device_memory(pointer, 1);
    }
    std::ostringstream line;
    line << "run " << kernel.name << ' ' << launch.threads << ' ' << launch.grid.x << 'x' << launch.grid.y << 'x' << launch.grid.z;
    note(line.str() + (early ? " early" : ""));
    spend(named(kernel, "SIMULATOR_SLOW") ? 1e-2 : 1e-3);
    require(!named(kernel, "SIMULATOR_CRASH"), "crashing as asked");
    while (named(kernel, "SIMULATOR_HANG")) sleep(1);
    if (named(kernel, "SIMULATOR_FAULT_IN")) fault();
    if (computes(launch)) launch.run();
    if (uploaded_bytes > 0) note("upload " + std::to_string(uploaded_bytes)), uploaded_bytes = 0;
}

void* at(CUdeviceptr address, size_t bytes) {
    require_device_memory(reinterpret_cast<void*>(address), bytes);
    return reinterpret_cast<void*>(address);
}

CUresult load(CUmodule* module, const std::string& kind, std::string image) {
    return note("module " + kind), ++live_objects, *module = new CUmod_st{std::move(image)}, CUDA_SUCCESS;
}

}  // namespace

namespace simulator {

void fail(const std::string& message) {
    std::fprintf(stderr, "simulator: %s\n", message.c_str());
    std::abort();
}

std::map<std::string, Kernel>& kernels() {
    static std::map<std::string, Kernel> all;
    return all;
}

void require_context() { require(context_depth > 0 && retained > 0, "no context is current"); }

void require_device_memory(const void* start, size_t bytes) { require(holds(allocations, start, bytes), "a range is not inside a live allocation"); }

void count_if_pinned(const void* start, size_t bytes) { uploaded_bytes += holds(pinned, start, bytes) ? bytes : 0; }

void note(const std::string& event) {
    static FILE* log = std::fopen(setting("SIMULATOR_LOG").c_str(), "a");
    if (log) std::fprintf(log, "%s\n", event.c_str()), std::fflush(log);
}

int live_objects;

}  // namespace simulator

CUresult cuInit(unsigned) {
    const std::string planted = setting("SIMULATOR_PLANTED");
    if (!planted.empty() && !dlopen(planted.c_str(), RTLD_NOW)) fail(dlerror());
    return started = true, CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) { return *version = number("SIMULATOR_DRIVER", "13000"), CUDA_SUCCESS; }
CUresult cuGetErrorString(CUresult, const char** text) { return *text = "simulated error", CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int* count) { return *count = 1, started ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED; }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return *device = 7, ordinal == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE; }
CUresult cuDeviceGetName(char* name, int length, CUdevice) { return std::snprintf(name, length, "simulated card"), CUDA_SUCCESS; }
CUresult cuDeviceTotalMem(size_t* bytes, CUdevice) { return *bytes = card_bytes(), CUDA_SUCCESS; }

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
    if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) return *value = capability() / 10, CUDA_SUCCESS;
    if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) return *value = capability() % 10, CUDA_SUCCESS;
    if (attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) return *value = 132, CUDA_SUCCESS;
    if (attribute == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) return *value = most_shared_bytes(), CUDA_SUCCESS;
    fail("an attribute that is not simulated");
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
    require(device == 7, "an ordinal was used as a device");
    return ++retained, *context = &the_context, CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice) {
    require(--retained > 0 || (allocations.empty() && pinned.empty() && live_objects == 0), "memory or a handle has leaked");
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) { return ++context_depth, context == &the_context ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT; }
CUresult cuCtxPopCurrent(CUcontext*) { return require_context(), --context_depth, CUDA_SUCCESS; }
CUresult cuProfilerStart() { return finish_all(), note("profiler start"), CUDA_SUCCESS; }
CUresult cuProfilerStop() { return finish_all(), note("profiler stop"), CUDA_SUCCESS; }

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
    require_no_capture();
    note("allocate");
    void* memory;
    if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
    if (allocated_bytes + bytes > card_bytes() || posix_memalign(&memory, 256, bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
    // All ones is NaN in every floating-point type.
    *address = reinterpret_cast<CUdeviceptr>(std::memset(memory, 0xff, bytes));
    allocated_bytes += allocations[*address] = bytes;
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
    require_no_capture();
    finish_all();
    require(allocations.count(address), "freeing what is not allocated");
    allocated_bytes -= allocations.extract(address).mapped();
    return std::free(reinterpret_cast<void*>(address)), CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
    require(attribute == CU_POINTER_ATTRIBUTE_DEVICE_POINTER, "an attribute that is not simulated");
    if (!holds(allocations, reinterpret_cast<void*>(address), 1)) return CUDA_ERROR_INVALID_VALUE;
    return *static_cast<CUdeviceptr*>(value) = address, CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void** memory, size_t bytes, unsigned flags) {
    require_no_capture();
    require(flags == 0, "write-combined memory is slow to read");
    note("allocate pinned");
    *memory = std::memset(std::malloc(bytes), 0xff, bytes);
    return pinned[reinterpret_cast<uintptr_t>(*memory)] = bytes, CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void* memory) {
    require_no_capture();
    require(pinned.erase(reinterpret_cast<uintptr_t>(memory)), "freeing what is not pinned");
    return std::free(memory), CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t bytes, CUstream stream) {
    return enqueue(stream, [=] { std::memset(at(address, bytes), value, bytes); }), CUDA_SUCCESS;
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr target, CUdeviceptr source, size_t bytes, CUstream stream) {
    note("copy");
    return enqueue(stream, [=] { std::memcpy(at(target, bytes), at(source, bytes), bytes), spend(1e-3); }), CUDA_SUCCESS;
}

// Only pageable memory is copied by the driver, which is done with it on return. Kernels read and write pinned memory.
CUresult cuMemcpyHtoDAsync(CUdeviceptr target, const void* source, size_t bytes, CUstream stream) {
    require_no_capture();
    note("upload pageable");
    enqueue(stream, [=, staged = std::string(static_cast<const char*>(source), bytes)] { staged.copy(static_cast<char*>(at(target, bytes)), bytes); });
    return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoHAsync(void* target, CUdeviceptr source, size_t bytes, CUstream stream) {
    enqueue(stream, [=] { std::memcpy(target, at(source, bytes), bytes); });
    return note("download pageable"), cuStreamSynchronize(stream);
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
    require_no_capture();
    const char* bytes = static_cast<const char*>(image);
    if (std::strncmp(bytes, ELFMAG, SELFMAG) != 0) return load(module, "ptx", bytes);
    Elf64_Ehdr header;
    std::memcpy(&header, image, sizeof header);
    // CUDA 13 moved the architecture up by one byte.
    const long target = header.e_flags >> (header.e_ident[EI_ABIVERSION] >= 8 ? 8 : 0) & 0xff;
    const bool is_for_another_jetson = target == 87 && capability() != 87;
    if (target / 10 != capability() / 10 || target > capability() || is_for_another_jetson) return CUDA_ERROR_NO_BINARY_FOR_GPU;
    return load(module, "sm_" + std::to_string(target), std::string(bytes, header.e_shoff));
}

CUresult cuModuleUnload(CUmodule module) { return require_context(), delete module, --live_objects, CUDA_SUCCESS; }

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* symbol) {
    require_no_capture();
    if (module->image.find(symbol) == std::string::npos || !kernels().count(symbol)) return CUDA_ERROR_NOT_FOUND;
    return *function = reinterpret_cast<CUfunction>(&kernels()[symbol]), CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES || value > most_shared_bytes()) return CUDA_ERROR_INVALID_VALUE;
    return reinterpret_cast<Kernel*>(function)->most_shared_bytes = value, CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** parameters, void** extra) {
    const Index grid{config->gridDimX, config->gridDimY, config->gridDimZ};
    const unsigned threads = config->blockDimX, shared_bytes = config->sharedMemBytes;
    const Kernel* kernel = reinterpret_cast<Kernel*>(function);
    require(config->blockDimY == 1 && config->blockDimZ == 1 && threads % 32 == 0 && !extra, "a launch shape that is not simulated");
    require(shared_bytes % 16 == 0, "the compiler widens reads of shared memory to 16 bytes, so its size must be a multiple of that");
    if (grid.x == 0 || grid.x >> 31 || grid.y == 0 || grid.y > 65535 || grid.z == 0 || grid.z > 65535) return CUDA_ERROR_INVALID_VALUE;
    if (threads == 0 || threads > 1024 || shared_bytes > kernel->most_shared_bytes) return CUDA_ERROR_INVALID_VALUE;
    if (named(*kernel, "SIMULATOR_REFUSE")) return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
    if (is_broken(config->hStream)) return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    const bool early = config->numAttrs > 0;
    require(!early || capability() >= 90, "only sm_90 and later start a kernel early");

    const auto launch = std::make_shared<Launch>(Launch{kernel, std::vector<Cell>(kernel->parameters.size()), grid, threads, shared_bytes, nullptr});
    for (size_t i = 0; i < launch->cells.size(); ++i) std::memcpy(&launch->cells[i], parameters[i], kernel->parameters[i].bytes);
    Work work{[=] { run(*launch, early); }, nullptr, true};
    if (early) work.run_ahead = [=] { return computes(*launch) && launch->run_ahead(); };
    return note("launch"), enqueue(config->hStream, std::move(work)), CUDA_SUCCESS;
}
