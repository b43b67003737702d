use super::{Activation, Bias, BiasGrad};
use crate::engine::Result;
use crate::engine::device::cuda::{Arguments, Grid, LaunchPlan, OnCuda, Variant, arguments, inputs, outputs};
use crate::engine::ops::column_sums::ColumnSums;

impl Activation {
    /// The fields of an `Activation` of `kernels/activation.cuh`.
    pub(in crate::engine::ops) fn fields(self) -> Arguments {
        let (kind, slope): (usize, f32) = match self {
            Self::Leaky(slope) => (0, slope),
            Self::Sigmoid => (1, 0.0),
            Self::Gelu => (2, 0.0),
            Self::Silu => (3, 0.0),
        };
        arguments! { kind, slope }
    }
}

impl Bias {
    fn settings(&self) -> Arguments {
        arguments! { rows: self.rows, channels: self.channels, activation: self.activation.fields() }
    }
}

impl OnCuda for Bias {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [x, bias] = inputs();
        let [y] = outputs();
        let variant = Variant::widest(self.dtype, self.channels);
        let grid = Grid::threads(self.rows * self.channels / variant.pack);
        plan.launch("bias::apply", variant, grid, arguments! { x, bias, y }.and(self.settings()));
        Ok(())
    }
}

impl OnCuda for BiasGrad {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [dy, kept, bias] = inputs();
        let [dx, dbias] = outputs();
        let Bias { dtype, rows, channels, .. } = self.0;
        let sums = ColumnSums::of_rows(plan, rows, channels);
        let variant = Variant::widest(dtype, channels);
        let own = arguments! { dy, kept, bias, dx, sums: sums.scratch.clone(), groups: sums.groups };
        plan.launch(
            "bias::apply_gradient",
            variant,
            Grid::threads(sums.groups * channels / variant.pack),
            own.and(self.0.settings()),
        );
        sums.total(plan, dbias);
        Ok(())
    }
}
