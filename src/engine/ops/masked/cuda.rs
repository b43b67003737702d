use super::{Coverage, Retouch, RetouchGrad};
use crate::engine::Result;
use crate::engine::device::cuda::Arg::{Input, Int, Output};
use crate::engine::device::cuda::{Grid, OnCuda, Recipe, Variant};

impl OnCuda for Coverage {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        let w = self.0;
        let sizes = [w.batch, w.height, w.width, w.out_height(), w.out_width(), w.kernel, w.stride, w.padding].map(Int);
        let arguments = [Input(0), Output(0), Output(1), Output(2)].into_iter().chain(sizes);
        recipe.launch("masked::coverage", Variant::F32, Grid::threads(w.out_pixels()), arguments);
        Ok(())
    }
}

impl OnCuda for Retouch {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        let arguments = [Input(0), Input(1), Input(2), Output(0), Int(self.pixels), Int(self.channels)];
        recipe.launch("masked::retouch", Variant::F32, Grid::threads(self.pixels * self.channels), arguments);
        Ok(())
    }
}

impl OnCuda for RetouchGrad {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        let Retouch { pixels, channels } = self.0;
        let arguments = [Input(0), Input(1), Input(2), Input(3), Output(0), Output(1), Int(pixels), Int(channels)];
        recipe.launch("masked::retouch_gradient", Variant::F32, Grid::threads(pixels * channels), arguments);
        Ok(())
    }
}
