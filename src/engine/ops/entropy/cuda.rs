use super::{CrossEntropy, CrossEntropyGrad};
use crate::engine::Result;
use crate::engine::device::cuda::Arg::{Float, Input, Int, Output};
use crate::engine::device::cuda::{Grid, OnCuda, Recipe, Variant};

impl OnCuda for CrossEntropy {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        let arguments = [Input(0), Input(1), Output(0), Int(self.rows), Int(self.classes), Float(self.smoothing)];
        recipe.launch("entropy::forward", Variant::F32, Grid::blocks(1), arguments);
        Ok(())
    }
}

impl OnCuda for CrossEntropyGrad {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        let CrossEntropy { rows, classes, smoothing } = self.0;
        let arguments = [Input(0), Input(1), Input(2), Output(0), Int(rows), Int(classes), Float(smoothing)];
        recipe.launch("entropy::backward", Variant::F32, Grid::warps(rows), arguments);
        Ok(())
    }
}
