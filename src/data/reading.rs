//! How the samples of an image become colours, where the file alone does not say.

use crate::engine::ops::crop::{Levels, SampleType};
use serde::{Deserialize, Serialize};

/// How deep or multi-band samples become colours.
///
/// A model remembers the one that it was trained with, for files like those that it was trained on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::Args), command(next_help_heading = "Imagery", about = None, long_about = None))]
pub struct Reading {
    /// The bands that are red, green and blue, counted from 1, or one band for grey
    #[cfg_attr(feature = "cli", arg(long, value_name = "R,G,B", value_parser = parse::bands))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bands: Option<[u16; 3]>,
    /// The samples deeper than 8 bits that become black and white (by default each chip's percentiles)
    #[cfg_attr(feature = "cli", arg(long, value_name = "LO,HI", allow_hyphen_values = true, value_parser = parse::range))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub range: Option<[f64; 2]>,
    /// The value that marks a pixel with no data (by default the file's, or 0 if it is deeper than 8 bits)
    #[cfg_attr(feature = "cli", arg(long, value_name = "V", allow_hyphen_values = true))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nodata: Option<f64>,
}

impl Reading {
    /// What is not set here comes from `other`.
    pub fn or(self, other: Self) -> Self {
        Self {
            bands: self.bands.or(other.bands),
            range: self.range.or(other.range),
            nodata: self.nodata.or(other.nodata),
        }
    }

    /// Says what is wrong with it, if anything is.
    pub fn validate(&self) -> Result<(), String> {
        let rises = |[low, high]: [f32; 2]| (high - low).is_normal() && low < high;
        if self.bands.is_some_and(|bands| bands.contains(&0)) {
            Err("bands are counted from 1".into())
        } else if !self.levels(None).range.is_none_or(rises) {
            Err("range must be two finite numbers, the lower one first".into())
        } else if !self.nodata.is_none_or(f64::is_finite) {
            Err("nodata must be a finite number; NaN and infinities are always no data".into())
        } else {
            Ok(())
        }
    }

    /// `tagged` is the file's own no-data value.
    pub(crate) fn levels(&self, tagged: Option<f64>) -> Levels {
        Levels {
            range: self.range.map(|range| range.map(|end| end as f32)),
            nodata: self.nodata.or(tagged).map(|value| value as f32),
        }
    }
}

/// What tells one sensor's files from another's, and both from ordinary pictures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Imagery {
    pub bands: usize,
    pub sample: SampleType,
    /// Whether it is a JPEG, PNG, BMP or WebP of 8 bits.
    pub photograph: bool,
}

/// Says how each kind of file is read. A [`Reading`] itself is for them all.
pub trait Readings: Sync {
    fn of(&self, imagery: Imagery) -> Reading;
}

impl Readings for Reading {
    fn of(&self, _imagery: Imagery) -> Reading {
        *self
    }
}

/// What the user gave, over what a model remembers.
#[derive(Clone, Debug, Default)]
pub struct ModelReadings {
    pub given: Reading,
    pub remembered: Reading,
    /// Empty for a model that does not record it.
    pub trained_on: Vec<Imagery>,
}

impl ModelReadings {
    pub fn remembers(&self, imagery: Imagery) -> bool {
        self.trained_on.contains(&imagery) || (self.trained_on.is_empty() && !imagery.photograph)
    }

    /// Raw frames have no bands to choose, so only their depth can be like the training files'.
    pub(crate) fn for_frames(&self, sample: SampleType) -> Levels {
        let is_alike = self.trained_on.is_empty() || self.trained_on.iter().any(|imagery| imagery.sample == sample);
        self.over_remembered(is_alike).levels(None)
    }

    fn over_remembered(&self, applies: bool) -> Reading {
        if applies { self.given.or(self.remembered) } else { self.given }
    }
}

impl Readings for ModelReadings {
    fn of(&self, imagery: Imagery) -> Reading {
        self.over_remembered(self.remembers(imagery))
    }
}

#[cfg(feature = "cli")]
mod parse {
    fn numbers<T: std::str::FromStr>(text: &str) -> Option<Vec<T>> {
        text.split(',').map(|number| number.trim().parse().ok()).collect()
    }

    pub fn bands(text: &str) -> Result<[u16; 3], &'static str> {
        match numbers(text).as_deref() {
            Some(&[grey]) => Ok([grey; 3]),
            Some(&[red, green, blue]) => Ok([red, green, blue]),
            _ => Err("expected three bands, such as 3,2,1, or one"),
        }
    }

    pub fn range(text: &str) -> Result<[f64; 2], &'static str> {
        numbers(text).and_then(|ends| ends.try_into().ok()).ok_or("expected two numbers, such as 0,2047")
    }
}
