// The head's small fully connected layers.

// A warp for each result. `bias` may be null.
KERNEL(256) forward(const float* x, const float* weight, const float* bias, float* y, int rows, int channels, int outputs) {
    await_inputs();
    GRID_WARPS(i, rows * outputs) {
        const float sum = warp_dot(x + i / outputs * channels, weight + i % outputs * channels, channels);
        if (first_lane()) y[i] = sum + (bias ? bias[i % outputs] : 0.0f);
    }
}

// A thread for each element of the gradients.
KERNEL(256) backward(const float* dy, const float* x, const float* weight, float* dx, float* dweight, float* dbias,
                     int rows, int channels, int outputs) {
    await_inputs();
    GRID_THREADS(i, rows * channels) {
        float sum = 0.0f;
        for (int k = 0; k < outputs; ++k) sum += dy[i / channels * outputs + k] * weight[k * channels + i % channels];
        dx[i] = sum;
    }
    GRID_THREADS(i, outputs * channels) {
        float sum = 0.0f, bias_sum = 0.0f;
        for (int n = 0; n < rows; ++n) {
            sum += dy[n * outputs + i / channels] * x[n * channels + i % channels];
            bias_sum += dy[n * outputs + i / channels];
        }
        dweight[i] = sum;
        if (i % channels == 0) dbias[i / channels] = bias_sum;
    }
}
