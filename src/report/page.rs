//! `report.html`: one file that needs no network.

use super::scores::interval;
use super::{Findings, History, Scores, chart, gallery, map, percent, review};
use crate::Result;
use crate::models::Architecture;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use std::path::Path;

const STYLE: &str = "
body { font: 15px/1.45 system-ui, sans-serif; margin: 2em auto; max-width: 70em; padding: 0 1em; color: #1b1b1b }
figure { display: inline-block; vertical-align: top; margin: 0 2em 1em 0; width: 460px }
figcaption { font-weight: 600 } svg text { font-size: 12px; fill: #555 } .legend span { white-space: nowrap; margin-right: .6em }
table { border-collapse: collapse; font-variant-numeric: tabular-nums } .wide { overflow-x: auto }
th, td { padding: 2px 10px; text-align: right } th:first-child { text-align: left } tbody th { font-weight: normal }
.classes tr { border-bottom: 1px solid #e4e4e4 }
.steps { font-size: 12px } .steps th, .steps td { padding: 2px 6px } .steps tr > :nth-child(-n+4) { text-align: left }
.faint { color: #666; font-weight: normal } th.faint { text-align: left }
.classes { font-size: 14px } .classes tbody th { overflow-wrap: anywhere } .classes td { white-space: nowrap; padding: 2px 6px }
.map { display: flex; flex-wrap: wrap; gap: 1em } .map svg { border: 1px solid #e4e4e4; max-width: 100%; flex: none }
.map text { font-weight: 700; fill: #000; stroke: #fff; stroke-width: 3px; paint-order: stroke; pointer-events: none }
.map ul { list-style: none; margin: 0; padding: 0; font-size: 12px; line-height: 1.25; flex: 1 1 16em }
.cards { display: flex; flex-wrap: wrap; gap: 14px } .cards figure { margin: 0; width: min-content; font-size: 12px }
.cards figcaption { font-weight: normal; overflow-wrap: anywhere } .cards .row { display: flex; gap: 2px }
.headline { font-size: 18px } [hidden] { display: none !important }
.review .cards { max-height: 44em; overflow-y: auto } .review .cards figure { min-width: 9em }
.confusion button { all: unset; display: block; width: 100%; cursor: pointer } .confusion button:focus { outline: 2px solid }
.confusion { font-size: 11px } .confusion tbody th { padding: 0 6px 0 0 }
.confusion tbody th div { max-width: 18em; white-space: nowrap; overflow: hidden; text-overflow: ellipsis }
.confusion td, .confusion thead th { padding: 1px; min-width: 1.5em; text-align: center } .confusion td { border: 1px solid #eee }
";

/// All that the page shows.
pub struct Report<'a> {
    pub model: &'a Architecture,
    /// What the model was trained or scored on.
    pub data: &'a str,
    pub history: Option<&'a History>,
    /// Each with the name of what was scored.
    pub splits: Vec<(String, Findings<'a>)>,
}

impl Report<'_> {
    pub fn write(&self, path: &Path) -> Result<()> {
        let model = self.model;
        let body = html! {
            @for (name, findings) in &self.splits { (headline(name, &findings.scores)) }
            p {
                "The data is " code { (self.data) } ". The model is a " (format!("{:?}", model.head)) " head on " (model.backbone)
                " at " (model.size) " pixels, with " (model.classes.len()) " classes."
            }
            @for (name, findings) in &self.splits {
                h2 { (name) }
                (class_table(&findings.scores))
                (review::section(findings)?)
                (map::of_embeddings(findings))
                (gallery::attention(findings)?)
                (gallery::duplicates(findings)?)
            }
            @if let Some(history) = self.history {
                h2 { "Training" }
                (chart::by_epoch("Loss terms", &history.series(|name| name.starts_with("loss_"))))
                (chart::by_epoch("Accuracy", &history.series(|name| name.ends_with("accuracy"))))
            }
            script { (PreEscaped(include_str!("review.js"))) }
        };
        crate::files::write_text(path, &standalone_page("c2net report", &body))
    }
}

pub(crate) fn standalone_page(title: &str, body: &Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head { meta charset="utf-8"; title { (title) } style { (PreEscaped(STYLE)) } }
            body { h1 { (title) } (body) }
        }
    };
    page.into_string()
}

fn headline(name: &str, scores: &Scores) -> Markup {
    let right = (0..scores.classes.len()).map(|class| scores.confusion[class][class]).sum();
    html! {
        p.headline {
            b { (name) } ": " (scores.summary()) "."
            @if let Some([low, high]) = interval(right, scores.images) {
                " The overall accuracy's 95% interval is " (percent(Some(low))) " to " (percent(Some(high))) "."
            }
        }
    }
}

/// Three cells: a share, its interval, and both as a picture.
fn estimate(successes: usize, trials: usize) -> Markup {
    html! {
        @if let Some([low, high]) = interval(successes, trials).map(|ends| ends.map(|end| 100.0 * end)) {
            @let share = successes as f64 / trials as f64;
            td { (percent(Some(share))) }
            td.faint { (format!("{low:.0}–{high:.0}")) }
            td { svg viewBox="-4 0 108 10" width="108" aria-hidden="true" {
                path d="M0 5H100" stroke="#e4e4e4" {}
                path d=(format!("M{low:.1} 5H{high:.1}")) stroke="#56b4e9" stroke-width="4" {}
                circle cx=(format!("{:.1}", 100.0 * share)) cy="5" r="3" fill="#0072b2" {}
            } }
        } @else { td { "-" } td {} td {} }
    }
}

fn class_table(scores: &Scores) -> Markup {
    html! {
        table.classes {
            thead { tr {
                th { "Class" } th { "Images" }
                @for name in ["Recall", "Precision"] { th { (name) } th.faint colspan="2" { "95% interval" } }
            } }
            tbody {
                @for (number, class) in scores.classes.iter().enumerate() {
                    @let right = scores.confusion[number][number];
                    tr {
                        th { span.faint { "#" (number) " " } (class.label) } td { (class.support) }
                        (estimate(right, class.support))
                        (estimate(right, scores.confusion.iter().map(|row| row[number]).sum()))
                    }
                }
            }
        }
    }
}
