use super::{BatchNorm, BatchNormGrad, EPSILON, FrozenNorm, MOMENTUM, Norm};
use crate::engine::Result;
use crate::engine::device::cuda::{Arg, Arguments, Grid, LaunchPlan, OnCuda, Variant, arguments, inputs, outputs};

/// How blocks cover the rows and channels; `kernels/norm.cu` explains it.
struct Tiling {
    variant: Variant,
    grid: Grid,
    share_count: usize,
    sizes: Arguments,
}

impl Norm {
    fn tiling(&self) -> Tiling {
        let Self { rows, channels, .. } = *self;
        let variant = Variant::widest(self.dtype, channels);
        let packs = channels / variant.pack;
        let lanes = packs.next_power_of_two().min(32);
        let tiles = packs.div_ceil(lanes);
        // At least four rows for each of 256 threads, and about as many blocks as the largest card holds at once.
        let share_count = rows.div_ceil(4 * 256 / lanes).min(1024_usize.div_ceil(tiles));
        let grid = Grid::blocks(tiles).times(share_count);
        Tiling { variant, grid, share_count, sizes: arguments! { rows, channels, lanes } }
    }

    /// Launches a kernel that sums, and returns the shares that it writes.
    fn sum(&self, plan: &mut LaunchPlan<'_>, name: &'static str, tensors: Arguments) -> Arg {
        let Tiling { variant, grid, share_count, sizes } = self.tiling();
        let shares = plan.scratch(4 * share_count * 2 * self.channels);
        let grid = grid.with_shared_floats_per_thread(2 * variant.pack);
        plan.launch(name, variant, grid, tensors.and(arguments! { shares }).and(sizes));
        shares
    }

    fn launch_apply(&self, plan: &mut LaunchPlan<'_>, statistics: Arg, frozen: bool) {
        let [x, affine, _running, residual] = inputs();
        let [y] = outputs();
        let Tiling { variant, grid, sizes, .. } = self.tiling();
        let residual = residual.when(self.epilogue.residual);
        let rectify = self.epilogue.relu;
        let arguments = arguments! { x, affine, statistics, residual, y, rectify, frozen, epsilon: EPSILON };
        plan.launch("norm::apply", variant, grid, arguments.and(sizes));
    }
}

impl OnCuda for BatchNorm {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [x, _affine, running] = inputs();
        let [_y, statistics] = outputs();
        let norm @ Norm { rows, channels, .. } = self.0;
        let Tiling { variant, share_count, .. } = norm.tiling();
        let shares = norm.sum(plan, "norm::partial_statistics", arguments! { x });
        let arguments = arguments! { x, shares, statistics, running, rows, channels, share_count }
            .and(arguments! { epsilon: EPSILON, momentum: MOMENTUM });
        plan.launch("norm::finish_statistics", variant, Grid::warps(channels), arguments);
        norm.launch_apply(plan, statistics, false);
        Ok(())
    }
}

impl OnCuda for FrozenNorm {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [_x, _affine, running] = inputs();
        self.0.launch_apply(plan, running, true);
        Ok(())
    }
}

impl OnCuda for BatchNormGrad {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [dy, x, affine, statistics, y, addend] = inputs();
        let [dx, daffine, dresidual] = outputs();
        let norm @ Norm { channels, .. } = self.norm;
        let Tiling { variant, grid, share_count, sizes } = norm.tiling();
        let gate = self.gates_by_x();
        let shares = if self.masks_residual() {
            let tensors = arguments! { dy, x, statistics, y, addend: addend.when(self.addend), dresidual };
            norm.sum(plan, "norm::residual_gradient_sums", tensors)
        } else {
            norm.sum(plan, "norm::gradient_sums", arguments! { dy, x, statistics, affine: affine.clone().when(gate) })
        };
        let arguments = arguments! { shares, statistics, daffine, channels, share_count };
        plan.launch("norm::finish_gradient", variant, Grid::warps(channels), arguments);
        let dy = if self.masks_residual() { dresidual } else { dy };
        let arguments = arguments! { dy, x, affine, statistics, daffine, dx, gate };
        plan.launch("norm::apply_gradient", variant, grid, arguments.and(sizes));
        Ok(())
    }
}
