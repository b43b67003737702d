//! The files that GDAL, QGIS and ArcGIS keep beside an image, and read as part of it.

use crate::error::{AtPath, Result};
use crate::files::read_text_within;
use std::path::{Path, PathBuf};

const MASK: [&str; 2] = ["msk", "MSK"];
const AUXILIARY: [&str; 1] = ["aux.xml"];

fn beside(image: &Path, endings: &[&str]) -> Option<PathBuf> {
    let named = |ending| {
        let mut name = image.as_os_str().to_owned();
        name.push(format!(".{ending}"));
        PathBuf::from(name)
    };
    endings.iter().map(named).find(|path| path.is_file())
}

pub(super) fn mask_file(image: &Path) -> Option<PathBuf> {
    beside(image, &MASK)
}

/// Those that change how the image is read, so that a copy of it needs them too.
pub fn side_cars_of(image: &Path) -> impl Iterator<Item = PathBuf> {
    mask_file(image).into_iter().chain(beside(image, &AUXILIARY))
}

/// What an `.aux.xml` file says in place of the image's own tags.
#[derive(Default)]
#[cfg_attr(not(feature = "cli"), allow(dead_code))]
pub(super) struct Overrides {
    pub nodata: Option<f64>,
    /// The six numbers are in GDAL's order.
    pub transform: Option<Vec<f64>>,
    /// It is well-known text.
    pub system: Option<String>,
    pub has_control_points: bool,
}

impl Overrides {
    pub fn of(image: &Path) -> Result<Self> {
        let Some(path) = beside(image, &AUXILIARY) else { return Ok(Self::default()) };
        let text = read_text_within(&path, 16)?;
        let document = roxmltree::Document::parse(&text).at(&path)?;
        let element = |name: &str| document.descendants().find(|node| node.has_tag_name(name));
        let numbers = |name: &str| {
            let parse = |text: &str| text.split(',').map(|number| number.trim().parse::<f64>()).collect();
            let parsed: Option<std::result::Result<Vec<f64>, _>> =
                element(name).and_then(|node| node.text()).map(parse);
            parsed.transpose().map_err(|_| format!("its {name} is not made of numbers")).at(&path)
        };
        Ok(Self {
            nodata: numbers("NoDataValue")?.and_then(|values| values.first().copied()),
            transform: numbers("GeoTransform")?,
            system: element("SRS").and_then(|node| node.text()).map(String::from),
            has_control_points: element("SourceGCPs").or(element("GCPList")).is_some(),
        })
    }
}
