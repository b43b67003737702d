use super::{Augmentation, Uniform, Views};
use crate::engine::Result;
use crate::engine::device::cuda::{Grid, LaunchPlan, OnCuda, Variant, arguments, inputs, outputs};

impl OnCuda for Uniform {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [key] = inputs();
        let [values] = outputs();
        let arguments = arguments! { key, values, length: self.length, stream: self.stream as usize };
        plan.launch("random::uniform", Variant::F32, Grid::threads(self.length), arguments);
        Ok(())
    }
}

impl OnCuda for Views {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [pixels, draws] = inputs();
        let [result] = outputs();
        let Self { dtype, images, views, size, .. } = *self;
        let [[red_scale, red_shift], [green_scale, green_shift], [blue_scale, blue_shift]] =
            self.normalisation.scales_and_shifts();
        let common =
            arguments! { pixels, result, red_scale, red_shift, green_scale, green_shift, blue_scale, blue_shift };
        if let Some(Augmentation { warp, tilt, zoom, grey }) = self.augmentation {
            let variant = Variant::widest(dtype, size * size);
            let grid = Grid::threads(views * size * size / variant.pack);
            let arguments = common.and(arguments! { draws, images, views, size, warp, tilt, zoom, grey });
            plan.launch("input::augment", variant, grid, arguments);
        } else {
            let length = 3 * views * size * size;
            let is_wide = length.is_multiple_of(16);
            let variant = if is_wide { Variant::widest(dtype, length) } else { Variant::scalar(dtype) };
            let grid = Grid::threads(if is_wide { length / 16 } else { length });
            plan.launch("input::normalise", variant, grid, common.and(arguments! { length }));
        }
        Ok(())
    }
}
