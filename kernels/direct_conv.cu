// A convolution of any shape, without tensor cores: y = relu(x * filters + bias + residual), in NHWC. It is the last resort,
// for a layer that no tile can take where there is no cuDNN. A warp makes one element, and reads all its operands for it.
// variants: f16x1 bf16x1 u8x1
#include "tiled.cuh"

struct Convolution {
    const T* input;
    const Weight* filters;
    const float *bias, *scale;
    const T* residual;
    T* output;
    int in_height, in_width, channels, window, stride, padding;
    int pixels, height, width, filter_count, rectify;
    float residual_scale;
};

DEVICE int product(u8 x, signed char weight) { return x * weight; }
template <class Element> DEVICE float product(Element x, Element weight) { return widen(x) * widen(weight); }

// It moves two operands for every product, so it is bound by the caches.
KERNEL(256) convolve(const Convolution c) {
    await_inputs();
    GRID_WARPS(i, c.pixels * c.filter_count) {
        const int k = i % c.filter_count, pixel = i / c.filter_count, image = pixel / c.width / c.height;
        const int top = pixel / c.width % c.height * c.stride - c.padding, left = pixel % c.width * c.stride - c.padding;
        Sum sum = 0;
        for (int tap = 0; tap < c.window * c.window; ++tap) {
            const int y = top + tap / c.window, x = left + tap % c.window;
            if (y < 0 || y >= c.in_height || x < 0 || x >= c.in_width) continue;
            const T* input = c.input + ((image * c.in_height + y) * c.in_width + x) * c.channels;
            const Weight* filter = c.filters + (int(packed_row(k)) * c.window * c.window + tap) * c.channels;
            WARP_LANES(channel, c.channels) sum += product(input[channel], filter[channel]);
        }
        sum = warp_sum(sum);
        if (!first_lane()) continue;
        const float residual = c.residual ? widen(c.residual[i]) : 0.0f;
        const float y = INT8 ? fmaf(residual, c.residual_scale, fmaf(sum, c.scale[k], c.bias[k])) : sum + c.bias[k] + residual;
        put(c.output + i, c.rectify ? relu(y) : y);
    }
}
