//! The parts of a report that are pictures, which are held in the page itself.

use super::findings::Duplicates;
use super::{Findings, Scores, overlay, percent};
use crate::Result;
use crate::data::{NEAR_DUPLICATE, decode, letterbox, resize};
use crate::error::AtPath;
use base64::Engine;
use image::RgbImage;
use image::codecs::jpeg::JpegEncoder;
use maud::{Markup, html};
use std::path::Path;

const MOST_PICTURED_DUPLICATES: usize = 8;
const MOST_NAMED_DUPLICATES: usize = 2000;
const MAPS_SHOWN: usize = 3;

impl Findings<'_> {
    /// As the model saw it.
    pub(super) fn chip(&self, path: &Path) -> Result<RgbImage> {
        let side = self.model.size as u32;
        RgbImage::from_raw(side, side, letterbox(&decode(path, &self.readings)?, self.model.size))
            .ok_or("is not square")
            .at(path)
    }

    pub(super) fn picture(&self, path: &Path, image: &RgbImage, side: u32) -> Result<Markup> {
        let mut jpeg = Vec::new();
        let scaled = resize(image, [side as usize; 2]);
        JpegEncoder::new_with_quality(&mut jpeg, 85)
            .encode(&scaled, side, side, image::ExtendedColorType::Rgb8)
            .at(path)?;
        let source = format!("data:image/jpeg;base64,{}", base64::engine::general_purpose::STANDARD.encode(jpeg));
        Ok(html! { img src=(source) width=(side) height=(side) alt=(self.name(path)); })
    }

    pub(super) fn verdict(&self, sample: usize) -> Markup {
        let (class, probability) = self.answers[sample];
        let labels = self.model.labels();
        html! {
            b { (labels[self.samples[sample].label]) }
            @if self.is_right(sample) { ", right" } @else { ", taken for " b { (labels[class]) } }
            (format!(" at {:.0}%", 100.0 * probability))
        }
    }
}

pub fn attention(findings: &Findings<'_>) -> Result<Markup> {
    let shape @ [side, maps] = findings.attention_shape;
    let shown = [None].into_iter().chain((0..maps.min(MAPS_SHOWN)).map(Some));
    Ok(html! {
        @if !findings.attention.is_empty() {
            h3 { "Attention" }
            p { "Each chip, then the sum of its " (maps) " maps of " (side) "×" (side) " cells, then the first few alone. Yellow is a map's largest value." }
            div.cards { @for (at, attention) in &findings.attention {
                @let path = &findings.samples[*at].path;
                @let chip = findings.chip(path)?;
                figure {
                    div.row {
                        (findings.picture(path, &chip, 100)?)
                        @for map in shown.clone() { (findings.picture(path, &overlay(&chip, attention, shape, map), 100)?) }
                    }
                    figcaption { (findings.verdict(*at)) }
                }
            } }
        }
    })
}

pub fn duplicates(findings: &Findings<'_>) -> Result<Markup> {
    let heading = html! { h3 { "Near-duplicates of training images" } };
    let found = match &findings.duplicates {
        Duplicates::Found(found) => found,
        Duplicates::Unknown(reason) => return Ok(html! { (heading) p { "They were not looked for: " (reason) "." } }),
    };
    let all = || findings.samples.iter().zip(&findings.answers).zip(found);
    let (others, answers): (Vec<_>, Vec<_>) =
        all().filter(|(_, twin)| twin.is_none()).map(|((sample, answer), _)| (sample.clone(), answer.0)).unzip();
    let mut pairs: Vec<_> = all()
        .filter_map(|((sample, _), twin)| twin.as_ref().map(|(twin, path)| (&sample.path, path, twin.correlation)))
        .collect();
    pairs.sort_by(|a, b| b.2.total_cmp(&a.2));
    Ok(html! {
        (heading)
        p {
            (pairs.len()) " of these images correlate above " (NEAR_DUPLICATE) " with a training image, as small grey pictures under any flip or quarter turn."
            @if !pairs.is_empty() { " Without them: " (Scores::new(findings.model, &others, &answers).summary()) "." }
        }
        div.cards { @for (scored, trained, _) in pairs.iter().take(MOST_PICTURED_DUPLICATES) {
            figure {
                div.row { @for path in [scored, trained] { (findings.picture(path, &findings.chip(path)?, 124)?) } }
                figcaption.faint { (findings.name(scored)) br; (findings.name(trained)) }
            }
        } }
        @if !pairs.is_empty() {
            details {
                summary { "The names of " (pairs.len().min(MOST_NAMED_DUPLICATES)) " of them" }
                table.steps { @for (scored, trained, correlation) in pairs.iter().take(MOST_NAMED_DUPLICATES) {
                    tr { td { (findings.name(scored)) } td { (findings.name(trained)) } td { (percent(Some(f64::from(*correlation)))) } }
                } }
            }
        }
    })
}
