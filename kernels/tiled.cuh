// What the kernels that take packed filters share, for the T of their variant.
//
// In int8, T is u8: activations are unsigned bytes, filters are signed ones, sums are exact integers, and
// y = round(sum * scale + bias + residual * residual_scale), saturated. The bias holds the zeros of the result and the
// residual, and the saturation of an unsigned result is its ReLU.

template <class Element> struct TypesOf { using Sum = float; using Half = Element; using Weight = Element; };
template <> struct TypesOf<u8> { using Sum = int; using Half = f16; using Weight = signed char; };

using Sum = TypesOf<T>::Sum;
using Weight = TypesOf<T>::Weight;
// The type of an int8 model's stem, and otherwise T.
using Half = TypesOf<T>::Half;

constexpr bool INT8 = sizeof(T) == 1;
// These choose among the overloads of an instruction.
[[maybe_unused]] constexpr const T* AS_T = nullptr;
[[maybe_unused]] constexpr const Half* AS_HALF = nullptr;

// The low and the high 16-bit value of a word.
DEVICE float half_of(unsigned word, int which) { return widen(Half{(unsigned short)(word >> 16 * which)}); }

// A byte placed in the low bits of 2^23 is that number plus the byte, which saves a conversion.
DEVICE float byte_of(unsigned word, int which) { return __uint_as_float(__byte_perm(word, 0x4b000000, 0x7650 + which)) - 8388608.0f; }

// A packed filter is a matrix with a row for each filter, and zeros up to a multiple of 64 rows. A row is the filter's taps
// by channels, and then the channels of a shortcut that has joined it.
//
// The rows are reordered so that the sums of one of Hopper's threads are 16 bytes of neighbouring channels: in each group
// of 4 V, where V elements are 16 bytes, row 8 j + 2 q + e holds filter V q + 2 j + e. That only moves bits, so the row of a
// sum of numbers with no bit in common is the sum of their rows.
DEVICE constexpr unsigned packed_row(unsigned filter) {
    constexpr unsigned PACK = 16 / sizeof(T);
    return filter / (4 * PACK) * (4 * PACK) + filter % PACK / 2 * 8 + filter / PACK % 4 * 2 + filter % 2;
}

// One thread's part of the products of 16 rows with 8 N columns, over 64 bytes of the sum. Each operand is 16 neighbouring
// bytes. That permutes the 64 bytes in the same way on both sides, which a sum does not notice.
template <class Element, class Total, int N>
DEVICE void multiply_chunk(const Element* type, Total (&sums)[N][4], uint4 upper, uint4 lower, const uint4 (&columns)[N]) {
    UNROLL for (int n = 0; n < N; ++n) multiply_add(type, sums[n], {upper.x, lower.x, upper.y, lower.y}, {columns[n].x, columns[n].y});
    UNROLL for (int n = 0; n < N; ++n) multiply_add(type, sums[n], {upper.z, lower.z, upper.w, lower.w}, {columns[n].z, columns[n].w});
}
