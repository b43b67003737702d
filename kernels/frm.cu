// Gating, the feature refinement module and pooling. A block is one image.
//
// Only the strips and the hidden channels are kept in its working memory. The gated features and the gates, which are
// as large as the input, are recomputed where they are used.
#include "strips.cuh"
#include "frm_pass.cuh"

template <int N> struct Constant {
    DEVICE operator int() const { return N; }
};

// Calls work(height, width, channels, maps, memory). For the default head on images of 224 pixels those are constants, and the
// memory is known to be shared. That copy of the code has no divisions, and its short loops are unrolled.
template <class Work> DEVICE void specialise(int height, int width, int channels, int maps, float* spill, int work_floats, Work work) {
    if (height == 7 && width == 7 && channels == 256 && maps == 16 && !spill) {
        work(Constant<7>{}, Constant<7>{}, Constant<256>{}, Constant<16>{}, dynamic_shared());
    } else {
        work(height, width, channels, maps, block_work(spill, work_floats));
    }
}

// pooled is the mean of x * gate over the positions, where x is the features times their attention. The features are
// [height][width][channels] for each image.
KERNEL(512) forward(const float* features, const float* attention, const float* weights, float* pooled, int height,
                    int width, int channels, int maps, float* spill, int work_floats) {
    await_inputs();
    specialise(height, width, channels, maps, spill, work_floats, [&](auto h, auto w, auto d, auto m, float* work) {
        FrmPass(features, attention, weights, h, w, d, m, work).pool(pooled);
    });
}

// `by_image` gets each image's own gradient of the weights. Until the end, `dfeatures` holds the gates' gradient.
DEVICE void differentiate(const float* features, const float* attention, const float* weights, const float* dpooled, float* dfeatures,
                          float* dattention, float* by_image, int height, int width, int channels, int maps, float* work) {
    const FrmPass pass(features, attention, weights, height, width, channels, maps, work);
    const Strips strips = pass.strips;
    const int positions = pass.positions, lines = strips.lines(), group = channels / maps;
    float *dmeans = take(work, lines * channels), *dexpanded = take(work, lines * channels);
    float *dplane = take(work, positions), *dhidden = take(work, (lines + positions) * maps);
    float* dweights = by_image + (long long)blockIdx.x * pass.weight_count();
    dpooled += blockIdx.x * channels;
    dfeatures += blockIdx.x * positions * channels;
    dattention += blockIdx.x * positions * maps;
    const auto reaching = [&](int row) { return row < lines ? dexpanded + row * channels : dfeatures + (row - lines) * channels; };

    pass.prepare();
    BLOCK_THREADS(i, positions * channels) {
        const float gate = pass.gate(i / channels, i % channels);
        dfeatures[i] = dpooled[i % channels] / positions * pass.x(i / channels, i % channels) * gate * (1.0f - gate);
    }
    __syncthreads();
    BLOCK_THREADS(i, lines * channels) dexpanded[i] = strips.along(i / channels, [&](int p) { return dfeatures[p * channels + i % channels]; });
    __syncthreads();

    // The three expansions, each with its bias as one more row.
    BLOCK_THREADS(i, 3 * (maps + 1) * channels) {
        const int branch = i / ((maps + 1) * channels), m = i / channels % (maps + 1), d = i % channels;
        const int first = branch == 2 ? lines : strips.first_line(branch), end = branch == 2 ? lines + positions : strips.end_line(branch);
        float sum = 0.0f;
        for (int row = first; row < end; ++row) sum += reaching(row)[d] * (m < maps ? pass.hidden[row * maps + m] : 1.0f);
        dweights[pass.expansion(branch) + m * channels + d] = sum;
    }
    BLOCK_WARPS(i, (lines + positions) * maps) {
        const float sum = warp_dot(reaching(i / maps), weights + pass.expansion(pass.branch_of(i / maps)) + i % maps * channels, channels);
        if (first_lane()) dhidden[i] = pass.hidden[i] > 0.0f ? sum : 0.0f;
    }
    __syncthreads();

    // The three convolutions.
    strips.convolve_grad(pass.means, weights, dhidden, dmeans, dweights);
    const float* dlocal = dhidden + lines * maps;
    BLOCK_THREADS(i, 10 * maps) {
        const bool is_bias = i >= 9 * maps;
        float sum = 0.0f;
        for (int p = 0; p < positions; ++p) {
            const int other = pass.neighbour(p, i % 9);
            sum += is_bias ? dlocal[p * maps + i - 9 * maps] : other >= 0 ? dlocal[p * maps + i / 9] * pass.plane[other] : 0.0f;
        }
        dweights[pass.plane_filter() + i] = sum;
    }
    BLOCK_THREADS(p, positions) {
        float sum = 0.0f;
        for (int tap = 0; tap < 9; ++tap) {
            const int reader = pass.neighbour(p, 8 - tap);
            for (int m = 0; m < maps && reader >= 0; ++m) sum += dlocal[reader * maps + m] * weights[pass.plane_filter() + 9 * m + tap];
        }
        dplane[p] = sum / channels;
    }
    __syncthreads();

    // The gated features, and from them the two inputs.
    BLOCK_THREADS(i, positions * channels) {
        const int p = i / channels, d = i % channels;
        dfeatures[i] = dpooled[d] / positions * pass.gate(p, d) + strips.unpool(dmeans, p, d) + dplane[p];
    }
    __syncthreads();
    BLOCK_THREADS(i, positions * maps) {
        float sum = 0.0f;
        for (int j = i * group; j < (i + 1) * group; ++j) {
            sum += dfeatures[j] * pass.features[j];
            dfeatures[j] *= pass.attention[i];
        }
        dattention[i] = sum;
    }
}

// The gradients of the features, the attention and the weights. It repeats the forward pass.
KERNEL(512) backward(const float* features, const float* attention, const float* weights, const float* dpooled,
                     float* dfeatures, float* dattention, float* by_image, int height, int width, int channels, int maps,
                     float* spill, int work_floats) {
    await_inputs();
    specialise(height, width, channels, maps, spill, work_floats, [&](auto h, auto w, auto d, auto m, float* work) {
        differentiate(features, attention, weights, dpooled, dfeatures, dattention, by_image, h, w, d, m, work);
    });
}
