//! Cutting labelled scenes into class folders. Training and scoring on scenes go through these too, so all three agree.

use super::{Job, Label, Located};
use crate::data::{BoxFrame, CHIP_SUFFIX, ChipSet, Imagery, ModelReadings, Readings, Scene, Split};
use crate::error::{AtPath, Error, Result};
use crate::files::{csv_text, path_text, write_atomically, write_png};
use crate::progress::{Progress, Unit};
use rayon::prelude::*;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

const MANIFEST: &str = "chips.csv";
/// Larger scenes are opened one at a time, since all but a TIFF are decoded whole.
const MOST_BYTES_SIDE_BY_SIDE: u64 = 16 << 20;
const LONGEST_NAME: usize = 200;

/// The settings of `chips`.
pub struct Cutter<'a> {
    /// The inputs. A scene is in the split of the folder that holds it below one of these.
    pub roots: &'a [PathBuf],
    pub readings: ModelReadings,
    pub frame: Option<BoxFrame>,
    pub margin: f64,
}

/// One chip that has been written.
pub struct Chip {
    /// It starts from the data set's root.
    pub path: PathBuf,
    pub scene: PathBuf,
    pub label: Arc<Label>,
    pub located: Located,
    imagery: Imagery,
}

/// The chips, and an error for each box that gave none.
pub struct Cut {
    pub chips: Vec<Chip>,
    pub errors: Vec<Error>,
}

/// A class's name, changed only if it would not stay one class's folder.
fn folder_name(class: &str) -> String {
    let plain: String = class.chars().map(|c| if c == '/' || c.is_control() { '_' } else { c }).collect();
    let mut name = if plain.starts_with('.') { format!("_{plain}") } else { plain };
    while name.len() > LONGEST_NAME {
        name.pop();
    }
    let is_special = Split::of(Path::new(&name)).is_some() || ["images", "__macosx"].contains(&&*name.to_lowercase());
    if is_special { name + "_" } else { name }
}

