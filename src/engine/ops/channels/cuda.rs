use super::{ChannelDot, Join, Part, Rows, Transpose, Weigh};
use crate::engine::Result;
use crate::engine::device::cuda::{Arguments, Grid, LaunchPlan, OnCuda, Variant, arguments, inputs, outputs};

impl Rows {
    /// Launches over an output of `written` channels. Every one of `cuts` must fall between a thread's packs.
    fn launch(self, plan: &mut LaunchPlan<'_>, name: &'static str, written: usize, cuts: &[usize], own: Arguments) {
        let Self { dtype, rows, channels } = self;
        let variant = Variant::widest(dtype, cuts.iter().fold(channels, |bits, cut| bits | cut));
        let grid = Grid::threads(rows * written / variant.pack);
        plan.launch(name, variant, grid, own.and(arguments! { rows, channels }));
    }
}

impl OnCuda for Join {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [a, b] = inputs();
        let [y] = outputs();
        let Self { first, more, .. } = *self;
        first.launch(plan, "channels::join", first.channels + more, &[more], arguments! { a, b, y, more });
        Ok(())
    }
}

impl OnCuda for Part {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [x] = inputs();
        let [y] = outputs();
        let Self { whole, start, length } = *self;
        whole.launch(plan, "channels::part", length, &[start, length], arguments! { x, y, start, length });
        Ok(())
    }
}

impl OnCuda for Transpose {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [x] = inputs();
        let [y] = outputs();
        let Self { dtype, count, sides: [down, across], run } = *self;
        let entries = Rows { dtype, rows: count * down * across, channels: run };
        entries.launch(plan, "channels::transpose", run, &[], arguments! { x, y, down, across });
        Ok(())
    }
}

impl OnCuda for Weigh {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [x, map] = inputs();
        let [y] = outputs();
        self.0.launch(plan, "channels::weigh", self.0.channels, &[], arguments! { x, map, y });
        Ok(())
    }
}

impl OnCuda for ChannelDot {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [a, b] = inputs();
        let [map] = outputs();
        let Rows { dtype, rows, channels } = self.0;
        let arguments = arguments! { a, b, map, rows, channels };
        plan.launch("channels::sums", Variant::widest(dtype, channels), Grid::warps(rows), arguments);
        Ok(())
    }
}
