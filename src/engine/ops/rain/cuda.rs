use super::{Rain, RainGrad};
use crate::engine::device::cuda::{Arg, Arguments, Grid, LaunchPlan, OnCuda, Variant, arguments, inputs, outputs};
use crate::engine::ops::norm::EPSILON;
use crate::engine::{DType, Result};

impl Rain {
    fn variant(&self) -> Variant {
        Variant::widest(self.dtype, self.channels)
    }

    /// The threads that share a plane's pixels: enough to fill a card, while each has `least` pixels.
    fn groups(&self, least: usize) -> usize {
        self.pixels.div_ceil(least).min((1_usize << 17).div_ceil(self.images * self.channels / self.variant().pack))
    }

    /// The groups of a kernel that sums, each of which leaves its own partial sums.
    fn summing_groups(&self) -> usize {
        self.groups(16).min(1024)
    }

    fn sweep(&self, plan: &mut LaunchPlan<'_>, name: &'static str, groups: usize, own: Arguments) {
        let Self { images, pixels, channels, .. } = *self;
        let grid = Grid::threads(images * groups * channels / self.variant().pack);
        plan.launch(name, self.variant(), grid, own.and(arguments! { images, pixels, channels, groups }));
    }

    /// Reserves so many rows for each region of each image.
    fn scratch_rows(&self, plan: &mut LaunchPlan<'_>, rows: usize) -> Arg {
        plan.scratch(4 * self.images * self.regions() * rows * self.channels)
    }

    fn finish(&self, plan: &mut LaunchPlan<'_>, name: &'static str, own: Arguments) {
        let Self { images, channels, .. } = *self;
        let sizes = arguments! { images, regions: self.regions(), channels, groups: self.summing_groups() };
        plan.launch(name, self.variant(), Grid::warps(images * channels), own.and(sizes));
    }
}

impl OnCuda for Rain {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [x, mask, affine] = inputs();
        let [y, statistics] = outputs();
        let [mask, affine] = [mask, affine].map(|tensor| tensor.when(self.masked));
        let sums = self.scratch_rows(plan, 3 * self.summing_groups());
        let coefficients = self.scratch_rows(plan, 3);
        self.sweep(plan, "rain::sums", self.summing_groups(), arguments! { x, mask, sums });
        let arguments = arguments! { sums, affine, statistics, coefficients, epsilon: EPSILON };
        self.finish(plan, "rain::finish_statistics", arguments);
        self.sweep(plan, "rain::apply", self.groups(4), arguments! { x, mask, coefficients, y, slope: self.slope });
        Ok(())
    }
}

impl OnCuda for RainGrad {
    fn launches(&self, plan: &mut LaunchPlan<'_>) -> Result<()> {
        let [dy, y, statistics, x, mask, affine] = inputs();
        let [dx, daffine] = outputs();
        let rain = self.0;
        let sums = rain.scratch_rows(plan, 2 * rain.summing_groups());
        let coefficients = rain.scratch_rows(plan, 4);
        let by_image = rain.scratch_rows(plan, 2);
        let [mask, affine, by_image] = [mask, affine, by_image].map(|tensor| tensor.when(rain.masked));
        let common = arguments! { dy, y, x, mask, slope: rain.slope };
        let arguments = common.clone().and(arguments! { statistics, sums });
        rain.sweep(plan, "rain::gradient_sums", rain.summing_groups(), arguments);
        rain.finish(plan, "rain::finish_gradient", arguments! { sums, statistics, affine, coefficients, by_image });
        rain.sweep(plan, "rain::apply_gradient", rain.groups(4), common.and(arguments! { coefficients, dx }));
        if rain.masked {
            let columns = 4 * rain.channels;
            let arguments = arguments! { matrix: by_image, totals: daffine, row_count: rain.images, columns };
            plan.launch("sums::rows", Variant::widest(DType::F32, columns), Grid::threads(rain.channels), arguments);
        }
        Ok(())
    }
}
