// Copies between pinned host memory and the card, as the first and the last kernel of a program's graph.
//
// A copy node of a graph has a fixed source and length. This kernel reads them from a list, which the host rewrites
// between replays, so one graph takes any number of bytes from any buffer. Every byte crosses the bus once.

// Both addresses are multiples of 16.
struct Segment {
    const u8* source;
    u8* target;
    unsigned long long bytes;
};

// The bus needs about 100 KB in flight to reach its rate, so a thread asks for several words before it stores one.
constexpr int IN_FLIGHT = 4;

// blockIdx.y is the segment, whose 16-byte words the threads take in turn.
KERNEL(256) copy(const Segment* segments) {
    await_inputs();
    // The list may lie across the bus too, so one thread fetches for the block.
    __shared__ Segment fetched;
    if (threadIdx.x == 0) fetched = segments[blockIdx.y];
    __syncthreads();
    const Segment segment = fetched;
    const unsigned long long words = segment.bytes / 16, threads = gridDim.x * blockDim.x;
    for (unsigned long long first = blockIdx.x * blockDim.x + threadIdx.x; first < words; first += IN_FLIGHT * threads) {
        uint4 loaded[IN_FLIGHT] = {};
        UNROLL for (int i = 0; i < IN_FLIGHT; ++i) {
            if (first + i * threads < words) loaded[i] = load_now(segment.source + 16 * (first + i * threads));
        }
        UNROLL for (int i = 0; i < IN_FLIGHT; ++i) {
            if (first + i * threads < words) reinterpret_cast<uint4*>(segment.target)[first + i * threads] = loaded[i];
        }
    }
    const unsigned long long last = 16 * words + threadIdx.x;
    if (blockIdx.x == 0 && last < segment.bytes) segment.target[last] = segment.source[last];
}
