use super::{Combine, Convert, Fill, Rectify};
use crate::engine::device::cuda::Arg::{self, Float, Input, Int, Output};
use crate::engine::device::cuda::{Grid, OnCuda, Recipe, Variant};
use crate::engine::{DType, Result};

fn launch(recipe: &mut Recipe<'_>, name: &'static str, dtype: DType, length: usize, tensors: &[Arg], settings: &[Arg]) {
    let variant = Variant::widest(dtype, length);
    recipe.launch(name, variant, Grid::threads(length / variant.pack), [tensors, &[Int(length)], settings].concat());
}

impl OnCuda for Fill {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        launch(recipe, "elementwise::fill", self.dtype, self.length, &[Output(0)], &[Float(self.value)]);
        Ok(())
    }
}

impl Convert {
    pub(in crate::engine::ops) fn launch(&self, recipe: &mut Recipe<'_>, x: Arg, y: Arg) {
        let narrower = if self.from == DType::F32 { self.to } else { self.from };
        let settings = [Float(self.scale), Arg::flag(self.from == DType::F32), Arg::flag(self.to == DType::F32)];
        launch(recipe, "elementwise::convert", narrower, self.length, &[x, y], &settings);
    }
}

impl OnCuda for Convert {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        self.launch(recipe, Input(0), Output(0));
        Ok(())
    }
}

impl OnCuda for Combine {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        launch(
            recipe,
            "elementwise::combine",
            self.dtype,
            self.length,
            &[Input(0), Input(1), Output(0)],
            &self.weights.map(Float),
        );
        Ok(())
    }
}

impl OnCuda for Rectify {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        launch(
            recipe,
            "elementwise::rectify",
            self.dtype,
            self.length,
            &[Input(0), Input(1), Output(0)],
            &[Float(self.slope)],
        );
        Ok(())
    }
}
