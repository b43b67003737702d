use super::{BatchNorm, BatchNormGrad, FrozenNorm, MOMENTUM, Norm};
use crate::engine::Result;
use crate::engine::device::cuda::{Arg, Arguments, Grid, LaunchPlan, OnCuda, Variant, arguments, inputs, outputs};

/// Two for each of an H100's multiprocessors. Every block totals all the shares of its channels, so more would cost more.
const MOST_BLOCKS: usize = 264;

/// How blocks cover the rows and channels; `kernels/norm.cuh` explains it.
pub struct Tiling {
    pub variant: Variant,
    pub grid: Grid,
    pub lanes: usize,
    pub share_count: usize,
}

impl Norm {
    pub(in crate::engine::ops) fn tiling(&self) -> Tiling {
        let variant = Variant::widest(self.dtype, self.channels);
        let packs = self.channels / variant.pack;
        // Fewer channels in a block leave it fewer shares to total. It still takes 64 or 128 bytes of each row.
        let most_lanes = match (variant.pack, packs) {
            (1, _) => 32,
            (_, 32..) => 8,
            _ => 4,
        };
        let lanes = packs.next_power_of_two().min(most_lanes);
        let tiles = packs.div_ceil(lanes);
        // Each of 256 threads has at least four rows.
        let share_count = self.rows.div_ceil(4 * 256 / lanes).min((MOST_BLOCKS / tiles).max(1));
        let grid = Grid::blocks(tiles).times(share_count).with_shared_floats_per_thread(2 * variant.pack);
        Tiling { variant, grid, lanes, share_count }
    }

    fn launch(&self, plan: &mut LaunchPlan<'_>, name: &'static str, own: Arguments) {
        let Tiling { variant, grid, lanes, .. } = self.tiling();
        plan.launch(name, variant, grid, own.and(arguments! { rows: self.rows, channels: self.channels, lanes }));
    }

    /// Launches a kernel that sums, and returns the arguments by which the next finds its shares.
    fn sum(&self, plan: &mut LaunchPlan<'_>, name: &'static str, own: Arguments) -> Arguments {
        let share_count = self.tiling().share_count;
        let shares = plan.scratch(4 * share_count * 2 * self.channels);
        self.launch(plan, name, own.and(arguments! { shares }));
        arguments! { shares, share_count }
    }

    /// Sums the op's first input, which is `dy`, against `x`, and returns the shares.
    pub(in crate::engine::ops) fn sum_gradient(&self, plan: &mut LaunchPlan<'_>, x: Arg) -> Arguments {
        let [dy, _x, affine, statistics] = inputs();
        self.sum(plan, "norm::gradient_sums", arguments! { dy, x, statistics, affine, gate: self.epilogue.relu })
    }
}

impl OnCuda for BatchNorm {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [x, affine, running, residual] = inputs();
        let [y, statistics, mask] = outputs();
        let norm = self.0;
        let residual = residual.when(norm.epilogue.residual);
        let own = arguments! { residual, y, mask: mask.when(norm.keeps_mask()), rectify: norm.epilogue.relu };
        let shares = norm.sum(plan, "norm::partial_statistics", arguments! { x });
        let for_statistics = arguments! { x, affine, running, statistics, epsilon: norm.epsilon, momentum: MOMENTUM };
        norm.launch(plan, "norm::apply", shares.and(for_statistics).and(own));
        Ok(())
    }
}

impl OnCuda for FrozenNorm {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [x, affine, running, residual] = inputs();
        let [y] = outputs();
        let residual = residual.when(self.0.epilogue.residual);
        let own =
            arguments! { x, affine, running, residual, y, rectify: self.0.epilogue.relu, epsilon: self.0.epsilon };
        self.0.launch(plan, "norm::apply_frozen", own);
        Ok(())
    }
}

impl OnCuda for BatchNormGrad {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [dy, x, affine, statistics, mask, addend] = inputs();
        let [dx, daffine, dresidual] = outputs();
        let norm = self.norm;
        let (shares, dy) = if norm.keeps_mask() {
            let tensors = arguments! { dy, x, statistics, mask, addend: addend.when(self.addend), dresidual };
            (norm.sum(plan, "norm::residual_gradient_sums", tensors), dresidual)
        } else {
            (norm.sum_gradient(plan, x.clone()), dy)
        };
        let own = arguments! { dy, x, affine, statistics, daffine, dx, gate: self.gates_by_x() };
        norm.launch(plan, "norm::apply_gradient", shares.and(own));
        Ok(())
    }
}
