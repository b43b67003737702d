use super::{Combine, Convert, Fill, Rectify};
use crate::engine::device::cuda::{Arguments, Grid, LaunchPlan, OnCuda, Variant, arguments, inputs, outputs};
use crate::engine::{DType, Result};

fn launch(plan: &mut LaunchPlan<'_>, name: &'static str, dtype: DType, length: usize, own: Arguments) {
    let variant = Variant::widest(dtype, length);
    plan.launch(name, variant, Grid::threads(length / variant.pack), own.and(arguments! { length }));
}

impl OnCuda for Fill {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [y] = outputs();
        launch(plan, "elementwise::fill", self.dtype, self.length, arguments! { y, value: self.value });
        Ok(())
    }
}

impl OnCuda for Convert {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [x] = inputs();
        let [y] = outputs();
        let from_f32 = self.from == DType::F32;
        let to_f32 = self.to == DType::F32;
        let narrower = if from_f32 { self.to } else { self.from };
        let arguments = arguments! { x, y, scale: self.scale, from_f32, to_f32 };
        launch(plan, "elementwise::convert", narrower, self.length, arguments);
        Ok(())
    }
}

impl OnCuda for Combine {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [a, b] = inputs();
        let [y] = outputs();
        let [a_weight, b_weight] = self.weights;
        launch(plan, "elementwise::combine", self.dtype, self.length, arguments! { a, b, y, a_weight, b_weight });
        Ok(())
    }
}

impl OnCuda for Rectify {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [x, gates] = inputs();
        let [y] = outputs();
        launch(plan, "elementwise::rectify", self.dtype, self.length, arguments! { x, gates, y, slope: self.slope });
        Ok(())
    }
}
