use super::{Coverage, Retouch, RetouchGrad};
use crate::engine::Result;
use crate::engine::device::cuda::{Grid, LaunchPlan, OnCuda, Variant, arguments, inputs, outputs};
use crate::engine::ops::conv::Geometry;

impl OnCuda for Coverage {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [mask] = inputs();
        let [shares, any, amends] = outputs();
        let Geometry { batch: images, height, width, kernel, stride, padding, .. } = self.0;
        let arguments = arguments! { mask, shares, any, amends, images, height, width, kernel, stride, padding }
            .and(arguments! { out_height: self.0.out_height(), out_width: self.0.out_width() });
        plan.launch("masked::coverage", Variant::F32, Grid::threads(self.0.out_pixels()), arguments);
        Ok(())
    }
}

impl OnCuda for Retouch {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [image, change, mask] = inputs();
        let [y] = outputs();
        let Self { pixels, channels } = *self;
        let arguments = arguments! { image, change, mask, y, pixels, channels };
        plan.launch("masked::retouch", Variant::F32, Grid::threads(pixels * channels), arguments);
        Ok(())
    }
}

impl OnCuda for RetouchGrad {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [image, change, mask, dy] = inputs();
        let [dimage, dchange] = outputs();
        let Retouch { pixels, channels } = self.0;
        let arguments = arguments! { image, change, mask, dy, dimage, dchange, pixels, channels };
        plan.launch("masked::retouch_gradient", Variant::F32, Grid::threads(pixels * channels), arguments);
        Ok(())
    }
}
