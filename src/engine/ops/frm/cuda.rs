use super::{Frm, FrmGrad};
use crate::engine::Result;
use crate::engine::device::cuda::Arg::{Input, Output};
use crate::engine::device::cuda::{OnCuda, Recipe, Variant};
use crate::engine::ops::strip::cuda::PerImage;

impl Frm {
    pub(in crate::engine::ops) fn per_image(&self) -> PerImage {
        let Self { batch, height, width, channels, maps } = *self;
        let lines = self.height + self.width;
        let work_floats = 2 * lines * channels + self.positions() + (lines + self.positions()) * maps;
        PerImage {
            batch,
            sizes: vec![height, width, channels, maps],
            work_floats,
            weight_count: self.weight_count(),
            variant: Variant::F32,
        }
    }
}

impl OnCuda for Frm {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        self.per_image().forward(recipe, "frm::forward", &[Input(0), Input(1), Input(2), Output(0)]);
        Ok(())
    }
}

impl OnCuda for FrmGrad {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        self.0.per_image().backward(
            recipe,
            "frm::backward",
            &[Input(0), Input(1), Input(2), Input(3), Output(0), Output(1)],
            Output(2),
        );
        Ok(())
    }
}
