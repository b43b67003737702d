use super::{PairLoss, PairLossGrad, ProxyLoss, ProxyLossGrad};
use crate::engine::Result;
use crate::engine::device::cuda::Arg::{self, Float, Input, Int, Output};
use crate::engine::device::cuda::{Grid, OnCuda, Recipe, Variant};

impl PairLoss {
    fn layout(&self) -> [Arg; 5] {
        [self.sets, self.size, self.length, self.set_stride, self.member_stride].map(Int)
    }

    fn costing(&self) -> [Arg; 4] {
        [Int(self.group), Float(self.goal.sign()), Arg::flag(self.goal.logarithmic), Float(self.share())]
    }
}

impl OnCuda for PairLoss {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        let grid = Grid::warps(self.sets * self.size * self.size);
        recipe.launch(
            "cosine::gram_matrix",
            Variant::F32,
            grid,
            [Input(0), Output(1)].into_iter().chain(self.layout()),
        );
        let arguments = [Output(1), Output(0), Int(self.sets), Int(self.size)].into_iter().chain(self.costing());
        recipe.launch("cosine::pair_loss", Variant::F32, Grid::blocks(1), arguments);
        Ok(())
    }
}

impl OnCuda for PairLossGrad {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        let arguments = [&[Input(0), Input(1), Input(2), Output(0)][..], &self.0.layout(), &self.0.costing()].concat();
        let grid = Grid::blocks(self.0.sets * self.0.size).with_shared_floats(self.0.size);
        recipe.launch("cosine::pair_grad", Variant::F32, grid, arguments);
        Ok(())
    }
}

impl ProxyLoss {
    fn settings(&self) -> Vec<Arg> {
        let goal = [Float(self.goal.sign()), Arg::flag(self.goal.logarithmic)];
        [&[self.rows, self.classes, self.per_class, self.length].map(Int)[..], &goal].concat()
    }
}

impl OnCuda for ProxyLoss {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        recipe.launch(
            "cosine::proxy_loss",
            Variant::F32,
            Grid::blocks(1),
            [vec![Input(0), Input(1), Input(2), Output(0)], self.settings()].concat(),
        );
        Ok(())
    }
}

impl OnCuda for ProxyLossGrad {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        let arguments = [&[0, 1, 2, 3].map(Input)[..], &[0, 1].map(Output), &self.0.settings()].concat();
        recipe.launch(
            "cosine::proxy_grad",
            Variant::F32,
            Grid::warps(self.0.rows + self.0.classes * self.0.per_class),
            arguments,
        );
        Ok(())
    }
}
