use super::{BatchNorm, BatchNormGrad, EPSILON, FrozenNorm, MOMENTUM, Norm};
use crate::engine::Result;
use crate::engine::device::cuda::Arg::{self, Float, Input, Int, Output};
use crate::engine::device::cuda::{Grid, OnCuda, Recipe, Variant};

/// How blocks cover the rows and channels; `kernels/norm.cu` explains it.
struct Tiling {
    variant: Variant,
    grid: Grid,
    shares: usize,
    /// Rows, channels and lanes.
    sizes: [Arg; 3],
}

impl Norm {
    fn tiling(&self) -> Tiling {
        let variant = Variant::widest(self.dtype, self.channels);
        let packs = self.channels / variant.pack;
        let lanes = packs.next_power_of_two().min(32);
        let tiles = packs.div_ceil(lanes);
        // At least four rows for each of 256 threads, and about as many blocks as the largest card holds at once.
        let shares = self.rows.div_ceil(4 * 256 / lanes).min(1024_usize.div_ceil(tiles));
        let grid = Grid::blocks(tiles).times(shares);
        Tiling { variant, grid, shares, sizes: [self.rows, self.channels, lanes].map(Int) }
    }

    /// Launches a kernel that sums, with `tensors` and then the shares that it writes, which are returned.
    fn sum(&self, recipe: &mut Recipe<'_>, name: &'static str, tensors: &[Arg]) -> Arg {
        let Tiling { variant, grid, shares, sizes } = self.tiling();
        let by_share = recipe.scratch(4 * shares * 2 * self.channels);
        recipe.launch(
            name,
            variant,
            grid.with_shared_floats_per_thread(2 * variant.pack),
            [tensors, std::slice::from_ref(&by_share), &sizes].concat(),
        );
        by_share
    }

    fn launch_apply(&self, recipe: &mut Recipe<'_>, statistics: Arg, frozen: bool) {
        let Tiling { variant, grid, sizes, .. } = self.tiling();
        let tensors = [Input(0), Input(1), statistics, Input(3).when(self.epilogue.residual), Output(0)];
        let settings = [Arg::flag(self.epilogue.relu), Arg::flag(frozen), Float(EPSILON)];
        recipe.launch("norm::apply", variant, grid, [&tensors[..], &sizes, &settings].concat());
    }
}

impl OnCuda for BatchNorm {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        let norm = self.0;
        let Tiling { variant, shares, .. } = self.0.tiling();
        let by_share = norm.sum(recipe, "norm::sums", &[Input(0)]);
        let arguments = [
            Input(0),
            by_share,
            Output(1),
            Input(2),
            Int(norm.rows),
            Int(norm.channels),
            Int(shares),
            Float(EPSILON),
            Float(MOMENTUM),
        ];
        recipe.launch("norm::finish_statistics", variant, Grid::warps(norm.channels), arguments);
        norm.launch_apply(recipe, Output(1), false);
        Ok(())
    }
}

impl OnCuda for FrozenNorm {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        self.0.launch_apply(recipe, Input(2), true);
        Ok(())
    }
}

impl OnCuda for BatchNormGrad {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        let norm = self.norm;
        let Tiling { variant, grid, shares, sizes } = self.norm.tiling();
        let kept = self.masks_residual();
        let (name, tensors) = match kept {
            true => ("norm::residual_gradient_sums", vec![Input(4), Input(5).when(self.addend), Output(2)]),
            false => ("norm::gradient_sums", vec![Input(2).when(self.gates_by_x())]),
        };
        let by_share = norm.sum(recipe, name, &[vec![Input(0), Input(1), Input(3)], tensors].concat());
        let arguments = [by_share, Input(3), Output(1), Int(norm.channels), Int(shares)];
        recipe.launch("norm::finish_gradient", variant, Grid::warps(norm.channels), arguments);
        let tensors = [if kept { Output(2) } else { Input(0) }, Input(1), Input(2), Input(3), Output(1), Output(0)];
        let arguments = tensors.into_iter().chain(sizes).chain([Arg::flag(self.gates_by_x())]);
        recipe.launch("norm::apply_gradient", variant, grid, arguments);
        Ok(())
    }
}
