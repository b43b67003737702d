// Packs a [channel][tap][member] filter for grouped.cu, with a frozen batch norm folded in unless `affine` is null.

// Each block of 32 channels has a row for each tap and member, and then one of biases. A thread writes one float.
KERNEL(256) blocks(const float* filter, const float* affine, const float* running, float* packed, int length, int channels, int taps,
                   int group, int backward, float epsilon) {
    const int terms = taps * group;
    GRID_THREADS(i, length) {
        const int c = i / 32 / (terms + 1) * 32 + i % 32, term = i / 32 % (terms + 1);
        const int turned = ((c - c % group + term % group) * taps + taps - 1 - term / group) * group + c % group;
        float value = c < channels && term < terms ? filter[backward ? turned : c * terms + term] : 0.0f;
        if (affine && c < channels) {
            const FrozenNorm norm(affine, running, c, channels, epsilon);
            value = term < terms ? value * norm.scale : norm.shift;
        }
        packed[i] = value;
    }
}
