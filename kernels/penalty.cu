// The weighted mean of a penalty on each element. Without `targets` every target is `constant`, and `weights` may be null.

enum Penalty { absolute, square, hinge, linear, logistic };

DEVICE float value_of(int penalty, float x, float t) {
    if (penalty == absolute) return fabsf(x - t);
    if (penalty == square) return (x - t) * (x - t);
    if (penalty == hinge) return relu(1.0f - t * x);
    return penalty == linear ? -t * x : relu(x) - t * x + log1pf(expf(-fabsf(x)));
}

DEVICE float derivative_of(int penalty, float x, float t) {
    if (penalty == absolute) return float(x > t) - float(x < t);
    if (penalty == square) return 2.0f * (x - t);
    if (penalty == hinge) return t * x >= 1.0f ? 0.0f : -t;
    return penalty == logistic ? sigmoid(x) - t : -t;
}

// Each block leaves the sum of its weighted penalties, and of its weights.
KERNEL(256) sums(const float* x, const float* targets, const float* weights, float* sums,
                 float constant, int penalty, int length, int channels) {
    await_inputs();
    float sum = 0.0f, total = 0.0f;
    GRID_THREADS(i, length) {
        const float weight = weights ? weights[i / channels] : 1.0f;
        sum += weight * value_of(penalty, x[i], targets ? targets[i] : constant);
        total += weight;
    }
    sum = block_sum(sum), total = block_sum(total);
    if (threadIdx.x == 0) sums[2 * blockIdx.x] = sum, sums[2 * blockIdx.x + 1] = total;
}

// One block.
KERNEL(128) finish(const float* sums, float* loss, float* share, int blocks) {
    await_inputs();
    float sum = 0.0f, total = 0.0f;
    BLOCK_THREADS(block, blocks) sum += sums[2 * block], total += sums[2 * block + 1];
    sum = block_sum(sum), total = block_sum(total);
    const float reciprocal = total > 0.0f ? 1.0f / total : 0.0f;
    if (threadIdx.x == 0) *loss = reciprocal * sum, *share = reciprocal;
}

// dx = the penalty's slope * weight * share * dloss.
KERNEL(256) backward(const float* x, const float* targets, const float* weights, const float* share,
                     const float* dloss, float* dx, float constant, int penalty, int length, int channels) {
    await_inputs();
    const float scale = *share * *dloss;
    GRID_THREADS(i, length) dx[i] = scale * (weights ? weights[i / channels] : 1.0f) * derivative_of(penalty, x[i], targets ? targets[i] : constant);
}
