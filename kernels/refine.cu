// The head's projection, [rows][left + right] of T, to and from its two f32 parts. A thread takes V channels.
// variants: f32x4 f32x1 bf16x8 bf16x1 f16x8 f16x1
#include "strips.cuh"
#include "strip_pass.cuh"
#include "frm_pass.cuh"

// Where a pack of the whole lies in one of the parts.
template <class Float> DEVICE Float* in_parts(int pack, Float* left, Float* right, int left_width, int right_width) {
    const int row = pack * V / (left_width + right_width), c = pack * V % (left_width + right_width);
    return c < left_width ? left + row * left_width + c : right + row * right_width + (c - left_width);
}

// left and right are the first and the last channels of x, as f32.
KERNEL(256) split(const T* x, float* left, float* right, int rows, int left_width, int right_width) {
    await_inputs();
    GRID_THREADS(pack, rows * (left_width + right_width) / V) store(in_parts(pack, left, right, left_width, right_width), load<V>(x + pack * V));
}

// The inverse of split(), which is also its gradient.
KERNEL(256) join(const float* left, const float* right, T* x, int rows, int left_width, int right_width) {
    await_inputs();
    GRID_THREADS(pack, rows * (left_width + right_width) / V) store(x + pack * V, load<V>(in_parts(pack, left, right, left_width, right_width)));
}

// Inference: the split, the attention and FRM in one launch. A block is one image, and passes its scores, features and
// attention from stage to stage through scratch, which stays in cache.
KERNEL(512) forward(const T* projected, const float* strip_weights, const float* frm_weights, float* scores, float* features,
                    float* attention, float* pooled, int height, int width, int channels, int maps, float* spill, int work_floats) {
    await_inputs();
    const int packs = height * width * (maps + channels) / V;
    BLOCK_THREADS(i, packs) {
        const int pack = blockIdx.x * packs + i;
        store(in_parts(pack, scores, features, maps, channels), load<V>(projected + pack * V));
    }
    __syncthreads();
    float *strip_work = block_work(spill, work_floats), *frm_work = strip_work;
    StripPass(strip_weights, height, width, maps, strip_work).attend(scores, attention);
    __syncthreads();
    FrmPass(features, attention, frm_weights, height, width, channels, maps, frm_work).pool(pooled);
}
