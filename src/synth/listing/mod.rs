//! Finding images, their masks and their splits, without opening any.

mod iharmony;

use super::Chip;
use super::draw::Draw;
use super::render::some_window;
use crate::data::{Reading, Scene, Split, decode, find_images, sub_folders};
use crate::engine::random::Stream;
use crate::error::AtPath;
use crate::{Error, Result};
use std::collections::HashMap;
use std::path::{Path, PathBuf};

/// How many parts of each scene of sea are used, and about half of their side.
const SEA_WINDOWS: u64 = 16;
const SEA_SIDE: u32 = 128;

/// One image, with the files that belong to it.
#[derive(Clone, Default)]
pub struct Item {
    pub image: PathBuf,
    pub reading: Reading,
    /// Without one, nothing in the image is ship.
    pub mask: Option<PathBuf>,
    /// Where the image is a composite, the real one that it was made from.
    pub truth: Option<PathBuf>,
    /// Stands for a part of the image.
    window: Option<u64>,
}

impl Item {
    pub fn new(image: PathBuf, reading: Reading) -> Self {
        Self { image, reading, ..Self::default() }
    }

    fn require_size(&self, path: &Path, (width, height): (u32, u32), expected: (u32, u32)) -> Result<()> {
        let cause = || format!("is {width}×{height}, and {} is {}×{}", self.image.display(), expected.0, expected.1);
        if (width, height) == expected { Ok(()) } else { Err(Error::file(path, cause())) }
    }

    pub fn read(&self) -> Result<Chip> {
        let image = match self.window {
            Some(window) => some_window(&self.image, SEA_SIDE, &mut Draw::new(Stream::new(window))),
            None => decode(&self.image, &self.reading),
        }?;
        let Some(path) = &self.mask else { return Ok(Chip::unmasked(image)) };
        let mask = Scene::open(path)?.read_mask()?;
        self.require_size(path, mask.dimensions(), image.dimensions()).map(|()| Chip { image, mask })
    }

    /// The real chip behind its `composite`, if it has one.
    pub fn read_truth(&self, composite: &Chip) -> Result<Option<Chip>> {
        let Some(path) = &self.truth else { return Ok(None) };
        let image = decode(path, &self.reading)?;
        self.require_size(path, image.dimensions(), composite.image.dimensions())?;
        Ok(Some(Chip { image, mask: composite.mask.clone() }))
    }
}

fn images_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let files = find_images(folder).collect::<Result<Vec<_>>>()?;
    if files.is_empty() { Err(Error::file(folder, "holds no images")) } else { Ok(files) }
}

/// The files below a folder, by their paths from it less their extensions.
pub struct Stems {
    folder: PathBuf,
    files: HashMap<PathBuf, Vec<PathBuf>>,
}

impl Stems {
    pub fn read(folder: &Path) -> Result<Self> {
        let mut files: HashMap<_, Vec<_>> = HashMap::new();
        for file in images_in(folder)? {
            files.entry(stem(&file, folder)).or_default().push(file);
        }
        Ok(Self { folder: folder.into(), files })
    }

    /// The one file of this `stem`, which is the `role` of the `image`.
    pub fn find(&self, stem: &Path, role: &str, image: &Path) -> Result<PathBuf> {
        match self.files.get(stem).map_or(&[][..], Vec::as_slice) {
            [file] => Ok(file.clone()),
            [] => Err(format!("has no {role}: there is no {}.*", self.folder.join(stem).display())),
            [first, second, ..] => Err(format!("could have {} or {} as its {role}", first.display(), second.display())),
        }
        .at(image)
    }
}

pub fn stem(file: &Path, folder: &Path) -> PathBuf {
    file.strip_prefix(folder).unwrap_or(file).with_extension("")
}

/// The items of each split.
#[derive(Clone, Default)]
pub struct Listing {
    pub train: Vec<Item>,
    pub validation: Vec<Item>,
    pub test: Vec<Item>,
}

impl Listing {
    /// `root` has iHarmony4's layout, or `images/` and `masks/`, or images at any depth. It, or its `images/`, may be split.
    pub fn read(root: &Path, reading: Reading) -> Result<Self> {
        let listing = iharmony::read(root, reading)?.map_or_else(|| Self::walk(root, reading), Ok)?;
        if listing.train.is_empty() { Err(Error::file(root, "has no images to train on")) } else { Ok(listing) }
    }

    fn walk(root: &Path, reading: Reading) -> Result<Self> {
        let images = root.join("images");
        let masks = root.join("masks");
        if images.is_dir() && masks.is_dir() {
            let mut listing = Self::walk(&images, reading)?;
            let masks = Stems::read(&masks)?;
            for item in listing.items_mut() {
                item.mask = Some(masks.find(&stem(&item.image, &images), "mask", &item.image)?);
            }
            return Ok(listing);
        }
        let splits: Vec<_> =
            sub_folders(root)?.into_iter().filter_map(|folder| Some((Split::of(&folder)?, folder))).collect();
        let mut listing = Self::default();
        if splits.is_empty() {
            listing.train = find_images(root).map(|image| Ok(Item::new(image?, reading))).collect::<Result<_>>()?;
        }
        for (split, folder) in splits {
            let mut inner = Self::walk(&folder, reading)?;
            listing.split_mut(split).extend(inner.items_mut().map(std::mem::take));
        }
        Ok(listing)
    }

    /// Parts of the scenes below `folder`.
    pub fn sea(folder: &Path) -> Result<Vec<Item>> {
        let windows = |(scene, image): (u64, PathBuf)| {
            (0..SEA_WINDOWS).map(move |at| Item {
                image: image.clone(),
                window: Some(scene * SEA_WINDOWS + at),
                ..Item::default()
            })
        };
        Ok((0..).zip(images_in(folder)?).flat_map(windows).collect())
    }

    fn split_mut(&mut self, split: Split) -> &mut Vec<Item> {
        match split {
            Split::Train => &mut self.train,
            Split::Validation => &mut self.validation,
            Split::Test => &mut self.test,
        }
    }

    pub fn items_mut(&mut self) -> impl Iterator<Item = &mut Item> {
        self.train.iter_mut().chain(&mut self.validation).chain(&mut self.test)
    }

    /// Where there is no validation split, a tenth of the training images become one, up to `most`. The composites of
    /// one real image stay together.
    pub fn hold_out(&mut self, most: usize, stream: Stream) {
        let source = |item: &Item| item.truth.as_ref().unwrap_or(&item.image).clone();
        let mut sources: Vec<PathBuf> = self.train.iter().map(source).collect();
        sources.dedup();
        stream.shuffle(&mut sources);
        sources.truncate((sources.len() / 10).min(most));
        if self.validation.is_empty() {
            (self.validation, self.train) = self.train.drain(..).partition(|item| sources.contains(&source(item)));
        }
    }
}
