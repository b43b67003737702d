//! A profile as one HTML file, with a roofline plot.

use super::{Profile, TimedStep};
use crate::report::{COLOURS, percent, standalone_page};
use maud::{Markup, html};

const LEFT: f64 = 64.0;
const TOP: f64 = 12.0;
const WIDTH: f64 = 760.0;
const HEIGHT: f64 = 420.0;

/// A logarithmic axis that runs over whole powers of ten.
struct Decades(i32, i32);

impl Decades {
    fn covering(values: impl Iterator<Item = f64>) -> Self {
        let (low, high) =
            values.map(f64::log10).fold((f64::MAX, f64::MIN), |(low, high), value| (low.min(value), high.max(value)));
        Self(low.floor() as i32, high.floor() as i32 + 1)
    }

    /// A value's place along the axis, from 0 to 1.
    fn share(&self, value: f64) -> f64 {
        (value.log10() - f64::from(self.0)) / f64::from(self.1 - self.0)
    }

    fn ticks(&self) -> impl Iterator<Item = f64> + use<> {
        (self.0..=self.1).map(|power| 10_f64.powi(power))
    }
}

fn intensity(step: &TimedStep) -> f64 {
    step.info.flops as f64 / step.info.bytes as f64
}

impl Profile {
    fn roofline(&self) -> Markup {
        let bandwidth = self.ceilings.gigabytes_per_second;
        let mut ops = self.by_op();
        let mut roofs = vec![("convolutions", self.ceilings.convolution_gflops), ("f32", self.ceilings.f32_gflops)];
        roofs.dedup_by(|a, b| a.1 == b.1);
        let steps: Vec<&TimedStep> = self.steps.iter().filter(|step| step.info.flops > 0).collect();
        ops.retain(|op| steps.iter().any(|step| step.info.op == op.0));
        let across = Decades::covering(
            steps.iter().map(|step| intensity(step)).chain(roofs.iter().map(|roof| roof.1 / bandwidth)),
        );
        let up = Decades::covering(steps.iter().map(|step| step.gflops).chain(roofs.iter().map(|roof| roof.1)));
        let x = |value| LEFT + WIDTH * across.share(value);
        let y = |value| TOP + HEIGHT * (1.0 - up.share(value));
        let start = 10_f64.powi(across.0).max(10_f64.powi(up.0) / bandwidth);
        let colour = |op: &str| COLOURS[ops.iter().position(|other| other.0 == op).unwrap_or(0).min(COLOURS.len() - 1)];
        html! {
            svg viewBox="0 0 840 480" width="840" role="img" aria-label="Roofline" {
                @for tick in across.ticks() {
                    line x1=(x(tick)) x2=(x(tick)) y1=(TOP) y2=(TOP + HEIGHT) stroke="#e4e4e4" {}
                    text x=(x(tick)) y=(TOP + HEIGHT + 16.0) text-anchor="middle" { (tick as f32) }
                }
                @for tick in up.ticks() {
                    line x1=(LEFT) x2=(LEFT + WIDTH) y1=(y(tick)) y2=(y(tick)) stroke="#e4e4e4" {}
                    text x=(LEFT - 6.0) y=(y(tick) + 4.0) text-anchor="end" { (tick as f32) }
                }
                text x=(LEFT + WIDTH / 2.0) y=(TOP + HEIGHT + 38.0) text-anchor="middle" { "FLOP per byte" }
                text transform=(format!("translate(12 {}) rotate(-90)", TOP + HEIGHT / 2.0)) text-anchor="middle" { "GFLOP/s" }
                @for &(name, peak) in &roofs {
                    @let corners = [(x(start), y(start * bandwidth)), (x(peak / bandwidth), y(peak)), (LEFT + WIDTH, y(peak))];
                    polyline points=(corners.map(|(x, y)| format!("{x:.1},{y:.1} ")).concat()) fill="none" stroke="#333" stroke-width="1.5" {}
                    text x=(x(peak / bandwidth)) y=(y(peak) - 8.0) text-anchor="middle" { (name) (format!(", {peak:.0} GFLOP/s")) }
                }
                @for step in steps {
                    @let radius = 2.0 + 25.0 * (step.microseconds / self.microseconds.max(1e-3)).sqrt();
                    circle cx=(x(intensity(step))) cy=(y(step.gflops)) r=(radius) fill=(colour(&step.info.op)) fill-opacity="0.55" {
                        title { (step.info.layer) " " (step.info.op) (format!(", {:.1} µs", step.microseconds)) }
                    }
                }
            }
            p.legend {
                @for (rank, (op, ..)) in ops.iter().take(COLOURS.len()).enumerate() {
                    span { b style={ "color:" (colour(op)) } { "● " } @if rank + 1 < COLOURS.len() { (op) } @else { "the rest" } } " "
                }
            }
            p { "Each dot is a step, larger for more time. The slope is the measured copy bandwidth, " (format!("{bandwidth:.0} GB/s"))
                "; a dot above it found its data in cache." }
        }
    }

    /// `about` has lines on what ran, and where.
    pub fn page(&self, about: &[String]) -> String {
        let share = |microseconds: f64| percent(Some(microseconds / self.microseconds));
        let body = html! {
            @for line in about { p { (line) } }
            p { (format!("The median of {} replays took {:.1} µs in {} steps.", self.replays, self.microseconds, self.steps.len())) }
            h2 { "Roofline" }
            (self.roofline())
            h2 { "By op" }
            table.classes {
                thead { tr { th { "Op" } th { "Steps" } th { "µs" } th { "Share" } } }
                tbody { @for (op, count, time) in self.by_op() { tr { th { (op) } td { (count) } td { (format!("{time:.1}")) } td { (share(time)) } } } }
            }
            h2 { "Steps" }
            div.wide { table.classes.steps {
                thead { tr { @for title in ["Layer", "Op", "Shape", "Kernel", "µs", "MFLOP", "MB", "Of compute", "Of bandwidth"] { th { (title) } } } }
                tbody { @for step in &self.steps { tr {
                    th { (step.info.layer) } td { (step.op_and_detail()) } td { (step.info.shape) } td { (step.kernel_names()) }
                    @for figure in [step.microseconds, step.info.flops as f64 / 1e6, step.info.bytes as f64 / 1e6] { td { (format!("{figure:.1}")) } }
                    td { (percent(Some(step.compute_share))) } td { (percent(Some(step.bandwidth_share))) }
                } } }
            } }
        };
        standalone_page("c2net profile", &body)
    }
}
