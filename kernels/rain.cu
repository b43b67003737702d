// RAIN and instance norm with a leaky ReLU, over [images][pixels][channels]. Without a mask there is only a background.
// variants: f32x4 f32x1 bf16x8 bf16x1 f16x8 f16x1
//
// A thread keeps V channels of one image, so its coefficients stay in registers, and takes every `groups`-th pixel.
// Its sums go to sums[image][group][region][rows][channels], which a warp for each image and channel then combines.

struct Place {
    int image, group, channel;

    DEVICE Place(int thread, int channels, int groups)
        : image(thread / (channels / V) / groups), group(thread / (channels / V) % groups), channel(thread % (channels / V) * V) {}
};

#define PLACES(place) GRID_THREADS(thread, images * groups * (channels / V)) if (const Place place(thread, channels, groups); true)
#define OWN_PIXELS(pixel, place) \
    _Pragma("unroll 2") for (int pixel = place.image * pixels + place.group; pixel < (place.image + 1) * pixels; pixel += groups)

// Welford's running moments, which stay exact for a region that lies far from the other one.
struct Moments {
    float area = 0.0f;
    Floats<V> mean = {}, squares = {};

    DEVICE void add(const Floats<V>& values, float weight) {
        if (weight <= 0.0f) return;
        area += weight;
        const float share = weight / area;
        UNROLL for (int v = 0; v < V; ++v) {
            const float offset = values[v] - mean[v];
            mean[v] += share * offset;
            squares[v] += weight * offset * (values[v] - mean[v]);
        }
    }

    DEVICE void write(float* rows, int channels) const {
        Floats<V> areas;
        UNROLL for (int v = 0; v < V; ++v) areas[v] = area;
        store(rows, areas);
        store(rows + channels, mean);
        store(rows + 2 * channels, squares);
    }
};

// Takes each region's moments over the thread's pixels. It reads x once.
KERNEL(256) sums(const T* x, const float* mask, float* sums, int images, int pixels, int channels, int groups) {
    await_inputs();
    PLACES(place) {
        Moments back, fore;
        OWN_PIXELS(pixel, place) {
            const Floats<V> values = load<V>(x + pixel * channels + place.channel);
            const float m = mask ? mask[pixel] : 0.0f;
            back.add(values, 1.0f - m);
            fore.add(values, m);
        }
        float* rows = sums + (place.image * groups + place.group) * (mask ? 6 : 3) * channels + place.channel;
        back.write(rows, channels);
        if (mask) fore.write(rows + 3 * channels, channels);
    }
}

// One channel of one region, whose output is (x - mean) * scale + shift.
struct Region {
    float area, mean, spread, gain, scale, shift;
    bool aligned;

    // `back` is null for the background itself. `affine` points at the channel, or is null.
    DEVICE Region(float area, float mean, float spread, const Region* back, const float* affine, int channels)
        : area(area), mean(mean), spread(spread), aligned(back && area > 0.0f && back->area > 0.0f) {
        gain = 1.0f + (affine ? affine[aligned ? 2 * channels : 0] : 0.0f);
        scale = aligned ? gain * spread / back->spread : gain * spread;
        shift = (aligned ? gain * back->mean : 0.0f) + (affine ? affine[(aligned ? 3 : 1) * channels] : 0.0f);
    }

    DEVICE float share() const { return area > 0.0f ? 1.0f / area : 0.0f; }
};

