//! Data sets on disk: a folder for each class, or `train/`, `val/` and `test/` folders of those.

use crate::error::{AtPath, Error, Result};
use std::cmp::Ordering;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use walkdir::{DirEntry, WalkDir};

const SIDE_CAR_ENDINGS: [&str; 30] = [
    "thumbs.db",
    "desktop.ini",
    ":zone.identifier",
    ".txt",
    ".xml",
    ".json",
    ".csv",
    ".md",
    ".tfw",
    ".jgw",
    ".pgw",
    ".bpw",
    ".wld",
    ".tifw",
    ".tiffw",
    ".jpgw",
    ".jpegw",
    ".pngw",
    ".bmpw",
    ".yaml",
    ".yml",
    ".prj",
    ".aux",
    ".ovr",
    ".msk",
    ".geojson",
    ".toml",
    ".html",
    ".safetensors",
    ".onnx",
];
/// Begins the name of a chip that `synth build` rendered. A number follows it.
pub const SYNTHETIC_PREFIX: &str = "synthetic-";

/// Ends the name of a chip that `chips` cut from a scene. Before it stand the scene's number and name, and the box's number.
pub const CHIP_SUFFIX: &str = ".chip.png";

fn is_run(folder: &Path) -> bool {
    let has = |name: &str| folder.join(name).exists();
    has("config.toml") && ["split.csv", "checkpoint.safetensors", "model.safetensors"].into_iter().any(has)
}

fn is_passed_over(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy().to_lowercase();
    if entry.file_type().is_dir() {
        return name.starts_with('.') || name == "__macosx" || is_run(entry.path());
    }
    name.starts_with('.') || SIDE_CAR_ENDINGS.iter().any(|ending| name.ends_with(ending))
}

/// Whether it has runs or their settings, at any depth, and no images.
fn holds_only_runs(folder: &Path) -> bool {
    let is_config = |entry: DirEntry| entry.file_name() == "config.toml";
    find_images(folder).next().is_none() && WalkDir::new(folder).into_iter().flatten().any(is_config)
}

/// `2` before `10`.
pub(crate) fn naturally(a: &OsStr, b: &OsStr) -> Ordering {
    natord::compare(&a.to_string_lossy(), &b.to_string_lossy()).then_with(|| a.cmp(b))
}

fn walk(root: &Path, depth: usize) -> impl Iterator<Item = Result<DirEntry>> + Send + use<> {
    let tree =
        WalkDir::new(root).follow_links(true).max_depth(depth).sort_by(|a, b| naturally(a.file_name(), b.file_name()));
    let root = root.to_owned();
    let failure = move |error: walkdir::Error| {
        let cause = error.io_error().map_or_else(|| error.to_string(), ToString::to_string);
        Error::file(error.path().unwrap_or(&root), cause)
    };
    let wanted = tree.into_iter().filter_entry(|entry| entry.depth() == 0 || !is_passed_over(entry));
    wanted.map(move |entry| entry.map_err(&failure))
}

/// `root` itself if it is a file, or else every file below it but hidden ones and side-cars, in natural order.
pub fn find_images(root: &Path) -> impl Iterator<Item = Result<PathBuf>> + Send + use<> {
    let not_folder = |entry: &Result<DirEntry>| !entry.as_ref().is_ok_and(|entry| entry.file_type().is_dir());
    walk(root, usize::MAX).filter(not_folder).map(|entry| entry.map(DirEntry::into_path))
}

/// The sub-folders of `folder`, and its files.
fn children(folder: &Path) -> Result<(Vec<PathBuf>, Vec<PathBuf>)> {
    if !std::fs::metadata(folder).at(folder)?.is_dir() {
        return Err(Error::file(folder, "is not a folder"));
    }
    let paths = walk(folder, 1).skip(1).map(|entry| entry.map(DirEntry::into_path)).collect::<Result<Vec<_>>>()?;
    Ok(paths.into_iter().partition(|path| path.is_dir()))
}

/// A folder's sub-folders that are not hidden, in natural order.
pub fn sub_folders(folder: &Path) -> Result<Vec<PathBuf>> {
    children(folder).map(|(folders, _)| folders)
}

/// The three parts of a data set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Split {
    Train,
    Validation,
    Test,
}

impl Split {
    /// The one that a folder is named after.
    pub fn of(folder: &Path) -> Option<Self> {
        match folder.file_name()?.to_string_lossy().to_lowercase().as_str() {
            "train" => Some(Self::Train),
            "val" | "valid" | "validation" => Some(Self::Validation),
            "test" => Some(Self::Test),
            _ => None,
        }
    }
}

/// One labelled image. The label is its class's index.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sample {
    pub path: PathBuf,
    pub label: usize,
}

