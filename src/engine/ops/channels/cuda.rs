use super::{ChannelDot, Join, Part, Rows, Weigh};
use crate::engine::Result;
use crate::engine::device::cuda::Arg::{self, Input, Int, Output};
use crate::engine::device::cuda::{Grid, OnCuda, Recipe, Variant};

impl Rows {
    /// Over an output of `written` channels. Every one of `cuts` must fall between a thread's packs.
    fn launch(self, recipe: &mut Recipe<'_>, name: &'static str, tensors: &[Arg], written: usize, cuts: &[usize]) {
        let variant = Variant::widest(self.dtype, cuts.iter().fold(self.channels, |bits, cut| bits | cut));
        let sizes = [self.rows, self.channels].into_iter().chain(cuts.iter().copied()).map(Int);
        recipe.launch(
            name,
            variant,
            Grid::threads(self.rows * written / variant.pack),
            tensors.iter().cloned().chain(sizes),
        );
    }
}

impl OnCuda for Join {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        let Self { first, more } = *self;
        first.launch(recipe, "channels::join", &[Input(0), Input(1), Output(0)], first.channels + more, &[more]);
        Ok(())
    }
}

impl OnCuda for Part {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        self.whole.launch(recipe, "channels::part", &[Input(0), Output(0)], self.length, &[self.start, self.length]);
        Ok(())
    }
}

impl OnCuda for Weigh {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        self.0.launch(recipe, "channels::weigh", &[Input(0), Input(1), Output(0)], self.0.channels, &[]);
        Ok(())
    }
}

impl OnCuda for ChannelDot {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        let Rows { dtype, rows, channels } = self.0;
        let arguments = [Input(0), Input(1), Output(0), Int(rows), Int(channels)];
        recipe.launch("channels::sums", Variant::widest(dtype, channels), Grid::warps(rows), arguments);
        Ok(())
    }
}
