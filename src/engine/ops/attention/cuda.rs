use super::{OFFSETS, WindowAttention, WindowAttentionGrad};
use crate::engine::Result;
use crate::engine::device::cuda::{Arguments, Grid, LaunchPlan, OnCuda, Variant, arguments, inputs, outputs};
use crate::engine::ops::column_sums::ColumnSums;

impl WindowAttention {
    fn launch(&self, plan: &mut LaunchPlan<'_>, name: &'static str, own: Arguments) {
        let [qkv, table] = inputs();
        let Self { dtype, height, width, heads, shift, .. } = *self;
        let a = arguments! { qkv, table, height, width, heads, shift };
        plan.launch(name, Variant::scalar(dtype), Grid::blocks(self.windows() * heads), arguments! { a }.and(own));
    }
}

impl OnCuda for WindowAttention {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [y] = outputs();
        self.launch(plan, "attention::attend", arguments! { y });
        Ok(())
    }
}

impl OnCuda for WindowAttentionGrad {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [_qkv, _table, dy] = inputs();
        let [dqkv, dtable] = outputs();
        let sums = ColumnSums::new(plan, self.0.windows(), OFFSETS * self.0.heads);
        self.0.launch(plan, "attention::attend_gradient", arguments! { dy, dqkv, table_sums: sums.scratch.clone() });
        sums.total(plan, dtable);
        Ok(())
    }
}
