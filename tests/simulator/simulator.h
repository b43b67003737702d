// What the stand-ins for the driver and for cuDNN share.
#pragma once
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "device.h"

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

struct Parameter {
    size_t bytes;
    bool is_pointer;
};

// One argument, in its first bytes.
struct alignas(64) Cell { char bytes[192]; };

struct Kernel {
    std::string name;
    std::vector<Parameter> parameters;
    // Runs one thread.
    std::function<void(const Cell*)> run;
    size_t most_shared_bytes = 48 << 10;
};

// By mangled name.
std::map<std::string, Kernel>& kernels();

struct Block;

// One launch of a kernel.
struct Launch {
    const Kernel* kernel;
    std::vector<Cell> cells;
    Index grid;
    unsigned threads;
    size_t shared_bytes;
    // Its first block, if that has run ahead to its wait.
    std::shared_ptr<Block> ahead;

    // Runs the first block up to its wait, and says whether it has let the next kernel start by then.
    bool run_ahead();
    void run();
};

struct Work {
    std::function<void()> run;
    // Only a kernel that may start early has this, which is its Launch::run_ahead.
    std::function<bool()> run_ahead = nullptr;
    bool is_kernel = false;
};

void require_context();
void require_device_memory(const void* start, size_t bytes);
// Counts what the running kernel reads across the bus, which the log then gives as an upload.
void count_if_pinned(const void* start, size_t bytes);
void require_no_capture();
// Queues the work, which runs only when something waits for it; or adds it to the graph that is being captured.
void enqueue(void* stream, Work work);
inline void enqueue(void* stream, std::function<void()> run) { enqueue(stream, Work{std::move(run)}); }
bool is_capturing(void* stream);
// Whether another thread has broken the stream's capture.
bool is_broken(void* stream);
// Whether kernels only move the clock for now, which SIMULATOR_IDLE_WHEN_TIMED asks for while a timer runs.
bool is_idle();
// From now on every wait reports an illegal address.
void fault();
// Every stream runs to its end.
void finish_all();
// Moves the made-up clock that events read. It exists to test what uses timers; it measures nothing.
void spend(double milliseconds);
// A line in the file that SIMULATOR_LOG names.
void note(const std::string& event);
// Counts the handles that are alive, to report leaks.
extern int live_objects;

}  // namespace simulator
