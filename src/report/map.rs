//! The t-SNE of a split's embeddings, as inline SVG.

use super::Findings;
use super::tsne::tsne;
use maud::{Markup, html};

const SIDE: f32 = 680.0;
const MARGIN: f32 = 16.0;
/// Fewer make no picture worth reading.
const LEAST_POINTS: usize = 5;

/// Neighbouring classes differ most. With dozens of them, colours alone cannot tell all apart, so numbers do.
fn colour(class: usize) -> String {
    format!("hsl({:.0},75%,{}%)", class as f32 * 137.508 % 360.0, [42, 62, 28][class % 3])
}

/// The point with the least distance to the others, which unlike their mean lies in a cluster.
fn medoid(points: &[[f32; 2]]) -> Option<&[f32; 2]> {
    let spread = |own: &[f32; 2]| points.iter().map(|other| (own[0] - other[0]).hypot(own[1] - other[1])).sum::<f32>();
    points.iter().map(|point| (spread(point), point)).min_by(|a, b| a.0.total_cmp(&b.0)).map(|nearest| nearest.1)
}

pub fn of_embeddings(findings: &Findings<'_>) -> Markup {
    let (shown, embeddings): (Vec<usize>, Vec<&[f32]>) =
        findings.embeddings.iter().map(|(at, row)| (*at, &row[..])).unzip();
    if shown.len() < LEAST_POINTS {
        return html! {};
    }
    let places =
        tsne(&embeddings).into_iter().map(|place| place.map(|share| (MARGIN + share * (SIDE - 2.0 * MARGIN)).round()));
    let points: Vec<_> = shown.into_iter().zip(places).collect();
    let labels = findings.model.labels();
    let of_class = |class: usize| {
        points.iter().filter(|point| findings.samples[point.0].label == class).map(|point| point.1).collect::<Vec<_>>()
    };
    html! {
        h3 { "Embeddings" }
        p {
            "A t-SNE of " (points.len()) " images, by their true classes. A ring is a mistake. Points that are near each "
            "other look alike to the model; the distances between clusters mean little."
        }
        div.map {
            svg viewBox=(format!("0 0 {SIDE} {SIDE}")) width=(SIDE) role="img" aria-label="t-SNE of the embeddings" {
                @for &(at, [x, y]) in &points {
                    @let sample = &findings.samples[at];
                    @let colour = colour(sample.label);
                    circle cx=(x) cy=(y) r="3" stroke=(colour) stroke-width="1.5" fill=(if findings.is_right(at) { &colour } else { "#fff" }) {
                        title { (findings.name(&sample.path)) ": " (labels[sample.label]) ", taken for " (labels[findings.answers[at].0]) }
                    }
                }
                @for class in 0..labels.len() {
                    @if let Some([x, y]) = medoid(&of_class(class)) { text x=(x) y=(y - 5.0) text-anchor="middle" { (class) } }
                }
            }
            ul { @for (class, label) in labels.iter().enumerate() { li { b style={ "color:" (colour(class)) } { "● " } "#" (class) " " (label) } } }
        }
    }
}
