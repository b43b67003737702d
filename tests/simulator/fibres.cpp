// Runs a grid, a block at a time, with each thread as a fibre.
//
// A warp runs all the way to the block's next barrier before the next warp starts, and a lane all the way to its
// next shuffle. So a missing barrier reads stale memory, in one of the two orders that SIMULATOR_ORDER chooses.
#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "simulator.h"

// Saves the callee-saved registers and the stack pointer of x86-64, and resumes another stack.
extern "C" void switch_stack(void** from, void* to);
asm(R"(
    .text
    .type switch_stack, @function
switch_stack:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    pop %rax
    jmp *%rax
)");

namespace simulator {

Index threadIdx, blockIdx, blockDim, gridDim;

namespace {

// Not a multiple of the page size, so that the tops of the stacks do not share cache sets.
constexpr size_t STACK_BYTES = (64 << 10) + 320, MOST_THREADS = 1024;

enum class State { Ready, AtShuffle, AtBarrier, Done };

struct Fibre {
    void* stack;
    State state;
    float offered, received;
    int distance;
};

Fibre fibres[MOST_THREADS];
void* scheduler;
const Kernel* running;
const uint64_t* arguments;
float* shared_memory;

void pause(State state) {
    fibres[threadIdx.x].state = state;
    switch_stack(&fibres[threadIdx.x].stack, scheduler);
}

void thread_main() {
    running->run(arguments);
    pause(State::Done);
}

void start(unsigned thread) {
    static char* stacks = static_cast<char*>(mmap(nullptr, MOST_THREADS * STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    void** top = reinterpret_cast<void**>(stacks + (thread + 1) * STACK_BYTES);
    // Six registers, the entry point, and the slot of a return address that keeps the stack aligned.
    top[-1] = nullptr;
    top[-2] = reinterpret_cast<void*>(thread_main);
    fibres[thread] = Fibre{top - 8, State::Ready, 0, 0, 0};
}

unsigned in_order(unsigned step, unsigned count) {
    static const bool backwards = setting("SIMULATOR_ORDER") == "backwards";
    return backwards ? count - 1 - step : step;
}

long count(const Fibre* first, unsigned length, State state) {
    return std::count_if(first, first + length, [=](const Fibre& fibre) { return fibre.state == state; });
}

void run_warp(unsigned warp) {
    Fibre* lanes = fibres + 32 * warp;
    while (true) {
        for (unsigned step = 0; step < 32; ++step) {
            threadIdx = {32 * warp + in_order(step, 32), 0, 0};
            if (fibres[threadIdx.x].state == State::Ready) switch_stack(&scheduler, fibres[threadIdx.x].stack);
        }
        const long shuffling = count(lanes, 32, State::AtShuffle);
        if (shuffling == 0) return;
        if (shuffling < 32) fail(running->name + ": only part of a warp reached a shuffle");
        for (int lane = 0; lane < 32; ++lane) {
            lanes[lane].received = lanes[lane ^ lanes[lane].distance].offered;
            lanes[lane].state = State::Ready;
        }
    }
}

void run_block(unsigned threads) {
    for (unsigned thread = 0; thread < threads; ++thread) start(thread);
    while (true) {
        for (unsigned step = 0; step < threads / 32; ++step) run_warp(in_order(step, threads / 32));
        const long waiting = count(fibres, threads, State::AtBarrier);
        if (waiting == 0) return;
        if (waiting < threads) fail(running->name + ": only part of a block reached a barrier");
        for (unsigned thread = 0; thread < threads; ++thread) fibres[thread].state = State::Ready;
    }
}

}  // namespace

void block_barrier() { pause(State::AtBarrier); }

float shuffle_xor(unsigned mask, float value, int distance) {
    require(mask == 0xffffffffu && distance > 0 && distance < 32, "a shuffle must name the whole warp");
    fibres[threadIdx.x].offered = value;
    fibres[threadIdx.x].distance = distance;
    pause(State::AtShuffle);
    return fibres[threadIdx.x].received;
}

float* dynamic_shared() { return shared_memory; }

void run_grid(const Kernel& kernel, const uint64_t* cells, Index grid, unsigned threads, size_t shared_bytes) {
    running = &kernel, arguments = cells, gridDim = grid, blockDim = {threads, 1, 1};
    // Exactly as large as asked for, so that the sanitizer sees an overrun.
    shared_memory = shared_bytes ? static_cast<float*>(std::malloc(shared_bytes)) : nullptr;
    for (unsigned step = 0; step < grid.x * grid.y; ++step) {
        const unsigned block = in_order(step, grid.x * grid.y);
        blockIdx = {block % grid.x, block / grid.x, 0};
        if (shared_memory) std::memset(shared_memory, 0xff, shared_bytes);
        run_block(threads);
    }
    std::free(shared_memory);
}

}  // namespace simulator
