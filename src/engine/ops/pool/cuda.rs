use super::{FrozenMaxPool, MaxPool, MaxPoolGrad, MeanPool, MeanPoolGrad, Pooled};
use crate::engine::Result;
use crate::engine::device::cuda::Arg::{self, Input, Int, Output};
use crate::engine::device::cuda::{Grid, OnCuda, Recipe, Variant};

impl Pooled {
    /// `written` is the pixels of one image that the kernel writes.
    fn launch(&self, recipe: &mut Recipe<'_>, name: &'static str, written: usize, tensors: &[Arg]) -> Result<()> {
        let variant = Variant::widest(self.dtype, self.channels);
        let sizes = [self.batch, self.height, self.width, self.channels].map(Int);
        recipe.launch(
            name,
            variant,
            Grid::threads(self.batch * written * self.channels / variant.pack),
            [tensors, &sizes].concat(),
        );
        Ok(())
    }
}

impl OnCuda for MaxPool {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        self.0.launch(
            recipe,
            "pool::maximum",
            self.0.out_height() * self.0.out_width(),
            &[Input(0), Output(0), Output(1)],
        )
    }
}

impl OnCuda for FrozenMaxPool {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        self.0.launch(
            recipe,
            "pool::maximum",
            self.0.out_height() * self.0.out_width(),
            &[Input(0), Output(0), Arg::Null],
        )
    }
}

impl OnCuda for MaxPoolGrad {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        self.0.launch(recipe, "pool::maximum_grad", self.0.positions(), &[Input(0), Input(1), Output(0)])
    }
}

impl OnCuda for MeanPool {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        self.0.launch(recipe, "pool::mean", 1, &[Input(0), Output(0)])
    }
}

impl OnCuda for MeanPoolGrad {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        self.0.launch(recipe, "pool::mean_grad", self.0.positions(), &[Input(0), Output(0)])
    }
}
