//! The confusion matrix and the chips behind it. `review.js` shows those of a cell, or of a class.

use super::{Findings, Scores};
use crate::Result;
use maud::{Markup, html};
use rayon::prelude::*;

/// Of one split's cards. A page has two splits at most, and stays under 30 MB.
const MOST_PICTURE_BYTES: usize = 7 << 20;
const MOST_TEXT_BYTES: usize = 3 << 20;
/// The right answers that are shown of each class, least sure first.
const MOST_RIGHT: usize = 12;
/// A larger matrix could not be read, and would fill the page.
const MOST_CLASSES_IN_A_MATRIX: usize = 200;
/// A picture takes about a third of a byte of the page for each of its pixels.
const SIDES: [u32; 4] = [160, 112, 80, 56];

fn confusion_matrix(scores: &Scores) -> Markup {
    html! {
        p { "A row is the true class, and a column the predicted one, by its number in the rows. Click a cell to see its chips." }
        div.wide { table.confusion {
            thead { tr { th {} @for (number, class) in scores.classes.iter().enumerate() { th title=(class.label) { (number) } } } }
            tbody {
                @for (truth, (class, counts)) in scores.classes.iter().zip(&scores.confusion).enumerate() {
                    tr {
                        th title=(class.label) { div { "#" (truth) " " (class.label) } }
                        @for (answer, &count) in counts.iter().enumerate() {
                            @if count == 0 { td {} } @else {
                                @let colour = if answer == truth { "0,114,178" } else { "213,94,0" };
                                @let opacity = 0.1 + 0.5 * count as f64 / class.support as f64;
                                td style=(format!("background:rgba({colour},{opacity:.2})")) {
                                    button data-truth=(truth) data-answer=(answer) { (count) }
                                }
                            }
                        }
                    }
                }
            }
        } }
    }
}

/// The samples to show: every mistake, most confident first, and then some right answers of each class.
fn shown(findings: &Findings<'_>) -> [Vec<usize>; 2] {
    let mut by_confidence: Vec<usize> = (0..findings.samples.len()).collect();
    by_confidence.sort_by(|&a, &b| findings.answers[b].1.total_cmp(&findings.answers[a].1));
    let (mut right, wrong): (Vec<usize>, Vec<usize>) = by_confidence.into_iter().partition(|&at| findings.is_right(at));
    let mut counts = vec![0; findings.model.classes.len()];
    right.reverse();
    right.retain(|&at| {
        counts[findings.samples[at].label] += 1;
        counts[findings.samples[at].label] <= MOST_RIGHT
    });
    [wrong, right]
}

/// Cards for as many of these samples as fit. Once the pictures have filled their room, the rest are text alone.
fn cards(findings: &Findings<'_>, samples: &[usize]) -> Result<Vec<Markup>> {
    const AT_ONCE: usize = 256;
    let fits = |side: &u32| samples.len() * (side * side / 3 + 1000) as usize <= MOST_PICTURE_BYTES;
    let side = SIDES.into_iter().find(fits).unwrap_or(SIDES[SIDES.len() - 1]);
    let mut picture_bytes = 0;
    let mut text_bytes = 0;
    let mut cards = Vec::new();
    for some in samples.chunks(AT_ONCE) {
        let picture = |&at: &usize| {
            let path = &findings.samples[at].path;
            if picture_bytes < MOST_PICTURE_BYTES {
                findings.picture(path, &findings.chip(path)?, side)
            } else {
                Ok(html! {})
            }
        };
        let pictures: Vec<Markup> = some.par_iter().map(picture).collect::<Result<_>>()?;
        for (&at, picture) in some.iter().zip(pictures) {
            let sample = &findings.samples[at];
            picture_bytes += picture.0.len();
            let has_picture = picture_bytes <= MOST_PICTURE_BYTES;
            let card = html! {
                figure data-truth=(sample.label) data-answer=(findings.answers[at].0) hidden[findings.is_right(at)] {
                    @if has_picture { (picture) }
                    figcaption { (findings.verdict(at)) br; span.faint { (findings.name(&sample.path)) } }
                }
            };
            text_bytes += card.0.len() - if has_picture { picture.0.len() } else { 0 };
            if text_bytes > MOST_TEXT_BYTES {
                return Ok(cards);
            }
            cards.push(card);
        }
    }
    Ok(cards)
}

pub fn section(findings: &Findings<'_>) -> Result<Markup> {
    let scores = &findings.scores;
    let [wrong, right] = shown(findings);
    let cards = cards(findings, &[&wrong[..], &right].concat())?;
    let choice = |name: &str, title: &str| {
        html! {
            label { (title) " " select name=(name) {
                option value="" { "any" }
                @for (number, class) in scores.classes.iter().enumerate() { option value=(number) { "#" (number) " " (class.label) } }
            } } " "
        }
    };
    Ok(html! {
        section.review {
            @if scores.classes.len() <= MOST_CLASSES_IN_A_MATRIX { h3 { "Confusion" } (confusion_matrix(scores)) }
            h3 { "Mistakes" }
            p {
                "There are " (wrong.len()) ", most confident first. Wrong labels tend to show up here. "
                @if cards.len() < wrong.len() { "The page has room for " (cards.len()) "; eval --predictions lists them all. " }
                "Choose one class twice for its least sure right answers."
            }
            p.filter { (choice("truth", "True class")) (choice("answer", "Predicted class")) output {} }
            div.cards { @for card in &cards { (card) } }
        }
    })
}