impl Cutter<'_> {
    pub fn split_of(&self, scene: &Path) -> Option<Split> {
        let below = self.roots.iter().find_map(|root| scene.strip_prefix(root).ok())?;
        below.ancestors().skip(1).find_map(Split::of)
    }

    /// The folder of a scene's class folders. Where any scene is in a split, the others are for training.
    fn folder_of(&self, scene: &Path, has_splits: bool) -> &'static str {
        match self.split_of(scene) {
            Some(Split::Validation) => "val",
            Some(Split::Test) => "test",
            _ if has_splits => "train",
            _ => "",
        }
    }

    fn cut_scene(
        &self,
        number: usize,
        path: &Path,
        labels: &[Arc<Label>],
        [out, folder]: [&Path; 2],
    ) -> Result<Vec<Result<Chip>>> {
        let scene = match Scene::open(path) {
            Ok(scene) => scene,
            Err(error) => return Ok(vec![Err(error)]),
        };
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let stem: String = stem.chars().map(|c| if c.is_control() { '_' } else { c }).take(48).collect();
        let plan = |(index, label): (usize, &Arc<Label>)| {
            let located = label.locate(&scene, self.frame, self.margin).at(path)?;
            let class =
                label.class.as_ref().ok_or_else(|| format!("{}: the box has no class", label.origin())).at(path)?;
            let name = format!("{number:05}-{stem}-{:04}{CHIP_SUFFIX}", index + 1);
            let chip = folder.join(folder_name(class)).join(name);
            Ok(Chip { path: chip, scene: path.into(), label: label.clone(), located, imagery: scene.imagery() })
        };
        let mut chips: Vec<Result<Chip>> = labels.iter().enumerate().map(plan).collect();
        // From the top of the file down, each strip or tile is decoded once.
        let mut in_order: Vec<&mut Result<Chip>> = chips.iter_mut().collect();
        in_order.sort_by_key(|chip| chip.as_ref().map(|chip| chip.located.window.y).ok());
        let least_for_a_thread = if scene.is_sequential() { labels.len() } else { 1 };
        in_order.into_par_iter().with_min_len(least_for_a_thread).try_for_each(|slot| {
            let Ok(chip) = slot else { return Ok(()) };
            match scene.read(chip.located.window, &self.readings) {
                Ok(picture) => return write_png(&out.join(&chip.path), &picture),
                Err(Error::File { cause, .. }) => {
                    *slot = Err(Error::file(path, format!("{cause} ({})", chip.label.origin())))
                }
                Err(other) => return Err(other),
            }
            Ok(())
        })?;
        Ok(chips)
    }

    /// Writes the chips under `out`. It fails only if one cannot be written.
    pub fn cut(&self, jobs: Vec<Job>, out: &Path, progress: &dyn Progress) -> Result<Cut> {
        let mut errors = Vec::new();
        let mut scenes = Vec::new();
        for Job { image, labels } in jobs {
            image.map_or_else(|error| errors.push(error), |path| scenes.push((scenes.len() + 1, path, labels)));
        }
        let has_splits = scenes.iter().any(|(_, path, _)| self.split_of(path).is_some());
        progress.begin("cutting chips", Unit::Images, 0, scenes.iter().map(|(.., labels)| labels.len() as u64).sum());
        let cut = |(number, path, labels): &(usize, PathBuf, Vec<Arc<Label>>)| {
            let chips = self.cut_scene(*number, path, labels, [out, self.folder_of(path, has_splits).as_ref()]);
            progress.advance(labels.len() as u64);
            chips
        };
        let is_small = |path: &Path| path.metadata().is_ok_and(|file| file.len() <= MOST_BYTES_SIDE_BY_SIDE);
        let mut chips = Vec::new();
        for run in scenes.chunk_by(|a, b| is_small(&a.1) && is_small(&b.1)) {
            for chip in run.par_iter().map(cut).collect::<Result<Vec<_>>>()?.into_iter().flatten() {
                chip.map_or_else(|error| errors.push(error), |chip| chips.push(chip));
            }
        }
        progress.end();
        Ok(Cut { chips, errors })
    }

    /// Writes `chips.csv` for people, and `chips.json` for `train`. `columns` are the titles of the labels' other cells.
    pub fn describe(&self, chips: &[Chip], columns: &[String], out: &Path) -> Result<()> {
        let mut set =
            ChipSet { margin: self.margin, reading: self.readings.of(chips[0].imagery), ..ChipSet::default() };
        let mut classes = BTreeMap::new();
        for chip in chips {
            if self.readings.of(chip.imagery) != set.reading {
                let remedy = "give --bands, --range and --nodata yourself if they suit them all";
                return Err(Error::file(
                    &chip.scene,
                    format!("is read in another way than the scenes before it; {remedy}"),
                ));
            }
            if !set.imagery.contains(&chip.imagery) {
                set.imagery.push(chip.imagery);
            }
            let class = chip.label.class.clone().unwrap_or_default();
            let other = classes.entry(folder_name(&class)).or_insert(class.clone());
            if *other != class {
                return Err(Error::file(
                    &chip.label.file,
                    format!("\"{other}\" and \"{class}\" would share a folder; rename one"),
                ));
            }
        }
        set.names = classes.into_iter().filter(|(folder, class)| folder != class).collect();
        write_atomically(&out.join(MANIFEST), |file| {
            let mut csv = csv::Writer::from_writer(file);
            let own = ["chip", "label", "scene", "x", "y", "width", "height"].map(String::from);
            csv.write_record(own.into_iter().chain(columns.iter().map(|title| format!("input_{title}"))))?;
            for Chip { path, scene, label, located, .. } in chips {
                let region = located.region.unwrap_or(located.window.into());
                let texts = [path_text(path), label.class.clone().unwrap_or_default(), path_text(scene)];
                let numbers = [region.x, region.y, region.width, region.height].map(|number| number.to_string());
                let texts = texts.iter().map(|text| csv_text(text).into_owned());
                csv.write_record(
                    texts.chain(numbers).chain(label.others.iter().map(|cell| crate::files::csv_cell(cell))),
                )?;
            }
            csv.flush()
        })?;
        set.write(out)
    }
}
