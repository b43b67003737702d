// What kernels/intrinsics.cuh, mma.cuh and hopper.cuh give a kernel, on the simulated card.
#pragma once
#include "device.h"

namespace c2net {
struct f16;
struct bf16;
}  // namespace c2net

namespace simulator {
inline Type type_of(const c2net::f16*) { return Type::F16; }
inline Type type_of(const c2net::bf16*) { return Type::Bf16; }
inline Type type_of(const unsigned char*) { return Type::Bytes; }
}  // namespace simulator

using simulator::await_predecessors;
using simulator::dynamic_shared;
using simulator::let_next_start;

inline unsigned round_to_bf16_pair(float low, float high) { return simulator::to_bf16(low) | unsigned(simulator::to_bf16(high)) << 16; }
inline unsigned round_to_f16_pair(float low, float high) { return simulator::to_f16(low) | unsigned(simulator::to_f16(high)) << 16; }
inline float f16_to_float(unsigned short bits) { return simulator::from_f16(bits); }

template <class Half> unsigned larger_pair(const Half* type, unsigned a, unsigned b) {
    const auto widen = simulator::type_of(type) == simulator::Type::F16 ? simulator::from_f16 : simulator::from_bf16;
    const auto larger = [=](uint16_t x, uint16_t y) -> unsigned { return widen(x) >= widen(y) ? x : widen(x) < widen(y) ? y : 0x7fff; };
    return larger(a, b) | larger(a >> 16, b >> 16) << 16;
}

inline unsigned round_rectified_pair(const c2net::f16* type, float low, float high) { return larger_pair(type, 0, round_to_f16_pair(low, high)); }
inline unsigned round_rectified_pair(const c2net::bf16* type, float low, float high) { return larger_pair(type, 0, round_to_bf16_pair(low, high)); }

inline unsigned round_to_bytes(float a, float b, float c, float d) {
    const auto byte = [](float value) { return unsigned(min(max(__float2int_rn(value), 0), 255)); };
    return byte(a) | byte(b) << 8 | byte(c) << 16 | byte(d) << 24;
}

inline uint4 load_now(const void* address) { return simulator::count_if_pinned(address, 16), *static_cast<const uint4*>(address); }
inline float4 load_constant(const float* address) { return *reinterpret_cast<const float4*>(address); }
inline void prefetch(const void*) {}
inline void pin(int&) {}

template <class Element, class Sum> void multiply_add(const Element* type, Sum (&sums)[4], uint4 a, uint2 b) {
    simulator::multiply_add(simulator::type_of(type), sums, &a.x, &b.x);
}

struct alignas(64) TensorMap { unsigned long long opaque[16]; };

using simulator::arrive_expecting;
using simulator::begin_products;
using simulator::commit_products;
using simulator::fence_for_copies;
using simulator::init_barrier;
using simulator::shared_address;
using simulator::wait_for;

inline void arrive(unsigned barrier) { arrive_expecting(barrier, 0); }

inline void copy_pixels(unsigned target, const TensorMap& map, unsigned barrier, int byte, int x, int y, int image, int tap_x, int tap_y) {
    simulator::copy_pixels(target, &map, barrier, byte, x, y, image, tap_x, tap_y);
}

inline void copy_rows(unsigned target, const TensorMap& map, unsigned barrier, int byte, int row) { simulator::copy_rows(target, &map, barrier, byte, row); }
inline void prefetch_rows(const TensorMap&, int, int) {}
template <int REGISTERS> void shrink_registers() {}
template <int REGISTERS> void grow_registers() {}
template <int UNFINISHED> void wait_for_products() { simulator::wait_for_products(UNFINISHED); }
template <class Sum> void settle(Sum&) {}

template <class Element, class Sum, int COUNT> void start_product(const Element* type, Sum (&sums)[COUNT], uint64_t a, uint64_t b, int keep) {
    simulator::start_product(simulator::type_of(type), sums, 2 * COUNT, a, b, keep);
}