/// Whether it is named as a chip that `synth build` rendered.
pub fn is_synthetic(image: &Path) -> bool {
    let name = image.file_name().and_then(OsStr::to_str).unwrap_or_default();
    let number = name.strip_prefix(SYNTHETIC_PREFIX).and_then(|rest| rest.strip_suffix(".png"));
    number.is_some_and(|number| number.len() >= 6 && number.bytes().all(|digit| digit.is_ascii_digit()))
}

/// Whether it is named as a chip that was cut from a scene.
pub fn is_cut_chip(image: &Path) -> bool {
    scene_of(image).is_some()
}

/// What the name of such a chip shares with those of its scene's other chips.
pub fn scene_of(image: &Path) -> Option<&str> {
    Some(image.file_name()?.to_str()?.strip_suffix(CHIP_SUFFIX)?.rsplit_once('-')?.0)
}

/// A folder with a sub-folder for each class.
pub struct ClassFolders {
    pub folder: PathBuf,
    /// In natural order. A class may have no images.
    pub classes: Vec<(String, Vec<PathBuf>)>,
}

impl ClassFolders {
    fn read(folder: &Path) -> Result<Self> {
        let (mut folders, files) = children(folder)?;
        folders.retain(|folder| !holds_only_runs(folder));
        if let Some(stray) = files.iter().find(|file| folders.is_empty() || image::ImageFormat::from_path(file).is_ok())
        {
            return Err(Error::file(stray, "is in no class; a data set has a sub-folder for each class"));
        }
        if let Some(split) =
            folders.iter().find(|&folder| Split::of(folder).is_some() && find_images(folder).next().is_some())
        {
            return Err(Error::file(
                split,
                "is named as a split, and cannot be a class; a split has a sub-folder for each class",
            ));
        }
        let has = |name: &str| {
            folders.iter().any(|folder| folder.file_name().is_some_and(|own| own.eq_ignore_ascii_case(name)))
        };
        if let Some(other) = ["masks", "labels", "annotations"].into_iter().find(|other| has("images") && has(other)) {
            return Err(Error::file(
                folder,
                format!("holds images/ and {other}/, which are not classes; name the folder of class folders"),
            ));
        }
        let class = |folder: &PathBuf| {
            let name = folder.file_name().and_then(OsStr::to_str).ok_or("the folder's name is not UTF-8").at(folder)?;
            Ok((name.to_owned(), find_images(folder).collect::<Result<Vec<_>>>()?))
        };
        let classes = folders.iter().map(class).collect::<Result<Vec<_>>>()?;
        if classes.iter().all(|(_, images)| images.is_empty()) {
            return Err(Error::file(folder, "holds no images; a data set has a sub-folder of them for each class"));
        }
        Ok(Self { folder: folder.to_owned(), classes })
    }

    pub fn names(&self) -> Vec<String> {
        self.classes.iter().map(|(name, _)| name.clone()).collect()
    }

    /// Labels every image. `labels` has the class of `owner` that each of [`ClassFolders::names`] means.
    pub fn samples(&self, labels: Vec<Option<usize>>, owner: &str) -> Result<Vec<Sample>> {
        let mut samples = Vec::new();
        for ((name, images), label) in self.classes.iter().zip(labels).filter(|((_, images), _)| !images.is_empty()) {
            let label = label.ok_or_else(|| format!("{owner} has no class \"{name}\"")).at(&self.folder.join(name))?;
            samples.extend(images.iter().map(|path| Sample { path: path.clone(), label }));
        }
        Ok(samples)
    }
}

/// The class folders of each split that a folder holds.
#[derive(Default)]
pub struct DataSet {
    /// Also the whole of a data set that has no split.
    pub train: Option<ClassFolders>,
    pub validation: Option<ClassFolders>,
    pub test: Option<ClassFolders>,
    /// Whether the folder holds `train/`, `val/` or `test/`.
    pub is_split: bool,
    /// Folders beside those, which are not read.
    pub unused: Vec<PathBuf>,
}

impl DataSet {
    pub fn read(root: &Path) -> Result<Self> {
        let mut data = Self::default();
        for folder in sub_folders(root)?.into_iter().filter(|folder| !holds_only_runs(folder)) {
            let slot = Split::of(&folder).map(|split| match split {
                Split::Train => &mut data.train,
                Split::Validation => &mut data.validation,
                Split::Test => &mut data.test,
            });
            match slot {
                Some(Some(other)) => {
                    return Err(Error::file(&folder, format!("is the same split as {}", other.folder.display())));
                }
                // Without sub-folders it has no labels.
                Some(slot) if !sub_folders(&folder)?.is_empty() => {
                    (*slot, data.is_split) = (Some(ClassFolders::read(&folder)?), true)
                }
                _ => data.unused.push(folder),
            }
        }
        Ok(if data.is_split { data } else { Self { train: Some(ClassFolders::read(root)?), ..Self::default() } })
    }
}
