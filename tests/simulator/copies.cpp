// Hopper's copy engine: tensor maps, bulk copies, and the mbarriers that they report to.
//
// A copy spoils its target as soon as it is asked for, and lands as late as it can. So a read that does not wait for it,
// and a copy over data that is still in use, both give NaN.
#include <cuda.h>

#include <cstring>

#include "block.h"

using namespace simulator;

namespace {

constexpr uint32_t TILED = 0x7117ed00, IM2COL = 0x12c01000;

// What a CUtensorMap holds here. Its elements are bytes, and the innermost axis comes first.
struct Map {
    uint32_t kind;
    unsigned span, box_bytes, box_rows;
    const char* start;
    int64_t sides[4], strides[3];
    // For im2col, along x and y: the first and the last place of a window's corner, and the distance between two.
    int first[2], last[2], step[2];
};
static_assert(sizeof(Map) <= sizeof(CUtensorMap));

// Holds the arguments to the limits in cuda.h.
CUresult encode(CUtensorMap* result, Map map, CUtensorMapDataType type, unsigned rank, const cuuint64_t* sides, const cuuint64_t* strides,
                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle, CUtensorMapFloatOOBfill fill) {
    require_context();
    const bool plain = type == CU_TENSOR_MAP_DATA_TYPE_UINT8 && interleave == CU_TENSOR_MAP_INTERLEAVE_NONE && fill == CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE;
    require(plain && swizzle >= CU_TENSOR_MAP_SWIZZLE_32B && swizzle <= CU_TENSOR_MAP_SWIZZLE_128B, "a tensor map that is not simulated");
    map.span = 16 << swizzle;
    bool valid = reinterpret_cast<uintptr_t>(result) % 64 == 0 && reinterpret_cast<uintptr_t>(map.start) % 16 == 0;
    valid &= map.box_bytes % 16 == 0 && map.box_bytes <= map.span && map.box_rows > 0;
    for (unsigned axis = 0; axis < rank; ++axis) {
        map.sides[axis] = sides[axis];
        valid &= sides[axis] > 0 && sides[axis] <= 1ull << 32;
        if (axis + 1 == rank) break;
        map.strides[axis] = strides[axis];
        valid &= strides[axis] % 16 == 0 && strides[axis] < 1ull << 40 && strides[axis] >= sides[axis] * (axis ? strides[axis - 1] : 1);
    }
    if (!valid) return CUDA_ERROR_INVALID_VALUE;
    require(map.box_bytes == map.span, "a box that is narrower than its swizzle is not simulated");
    require_device_memory(map.start, sides[rank - 1] * strides[rank - 2]);
    return std::memcpy(result, &map, sizeof map), CUDA_SUCCESS;
}

Barrier& barrier_at(unsigned address) {
    const auto found = block->barriers.find(address);
    if (found == block->barriers.end()) block->fail("an mbarrier is used that was never made");
    return found->second;
}

void end_phase_if_done(Barrier& barrier) {
    if (barrier.missing_arrivals > 0 || barrier.missing_bytes != 0) return;
    barrier.parity ^= 1;
    barrier.missing_arrivals = barrier.arrivals;
}

// `rows` has the start of each row of the box, or null for one that lies outside the tensor.
void start_copy(unsigned target, const Map& map, unsigned address, int byte, std::vector<const char*> rows) {
    Barrier& barrier = barrier_at(address);
    if (barrier.unfenced_by >= 0) block->fail("a copy reports to an mbarrier whose making was not fenced");
    if (target % (8 * map.span) || byte < 0 || byte % 16) block->fail("a copy is not aligned");
    const size_t bytes = map.span * map.box_rows;
    std::memset(block->at(target, bytes), 0xff, bytes);
    barrier.copies.push_back([=, &barrier, rows = std::move(rows)] {
        for (unsigned offset = 0; offset < bytes; offset += 16) {
            const char* row = rows[offset / map.span];
            const int64_t column = byte + offset % map.span;
            char* part = block->at(swizzled(target + offset, map.span), 16);
            std::memset(part, 0, 16);
            if (row && column < map.sides[0]) std::memcpy(part, row + column, std::min<int64_t>(16, map.sides[0] - column));
        }
        barrier.missing_bytes -= bytes;
        end_phase_if_done(barrier);
    });
}

const Map& map_of(const void* raw, uint32_t kind) {
    if (static_cast<const Map*>(raw)->kind != kind) block->fail("a copy is given the wrong kind of tensor map");
    return *static_cast<const Map*>(raw);
}

}  // namespace

