// Runs a grid, a block at a time, with each thread as a fibre.
//
// A warp runs all the way to the block's next barrier before the next warp starts, and a lane all the way to the next
// thing that its warp does together. So a missing barrier reads stale memory, in one of the two orders that
// SIMULATOR_ORDER chooses. A copy lands only when no thread can go on without it.
#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "block.h"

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
Block* block;

namespace {

// Not a multiple of the page size, so that the tops of the stacks do not share cache sets.
constexpr size_t STACK_BYTES = (64 << 10) + 320, MOST_THREADS = 1024;
// A card promises dynamic shared memory an alignment of only 16 bytes.
constexpr unsigned SHARED_START = 1024 + 16;

void* scheduler;
std::vector<char*> spare_stacks;

void thread_main() {
    block->launch.kernel->run(block->launch.cells.data());
    if (!this_fibre().products.empty()) block->fail("a thread ended without waiting for its products");
    pause(State::Done);
}

unsigned in_order(unsigned step, unsigned count) {
    static const bool backwards = setting("SIMULATOR_ORDER") == "backwards";
    return backwards ? count - 1 - step : step;
}

struct Shuffle {
    uint32_t offered, received;
    unsigned lane;
};

void exchange(Fibre* lanes) {
    for (int lane = 0; lane < 32; ++lane) {
        Shuffle& own = *static_cast<Shuffle*>(lanes[lane].operands);
        own.received = static_cast<Shuffle*>(lanes[own.lane].operands)->offered;
    }
}

}  // namespace

Block::Block(const Launch& launch) : launch(launch), fibres(launch.threads) {
    if (spare_stacks.empty()) {
        void* memory = mmap(nullptr, MOST_THREADS * STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        spare_stacks.push_back(static_cast<char*>(memory));
    }
    stacks = spare_stacks.back();
    spare_stacks.pop_back();
    shared = launch.shared_bytes ? static_cast<char*>(std::malloc(launch.shared_bytes)) : nullptr;
}

Block::~Block() {
    spare_stacks.push_back(stacks);
    std::free(shared);
}

void Block::start(unsigned step) {
    const Index grid = launch.grid;
    const unsigned number = in_order(step, grid.x * grid.y * grid.z);
    index = {number % grid.x, number / grid.x % grid.y, number / grid.x / grid.y};
    if (shared) std::memset(shared, 0xff, launch.shared_bytes);
    barriers.clear();
    for (unsigned thread = 0; thread < launch.threads; ++thread) {
        void** top = reinterpret_cast<void**>(stacks + (thread + 1) * STACK_BYTES);
        // Six registers, the entry point, and the slot of a return address that keeps the stack aligned.
        top[-1] = nullptr;
        top[-2] = reinterpret_cast<void*>(thread_main);
        fibres[thread].stack = top - 8;
        fibres[thread].state = State::Ready;
        fibres[thread].has_begun_products = false;
    }
}

long Block::count(State state, unsigned first, unsigned length) const {
    const auto begin = fibres.begin() + first;
    return std::count_if(begin, begin + std::min(length, launch.threads), [=](const Fibre& fibre) { return fibre.state == state; });
}

void Block::run_warp(unsigned warp) {
    Fibre* lanes = &fibres[32 * warp];
    while (true) {
        for (unsigned step = 0; step < 32; ++step) {
            threadIdx = {32 * warp + in_order(step, 32), 0, 0};
            if (fibres[threadIdx.x].state == State::Ready) switch_stack(&scheduler, fibres[threadIdx.x].stack);
        }
        if (count(State::WithWarp, 32 * warp, 32) < 32) return;
        for (int lane = 0; lane < 32; ++lane) {
            if (lanes[lane].together != lanes[0].together) fail("the lanes of a warp reached different instructions");
            lanes[lane].state = State::Ready;
        }
        lanes[0].together(lanes);
    }
}

void Block::run() {
    block = this, blockIdx = index, gridDim = launch.grid, blockDim = {launch.threads, 1, 1};
    const auto release = [&](State state) {
        for (Fibre& fibre : fibres) if (fibre.state == state) fibre.state = State::Ready;
    };
    release(State::AtWait);
    while (true) {
        for (unsigned step = 0; step < launch.threads / 32; ++step) run_warp(in_order(step, launch.threads / 32));
        if (count(State::Done) == launch.threads) break;
        if (count(State::AtBarrier) == launch.threads) release(State::AtBarrier);
        else if (wake_for_phases() || land_a_copy()) continue;
        else if (count(State::AtWait) > 0) return;
        else if (count(State::AtPhase) > 0) fail("a wait for an mbarrier can never end");
        else if (count(State::WithWarp) > 0) fail("only part of a warp reached a shuffle or a product");
        else fail("only part of a block reached a barrier");
    }
    for (const auto& [address, barrier] : barriers) if (!barrier.copies.empty()) fail("the block ended while a copy was on its way");
}

char* Block::at(unsigned address, size_t bytes) {
    if (address < SHARED_START || address - SHARED_START + bytes > launch.shared_bytes) fail("an address is outside the block's shared memory");
    return shared + (address - SHARED_START);
}

bool Launch::run_ahead() {
    if (!ahead) {
        ahead = std::make_shared<Block>(*this);
        ahead->is_early = true;
        ahead->start(0);
        ahead->run();
    }
    return ahead->has_let_next_start;
}

void Launch::run() {
    const bool has_started = ahead != nullptr;
    const std::shared_ptr<Block> running = has_started ? std::move(ahead) : std::make_shared<Block>(*this);
    running->is_early = false;
    for (unsigned step = 0; step < grid.x * grid.y * grid.z; ++step) {
        if (step > 0 || !has_started) running->start(step);
        running->run();
    }
}

void pause(State state) {
    this_fibre().state = state;
    switch_stack(&this_fibre().stack, scheduler);
}

void with_warp(void (*together)(Fibre*), void* operands) {
    this_fibre().together = together;
    this_fibre().operands = operands;
    pause(State::WithWarp);
}

void block_barrier() { pause(State::AtBarrier); }

uint32_t shuffle(unsigned mask, uint32_t word, unsigned lane) {
    require(mask == 0xffffffffu && lane < 32, "a shuffle must name the whole warp");
    Shuffle operands{word, 0, lane};
    with_warp(exchange, &operands);
    return operands.received;
}

float* dynamic_shared() { return reinterpret_cast<float*>(block->shared); }
unsigned shared_address(const void* pointer) { return SHARED_START + (static_cast<const char*>(pointer) - block->shared); }
void await_predecessors() { if (block->is_early) pause(State::AtWait); }
void let_next_start() { block->has_let_next_start = true; }

}  // namespace simulator
