use super::{Linear, LinearGrad};
use crate::engine::Result;
use crate::engine::device::cuda::Arg::{Input, Int, Output};
use crate::engine::device::cuda::{Grid, OnCuda, Recipe, Variant};

impl OnCuda for Linear {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        let arguments = [
            Input(0),
            Input(1),
            Input(2).when(self.bias),
            Output(0),
            Int(self.rows),
            Int(self.channels),
            Int(self.outputs),
        ];
        recipe.launch("linear::forward", Variant::F32, Grid::warps(self.rows * self.outputs), arguments);
        Ok(())
    }
}

impl OnCuda for LinearGrad {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        let Linear { rows, channels, outputs, .. } = self.0;
        let arguments = [[0, 1, 2].map(Input), [0, 1, 2].map(Output), [rows, channels, outputs].map(Int)].concat();
        recipe.launch("linear::backward", Variant::F32, Grid::threads(rows.max(outputs) * channels), arguments);
        Ok(())
    }
}
