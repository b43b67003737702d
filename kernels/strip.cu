// Softmax and strip-pooling attention. A block is one image, whose intermediates stay in its working memory.
#include "strips.cuh"
#include "strip_pass.cuh"

// Turns an image's scores, [height][width][maps], into attention of the same shape.
KERNEL(512) forward(const float* scores, const float* weights, float* attention, int height, int width, int maps,
                    float* spill, int work_floats) {
    await_inputs();
    float* work = block_work(spill, work_floats);
    StripPass(weights, height, width, maps, work).attend(scores, attention);
}

// `by_image` gets each image's own gradient of the weights.
KERNEL(512) backward(const float* scores, const float* weights, const float* dattention, float* dscores, float* by_image,
                     int height, int width, int maps, float* spill, int work_floats) {
    await_inputs();
    float* work = block_work(spill, work_floats);
    const StripPass pass(weights, height, width, maps, work);
    const Strips strips = pass.strips;
    float *dlogits = take(work, pass.length), *dhidden = take(work, pass.length);
    float *dconvolved = take(work, strips.lines() * maps), *dmeans = take(work, strips.lines() * maps);
    float* dweights = by_image + blockIdx.x * (2 * strips.branch_stride + maps * maps + maps);
    dattention += blockIdx.x * pass.length;
    dscores += blockIdx.x * pass.length;

    pass.run(scores + blockIdx.x * pass.length);
    BLOCK_THREADS(i, pass.length) dlogits[i] = dattention[i] * pass.x[i] * pass.gates[i] * (1.0f - pass.gates[i]);
    __syncthreads();
    BLOCK_THREADS(i, maps * maps + maps) {
        const bool is_bias = i >= maps * maps;
        const int m = is_bias ? i % maps : i / maps;
        float sum = 0.0f;
        for (int p = 0; p < strips.positions(); ++p) sum += dlogits[p * maps + m] * (is_bias ? 1.0f : pass.hidden(p, i % maps));
        dweights[2 * strips.branch_stride + i] = sum;
    }
    BLOCK_THREADS(i, pass.length) {
        float sum = 0.0f;
        for (int m = 0; m < maps; ++m) sum += dlogits[i / maps * maps + m] * pass.fuse[m * maps + i % maps];
        dhidden[i] = pass.hidden(i / maps, i % maps) > 0.0f ? sum : 0.0f;
    }
    __syncthreads();
    BLOCK_THREADS(i, strips.lines() * maps) dconvolved[i] = strips.along(i / maps, [&](int p) { return dhidden[p * maps + i % maps]; });
    __syncthreads();
    strips.convolve_grad(pass.means, weights, dconvolved, dmeans, dweights);
    __syncthreads();
    BLOCK_WARPS(m, maps) {
        const auto dx = [&](int p) { return dattention[p * maps + m] * pass.gates[p * maps + m] + strips.unpool(dmeans, p, m); };
        float shared = 0.0f;
        WARP_LANES(p, strips.positions()) shared += dx(p) * pass.x[p * maps + m];
        shared = warp_sum(shared) / strips.positions();
        WARP_LANES(p, strips.positions()) dscores[p * maps + m] = pass.x[p * maps + m] * (dx(p) - shared);
    }
}
