// What a running thread can ask of the simulated card.
#pragma once
#include <cstdint>

namespace simulator {

struct Index {
    unsigned x, y, z;
};
extern Index threadIdx, blockIdx, blockDim, gridDim;

enum class Type { F16, Bf16, Bytes };

inline uint16_t to_bf16(float value) {
    const uint32_t bits = __builtin_bit_cast(uint32_t, value);
    return value != value ? 0x7fff : uint16_t((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

inline float from_bf16(uint16_t bits) { return __builtin_bit_cast(float, uint32_t(bits) << 16); }
uint16_t to_f16(float value);
float from_f16(uint16_t bits);

// fibres.cpp
void block_barrier();
// Each lane offers a word, and gets that of the lane that it names.
uint32_t shuffle(unsigned mask, uint32_t word, unsigned lane);
float* dynamic_shared();
unsigned shared_address(const void* pointer);
void await_predecessors();
void let_next_start();

// copies.cpp
void init_barrier(unsigned barrier, int arrivals);
void fence_for_copies();
void arrive_expecting(unsigned barrier, int bytes);
void wait_for(unsigned barrier, int parity);
void copy_pixels(unsigned target, const void* map, unsigned barrier, int byte, int x, int y, int image, int tap_x, int tap_y);
void copy_rows(unsigned target, const void* map, unsigned barrier, int byte, int row);

// tensor_cores.cpp. Sums are floats, or integers for bytes.
void multiply_add(Type type, void* sums, const uint32_t* a, const uint32_t* b);
void begin_products();
void start_product(Type type, void* sums, int columns, uint64_t a, uint64_t b, bool keep);
void commit_products();
void wait_for_products(int unfinished);

}  // namespace simulator
