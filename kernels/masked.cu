// Masks, and images of a few channels. A thread takes one element of the output.

// For each window of a partial convolution: the share of it that the mask covers, whether any is, and the correction.
KERNEL(256) coverage(const float* mask, float* shares, float* any, float* amends, int images, int height, int width,
                     int out_height, int out_width, int kernel, int stride, int padding) {
    await_inputs();
    GRID_THREADS(i, images * out_height * out_width) {
        const int image = i / out_width / out_height, top = i / out_width % out_height * stride - padding, left = i % out_width * stride - padding;
        float sum = 0.0f;
        for (int y = max(top, 0); y < min(top + kernel, height); ++y) {
            for (int x = max(left, 0); x < min(left + kernel, width); ++x) sum += mask[(image * height + y) * width + x];
        }
        const float share = sum / (kernel * kernel);
        shares[i] = share, any[i] = share > 0.0f ? 1.0f : 0.0f, amends[i] = share > 0.0f ? 1.0f / share : 0.0f;
    }
}

// Applies a generator's change to an image, under its mask.
KERNEL(256) retouch(const float* image, const float* change, const float* mask,
                    float* y, int pixels, int channels) {
    await_inputs();
    GRID_THREADS(i, pixels * channels) {
        const int gain = i + i / channels * channels;
        y[i] = image[i] + mask[i / channels] * (change[gain] * image[i] + change[gain + channels]);
    }
}

// The gradients of retouch() for the image and the change.
KERNEL(256) retouch_gradient(const float* image, const float* change, const float* mask,
                             const float* dy, float* dimage, float* dchange, int pixels, int channels) {
    await_inputs();
    GRID_THREADS(i, pixels * channels) {
        const int gain = i + i / channels * channels;
        const float inside = dy[i] * mask[i / channels];
        dimage[i] = dy[i] + inside * change[gain];
        dchange[gain] = inside * image[i], dchange[gain + channels] = inside;
    }
}
