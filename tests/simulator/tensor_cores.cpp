// mma.sync and wgmma, with the layouts of NVIDIA's PTX manual. Sums are plain f32, so rounding differs a little from a card's.
//
// A wgmma reads shared memory and writes its sums only when it is waited for.
#include <cmath>
#include <cstring>

#include "block.h"

namespace simulator {

namespace {

// Every f16 as a float, since the host converts them slowly.
const std::vector<float> HALVES = [] {
    std::vector<float> halves(1 << 16);
    for (size_t bits = 0; bits < halves.size(); ++bits) halves[bits] = __builtin_bit_cast(_Float16, uint16_t(bits));
    return halves;
}();

// One warp's product over 32 bytes of the sum. A sum of 32 products of bytes is exact in f32.
struct WarpProduct {
    Type type;
    int columns;
    float a[16][32], b[32][256], sums[16][256];

    int depth() const { return type == Type::Bytes ? 32 : 16; }

    // Calls `take(k, value)` for the elements in word `index` of the eight of a row or a column.
    template <class Byte, class Take> void unpack(uint32_t word, int index, Take take) const {
        if (type == Type::Bytes) for (int i = 0; i < 4; ++i) take(4 * index + i, Byte(word >> 8 * i));
        else if (type == Type::F16) take(2 * index, HALVES[word & 0xffff]), take(2 * index + 1, HALVES[word >> 16]);
        else take(2 * index, from_bf16(word)), take(2 * index + 1, from_bf16(word >> 16));
    }

    void set_row(int row, int index, uint32_t word) { unpack<uint8_t>(word, index, [&](int k, float value) { a[row][k] = value; }); }
    void set_column(int column, int index, uint32_t word) { unpack<int8_t>(word, index, [&](int k, float value) { b[k][column] = value; }); }

    void multiply() {
        using Four = float __attribute__((vector_size(16), aligned(4)));
        for (int row = 0; row < 16; row += 4) {
            for (int column = 0; column < columns; column += 8) {
                Four totals[4][2] = {};
                for (int k = 0; k < depth(); ++k) {
                    const Four* values = reinterpret_cast<const Four*>(&b[k][column]);
                    for (int r = 0; r < 4; ++r) totals[r][0] += a[row + r][k] * values[0], totals[r][1] += a[row + r][k] * values[1];
                }
                for (int r = 0; r < 4; ++r) std::memcpy(&sums[row + r][column], totals[r], sizeof totals[r]);
            }
        }
    }

    // For each 8 columns a lane has two of row `lane / 4`, and then the same two of the row 8 below.
    void add_to(void* registers, int lane, bool keep) const {
        if (!keep) std::memset(registers, 0, 4 * columns / 2);
        for (int i = 0; i < columns / 2; ++i) {
            const float sum = sums[lane / 4 + (i & 2) * 4][i / 4 * 8 + lane % 4 * 2 + (i & 1)];
            if (type == Type::Bytes) static_cast<int*>(registers)[i] += int(sum);
            else static_cast<float*>(registers)[i] += sum;
        }
    }
} product;

struct Fragments {
    Type type;
    void* sums;
    const uint32_t *a, *b;
};

void multiply_fragments(Fibre* lanes) {
    const auto of = [&](int lane) { return *static_cast<Fragments*>(lanes[lane].operands); };
    product.type = of(0).type;
    product.columns = 8;
    for (int lane = 0; lane < 32; ++lane) {
        for (int i = 0; i < 4; ++i) product.set_row(lane / 4 + i % 2 * 8, lane % 4 + i / 2 * 4, of(lane).a[i]);
        for (int i = 0; i < 2; ++i) product.set_column(lane / 4, lane % 4 + i * 4, of(lane).b[i]);
    }
    product.multiply();
    for (int lane = 0; lane < 32; ++lane) product.add_to(of(lane).sums, lane, true);
}

// Calls `take(index, word)` for the 32 bytes of one row of the K-major matrix that `descriptor` names.
template <class Take> void read_row(uint64_t descriptor, int row, Take take) {
    const unsigned mode = descriptor >> 62, start = (descriptor & 0x3fff) << 4, eight_rows = (descriptor >> 32 & 0x3fff) << 4;
    if (mode == 0 || descriptor >> 49 & 7) block->fail("a matrix without a swizzle, or with a base offset, is not simulated");
    const unsigned span = 256 >> mode, address = start + row / 8 * eight_rows + row % 8 * span;
    for (int half = 0; half < 2; ++half) {
        uint32_t words[4];
        std::memcpy(words, block->at(swizzled(address + 16 * half, span), 16), 16);
        for (int w = 0; w < 4; ++w) take(4 * half + w, words[w]);
    }
}

void finish_products(Fibre* lanes) {
    const int warp = (lanes - block->fibres.data()) / 32 % 4, groups = lanes[0].committed - *static_cast<int*>(lanes[0].operands);
    size_t finished = 0;
    for (; finished < lanes[0].products.size() && lanes[0].products[finished].group < groups; ++finished) {
        const Product& first = lanes[0].products[finished];
        product.type = first.type;
        product.columns = first.columns;
        for (int row = 0; row < 16; ++row) read_row(first.a, 16 * warp + row, [&](int index, uint32_t word) { product.set_row(row, index, word); });
        for (int row = 0; row < first.columns; ++row) read_row(first.b, row, [&](int index, uint32_t word) { product.set_column(row, index, word); });
        product.multiply();
        for (int lane = 0; lane < 32; ++lane) {
            const std::vector<Product>& own = lanes[lane].products;
            if (own.size() <= finished || own[finished].a != first.a || own[finished].b != first.b) block->fail("the lanes of a warp started different products");
            product.add_to(own[finished].sums, lane, first.keep);
        }
    }
    for (int lane = 0; lane < 32; ++lane) lanes[lane].products.erase(lanes[lane].products.begin(), lanes[lane].products.begin() + finished);
}

}  // namespace

float from_f16(uint16_t bits) { return HALVES[bits]; }

uint16_t to_f16(float value) {
    if (value != value) return 0x7fff;
    const uint32_t bits = __builtin_bit_cast(uint32_t, value), magnitude = bits & 0x7fffffff;
    const uint16_t sign = bits >> 16 & 0x8000;
    if (magnitude >= 0x477ff000) return sign | 0x7c00;
    if (magnitude < 0x38800000) return sign | uint16_t(std::lrint(std::fabs(value) * 0x1p24f));
    return sign | (magnitude - 0x38000000 + 0xfff + (magnitude >> 13 & 1)) >> 13;
}

void multiply_add(Type type, void* sums, const uint32_t* a, const uint32_t* b) {
    Fragments fragments{type, sums, a, b};
    with_warp(multiply_fragments, &fragments);
}

void begin_products() { this_fibre().has_begun_products = true; }

void start_product(Type type, void* sums, int columns, uint64_t a, uint64_t b, bool keep) {
    Fibre& fibre = this_fibre();
    if (!fibre.has_begun_products) block->fail("a wgmma has no fence before it");
    fibre.products.push_back({type, sums, columns, a, b, keep, fibre.committed});
}

void commit_products() { ++this_fibre().committed; }
void wait_for_products(int unfinished) { with_warp(finish_products, &unfinished); }

}  // namespace simulator
