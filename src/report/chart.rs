//! Line charts by epoch, as inline SVG.

use maud::{Markup, html};

pub(crate) const COLOURS: [&str; 8] =
    ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#888888"];
const LEFT: f64 = 44.0;
const TOP: f64 = 10.0;
const WIDTH: f64 = 400.0;
const HEIGHT: f64 = 220.0;

/// A round step that cuts `span` into at most five.
fn tick(span: f64) -> f64 {
    let unit = 10_f64.powf((span / 5.0).log10().floor());
    [1.0, 2.0, 5.0].into_iter().map(|factor| factor * unit).find(|step| 5.0 * step >= span).unwrap_or(10.0 * unit)
}

pub fn by_epoch(title: &str, series: &[(&str, Vec<f64>)]) -> Markup {
    let epochs = series.first().map_or(0, |(_, values)| values.len());
    let largest = series.iter().flat_map(|(_, values)| values).fold(0.05, |largest, &value| value.max(largest));
    let step = tick(largest);
    let epoch_step = tick(epochs.max(5) as f64) as usize;
    let levels = (largest / step).ceil();
    let x = |epoch: usize| LEFT + WIDTH * (epoch - 1) as f64 / (epochs.max(2) - 1) as f64;
    let y = |value: f64| TOP + HEIGHT * (1.0 - value / (levels * step));
    let points = |values: &[f64]| {
        (1..).zip(values).map(|(epoch, &value)| format!("{:.1},{:.1} ", x(epoch), y(value))).collect::<String>()
    };
    html! {
        figure {
            figcaption { (title) }
            svg viewBox="0 0 460 270" width="460" role="img" aria-label=(title) {
                @for level in (0..=levels as usize).map(|level| level as f64 * step) {
                    line x1=(LEFT) x2=(LEFT + WIDTH) y1=(y(level)) y2=(y(level)) stroke="#ddd" {}
                    text x=(LEFT - 6.0) y=(y(level) + 4.0) text-anchor="end" { (level as f32) }
                }
                @for epoch in (1..=epochs).filter(|epoch| *epoch == 1 || epoch % epoch_step == 0) {
                    text x=(x(epoch)) y=(TOP + HEIGHT + 16.0) text-anchor="middle" { (epoch) }
                }
                text x=(LEFT + WIDTH / 2.0) y=(TOP + HEIGHT + 34.0) text-anchor="middle" { "epoch" }
                @for ((_, values), colour) in series.iter().zip(COLOURS.iter().cycle()) {
                    polyline points=(points(values)) fill="none" stroke=(colour) stroke-width="2" {}
                    @if let Some(&last) = values.last() { circle cx=(x(epochs)) cy=(y(last)) r="3" fill=(colour) {} }
                }
            }
            p.legend {
                @for ((name, _), colour) in series.iter().zip(COLOURS.iter().cycle()) {
                    span { b style={ "color:" (colour) } { "■ " } (name) } " "
                }
            }
        }
    }
}
