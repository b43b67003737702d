// Packs f32 KRSC filters for our own convolutions, with their frozen batch norms folded in. It runs once for a model.
// variants: f16x1 bf16x1 u8x1
#include "tiled.cuh"

// One convolution's weights. `length` is its taps by channels, and is 0 for a shortcut that is not there.
struct Layer {
    const float *filter, *affine, *running;
    int length;
};

// Only for int8.
struct Quantization {
    // For each filter, what one level of it stands for.
    const float* filter_scales;
    float input_scale, output_scale;
    // The result's zero, less what the residual's zero adds.
    float offset;
};

DEVICE void put(signed char* target, float level) { *target = (signed char)__float2int_rn(fminf(fmaxf(level, -127.0f), 127.0f)); }
using c2net::put;

// The matrix that tiled.cuh describes, with a warp for each of its `row_count` rows. Only int8 has `multipliers`.
KERNEL(256) rows(const Layer main, const Layer shortcut, const Quantization int8, Weight* packed, float* bias, float* multipliers,
                 int filters, int row_count, float epsilon) {
    const int length = main.length + shortcut.length;
    GRID_WARPS(k, row_count) {
        Weight* row = packed + int(packed_row(k)) * length;
        float shift = 0.0f, scale = 0.0f;
        const auto fold = [&](const Layer& layer, Weight* target) {
            const FrozenNorm norm(layer.affine, layer.running, k, filters, epsilon);
            const float* filter = layer.filter + k * layer.length;
            WARP_LANES(i, layer.length) put(target + i, INT8 ? filter[i] / int8.filter_scales[k] : filter[i] * norm.scale);
            shift += norm.shift;
            scale = norm.scale;
        };
        if (k < filters) {
            fold(main, row);
            if (shortcut.length > 0) fold(shortcut, row + main.length);
        } else {
            WARP_LANES(i, length) put(row + i, 0.0f);
        }
        if (!first_lane()) continue;
        bias[k] = INT8 ? shift / int8.output_scale + int8.offset : shift;
        if (INT8) multipliers[k] = k < filters ? int8.input_scale * int8.filter_scales[k] * scale / int8.output_scale : 0.0f;
    }
}

// From [64][7][7][3] to the [64][7][8][4] of stem.cu.
KERNEL(256) stem(const Layer layer, Half* packed, float* bias, float epsilon) {
    GRID_THREADS(i, 64 * 224) {
        const int k = i / 224, y = i / 32 % 7, x = i / 4 % 8 - 1, c = i % 4;
        const FrozenNorm norm(layer.affine, layer.running, k, 64, epsilon);
        put(packed + i, x >= 0 && c < 3 ? layer.filter[((k * 7 + y) * 7 + x) * 3 + c] * norm.scale : 0.0f);
        if (i % 224 == 0) bias[k] = norm.shift;
    }
}
