//! What is compiled at one time, and for which cards. `build.rs` uses this file too.

use super::tiles::Tile;

/// A file without a `targets:` line is compiled for these.
const ALL_TARGETS: &str = "80 87 89 90 120";

/// A file of `kernels/` with all its variants, or with one of its tiles, so that a program loads only the tiles it uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Unit<'a> {
    /// The name of the `.cu` file.
    pub family: &'a str,
    pub tile: Option<Tile>,
}

fn header_line<'a>(source: &'a str, name: &str) -> Option<&'a str> {
    source.lines().find_map(|line| line.strip_prefix("// ")?.strip_prefix(name)?.strip_prefix(':'))
}

/// The cards that a file is compiled for, oldest first: `90` is sm_90, and `90a` is that card alone.
pub fn targets(source: &str) -> Vec<&str> {
    header_line(source, "targets").unwrap_or(ALL_TARGETS).split_whitespace().collect()
}

impl<'a> Unit<'a> {
    /// `sources` are the files of `kernels/`, by name.
    pub fn all(sources: &[(&'a str, &str)]) -> Vec<Self> {
        let tiles = Tile::shipped();
        let families = sources.iter().filter_map(|(name, _)| name.strip_suffix(".cu"));
        let untiled = families.filter(|family| tiles.iter().all(|tile| tile.family() != *family));
        let mut units: Vec<Self> = untiled.map(|family| Self { family, tile: None }).collect();
        units.extend(tiles.into_iter().map(Self::of_tile));
        units
    }

    pub fn of_tile(tile: Tile) -> Self {
        Self { family: tile.family(), tile: Some(tile) }
    }

    pub fn name(&self) -> String {
        self.tile.map_or(self.family.into(), |tile| tile.to_string())
    }

    /// The text of its file.
    pub fn source<'s>(&self, sources: &[(&str, &'s str)]) -> Result<&'s str, String> {
        let file = format!("{}.cu", self.family);
        let found = sources.iter().find(|source| source.0 == file);
        found.map(|source| source.1).ok_or_else(|| format!("there is no kernels/{file}"))
    }

    /// What the compiler is given: the file once for each variant, as `kernels/common.cuh` describes.
    pub fn text(&self, source: &str) -> String {
        let mut text = String::from("#include \"common.cuh\"\n");
        let family = self.family;
        let mut include = |variant: &str, element: &str, constants: &[(&str, usize)]| {
            text += &format!("namespace c2net::{family}::{variant} {{\nusing T = {element};\n");
            for (name, value) in constants {
                text += &format!("[[maybe_unused]] constexpr int {name} = {value};\n");
            }
            text += &format!("#include \"{family}.cu\"\n}}\n");
        };
        if let Some(tile) = self.tile {
            let mut constants = tile.constants();
            constants.extend([("V", 16 / tile.element.size()), ("SHARED_BYTES", tile.shared_bytes())]);
            include(&tile.variant(), tile.element.name(), &constants);
        } else {
            for variant in header_line(source, "variants").unwrap_or("f32x1").split_whitespace() {
                let (element, pack) = variant.split_once('x').unwrap_or((variant, "1"));
                include(variant, element, &[("V", pack.parse().unwrap_or(1))]);
            }
        }
        text
    }
}
