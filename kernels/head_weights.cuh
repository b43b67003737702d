// The weights of the default head, in the order in which head.cu reads them.

constexpr int MAPS = 16, D = 256;

struct alignas(16) Weights {
    // These go to shared memory, and the rest to registers.
    struct alignas(16) Small {
        // [branch][tap][in][out]
        float strip[2][3][MAPS][MAPS], strip_bias[2][MAPS];
        // [in][out]
        float fuse[MAPS][MAPS], fuse_bias[MAPS];
        float plane[9][MAPS], plane_bias[MAPS];
        // The three expansions' biases are summed.
        float squeeze_bias[2][MAPS], expand_bias[D];
        // The neck's frozen batch norm.
        float neck_scale[D], neck_shift[D];
    } small;
    float squeeze[2][MAPS][3][D];
    // For the rows, the columns and the plane.
    float expand[3][MAPS][D];
};

// As in src/engine/ops/tiled/pack.rs.
static_assert(sizeof(Weights) == 4 * 39664);
