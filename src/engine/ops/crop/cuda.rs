use super::Crop;
use crate::engine::Result;
use crate::engine::device::cuda::Arg::{Input, Int, Output};
use crate::engine::device::cuda::{Grid, OnCuda, Recipe, Variant};

impl OnCuda for Crop {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        let stretches = recipe.scratch(8 * self.batch);
        let arguments = [Input(0), Input(1), stretches.clone(), Output(1)];
        recipe.launch("crop::survey", Variant::F32, Grid::blocks(self.batch), arguments);
        let arguments = [Input(0), Input(1), stretches, Output(0), Int(self.size)];
        recipe.launch(
            "crop::letterbox",
            Variant::F32,
            Grid::threads(self.size * self.size).times(self.batch),
            arguments,
        );
        Ok(())
    }
}