// The warp combines the groups' moments, which lie `stride` apart, and writes the statistics and the coefficients.
DEVICE Region combine(const float* sums, int stride, int groups, const Region* back, const float* affine, float* statistics,
                      float* coefficients, int channels, float epsilon) {
    float area = 0.0f, mean = 0.0f, squares = 0.0f;
    WARP_LANES(group, groups) {
        area += sums[group * stride];
        mean += sums[group * stride] * sums[group * stride + channels];
    }
    area = warp_sum(area);
    const float share = area > 0.0f ? 1.0f / area : 0.0f;
    mean = share * warp_sum(mean);
    WARP_LANES(group, groups) {
        const float offset = sums[group * stride + channels] - mean;
        squares += sums[group * stride + 2 * channels] + sums[group * stride] * offset * offset;
    }
    const Region region(area, mean, 1.0f / sqrtf(share * warp_sum(squares) + epsilon), back, affine, channels);
    if (first_lane()) {
        statistics[0] = area, statistics[channels] = mean, statistics[2 * channels] = region.spread;
        coefficients[0] = mean, coefficients[channels] = region.scale, coefficients[2 * channels] = region.shift;
    }
    return region;
}

// A warp takes one channel of one image.
KERNEL(256) finish_statistics(const float* sums, const float* affine, float* statistics, float* coefficients, float epsilon,
                              int images, int regions, int channels, int groups) {
    await_inputs();
    GRID_WARPS(plane, images * channels) {
        const int c = plane % channels, stride = 3 * regions * channels, at = plane / channels * stride + c, fore = at + 3 * channels;
        const float *own = sums + plane / channels * groups * stride + c, *learned = affine ? affine + c : nullptr;
        const Region back = combine(own, stride, groups, nullptr, learned, statistics + at, coefficients + at, channels, epsilon);
        if (regions == 2) combine(own + 3 * channels, stride, groups, &back, learned, statistics + fore, coefficients + fore, channels, epsilon);
    }
}

// The N rows that one image has for each region.
template <int N> struct Rows {
    Floats<V> back[N], fore[N];

    DEVICE Rows(const float* table, bool masked, const Place& place, int channels) {
        table += place.image * (masked ? 2 : 1) * N * channels + place.channel;
        UNROLL for (int row = 0; row < N; ++row) {
            back[row] = load<V>(table + row * channels);
            fore[row] = masked ? load<V>(table + (N + row) * channels) : Floats<V>{};
        }
    }
};

// y = leaky((x - mean) * scale + shift), mixed over the regions by the mask. It reads x and writes y once.
KERNEL(256) apply(const T* x, const float* mask, const float* coefficients, T* y, float slope,
                  int images, int pixels, int channels, int groups) {
    await_inputs();
    PLACES(place) {
        const Rows<3> rows(coefficients, mask, place, channels);
        OWN_PIXELS(pixel, place) {
            Floats<V> values = load<V>(x + pixel * channels + place.channel);
            const float m = mask ? mask[pixel] : 0.0f;
            UNROLL for (int v = 0; v < V; ++v) {
                const auto normal = [&](const Floats<V>* region) { return (values[v] - region[0][v]) * region[1][v] + region[2][v]; };
                const float value = (1.0f - m) * normal(rows.back) + m * normal(rows.fore);
                values[v] = value > 0.0f ? value : slope * value;
            }
            store(y + pixel * channels + place.channel, values);
        }
    }
}

// What the activation lets through.
DEVICE Floats<V> passed(const T* dy, const T* y, float slope) {
    Floats<V> gradient = load<V>(dy);
    if (slope != 1.0f) {
        const Floats<V> gate = load<V>(y);
        UNROLL for (int v = 0; v < V; ++v) gradient[v] *= gate[v] > 0.0f ? 1.0f : slope;
    }
    return gradient;
}

// A region's two rows are the weighted sums of dy and of dy * (x - mean).
KERNEL(256) gradient_sums(const T* dy, const T* y, const T* x, const float* mask,
                          float slope, const float* statistics, float* sums, int images, int pixels, int channels, int groups) {
    await_inputs();
    PLACES(place) {
        const Rows<3> rows(statistics, mask, place, channels);
        Floats<V> totals[4] = {};
        OWN_PIXELS(pixel, place) {
            const int i = pixel * channels + place.channel;
            const Floats<V> gradient = passed(dy + i, y + i, slope), values = load<V>(x + i);
            const float m = mask ? mask[pixel] : 0.0f;
            UNROLL for (int v = 0; v < V; ++v) {
                totals[0][v] += (1.0f - m) * gradient[v];
                totals[1][v] += (1.0f - m) * gradient[v] * (values[v] - rows.back[1][v]);
                totals[2][v] += m * gradient[v];
                totals[3][v] += m * gradient[v] * (values[v] - rows.fore[1][v]);
            }
        }
        float* own = sums + (place.image * groups + place.group) * (mask ? 4 : 2) * channels + place.channel;
        UNROLL for (int row = 0; row < 4; ++row) {
            if (row < 2 || mask) store(own + row * channels, totals[row]);
        }
    }
}

