// Softmax cross-entropy with label smoothing. A warp is one row.

// Calls visit(class, target, log-probability) for the classes of this lane.
template <class Visit> DEVICE void for_each_class(const float* logits, unsigned label, int classes, float smoothing, Visit visit) {
    float largest = minus_infinity(), total = 0.0f;
    WARP_LANES(k, classes) largest = fmaxf(largest, logits[k]);
    largest = warp_max(largest);
    WARP_LANES(k, classes) total += expf(logits[k] - largest);
    const float log_total = logf(warp_sum(total)), least = label < unsigned(classes) ? smoothing / classes : not_a_number();
    WARP_LANES(k, classes) visit(k, least + (unsigned(k) == label ? 1.0f - smoothing : 0.0f), logits[k] - largest - log_total);
}

// One block.
KERNEL(512) forward(const float* logits, const unsigned* labels, float* loss, int rows, int classes, float smoothing) {
    await_inputs();
    float sum = 0.0f;
    BLOCK_WARPS(n, rows) {
        for_each_class(logits + n * classes, labels[n], classes, smoothing, [&](int, float target, float log_p) { sum -= target * log_p; });
    }
    sum = block_sum(sum);
    if (threadIdx.x == 0) *loss = sum / rows;
}

// dlogits = (softmax(logits) - target) * dloss / rows.
KERNEL(256) backward(const float* logits, const unsigned* labels, const float* dloss, float* dlogits, int rows, int classes, float smoothing) {
    await_inputs();
    GRID_WARPS(n, rows) {
        for_each_class(logits + n * classes, labels[n], classes, smoothing, [&](int k, float target, float log_p) {
            dlogits[n * classes + k] = *dloss / rows * (expf(log_p) - target);
        });
    }
}
