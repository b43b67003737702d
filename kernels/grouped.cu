// Depthwise and grouped convolution in NHWC, without tensor cores. A thread takes V channels.
// variants: f32x4 f32x1 bf16x8 bf16x1 f16x8 f16x1
#include "activation.cuh"

// Under a tap, the target's position t meets the source's (t * stride + tap - padding) / spread, where that is whole.
// The spread is 1 or 2, and a group is 1 or a power of two from 4.
struct Reach {
    int batch, source_height, source_width, height, width, channels, group, kernel, stride, spread, padding;
};

// The neighbouring pixels that share a thread's weights.
constexpr int PIXELS = 4;

// The source's position along an axis of this length, or -1.
DEVICE int along(const Reach& reach, int position, int tap, int length) {
    const int spread = position * reach.stride + tap - reach.padding, shift = reach.spread - 1;
    return spread < 0 || (spread & shift) || spread >> shift >= length ? -1 : spread >> shift;
}

// For each of V channels, that member of its group.
DEVICE Floats<V> members(const T* pixel, int channel, int group, int member) {
    const int first = (channel & -group) + member;
    const Floats<V> pack = load<V>(pixel + (first & -V));
    if (group == 1) return pack;
    Floats<V> values;
    UNROLL for (int v = 0; v < V; ++v) {
        const int wanted = (((channel + v) & -group) + member) % V;
        values[v] = v % 4 ? values[v - v % 4] : pack[0];
        UNROLL for (int other = 1; other < V; ++other) values[v] = v % 4 == 0 && other == wanted ? pack[other] : values[v];
    }
    return values;
}

// target = activation(source * filter + bias), with the filter as pack_grouped.cu leaves it. Each source pixel is read once
// for each tap and member, from the cache.
KERNEL(128) convolve(const T* source, const float* packed, T* target, const Reach reach, const Activation activation) {
    await_inputs();
    const int packs = reach.channels / V, across = (reach.width + PIXELS - 1) / PIXELS, terms = reach.kernel * reach.kernel * reach.group;
    GRID_THREADS(i, reach.batch * reach.height * across * packs) {
        const int channel = i % packs * V, left = i / packs % across * PIXELS, line = i / packs / across;
        const float* weights = packed + channel / 32 * (terms + 1) * 32 + channel % 32;
        Floats<V> sums[PIXELS];
        UNROLL for (int p = 0; p < PIXELS; ++p) sums[p] = load<V>(weights + 32 * terms);
        for (int r = 0; r < reach.kernel; ++r) {
            const int y = along(reach, line % reach.height, r, reach.source_height);
            if (y < 0) continue;
            const T* row = source + (line / reach.height * reach.source_height + y) * reach.source_width * reach.channels;
            for (int s = 0; s < reach.kernel; ++s) {
                for (int member = 0; member < reach.group; ++member) {
                    const Floats<V> weight = load<V>(weights + 32 * ((r * reach.kernel + s) * reach.group + member));
                    UNROLL for (int p = 0; p < PIXELS; ++p) {
                        const int x = along(reach, left + p, s, reach.source_width);
                        if (x < 0) continue;
                        const Floats<V> values = members(row + x * reach.channels, channel, reach.group, member);
                        UNROLL for (int v = 0; v < V; ++v) sums[p][v] += weight[v] * values[v];
                    }
                }
            }
        }
        UNROLL for (int p = 0; p < PIXELS; ++p) {
            if (left + p >= reach.width) continue;
            UNROLL for (int v = 0; v < V; ++v) sums[p][v] = activate(activation, sums[p][v]);
            store(target + (line * reach.width + left + p) * reach.channels + channel, sums[p]);
        }
    }
}

// A thread takes one tap and member over every `shares`-th row of dy, and leaves its sums in [share][channel][tap][member].
KERNEL(256) sum_filter_gradient(const T* dy, const T* x, float* sums, int shares, const Reach reach) {
    await_inputs();
    const int packs = reach.channels / V, terms = reach.kernel * reach.kernel * reach.group;
    GRID_THREADS(i, shares * terms * packs) {
        const int channel = i % packs * V, term = i / packs % terms, share = i / packs / terms, tap = term / reach.group;
        Floats<V> sum = {};
        for (int line = share; line < reach.batch * reach.height; line += shares) {
            const int y = along(reach, line % reach.height, tap / reach.kernel, reach.source_height);
            if (y < 0) continue;
            const T* row = x + (line / reach.height * reach.source_height + y) * reach.source_width * reach.channels;
            for (int position = 0; position < reach.width; ++position) {
                const int column = along(reach, position, tap % reach.kernel, reach.source_width);
                if (column < 0) continue;
                const Floats<V> values = members(row + column * reach.channels, channel, reach.group, term % reach.group);
                const Floats<V> gradient = load<V>(dy + (line * reach.width + position) * reach.channels + channel);
                UNROLL for (int v = 0; v < V; ++v) sum[v] += gradient[v] * values[v];
            }
        }
        UNROLL for (int v = 0; v < V; ++v) sums[(share * reach.channels + channel + v) * terms + term] = sum[v];
    }
}
