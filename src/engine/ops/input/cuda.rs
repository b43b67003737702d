use super::{Augmentation, Uniform, Views};
use crate::engine::Result;
use crate::engine::device::cuda::Arg::{Float, Input, Int, Output};
use crate::engine::device::cuda::{Grid, OnCuda, Recipe, Variant};

impl OnCuda for Uniform {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        recipe.launch(
            "random::uniform",
            Variant::F32,
            Grid::threads(self.length),
            [Input(0), Output(0), Int(self.length), Int(self.stream as usize)],
        );
        Ok(())
    }
}

impl OnCuda for Views {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        let scales_and_shifts = self.normalisation.scales_and_shifts().into_iter().flatten().map(Float);
        let area = self.size * self.size;
        let length = 3 * self.views * self.size * self.size;
        if let Some(Augmentation { warp, tilt, zoom, grey }) = self.augmentation {
            let variant = Variant::widest(self.dtype, area);
            let arguments = [Input(0), Input(1), Output(0), Int(self.images), Int(self.views), Int(self.size)];
            recipe.launch(
                "input::augment",
                variant,
                Grid::threads(self.views * area / variant.pack),
                arguments.into_iter().chain([warp, tilt, zoom, grey].map(Float)).chain(scales_and_shifts),
            );
        } else {
            let (variant, bytes) = if length.is_multiple_of(16) {
                (Variant::widest(self.dtype, length), 16)
            } else {
                (Variant::scalar(self.dtype), 1)
            };
            recipe.launch(
                "input::normalise",
                variant,
                Grid::threads(length / bytes),
                [Input(0), Output(0), Int(length)].into_iter().chain(scales_and_shifts),
            );
        }
        Ok(())
    }
}
