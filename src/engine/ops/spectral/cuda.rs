use super::{SHORTEST, SpectralNorm, SpectralNormGrad};
use crate::engine::Result;
use crate::engine::device::cuda::Arg::{self, Float, Input, Int, Output};
use crate::engine::device::cuda::{Grid, OnCuda, Recipe, Variant};

impl SpectralNorm {
    fn launch(&self, recipe: &mut Recipe<'_>, name: &'static str, grid: Grid, arguments: &[Arg]) {
        recipe.launch(name, Variant::F32, grid, [arguments, &[Int(self.rows), Int(self.columns)]].concat());
    }
}

impl OnCuda for SpectralNorm {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        self.launch(recipe, "spectral::across", Grid::threads(self.columns), &[Input(0), Input(1), Output(1)]);
        self.launch(recipe, "spectral::down", Grid::warps(self.rows), &[Input(0), Output(1)]);
        self.launch(recipe, "spectral::finish", Grid::blocks(1), &[Output(1), Input(1), Float(SHORTEST)]);
        self.launch(
            recipe,
            "spectral::divide",
            Grid::threads(self.rows * self.columns),
            &[Input(0), Output(1), Output(0)],
        );
        Ok(())
    }
}

impl OnCuda for SpectralNormGrad {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        let op = self.0;
        let by_row = recipe.scratch(4 * self.0.rows);
        op.launch(recipe, "spectral::row_products", Grid::warps(op.rows), &[Input(0), Input(1), by_row.clone()]);
        op.launch(recipe, "spectral::backward", Grid::blocks(op.rows), &[Input(0), Input(2), by_row, Output(0)]);
        Ok(())
    }
}
