// Both gradients of region pooling, in one pass that reads the trunk once and writes its gradient once.
// variants: f32x4 f32x1 bf16x8 bf16x1 f16x8 f16x1
//
// blockIdx.y is the image, and blockIdx.x picks some of its pixels. A thread keeps V channels of all of those, so that each
// load of the regions' gradient, which is far larger than a pixel, serves them all.

// As in src/engine/ops/region/cuda.rs.
constexpr int PIXELS = 7;

// Shared memory holds each warp's sums for the attention's gradient, [warp][map][PIXELS].
KERNEL(256) backward(const float* attention, const T* trunk, const float* fake, const float* dregions, const float* dlocal,
                     const float* deffect, float* dattention, T* dtrunk, int positions, int maps, int channels) {
    await_inputs();
    const int image = blockIdx.y, first_pixel = image * positions + blockIdx.x * PIXELS;
    const int count = min(PIXELS, positions - int(blockIdx.x) * PIXELS);
    // A pixel past the image's end repeats the last one, and is not stored.
    const auto pixel = [&](int p) { return first_pixel + min(p, count - 1); };
    const float of_each_position = 1.0f / positions, of_each_map = 1.0f / maps;
    float *by_warp = dynamic_shared(), *own_sums = by_warp + threadIdx.x / 32 * maps * PIXELS;

    for (int start = 0; start < channels; start += blockDim.x * V) {
        const bool has_channels = start + int(threadIdx.x) * V < channels;
        const int c = has_channels ? start + threadIdx.x * V : 0;
        const Floats<V> effect = load<V>(deffect + image * channels + c);
        Floats<V> common = load<V>(dlocal + image * channels + c), features[PIXELS], gradients[PIXELS];
        UNROLL for (int v = 0; v < V; ++v) common[v] = (common[v] + effect[v]) * of_each_map;
        UNROLL for (int p = 0; p < PIXELS; ++p) {
            features[p] = load<V>(trunk + pixel(p) * channels + c);
            UNROLL for (int v = 0; v < V; ++v) gradients[p][v] = -effect[v] * fake[pixel(p)];
        }
        for (int m = 0; m < maps; ++m) {
            Floats<V> reaching = load<V>(dregions + (image * maps + m) * channels + c);
            UNROLL for (int v = 0; v < V; ++v) reaching[v] += common[v];
            UNROLL for (int p = 0; p < PIXELS; ++p) {
                const float weight = attention[pixel(p) * maps + m];
                float sum = 0.0f;
                UNROLL for (int v = 0; v < V; ++v) {
                    gradients[p][v] += reaching[v] * weight;
                    sum += reaching[v] * features[p][v];
                }
                sum = warp_sum(has_channels ? sum : 0.0f);
                if (first_lane()) own_sums[m * PIXELS + p] = start == 0 ? sum : own_sums[m * PIXELS + p] + sum;
            }
        }
        UNROLL for (int p = 0; p < PIXELS; ++p) {
            UNROLL for (int v = 0; v < V; ++v) gradients[p][v] *= of_each_position;
            if (has_channels && p < count) store(dtrunk + pixel(p) * channels + c, gradients[p]);
        }
    }
    __syncthreads();
    BLOCK_THREADS(i, count * maps) {
        float sum = 0.0f;
        for (int warp = 0; warp < int(blockDim.x) / 32; ++warp) sum += by_warp[(warp * maps + i % maps) * PIXELS + i / maps];
        dattention[first_pixel * maps + i] = sum * of_each_position;
    }
}
