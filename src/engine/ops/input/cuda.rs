use super::{Uniform, Views};
use crate::engine::Result;
use crate::engine::device::cuda::Arg::{Float, Input, Int, Output};
use crate::engine::device::cuda::{Grid, OnCuda, Recipe, Variant};

impl OnCuda for Uniform {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        recipe.launch(
            "input::uniform",
            Variant::F32,
            Grid::threads(self.length),
            [Input(0), Output(0), Int(self.length), Int(self.stream as usize)],
        );
        Ok(())
    }
}

impl OnCuda for Views {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        let colours = self.normalisation.mean.into_iter().zip(self.normalisation.deviation);
        let scales_and_shifts =
            colours.flat_map(|(mean, deviation)| [1.0 / (255.0 * deviation), -mean / deviation].map(Float));
        let arguments =
            [Input(0), Input(1).when(self.augment), Output(0), Int(self.images), Int(self.views), Int(self.size)];
        let grid = Grid::threads(self.views * self.size * self.size);
        recipe.launch(
            "input::views",
            Variant::scalar(self.dtype),
            grid,
            arguments.into_iter().chain(scales_and_shifts),
        );
        Ok(())
    }
}
