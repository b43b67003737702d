// Random numbers, and images from bytes.
// variants: f32x1 bf16x1

using u64 = unsigned long long;

// As in src/engine/random.rs.
DEVICE u64 mix(u64 state) {
    u64 z = state + 0x9e3779b97f4a7c15ull;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9ull;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebull;
    return z ^ (z >> 31);
}

// The key is the seed and the step.
KERNEL(256) uniform(const u64* key, float* values, int length, unsigned stream) {
    const u64 start = mix(mix(mix(key[0]) ^ key[1]) ^ stream);
    GRID_THREADS(i, length) values[i] = float(unsigned(mix(start + i) >> 40)) * (1.0f / (1 << 24));
}

// Bilinear, on black, after a random flip, turn, tilt and zoom; then the random gains.
DEVICE Floats<3> augmented(const unsigned char* image, const float* draws, int size, int y, int x) {
    const auto between = [&](int draw, float low, float high) { return low + (high - low) * draws[draw]; };
    float sine, cosine;
    sincospif(0.5f * (floorf(between(0, 0.0f, 4.0f)) + between(1, -1.0f / 6, 1.0f / 6)), &sine, &cosine);
    const float zoom = between(2, 0.85f, 1.15f), centre = 0.5f * (size - 1);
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
    UNROLL for (int c = 0; c < 3; ++c) colour[c] = fminf(colour[c] * between(4, 0.75f, 1.25f) * between(5 + c, 0.93f, 1.07f), 255.0f);
    return colour;
}

// A thread for each pixel. Without `draws` the images are only normalised, by colour * scale + shift.
KERNEL(256) views(const unsigned char* __restrict__ pixels, const float* draws, T* __restrict__ result, int images, int view_count,
                  int size, float red_scale, float red_shift, float green_scale, float green_shift, float blue_scale, float blue_shift) {
    GRID_THREADS(i, view_count * size * size) {
        Floats<3> colour;
        if (draws) {
            const int view = i / (size * size);
            colour = augmented(pixels + view % images * size * size * 3, draws + 8 * view, size, i / size % size, i % size);
        } else {
            UNROLL for (int c = 0; c < 3; ++c) colour[c] = pixels[3 * i + c];
        }
        put(result + 3 * i, colour[0] * red_scale + red_shift);
        put(result + 3 * i + 1, colour[1] * green_scale + green_shift);
        put(result + 3 * i + 2, colour[2] * blue_scale + blue_shift);
    }
}
