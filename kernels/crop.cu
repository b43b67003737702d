// Boxes of raw frames to letterboxed RGB bytes, step for step as src/engine/ops/crop does it on the CPU.

// The fixed-point weights that turn NV12 into RGB.
struct YuvMatrix { int luma, red_from_v, green_from_u, green_from_v, blue_from_u; };

// A row of the host's table, which src/engine/ops/crop/cut.rs describes.
struct Cut {
    unsigned long long address, chroma_offset;
    unsigned absolute, stride;
    int width, height, channels, blue_first, deep, odd_x, odd_y;
    YuvMatrix matrix;
    float nodata, low, high;
    int padding[3];
};

// A sample becomes the byte (sample - low) * scale.
struct Stretch { float low, scale; };

DEVICE int byte_of_fixed_point(int value) { return min(max(value >> 20, 0), 255); }

struct Box {
    Cut cut;
    const u8* first;

    DEVICE Box(const Cut& row, const u8* pool) : cut(row) {
        first = cut.absolute ? reinterpret_cast<const u8*>(cut.address) : pool + cut.address;
        if (cut.deep && cut.nodata != cut.nodata) cut.nodata = 0.0f;
    }

    // Says whether the pixel holds data. Bytes are read singly, since a stride may be odd.
    DEVICE bool read(int y, int x, int (&colour)[3]) const {
        const u8* pixel = first + (unsigned long long)y * cut.stride + (x * cut.channels << cut.deep);
        if (cut.chroma_offset) {
            const u8* pair = first + cut.chroma_offset + (unsigned long long)((y + cut.odd_y) / 2) * cut.stride + (x + cut.odd_x) / 2 * 2;
            const int grey = max(pixel[0] - 16, 0) * cut.matrix.luma + (1 << 19), u = pair[0] - 128, v = pair[1] - 128;
            colour[0] = byte_of_fixed_point(grey + cut.matrix.red_from_v * v);
            colour[1] = byte_of_fixed_point(grey + cut.matrix.green_from_u * u + cut.matrix.green_from_v * v);
            colour[2] = byte_of_fixed_point(grey + cut.matrix.blue_from_u * u);
        } else {
            UNROLL for (int c = 0; c < 3; ++c) {
                const int band = cut.channels == 1 ? 0 : cut.blue_first ? 2 - c : c;
                colour[c] = cut.deep ? pixel[2 * band] | pixel[2 * band + 1] << 8 : pixel[band];
            }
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

// Finds each box's stretch, and whether it holds data. A block is one box. It finds the percentiles by their high bytes,
// and then by their low ones, so it reads a deep box twice. It does not read bytes that have no no-data value.
KERNEL(512) survey(const Cut* cuts, const u8* pool, Stretch* stretches, unsigned* has_data) {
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
        // A chip that is letterboxed already needs no arithmetic in doubles, which most cards are slow at.
        if (side == target) {
            first = position, end = position + 1;
            return;
        }
        const double scale = double(side) / target, radius = scale > 1.0 ? scale : 1.0;
        centre = (position + 0.5) * scale, slope = 1.0 / radius;
        first = max(int(centre - radius + 0.5), 0), end = min(int(centre + radius + 0.5), side);
        double total = 0.0;
        for (int source = first; source < end; ++source) total += tent(source);
        unit = (1 << 22) / total;
    }

    DEVICE double tent(int source) const { return fmax(1.0 - fabs((source - centre + 0.5) * slope), 0.0); }
    DEVICE int weight(int source) const { return end == first + 1 ? 1 << 22 : int(tent(source) * unit + 0.5); }
};

DEVICE int rounded(int sum) { return min((sum + (1 << 21)) >> 22, 255); }

// Scales each box into its chip. blockIdx.y is the box, and a thread is one pixel of the chip. A source pixel lies under
// about four of those, and all but its first read come from the cache.
KERNEL(256) letterbox(const Cut* cuts, const u8* pool, const Stretch* stretches, u8* chips, int size) {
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

// Writes the eight flips and quarter turns of each chip, as oriented() of src/engine/ops/crop/mod.rs numbers them.
// blockIdx.y is the view among those of all chips, and a thread is one of its pixels.
KERNEL(256) orient(const u8* chips, u8* views, int size) {
    await_inputs();
    const int view = blockIdx.y % 8;
    const long long chip_bytes = 3ll * size * size;
    GRID_THREADS(pixel, size * size) {
        const int y = view & 1 ? size - 1 - pixel / size : pixel / size;
        const int x = view & 2 ? size - 1 - pixel % size : pixel % size;
        const u8* source = chips + blockIdx.y / 8 * chip_bytes + 3 * (view & 4 ? x * size + y : y * size + x);
        UNROLL for (int c = 0; c < 3; ++c) views[blockIdx.y * chip_bytes + 3 * pixel + c] = source[c];
    }
}
