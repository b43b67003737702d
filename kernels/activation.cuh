// The activations of src/engine/ops/bias/activation.rs. Each keeps NaN.

constexpr int LEAKY = 0, SIGMOID = 1, GELU = 2;

// Any other kind is SiLU.
struct Activation {
    int kind;
    float slope;
};

// The chance that a standard normal is below x.
DEVICE float normal_below(float x) { return 0.5f + 0.5f * erff(0.70710678f * x); }

DEVICE float activate(Activation activation, float x) {
    if (activation.kind == LEAKY) return x > 0.0f ? x : activation.slope * x;
    if (activation.kind == GELU) return x * normal_below(x);
    return (activation.kind == SIGMOID ? 1.0f : x) * sigmoid(x);
}

// `kept` is the output of the first two kinds, and otherwise the input without its bias.
DEVICE float derivative(Activation activation, float kept, float bias) {
    if (activation.kind == LEAKY) return kept > 0.0f ? 1.0f : activation.slope;
    if (activation.kind == SIGMOID) return kept * (1.0f - kept);
    const float x = kept + bias;
    if (activation.kind == GELU) return normal_below(x) + 0.39894228f * x * expf(-0.5f * x * x);
    const float gate = sigmoid(x);
    return gate * (1.0f + x * (1.0f - gate));
}
