use super::{MeanPenalty, MeanPenaltyGrad};
use crate::engine::Result;
use crate::engine::device::cuda::Arg::{self, Float, Input, Int, Output};
use crate::engine::device::cuda::{Grid, OnCuda, Recipe, Variant};

impl MeanPenalty {
    fn arguments(&self, tensors: &[Arg]) -> Vec<Arg> {
        let inputs =
            [Input(0), Input(1).when(self.constant.is_none()), Input(self.weights_input()).when(self.weighted)];
        let settings =
            [Float(self.constant.unwrap_or(0.0)), Int(self.penalty as usize), Int(self.length), Int(self.channels)];
        [&inputs[..], tensors, &settings].concat()
    }
}

impl OnCuda for MeanPenalty {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        let blocks = self.length.div_ceil(1024).min(512);
        let sums = recipe.scratch(8 * blocks);
        recipe.launch("penalty::sums", Variant::F32, Grid::blocks(blocks), self.arguments(std::slice::from_ref(&sums)));
        recipe.launch("penalty::finish", Variant::F32, Grid::blocks(1), [sums, Output(0), Output(1), Int(blocks)]);
        Ok(())
    }
}

impl OnCuda for MeanPenaltyGrad {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        let tensors = [Input(self.0.input_count()), Input(self.0.input_count() + 1), Output(0)];
        recipe.launch("penalty::backward", Variant::F32, Grid::threads(self.0.length), self.0.arguments(&tensors));
        Ok(())
    }
}
