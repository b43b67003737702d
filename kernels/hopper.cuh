// The instructions of sm_90a: barriers in shared memory, bulk tensor copies, and a warpgroup's products.
// An `unsigned` address is one in shared memory.
#pragma once

struct alignas(64) TensorMap { unsigned long long opaque[16]; };

__device__ __forceinline__ unsigned shared_address(const void* pointer) { return (unsigned)__cvta_generic_to_shared(pointer); }

__device__ __forceinline__ void init_barrier(unsigned barrier, int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals));
}

// Shows this thread's writes to shared memory to the copy engine.
__device__ __forceinline__ void fence_for_copies() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

__device__ __forceinline__ void arrive(unsigned barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// Arrives, and keeps the phase open until copies have brought so many bytes.
__device__ __forceinline__ void arrive_expecting(unsigned barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

// Waits for the end of the phase with this parity. A wait that cannot end is a fault, and not a hung card.
__device__ __forceinline__ void wait_for(unsigned barrier, int parity) {
    for (unsigned done, tries = 0;; ++tries) {
        asm volatile("{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
                     : "=r"(done) : "r"(barrier), "r"(parity) : "memory");
        if (done) return;
        if (tries > 1 << 20) asm volatile("trap;");
    }
}

// An im2col copy: what one tap sees from consecutive windows, of which the first has its corner at (x, y) of `image`.
__device__ __forceinline__ void copy_pixels(unsigned target, const TensorMap& map, unsigned barrier, int byte, int x, int y, int image,
                                            int tap_x, int tap_y) {
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};"
                 ::"r"(target), "l"(&map), "r"(barrier), "r"(byte), "r"(x), "r"(y), "r"(image),
                 "h"((unsigned short)tap_x), "h"((unsigned short)tap_y) : "memory");
}

// Copies a box of a matrix.
__device__ __forceinline__ void copy_rows(unsigned target, const TensorMap& map, unsigned barrier, int byte, int row) {
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4}], [%2];"
                 ::"r"(target), "l"(&map), "r"(barrier), "r"(byte), "r"(row) : "memory");
}

// Brings such a box, and the map itself, into the cache.
__device__ __forceinline__ void prefetch_rows(const TensorMap& map, int byte, int row) {
    asm volatile("cp.async.bulk.prefetch.tensor.2d.L2.global [%0, {%1, %2}];" ::"l"(&map), "r"(byte), "r"(row) : "memory");
}

template <int REGISTERS> __device__ __forceinline__ void shrink_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

template <int REGISTERS> __device__ __forceinline__ void grow_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

__device__ __forceinline__ void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ __forceinline__ void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits until at most so many committed groups of products are unfinished.
template <int UNFINISHED> __device__ __forceinline__ void wait_for_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(UNFINISHED) : "memory");
}

// Keeps the compiler from using a sum before the wait for its products.
__device__ __forceinline__ void settle(float& sum) { asm volatile("" : "+f"(sum)::"memory"); }
__device__ __forceinline__ void settle(int& sum) { asm volatile("" : "+r"(sum)::"memory"); }

#define SUMS4(SUM, i) SUM(sums[i]), SUM(sums[i + 1]), SUM(sums[i + 2]), SUM(sums[i + 3])
#define SUMS16(SUM, i) SUMS4(SUM, i), SUMS4(SUM, i + 4), SUMS4(SUM, i + 8), SUMS4(SUM, i + 12)
#define SUMS32(SUM, i) SUMS16(SUM, i), SUMS16(SUM, i + 16)
#define TEN(t) ", %" #t "0, %" #t "1, %" #t "2, %" #t "3, %" #t "4, %" #t "5, %" #t "6, %" #t "7, %" #t "8, %" #t "9"
#define FIRST30 "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9" TEN(1) TEN(2)
#define WGMMA(keep, n) "{.reg .pred p; setp.ne.b32 p, %" #keep ", 0; wgmma.mma_async.sync.aligned.m64n" #n

// Starts the product of 64 rows by 64, 128 or 256 columns, over 32 bytes of the sum. `a` and `b` describe matrices in shared
// memory. Without `keep` the sums start from zero. The first argument only names the activations' type.
#define START_PRODUCT(Element, Sum, SUM, depth_and_types, options)                                                                 \
    __device__ __forceinline__ void start_product(const Element*, Sum (&sums)[32], unsigned long long a, unsigned long long b, int keep) { \
        asm volatile(WGMMA(34, 64) depth_and_types FIRST30 ", %30, %31}, %32, %33" options                                         \
                     : SUMS32(SUM, 0) : "l"(a), "l"(b), "r"(keep));                                                                \
    }                                                                                                                              \
    __device__ __forceinline__ void start_product(const Element*, Sum (&sums)[64], unsigned long long a, unsigned long long b, int keep) { \
        asm volatile(WGMMA(66, 128) depth_and_types FIRST30 TEN(3) TEN(4) TEN(5) ", %60, %61, %62, %63}, %64, %65" options         \
                     : SUMS32(SUM, 0), SUMS32(SUM, 32) : "l"(a), "l"(b), "r"(keep));                                               \
    }                                                                                                                              \
    __device__ __forceinline__ void start_product(const Element*, Sum (&sums)[128], unsigned long long a, unsigned long long b, int keep) { \
        asm volatile(WGMMA(130, 256) depth_and_types FIRST30 TEN(3) TEN(4) TEN(5) TEN(6) TEN(7) TEN(8) TEN(9) TEN(10) TEN(11)      \
                     ", %120, %121, %122, %123, %124, %125, %126, %127}, %128, %129" options                                       \
                     : SUMS32(SUM, 0), SUMS32(SUM, 32), SUMS32(SUM, 64), SUMS32(SUM, 96) : "l"(a), "l"(b), "r"(keep));             \
    }

START_PRODUCT(c2net::f16, float, "+f", "k16.f32.f16.f16 ", ", p, 1, 1, 0, 0;}")
START_PRODUCT(c2net::bf16, float, "+f", "k16.f32.bf16.bf16 ", ", p, 1, 1, 0, 0;}")
START_PRODUCT(c2net::u8, int, "+r", "k32.s32.u8.s8 ", ", p;}")

#undef START_PRODUCT
#undef WGMMA
#undef FIRST30
#undef TEN
#undef SUMS32
#undef SUMS16
#undef SUMS4
