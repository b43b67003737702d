// Counter-based random numbers.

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
    await_inputs();
    const u64 start = mix(mix(mix(key[0]) ^ key[1]) ^ stream);
    GRID_THREADS(i, length) values[i] = float(unsigned(mix(start + i) >> 40)) * (1.0f / (1 << 24));
}
