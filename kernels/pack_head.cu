// Gathers the head's weights for head.cu. src/engine/ops/strip/ and frm/ give the order of `strip` and `frm`.
#include "head_weights.cuh"

constexpr int STRIP_BRANCH = 3 * MAPS * MAPS + MAPS, FRM_BRANCH = 4 * MAPS * D + MAPS + D;

// It runs once for a model, and folds the neck's batch norm in.
KERNEL(256) gather(const float* strip, const float* frm, const float* affine, const float* running, Weights* w, float epsilon) {
    const float *fuse = strip + 2 * STRIP_BRANCH, *plane = frm + 2 * FRM_BRANCH;
    const auto expansion = [&](int branch) { return frm + branch * FRM_BRANCH + MAPS * (branch == 2 ? 9 : 3 * D) + MAPS; };
    GRID_THREADS(i, 2 * 3 * MAPS * MAPS) {
        const int out = i % MAPS, in = i / MAPS % MAPS, tap = i / MAPS / MAPS % 3, branch = i / MAPS / MAPS / 3;
        w->small.strip[branch][tap][in][out] = strip[branch * STRIP_BRANCH + (3 * out + tap) * MAPS + in];
    }
    GRID_THREADS(i, 2 * MAPS) {
        const int m = i % MAPS, branch = i / MAPS;
        w->small.strip_bias[branch][m] = strip[branch * STRIP_BRANCH + 3 * MAPS * MAPS + m];
        w->small.squeeze_bias[branch][m] = frm[branch * FRM_BRANCH + 3 * MAPS * D + m];
    }
    GRID_THREADS(i, MAPS * MAPS) w->small.fuse[i % MAPS][i / MAPS] = fuse[i];
    GRID_THREADS(i, 9 * MAPS) w->small.plane[i % 9][i / 9] = plane[i];
    GRID_THREADS(m, MAPS) {
        w->small.fuse_bias[m] = fuse[MAPS * MAPS + m];
        w->small.plane_bias[m] = plane[9 * MAPS + m];
    }
    GRID_THREADS(i, 2 * MAPS * 3 * D) {
        const int branch = i / (MAPS * 3 * D);
        w->squeeze[branch][i / (3 * D) % MAPS][i / D % 3][i % D] = frm[branch * FRM_BRANCH + i % (MAPS * 3 * D)];
    }
    GRID_THREADS(i, 3 * MAPS * D) w->expand[i / (MAPS * D)][i / D % MAPS][i % D] = expansion(i / (MAPS * D))[i % (MAPS * D)];
    GRID_THREADS(d, D) {
        w->small.expand_bias[d] = expansion(0)[MAPS * D + d] + expansion(1)[MAPS * D + d] + expansion(2)[MAPS * D + d];
        const FrozenNorm neck(affine, running, d, D, epsilon);
        w->small.neck_scale[d] = neck.scale;
        w->small.neck_shift[d] = neck.shift;
    }
}