// It leaves rows such that a region's part of dx is dy * scale + (x - mean) * slope + offset, and each image's daffine.
KERNEL(256) finish_gradient(const float* sums, const float* statistics, const float* affine, float* coefficients, float* by_image,
                            int images, int regions, int channels, int groups) {
    await_inputs();
    GRID_WARPS(plane, images * channels) {
        const int image = plane / channels, c = plane % channels;
        float totals[4] = {};
        UNROLL for (int row = 0; row < 4; ++row) {
            WARP_LANES(group, row < 2 * regions ? groups : 0) totals[row] += sums[((image * groups + group) * 2 * regions + row) * channels + c];
            totals[row] = warp_sum(totals[row]);
        }
        if (!first_lane()) continue;
        const auto region_at = [&](int region, const Region* back) {
            const float* rows = statistics + (image * regions + region) * 3 * channels + c;
            return Region(rows[0], rows[channels], rows[2 * channels], back, affine ? affine + c : nullptr, channels);
        };
        const auto write = [&](int index, const Region& region, float along_one, float along_x, float dmean, float dvariance) {
            float* rows = coefficients + (image * regions + index) * 4 * channels + c;
            rows[0] = region.mean, rows[channels] = region.scale;
            rows[2 * channels] = region.share() * (dvariance - region.scale * region.spread * region.spread * along_x);
            rows[3 * channels] = region.share() * (dmean - region.scale * along_one);
        };
        const Region back = region_at(0, nullptr);
        float dmean = 0.0f, dvariance = 0.0f;
        if (regions == 2) {
            const Region fore = region_at(1, &back);
            const float dgain = totals[3] * fore.spread;
            write(1, fore, totals[2], totals[3], 0.0f, 0.0f);
            if (fore.aligned) dmean = fore.gain * totals[2], dvariance = fore.gain * dgain * back.spread;
            float* daffine = by_image + image * 4 * channels + c;
            daffine[0] = totals[1] * back.spread + (fore.aligned ? 0.0f : dgain);
            daffine[channels] = totals[0] + (fore.aligned ? 0.0f : totals[2]);
            daffine[2 * channels] = fore.aligned ? dgain / back.spread + totals[2] * back.mean : 0.0f;
            daffine[3 * channels] = fore.aligned ? totals[2] : 0.0f;
        }
        write(0, back, totals[0], totals[1], dmean, dvariance);
    }
}

// Writes dx from those rows. It reads dy, y and x once.
KERNEL(256) apply_gradient(const T* dy, const T* y, const T* x, const float* mask,
                           float slope, const float* coefficients, T* dx, int images, int pixels, int channels, int groups) {
    await_inputs();
    PLACES(place) {
        const Rows<4> rows(coefficients, mask, place, channels);
        OWN_PIXELS(pixel, place) {
            const int i = pixel * channels + place.channel;
            Floats<V> gradient = passed(dy + i, y + i, slope);
            const Floats<V> values = load<V>(x + i);
            const float m = mask ? mask[pixel] : 0.0f;
            UNROLL for (int v = 0; v < V; ++v) {
                const auto part = [&](const Floats<V>* region) {
                    return gradient[v] * region[1][v] + (values[v] - region[0][v]) * region[2][v] + region[3][v];
                };
                gradient[v] = (1.0f - m) * part(rows.back) + m * part(rows.fore);
            }
            store(dx + i, gradient);
        }
    }
}
