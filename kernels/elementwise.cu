// A thread takes V elements at a time.
// variants: f32x4 f32x1 bf16x8 bf16x1 f16x8 f16x1

template <class From, class To, class Function> DEVICE void map(const From* a, const From* b, To* y, int length, Function function) {
    GRID_THREADS(pack, length / V) {
        Floats<V> values = load<V>(a + pack * V);
        const Floats<V> others = load<V>(b + pack * V);
        UNROLL for (int v = 0; v < V; ++v) values[v] = function(values[v], others[v]);
        store(y + pack * V, values);
    }
}

// y = value.
KERNEL(256) fill(T* y, int length, float value) {
    await_inputs();
    Floats<V> values;
    UNROLL for (int v = 0; v < V; ++v) values[v] = value;
    GRID_THREADS(pack, length / V) store(y + pack * V, values);
}

// Either side is T, unless its flag says f32.
KERNEL(256) convert(const void* x, void* y, int length, float scale, int from_f32, int to_f32) {
    await_inputs();
    const auto scaled = [=](float value, float) { return scale * value; };
    if (from_f32) {
        map(static_cast<const float*>(x), static_cast<const float*>(x), static_cast<T*>(y), length, scaled);
    } else if (to_f32) {
        map(static_cast<const T*>(x), static_cast<const T*>(x), static_cast<float*>(y), length, scaled);
    } else {
        map(static_cast<const T*>(x), static_cast<const T*>(x), static_cast<T*>(y), length, scaled);
    }
}

// y = a * a_weight + b * b_weight.
KERNEL(256) combine(const T* a, const T* b, T* y, int length, float a_weight, float b_weight) {
    await_inputs();
    map(a, b, y, length, [=](float first, float second) { return a_weight * first + b_weight * second; });
}

// y = x where its gate is above zero, and slope * x elsewhere.
KERNEL(256) rectify(const T* x, const T* gates, T* y, int length, float slope) {
    await_inputs();
    map(x, gates, y, length, [=](float value, float gate) { return gate > 0.0f ? value : slope * value; });
}
