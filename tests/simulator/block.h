// A block that is running, as the scheduler, the copy engine and the tensor cores see it.
#pragma once
#include <deque>

#include "simulator.h"

namespace simulator {

enum class State { Ready, WithWarp, AtBarrier, AtPhase, AtWait, Done };

// A wgmma that has been started and not yet waited for.
struct Product {
    Type type;
    void* sums;
    int columns;
    uint64_t a, b;
    bool keep;
    // How many groups had been committed before it.
    int group;
};

struct Fibre {
    void* stack;
    State state;
    // WithWarp: what the warp does once all its lanes are there, and this lane's operands.
    void (*together)(Fibre* lanes);
    void* operands;
    // AtPhase
    unsigned barrier;
    int parity;

    std::vector<Product> products;
    int committed;
    bool has_begun_products;
};

// An mbarrier.
struct Barrier {
    int arrivals, missing_arrivals;
    long missing_bytes = 0;
    int parity = 0;
    // The thread that made it, until that has fenced.
    int unfenced_by;
    // The copies that will report to it.
    std::deque<std::function<void()>> copies;
};

struct Block {
    const Launch& launch;
    Index index;
    std::vector<Fibre> fibres;
    char* stacks;
    // Exactly as large as asked for, so that the sanitizer sees an overrun.
    char* shared;
    std::map<unsigned, Barrier> barriers;
    // It is running ahead, so it stops at its wait.
    bool is_early = false;
    bool has_let_next_start = false;

    explicit Block(const Launch& launch);
    Block(const Block&) = delete;
    ~Block();

    void start(unsigned step);
    void run();
    void run_warp(unsigned warp);
    long count(State state, unsigned first = 0, unsigned length = ~0u) const;
    // From an address in shared memory.
    char* at(unsigned address, size_t bytes);
    // copies.cpp. Each says whether anything changed.
    bool wake_for_phases();
    bool land_a_copy();
    [[noreturn]] void fail(const std::string& message) const { simulator::fail(launch.kernel->name + ": " + message); }
};

extern Block* block;

inline Fibre& this_fibre() { return block->fibres[threadIdx.x]; }
void pause(State state);
// Returns once all 32 lanes have called it, and `together` has run once for them.
void with_warp(void (*together)(Fibre* lanes), void* operands);

// Where a byte really lies when rows of `span` bytes are swizzled: bits of its row flip those of its 16-byte part.
inline unsigned swizzled(unsigned address, unsigned span) { return address ^ (address >> 3 & (span - 16)); }

}  // namespace simulator
