// Region pooling with its counterfactual. With 16 maps it does 32 operations for each element that it loads, so it
// spends its registers on maps rather than on wide loads.
// variants: f32x1 bf16x1 f16x1

// The maps whose sums a thread holds in registers at once.
constexpr int HELD = 16;

// blockIdx.y is the image, and a thread is one channel. Shared memory holds the maps' strengths and then a float for each
// position. The compiler reads 16 bytes at a time, so the second array starts at a multiple of that.
KERNEL(128) forward(const float* attention, const T* trunk, const float* noise, float* regions,
                    float* local, float* effect, float* fake, int positions, int maps, int channels) {
    await_inputs();
    const int image = blockIdx.y, c = blockIdx.x * blockDim.x + threadIdx.x;
    float *strengths = dynamic_shared(), *fake_mean = strengths + (maps + 3) / 4 * 4;
    attention += image * positions * maps;
    BLOCK_WARPS(m, maps) {
        float sum = 0.0f;
        WARP_LANES(p, positions) sum += attention[p * maps + m];
        sum = warp_sum(sum);
        if (first_lane()) strengths[m] = sum / positions;
    }
    __syncthreads();
    BLOCK_THREADS(p, positions) {
        float sum = 0.0f;
        for (int m = 0; m < maps; ++m) sum += strengths[m] * noise[(image * positions + p) * maps + m];
        fake_mean[p] = 2.0f * sum / maps;
        if (blockIdx.x == 0) fake[image * positions + p] = fake_mean[p];
    }
    __syncthreads();
    if (c >= channels) return;

    float real_total = 0.0f, fake_total = 0.0f;
    for (int first = 0; first < maps; first += HELD) {
        Floats<HELD> sums = {};
        for (int p = 0; p < positions; ++p) {
            const float feature = widen(trunk[(image * positions + p) * channels + c]);
            UNROLL for (int m = 0; m < HELD; ++m) if (first + m < maps) sums[m] += attention[p * maps + first + m] * feature;
            if (first == 0) fake_total += fake_mean[p] * feature;
        }
        UNROLL for (int m = 0; m < HELD; ++m) {
            if (first + m < maps) regions[(image * maps + first + m) * channels + c] = sums[m] / positions;
            real_total += sums[m];
        }
    }
    local[image * channels + c] = real_total / maps / positions;
    effect[image * channels + c] = (real_total / maps - fake_total) / positions;
}
