// Images from bytes. Each colour becomes colour * scale + shift.
// variants: f32x4 f32x1 bf16x8 bf16x1 f16x8 f16x1

// As in src/engine/ops/input/mod.rs.
constexpr int DRAWS = 10;
struct Augmentation { float warp, tilt, zoom, grey; };

// Bilinear, on black, after a random flip, turn, tilt and zoom; then grey and the gains.
DEVICE Floats<3> augmented(const unsigned char* image, const float* draws, Augmentation limits, int size, int y, int x) {
    const auto between = [&](int draw, float low, float high) { return low + (high - low) * draws[draw]; };
    if (draws[9] >= limits.warp) limits.tilt = limits.zoom = 0.0f;
    float sine, cosine;
    sincospif(0.5f * floorf(between(0, 0.0f, 4.0f)) + between(1, -limits.tilt, limits.tilt) * (1.0f / 180), &sine, &cosine);
    const float zoom = between(2, 1.0f - limits.zoom, 1.0f + limits.zoom), centre = 0.5f * (size - 1);
    const float u = draws[3] < 0.5f ? centre - x : x - centre, v = y - centre;
    const float from_x = centre + zoom * (cosine * u - sine * v), from_y = centre + zoom * (sine * u + cosine * v);
    Floats<3> colour = {};
    UNROLL for (int corner = 0; corner < 4; ++corner) {
        const float at_y = floorf(from_y) + corner / 2, at_x = floorf(from_x) + corner % 2;
        if (at_y >= 0 && at_y < size && at_x >= 0 && at_x < size) {
            const float share = (1.0f - fabsf(from_y - at_y)) * (1.0f - fabsf(from_x - at_x));
            UNROLL for (int c = 0; c < 3; ++c) colour[c] += share * image[(int(at_y) * size + int(at_x)) * 3 + c];
        }
    }
    const bool is_grey = draws[8] < limits.grey;
    const float luma = 0.299f * colour[0] + 0.587f * colour[1] + 0.114f * colour[2];
    UNROLL for (int c = 0; c < 3; ++c) {
        colour[c] = fminf((is_grey ? luma : colour[c]) * between(4, 0.75f, 1.25f) * between(is_grey ? 5 : 5 + c, 0.93f, 1.07f), 255.0f);
    }
    return colour;
}

// A thread makes V pixels, which is three stores.
KERNEL(256) augment(const unsigned char* pixels, const float* draws, T* result, int images, int views, int size,
                    float warp, float tilt, float zoom, float grey,
                    float red_scale, float red_shift, float green_scale, float green_shift, float blue_scale, float blue_shift) {
    await_inputs();
    GRID_THREADS(pack, views * size * size / V) {
        // The pixels of a pack lie in one view.
        const int view = pack * V / (size * size), first = pack * V % (size * size);
        Floats<3 * V> values;
        UNROLL for (int v = 0; v < V; ++v) {
            const Floats<3> colour = augmented(pixels + view % images * size * size * 3, draws + DRAWS * view, {warp, tilt, zoom, grey},
                                               size, (first + v) / size, (first + v) % size);
            values[3 * v] = colour[0] * red_scale + red_shift;
            values[3 * v + 1] = colour[1] * green_scale + green_shift;
            values[3 * v + 2] = colour[2] * blue_scale + blue_shift;
        }
        if constexpr (V > 1) store(result + 3 * V * pack, values);
        else UNROLL for (int c = 0; c < 3; ++c) put(result + 3 * pack + c, values[c]);
    }
}

// A thread takes 16 bytes, or one.
KERNEL(256) normalise(const unsigned char* pixels, T* result, int length, float red_scale, float red_shift,
                      float green_scale, float green_shift, float blue_scale, float blue_shift) {
    await_inputs();
    constexpr int N = V > 1 ? 16 : 1;
    GRID_THREADS(pack, length / N) {
        Floats<N> values = load<N>(pixels + pack * N);
        UNROLL for (int i = 0; i < N; ++i) {
            // 16 leaves 1 when divided by 3.
            const int colour = (pack % 3 + i) % 3;
            values[i] = values[i] * (colour == 0 ? red_scale : colour == 1 ? green_scale : blue_scale) +
                        (colour == 0 ? red_shift : colour == 1 ? green_shift : blue_shift);
        }
        store(result + pack * N, values);
    }
}
