// Boxes of raw frames to letterboxed RGB bytes, step for step as src/engine/ops/crop does it on the CPU.

// A row of the host's table. What is not set is NaN.
struct Cut {
    unsigned address[2], absolute, stride;
    int width, height, channels, blue_first, deep;
    float nodata, low, high;
};

struct Stretch { float low, scale; };

struct Box {
    Cut cut;
    const unsigned char* first;

    DEVICE Box(const Cut& row, const unsigned char* pool) : cut(row) {
        const unsigned long long address = (unsigned long long)cut.address[1] << 32 | cut.address[0];
        first = cut.absolute ? reinterpret_cast<const unsigned char*>(address) : pool + address;
        if (cut.deep && cut.nodata != cut.nodata) cut.nodata = 0.0f;
    }

    // Says whether the pixel holds data. Bytes are read singly, since a stride may be odd.
    DEVICE bool read(int y, int x, int (&colour)[3]) const {
        const unsigned char* pixel = first + (unsigned long long)y * cut.stride + (x * cut.channels << cut.deep);
        UNROLL for (int c = 0; c < 3; ++c) {
            const int band = cut.channels == 1 ? 0 : cut.blue_first ? 2 - c : c;
            colour[c] = cut.deep ? pixel[2 * band] | pixel[2 * band + 1] << 8 : pixel[band];
        }
        return colour[0] != cut.nodata || colour[1] != cut.nodata || colour[2] != cut.nodata;
    }

    template <class Visit> DEVICE void for_each_sample(Visit visit) const {
        BLOCK_WARPS(y, cut.height) {
            WARP_LANES(x, cut.width) {
                int colour[3];
                if (!read(y, x, colour)) continue;
                UNROLL for (int c = 0; c < 3; ++c) if (colour[c] == 0 || colour[c] != cut.nodata) visit(colour[c]);
            }
        }
    }
};

// The bin that holds the sample of this rank, which becomes its rank within the bin.
DEVICE int bin_at(const unsigned* counts, unsigned& rank) {
    int bin = 0;
    while (rank >= counts[bin]) rank -= counts[bin++];
    return bin;
}

// A block is one box. It finds the percentiles by their high bytes, and then by their low ones.
KERNEL(512) survey(const Cut* cuts, const unsigned char* pool, Stretch* stretches, unsigned* has_data) {
    await_inputs();
    const Box box(cuts[blockIdx.x], pool);
    __shared__ unsigned counts[3][256];
    BLOCK_THREADS(i, 3 * 256) counts[i / 256][i % 256] = 0;
    __syncthreads();
    float not_bytes = 0.0f;
    const bool plain = box.cut.nodata != box.cut.nodata;
    if (!plain) box.for_each_sample([&](int sample) { atomicAdd(&counts[0][sample >> 8], 1u), not_bytes += sample % 257 != 0; });
    not_bytes = block_sum(not_bytes);
    unsigned count = 0;
    for (int bin = 0; bin < 256; ++bin) count += counts[0][bin];

    float low = 0.0f, span = box.cut.deep ? 65535.0f : 255.0f;
    if (box.cut.deep && not_bytes > 0.0f && box.cut.low == box.cut.low) {
        low = box.cut.low, span = box.cut.high - box.cut.low;
    } else if (box.cut.deep && not_bytes > 0.0f) {
        unsigned low_rank = (count - 1) / 200, high_rank = count - 1 - low_rank;
        const int low_bin = bin_at(counts[0], low_rank), high_bin = bin_at(counts[0], high_rank);
        box.for_each_sample([&](int sample) {
            if (sample >> 8 == low_bin) atomicAdd(&counts[1][sample & 255], 1u);
            if (sample >> 8 == high_bin) atomicAdd(&counts[2][sample & 255], 1u);
        });
        __syncthreads();
        const float high = 256 * high_bin + bin_at(counts[2], high_rank);
        low = 256 * low_bin + bin_at(counts[1], low_rank);
        span = fmaxf(fmaxf(high - low, high / 4.0f), 64.0f);
    }
    if (threadIdx.x == 0) {
        stretches[blockIdx.x] = {low, 255.0f / span};
        has_data[blockIdx.x] = plain ? box.cut.width > 0 : count > 0;
    }
}

// The source positions under one position of the chip, along one axis. There are none in the margin.
struct Taps {
    int first = 0, end = 0;
    double centre = 0.0, slope = 0.0, unit = 0.0;

    DEVICE Taps(int position, int side, int longest, int size) {
        const int target = max((2 * side * size + longest) / (2 * longest), 1);
        position -= (size - target) / 2;
        if (position < 0 || position >= target || side == 0) return;
        const double scale = double(side) / target, radius = scale > 1.0 ? scale : 1.0;
        centre = (position + 0.5) * scale, slope = 1.0 / radius;
        first = max(int(centre - radius + 0.5), 0), end = min(int(centre + radius + 0.5), side);
        double total = 0.0;
        for (int source = first; source < end; ++source) total += tent(source);
        unit = (1 << 22) / total;
    }

    DEVICE double tent(int source) const { return fmax(1.0 - fabs((source - centre + 0.5) * slope), 0.0); }
    DEVICE int weight(int source) const { return int(tent(source) * unit + 0.5); }
};

DEVICE int rounded(int sum) { return min((sum + (1 << 21)) >> 22, 255); }

// blockIdx.y is the box, and a thread is one pixel of its chip.
KERNEL(256) letterbox(const Cut* cuts, const unsigned char* pool, const Stretch* stretches, unsigned char* chips, int size) {
    await_inputs();
    const Box box(cuts[blockIdx.y], pool);
    const Stretch stretch = stretches[blockIdx.y];
    const int longest = max(max(box.cut.width, box.cut.height), 1);
    GRID_THREADS(pixel, size * size) {
        const Taps across(pixel % size, box.cut.width, longest, size), down(pixel / size, box.cut.height, longest, size);
        int sums[3] = {};
        for (int y = down.first; y < down.end; ++y) {
            int line[3] = {}, colour[3];
            for (int x = across.first; x < across.end; ++x) {
                const int weight = box.read(y, x, colour) ? across.weight(x) : 0;
                UNROLL for (int c = 0; c < 3; ++c) line[c] += weight * int(rintf(fminf(fmaxf((colour[c] - stretch.low) * stretch.scale, 0.0f), 255.0f)));
            }
            UNROLL for (int c = 0; c < 3; ++c) sums[c] += down.weight(y) * rounded(line[c]);
        }
        UNROLL for (int c = 0; c < 3; ++c) chips[((long long)blockIdx.y * size * size + pixel) * 3 + c] = rounded(sums[c]);
    }
}
