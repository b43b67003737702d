// What the stand-ins for the driver and for cuDNN share.
#pragma once
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace simulator {

// A rule that the real library would enforce, or that it would break on, has been broken.
[[noreturn]] void fail(const std::string& message);

inline void require(bool condition, const char* message) {
    if (!condition) fail(message);
}

// Tests steer the simulated machine through variables named SIMULATOR_*.
inline std::string setting(const char* name, const char* otherwise = "") {
    const char* value = std::getenv(name);
    return value ? value : otherwise;
}

inline uint16_t to_bf16(float value) {
    const uint32_t bits = __builtin_bit_cast(uint32_t, value);
    return value != value ? 0x7fff : uint16_t((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

inline uint16_t to_f16(float value) { return __builtin_bit_cast(uint16_t, _Float16(value)); }
inline float from_f16(uint16_t bits) { return __builtin_bit_cast(_Float16, bits); }

struct Parameter {
    size_t bytes;
    bool is_pointer;
};

struct Kernel {
    std::string name;
    std::vector<Parameter> parameters;
    // Runs one thread. Each argument is in the low bytes of its cell.
    std::function<void(const uint64_t*)> run;
    size_t most_shared_bytes = 48 << 10;
};

// By mangled name.
std::map<std::string, Kernel>& kernels();

struct Index {
    unsigned x, y, z;
};
extern Index threadIdx, blockIdx, blockDim, gridDim;

void run_grid(const Kernel& kernel, const uint64_t* cells, Index grid, unsigned threads, size_t shared_bytes);
void block_barrier();
float shuffle_xor(unsigned mask, float value, int distance);
float* dynamic_shared();

void require_context();
void require_device_memory(const void* start, size_t bytes);
void require_no_capture();
// Queues the work, which runs only when something waits for it; or adds it to the graph that is being captured.
void enqueue(void* stream, std::function<void()> work);
bool is_capturing(void* stream);
// Every stream runs to its end.
void finish_all();
// Moves the made-up clock that events read. It exists to test what uses timers; it measures nothing.
void spend(double milliseconds);
// A line in the file that SIMULATOR_LOG names.
void note(const std::string& event);
// Counts the handles that are alive, to report leaks.
extern int live_objects;

}  // namespace simulator