CUresult cuTensorMapEncodeTiled(CUtensorMap* result, CUtensorMapDataType type, cuuint32_t rank, void* start, const cuuint64_t* sides,
                                const cuuint64_t* strides, const cuuint32_t* box, const cuuint32_t* steps, CUtensorMapInterleave interleave,
                                CUtensorMapSwizzle swizzle, CUtensorMapL2promotion, CUtensorMapFloatOOBfill fill) {
    require(rank == 2 && steps[0] == 1 && steps[1] == 1, "a tensor map that is not simulated");
    if (box[1] > 256) return CUDA_ERROR_INVALID_VALUE;
    const Map map{TILED, 0, box[0], box[1], static_cast<char*>(start), {}, {}, {}, {}, {}};
    return encode(result, map, type, rank, sides, strides, interleave, swizzle, fill);
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap* result, CUtensorMapDataType type, cuuint32_t rank, void* start, const cuuint64_t* sides,
                                 const cuuint64_t* strides, const int* lower, const int* upper, cuuint32_t channels, cuuint32_t pixels,
                                 const cuuint32_t* steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                 CUtensorMapL2promotion, CUtensorMapFloatOOBfill fill) {
    require(rank == 4 && steps[0] == 1 && steps[3] == 1, "a tensor map that is not simulated");
    Map map{IM2COL, 0, channels, pixels, static_cast<char*>(start), {}, {}, {}, {}, {}};
    for (int axis = 0; axis < 2; ++axis) {
        map.first[axis] = lower[axis];
        map.last[axis] = int(sides[1 + axis]) - 1 + upper[axis];
        map.step[axis] = steps[1 + axis];
        const bool corners_fit = lower[axis] == int8_t(lower[axis]) && upper[axis] == int8_t(upper[axis]) && map.first[axis] <= map.last[axis];
        if (!corners_fit || map.step[axis] < 1 || map.step[axis] > 8 || pixels > 1024) return CUDA_ERROR_INVALID_VALUE;
    }
    return encode(result, map, type, rank, sides, strides, interleave, swizzle, fill);
}

namespace simulator {

void init_barrier(unsigned address, int arrivals) {
    block->at(address, 8);
    if (address % 8) block->fail("an mbarrier is not aligned");
    block->barriers[address] = Barrier{arrivals, arrivals, 0, 0, int(threadIdx.x), {}};
}

void fence_for_copies() {
    for (auto& [address, barrier] : block->barriers) if (barrier.unfenced_by == int(threadIdx.x)) barrier.unfenced_by = -1;
}

void arrive_expecting(unsigned address, int bytes) {
    Barrier& barrier = barrier_at(address);
    if (--barrier.missing_arrivals < 0) block->fail("an mbarrier has more arrivals than it expects");
    barrier.missing_bytes += bytes;
    end_phase_if_done(barrier);
}

void wait_for(unsigned address, int parity) {
    if (barrier_at(address).parity != parity) return;
    this_fibre().barrier = address;
    this_fibre().parity = parity;
    pause(State::AtPhase);
}

void copy_pixels(unsigned target, const void* raw, unsigned barrier, int byte, int x, int y, int image, int tap_x, int tap_y) {
    const Map& map = map_of(raw, IM2COL);
    if (x < map.first[0] || x > map.last[0] || y < map.first[1] || y > map.last[1]) block->fail("an im2col copy starts outside its bounding box");
    std::vector<const char*> rows(map.box_rows);
    for (const char*& row : rows) {
        const int64_t across = x + tap_x, down = y + tap_y;
        const bool inside = across >= 0 && across < map.sides[1] && down >= 0 && down < map.sides[2] && image >= 0 && image < map.sides[3];
        row = inside ? map.start + across * map.strides[0] + down * map.strides[1] + image * map.strides[2] : nullptr;
        if ((x += map.step[0]) <= map.last[0]) continue;
        x = map.first[0];
        if ((y += map.step[1]) <= map.last[1]) continue;
        y = map.first[1];
        ++image;
    }
    start_copy(target, map, barrier, byte, std::move(rows));
}

void copy_rows(unsigned target, const void* raw, unsigned barrier, int byte, int first_row) {
    const Map& map = map_of(raw, TILED);
    std::vector<const char*> rows;
    for (int64_t row = first_row; rows.size() < map.box_rows; ++row) {
        rows.push_back(row >= 0 && row < map.sides[1] ? map.start + row * map.strides[0] : nullptr);
    }
    start_copy(target, map, barrier, byte, std::move(rows));
}

bool Block::wake_for_phases() {
    bool woke = false;
    for (Fibre& fibre : fibres) {
        if (fibre.state == State::AtPhase && barriers.at(fibre.barrier).parity != fibre.parity) fibre.state = State::Ready, woke = true;
    }
    return woke;
}

bool Block::land_a_copy() {
    for (const Fibre& fibre : fibres) {
        if (fibre.state != State::AtPhase) continue;
        auto& copies = barriers.at(fibre.barrier).copies;
        if (!copies.empty()) return copies.front()(), copies.pop_front(), true;
    }
    return false;
}

}  // namespace simulator
