use super::{Activation, Bias, BiasGrad};
use crate::engine::Result;
use crate::engine::device::cuda::Arg::{self, Float, Input, Int, Output};
use crate::engine::device::cuda::{Grid, OnCuda, Recipe, Variant};

impl Bias {
    fn settings(&self) -> [Arg; 4] {
        let slope = if let Activation::Leaky(slope) = self.activation { slope } else { 0.0 };
        [Int(self.rows), Int(self.channels), Float(slope), Arg::flag(self.activation == Activation::Sigmoid)]
    }
}

impl OnCuda for Bias {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        let variant = Variant::widest(self.dtype, self.channels);
        let arguments = [&[Input(0), Input(1), Output(0)][..], &self.settings()].concat();
        recipe.launch("bias::apply", variant, Grid::threads(self.rows * self.channels / variant.pack), arguments);
        Ok(())
    }
}

impl OnCuda for BiasGrad {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        let Bias { dtype, rows, channels, .. } = self.0;
        let variant = Variant::widest(dtype, channels);
        let groups = rows.div_ceil(8).min(4096);
        let sums = recipe.scratch(4 * groups * channels);
        let arguments = [&[Input(0), Input(1), Output(0), sums.clone(), Int(groups)][..], &self.0.settings()].concat();
        recipe.launch("bias::apply_gradient", variant, Grid::threads(groups * channels / variant.pack), arguments);
        let arguments = [sums, Output(1), Int(groups), Int(channels)];
        recipe.launch("bias::finish_gradient", variant, Grid::warps(channels), arguments);
        Ok(())
    }
}
