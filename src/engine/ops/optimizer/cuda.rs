use super::{CHUNK, GlobalNorm, Rule, Update};
use crate::engine::Result;
use crate::engine::device::cuda::Arg::{self, Float, Input, Int, Null, Output, Table};
use crate::engine::device::cuda::{Grid, OnCuda, Recipe, Variant};

/// A `Chunk` of `kernels/optimizer.cu` for each chunk. `cells` gives a tensor's four pointers and its rate scale.
fn chunk_table(chunks: &[(usize, usize)], lengths: &[usize], cells: impl Fn(usize) -> [Arg; 5]) -> Arg {
    let row = |&(tensor, start): &(usize, usize)| {
        [Int(start), Int(lengths[tensor].min(start + CHUNK))].into_iter().chain(cells(tensor))
    };
    Table(chunks.iter().flat_map(row).collect())
}

impl OnCuda for GlobalNorm {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        let table = chunk_table(&self.chunks, &self.lengths, |tensor| [Input(tensor), Null, Null, Null, Float(0.0)]);
        let squares = recipe.scratch(4 * self.chunks.len());
        recipe.launch("optimizer::squares", Variant::F32, Grid::blocks(self.chunks.len()), [table, squares.clone()]);
        recipe.launch(
            "optimizer::finish_norm",
            Variant::F32,
            Grid::blocks(1),
            [squares, Output(0), Int(self.chunks.len())],
        );
        Ok(())
    }
}

impl OnCuda for Update {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        let table = chunk_table(&self.chunks, &self.lengths, |slot| {
            let [gradient, parameter, first, second] = [0, 1, 2, 3].map(|index| Input(self.first_input(slot) + index));
            [gradient, parameter, first, second.when(self.rule.moments() == 2), Float(self.rate_scales[slot])]
        });
        let (name, settings) = match self.rule {
            Rule::Sgd { momentum, decay } => ("optimizer::sgd", vec![momentum, decay]),
            Rule::AdamW { betas, epsilon, decay } => ("optimizer::adamw", vec![betas[0], betas[1], epsilon, decay]),
        };
        let arguments =
            [table, Input(0), Input(1), Float(self.clip)].into_iter().chain(settings.into_iter().map(Float));
        recipe.launch(name, Variant::F32, Grid::blocks(self.chunks.len()), arguments);
        Ok(())
    }
}
