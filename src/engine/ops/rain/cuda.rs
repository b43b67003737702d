use super::{Rain, RainGrad};
use crate::engine::device::cuda::Arg::{self, Float, Input, Int, Output};
use crate::engine::device::cuda::{Grid, OnCuda, Recipe, Variant};
use crate::engine::ops::norm::EPSILON;
use crate::engine::{DType, Result};

impl Rain {
    fn variant(&self) -> Variant {
        Variant::widest(self.dtype, self.channels)
    }

    /// The threads that share a plane's pixels: enough to fill a card, while each has `least` pixels.
    fn groups(&self, least: usize) -> usize {
        self.pixels.div_ceil(least).min((1_usize << 17).div_ceil(self.images * self.channels / self.variant().pack))
    }

    /// What sums leaves for each group of each plane.
    fn summing_groups(&self) -> usize {
        self.groups(16).min(1024)
    }

    fn sweep(&self, recipe: &mut Recipe<'_>, name: &'static str, groups: usize, arguments: &[Arg]) {
        let grid = Grid::threads(self.images * groups * self.channels / self.variant().pack);
        let sizes = [self.images, self.pixels, self.channels, groups].map(Int);
        recipe.launch(name, self.variant(), grid, [arguments, &sizes].concat());
    }

    /// Memory for so many rows for each region of each image.
    fn scratch_rows(&self, recipe: &mut Recipe<'_>, rows: usize) -> Arg {
        recipe.scratch(4 * self.images * self.regions() * rows * self.channels)
    }

    fn finish(&self, recipe: &mut Recipe<'_>, name: &'static str, arguments: &[Arg]) {
        let sizes = [self.images, self.regions(), self.channels, self.summing_groups()].map(Int);
        recipe.launch(name, self.variant(), Grid::warps(self.images * self.channels), [arguments, &sizes].concat());
    }
}

impl OnCuda for Rain {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        let sums = self.scratch_rows(recipe, 3 * self.summing_groups());
        let coefficients = self.scratch_rows(recipe, 3);
        let [mask, affine] = [1, 2].map(|input| Input(input).when(self.masked));
        self.sweep(recipe, "rain::sums", self.summing_groups(), &[Input(0), mask.clone(), sums.clone()]);
        self.finish(
            recipe,
            "rain::finish_statistics",
            &[sums, affine, Output(1), coefficients.clone(), Float(EPSILON)],
        );
        self.sweep(
            recipe,
            "rain::apply",
            self.groups(4),
            &[Input(0), mask, coefficients, Output(0), Float(self.slope)],
        );
        Ok(())
    }
}

impl OnCuda for RainGrad {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        let rain = self.0;
        let [sums, coefficients, by_image] =
            [2 * rain.summing_groups(), 4, 2].map(|rows| rain.scratch_rows(recipe, rows));
        let [mask, affine, by_image] = [Input(4), Input(5), by_image].map(|arg| arg.when(rain.masked));
        let tensors = [Input(0), Input(1), Input(3), mask, Float(rain.slope)];
        let arguments = [&tensors[..], &[Input(2), sums.clone()]].concat();
        rain.sweep(recipe, "rain::gradient_sums", rain.summing_groups(), &arguments);
        rain.finish(recipe, "rain::finish_gradient", &[sums, Input(2), affine, coefficients.clone(), by_image.clone()]);
        rain.sweep(
            recipe,
            "rain::apply_gradient",
            rain.groups(4),
            &[&tensors[..], &[coefficients, Output(0)]].concat(),
        );
        if rain.masked {
            let variant = Variant::widest(DType::F32, 4);
            let arguments = [by_image, Output(1), Int(rain.images), Int(4 * rain.channels)];
            recipe.launch("sums::rows", variant, Grid::threads(rain.channels), arguments);
        }
        Ok(())
    }
}
