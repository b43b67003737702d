use super::{LayerNorm, LayerNormGrad};
use crate::engine::Result;
use crate::engine::device::cuda::{Grid, LaunchPlan, OnCuda, Variant, arguments, inputs, outputs};
use crate::engine::ops::column_sums::ColumnSums;

impl OnCuda for LayerNorm {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [x, bias, affine] = inputs();
        let [y] = outputs();
        let Self { dtype, rows, channels, epsilon } = *self;
        let arguments = arguments! { x, bias, affine, y, rows, channels, epsilon };
        plan.launch("layer_norm::apply", Variant::widest(dtype, channels), Grid::warps(rows), arguments);
        Ok(())
    }
}

impl OnCuda for LayerNormGrad {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [dy, x, bias, affine] = inputs();
        let [dx, dbias, daffine] = outputs();
        let LayerNorm { dtype, rows, channels, epsilon } = self.0;
        let variant = Variant::widest(dtype, channels);
        let both = arguments! { dy, x, bias, affine, by_row: plan.scratch(16 * rows), rows, channels };
        plan.launch("layer_norm::row_terms", variant, Grid::warps(rows), both.clone().and(arguments! { epsilon }));
        let groups = ColumnSums::groups_for(rows, channels);
        let [for_bias, for_affine] = [channels, 2 * channels].map(|columns| ColumnSums::new(plan, groups, columns));
        let own =
            arguments! { dx, bias_sums: for_bias.scratch.clone(), affine_sums: for_affine.scratch.clone(), groups };
        plan.launch(
            "layer_norm::apply_gradient",
            variant,
            Grid::threads(groups * channels / variant.pack),
            both.and(own),
        );
        for_bias.total(plan, dbias);
        for_affine.total(plan, daffine);
        Ok(())
    }
}
