// The decoupling, aggregation and proxy losses. `sign` is 1 for pairs that should be apart, and -1 for together.

// As in src/engine/ops/cosine/mod.rs.
constexpr float FLOOR = 1e-4f, TINY = 1e-12f;

// Two vectors a and b, known by their dot products.
struct Pair {
    float inverse_a, inverse_b, cosine, sign;
    bool logarithmic;

    DEVICE Pair(float ab, float aa, float bb, float goal, bool logarithmic)
        : inverse_a(1.0f / sqrtf(aa + TINY)), inverse_b(1.0f / sqrtf(bb + TINY)), cosine(ab * inverse_a * inverse_b), sign(goal),
          logarithmic(logarithmic) {}

    DEVICE float gap() const { return 0.5f * (1.0f - sign * cosine) + FLOOR; }
    DEVICE float cost() const { return logarithmic ? -logf(gap()) : 1.0f - gap(); }
    DEVICE float slope() const { return 0.5f * sign / (logarithmic ? gap() : 1.0f); }
    // The cost's gradient for a is own() * a + other() * b.
    DEVICE float own() const { return -slope() * inverse_a * cosine * inverse_a; }
    DEVICE float other() const { return slope() * inverse_a * inverse_b; }
};

DEVICE Pair from_gram(const float* gram, int size, int i, int j, float sign, bool logarithmic) {
    return Pair(gram[i * size + j], gram[i * size + i], gram[j * size + j], sign, logarithmic);
}

// The whole warp calls this.
DEVICE Pair from_vectors(const float* a, const float* b, int length, float sign, bool logarithmic) {
    return Pair(warp_dot(a, b, length), warp_dot(a, a, length), warp_dot(b, b, length), sign, logarithmic);
}

// A warp for each entry of a lower triangle. Strides are in vectors.
KERNEL(256) gram_matrix(const float* vectors, float* gram, int sets, int size, int length, int set_stride, int member_stride) {
    await_inputs();
    GRID_WARPS(entry, sets * size * size) {
        const int set = entry / (size * size), i = entry / size % size, j = entry % size;
        if (j > i) continue;
        const float* first = vectors + set * set_stride * length;
        const float sum = warp_dot(first + i * member_stride * length, first + j * member_stride * length, length);
        if (first_lane()) gram[entry] = gram[(set * size + j) * size + i] = sum;
    }
}

// One block. `share` is the weight of a pair in the mean.
KERNEL(512) pair_loss(const float* gram, float* loss, int sets, int size, int group, float sign, int logarithmic, float share) {
    await_inputs();
    float sum = 0.0f;
    BLOCK_THREADS(entry, sets * size * size) {
        const int i = entry / size % size, j = entry % size;
        if (i / group != j / group) sum += from_gram(gram + entry / (size * size) * size * size, size, i, j, sign, logarithmic).cost();
    }
    sum = block_sum(sum);
    if (threadIdx.x == 0) *loss = sum * share;
}

// A block is one vector. Shared memory holds the factor of each member of its set.
KERNEL(256) pair_grad(const float* vectors, const float* gram, const float* dloss, float* dvectors, int sets, int size, int length,
                      int set_stride, int member_stride, int group, float sign, int logarithmic, float share) {
    await_inputs();
    const int set = blockIdx.x / set_stride % sets, i = blockIdx.x / member_stride % size;
    float* factors = dynamic_shared();
    float own = 0.0f;
    BLOCK_THREADS(j, size) {
        const Pair pair = from_gram(gram + set * size * size, size, i, j, sign, logarithmic);
        const bool compared = i / group != j / group;
        factors[j] = compared ? pair.other() : 0.0f;
        own += compared ? pair.own() : 0.0f;
    }
    own = block_sum(own);
    BLOCK_THREADS(d, length) {
        float sum = own * vectors[blockIdx.x * length + d];
        for (int j = 0; j < size; ++j) sum += factors[j] * vectors[(set * set_stride + j * member_stride) * length + d];
        // Each pair is met from both of its sides.
        dvectors[blockIdx.x * length + d] = 2.0f * share * *dloss * sum;
    }
}

// One block, with a warp for each pair of a feature and one of its proxies.
KERNEL(512) proxy_loss(const float* features, const float* proxies, const unsigned* labels, float* loss, int rows, int classes,
                       int per_class, int length, float sign, int logarithmic) {
    await_inputs();
    float sum = 0.0f;
    BLOCK_WARPS(i, rows * per_class) {
        const unsigned label = labels[i / per_class];
        if (label < unsigned(classes)) {
            const float* proxy = proxies + (label * per_class + i % per_class) * length;
            sum += from_vectors(features + i / per_class * length, proxy, length, sign, logarithmic).cost();
        } else {
            sum = not_a_number();
        }
    }
    sum = block_sum(first_lane() ? sum : 0.0f);
    if (threadIdx.x == 0) *loss = sum / (rows * per_class);
}

// A warp is one feature or one proxy, and goes through its partners in order.
KERNEL(256) proxy_grad(const float* features, const float* proxies, const unsigned* labels, const float* dloss, float* dfeatures,
                       float* dproxies, int rows, int classes, int per_class, int length, float sign, int logarithmic) {
    await_inputs();
    const float weight = *dloss / (rows * per_class);
    GRID_WARPS(i, rows + classes * per_class) {
        const bool is_feature = i < rows;
        const float* own = is_feature ? features + i * length : proxies + (i - rows) * length;
        float* gradient = is_feature ? dfeatures + i * length : dproxies + (i - rows) * length;
        WARP_LANES(d, length) gradient[d] = 0.0f;
        for (int j = 0; j < (is_feature ? per_class : rows); ++j) {
            if (is_feature ? labels[i] >= unsigned(classes) : labels[j] != unsigned((i - rows) / per_class)) continue;
            const float* other = is_feature ? proxies + (labels[i] * per_class + j) * length : features + j * length;
            const Pair pair = from_vectors(own, other, length, sign, logarithmic);
            WARP_LANES(d, length) gradient[d] += weight * (pair.own() * own[d] + pair.other() * other[d]);
        }
    }
}
