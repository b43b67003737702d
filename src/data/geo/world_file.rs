//! World files and `.prj` files, which place an image that has no tags for that.

use super::Affine;
use crate::files::read_text;
use std::path::{Path, PathBuf};

fn beside(image: &Path, endings: &[String]) -> Option<PathBuf> {
    let cases = endings.iter().flat_map(|ending| [ending.to_lowercase(), ending.to_uppercase()]);
    cases.map(|ending| image.with_extension(ending)).find(|path| path.is_file())
}

/// From `scene.tfw`, `scene.tifw` or `scene.wld`, and likewise for other extensions.
pub fn affine(image: &Path) -> Result<Option<Affine>, String> {
    let extension = image.extension().and_then(|extension| extension.to_str()).unwrap_or_default();
    let short = extension.chars().take(1).chain(extension.chars().last()).chain(['w']).collect();
    let Some(path) = beside(image, &[short, format!("{extension}w"), "wld".into()]) else { return Ok(None) };
    let text = read_text(&path).map_err(|cause| format!("its world file {cause}"))?;
    // Some programs write the decimal comma of their locale.
    let number = |word: &str| word.replace(',', ".").parse().ok().filter(|number: &f64| number.is_finite());
    let numbers: Option<Vec<f64>> = text.split_whitespace().map(number).collect();
    let Some(&[a, d, b, e, c, f]) = numbers.as_deref() else {
        return Err(format!("its world file {} is not six numbers", path.display()));
    };
    // A world file gives the centre of the first pixel.
    Ok(Some([[a, b, c - (a + b) / 2.0], [d, e, f - (d + e) / 2.0]]))
}

/// The well-known text of the image's coordinate system.
pub fn system(image: &Path) -> Result<Option<String>, String> {
    let path = beside(image, &["prj".into()]);
    path.map(|path| read_text(&path).map_err(|cause| format!("its side-car {cause}"))).transpose()
}
