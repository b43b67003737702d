//! `report.html`: one file that needs no network.

use super::{History, Scores, chart, percent};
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
.confusion { font-size: 12px } .confusion tbody th { white-space: nowrap }
.confusion td, .confusion thead th { padding: 2px; min-width: 1.7em; text-align: center } .confusion td { border: 1px solid #eee }
";

pub struct Report<'a> {
    pub model: &'a Architecture,
    pub history: Option<&'a History>,
    /// Each with the name of what was scored.
    pub scores: Vec<(String, Scores)>,
}

impl Report<'_> {
    pub fn write(&self, path: &Path) -> Result<()> {
        let model = self.model;
        let body = html! {
            p { (format!("{:?}", model.head)) " head on " (model.backbone) " at " (model.size) " pixels, " (model.classes.len()) " classes." }
            @if let Some(history) = self.history {
                h2 { "Training" }
                (chart::by_epoch("Loss terms", &history.series(|name| name.starts_with("loss_"))))
                (chart::by_epoch("Accuracy", &history.series(|name| name.ends_with("accuracy"))))
            }
            @for (name, scores) in &self.scores {
                h2 { (name) }
                p { (scores.summary()) }
                (class_table(scores))
                (confusion_matrix(scores))
            }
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

fn class_table(scores: &Scores) -> Markup {
    html! {
        table.classes {
            thead { tr { th { "Class" } th { "Images" } th { "Recall" } th { "Precision" } } }
            tbody {
                @for class in &scores.classes {
                    tr { th { (class.label) } td { (class.support) } td { (percent(class.recall)) } td { (percent(class.precision)) } }
                }
            }
        }
    }
}

fn confusion_matrix(scores: &Scores) -> Markup {
    html! {
        h3 { "Confusion" }
        p { "A row is the true class, and a column the predicted one, by its number in the rows." }
        div.wide { table.confusion {
            thead { tr { th {} @for (number, class) in scores.classes.iter().enumerate() { th title=(class.label) { "#" (number) } } } }
            tbody {
                @for (truth, (class, counts)) in scores.classes.iter().zip(&scores.confusion).enumerate() {
                    tr {
                        th { "#" (truth) " " (class.label) }
                        @for (prediction, &count) in counts.iter().enumerate() {
                            @if count == 0 { td {} } @else {
                                @let colour = if prediction == truth { "0,114,178" } else { "213,94,0" };
                                td style=(format!("background:rgba({colour},{:.2})", 0.1 + 0.5 * count as f64 / class.support as f64)) { (count) }
                            }
                        }
                    }
                }
            }
        } }
    }
}
