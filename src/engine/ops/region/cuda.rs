use super::{RegionPool, RegionPoolGrad};
use crate::engine::Result;
use crate::engine::device::cuda::Arg::{Input, Int, Output};
use crate::engine::device::cuda::{Grid, OnCuda, Recipe, Variant};

impl OnCuda for RegionPool {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        let arguments = [
            &[0, 1, 2].map(Input)[..],
            &[0, 1, 2, 3].map(Output),
            &[self.positions, self.maps, self.channels].map(Int),
        ]
        .concat();
        let shared_floats = self.maps.next_multiple_of(4) + self.positions;
        recipe.launch(
            "region::forward",
            Variant::scalar(self.dtype),
            Grid::threads(self.channels).times(self.batch).with_shared_floats(shared_floats),
            arguments,
        );
        Ok(())
    }
}

impl OnCuda for RegionPoolGrad {
    fn launches(&self, recipe: &mut Recipe<'_>) -> Result<()> {
        let RegionPool { dtype, batch, positions, maps, channels } = self.0;
        let variant = Variant::scalar(dtype);
        let incoming = [3, 4, 5].map(Input);
        let sizes = [positions, maps, channels].map(Int);
        let arguments = [&[Input(1)][..], &incoming, &[Output(0), Int(batch)], &sizes].concat();
        recipe.launch("region::attention_grad", variant, Grid::warps(batch * positions), arguments);
        let arguments = [&[Input(0), Input(2)][..], &incoming, &[Output(1)], &sizes].concat();
        recipe.launch(
            "region::trunk_grad",
            variant,
            Grid::threads(channels).times(batch).with_shared_floats_per_thread(maps),
            arguments,
        );
        Ok(())
    }
}
