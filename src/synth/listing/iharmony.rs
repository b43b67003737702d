//! The layout of iHarmony4. A subset holds `composite_images/REAL_MASK_N.jpg`, `masks/REAL_MASK.png` and
//! `real_images/REAL.jpg`. Text files whose names end in `_train.txt` and `_test.txt` list the composites of each split.

use super::{Item, Listing, Stems, images_in};
use crate::data::{Reading, Split, sub_folders};
use crate::error::AtPath;
use crate::files::read_text_within;
use crate::{Error, Result};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

const COMPOSITES: &str = "composite_images";

/// Adds each composite's split, and the list that says so, under its file name.
fn read_lists(folder: &Path, splits: &mut BTreeMap<String, (Split, PathBuf)>) -> Result<()> {
    for entry in std::fs::read_dir(folder).at(folder)? {
        let list = entry.at(folder)?.path();
        let split = match list.file_name().unwrap_or_default().to_string_lossy().to_lowercase() {
            name if name.starts_with('.') => continue,
            name if name.ends_with("_train.txt") => Split::Train,
            name if name.ends_with("_test.txt") => Split::Test,
            _ => continue,
        };
        let text = read_text_within(&list, 64)?;
        if text.trim().is_empty() {
            return Err(Error::file(&list, "lists no composites"));
        }
        for line in text.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty()) {
            let name = line.rsplit(['/', '\\']).next().unwrap_or(line);
            if splits.insert(name.into(), (split, list.clone())).is_some_and(|earlier| earlier.0 != split) {
                return Err(Error::file(&list, format!("lists {name:?}, which is in the other split too")));
            }
        }
    }
    Ok(())
}

fn read_subset(subset: &Path, reading: Reading) -> Result<Vec<Item>> {
    let masks = Stems::read(&subset.join("masks"))?;
    let reals = Stems::read(&subset.join("real_images"))?;
    let item = |image: PathBuf| {
        let name = image.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let mask = name.rsplit_once('_').map(|parts| parts.0);
        let real = mask.and_then(|mask| mask.rsplit_once('_')).map(|parts| parts.0);
        let (mask, real) = mask.zip(real).ok_or("is not named REAL_MASK_N, as a composite is").at(&image)?;
        let mask = masks.find(mask.as_ref(), "mask", &image)?;
        let truth = reals.find(real.as_ref(), "real image", &image)?;
        Ok(Item { mask: Some(mask), truth: Some(truth), ..Item::new(image, reading) })
    };
    images_in(&subset.join(COMPOSITES))?.into_iter().map(item).collect()
}

/// `None` if `root` is neither a subset nor a folder of them. Without a training list, what no list names is for training.
pub fn read(root: &Path, reading: Reading) -> Result<Option<Listing>> {
    let mut subsets = [vec![root.to_owned()], sub_folders(root)?].concat();
    subsets.retain(|folder| folder.join(COMPOSITES).is_dir());
    if subsets.is_empty() {
        return Ok(None);
    }
    let mut listing = Listing::default();
    let mut splits = BTreeMap::new();
    subsets.iter().map(PathBuf::as_path).chain([root]).try_for_each(|folder| read_lists(folder, &mut splits))?;
    let unlisted = splits.values().all(|listed| listed.0 != Split::Train).then_some(Split::Train);
    let items = subsets.iter().map(|subset| read_subset(subset, reading)).collect::<Result<Vec<_>>>()?.concat();
    let name = |item: &Item| item.image.file_name().unwrap_or_default().to_string_lossy().into_owned();
    for item in &items {
        if let Some(split) = splits.get(&name(item)).map(|listed| listed.0).or(unlisted) {
            listing.split_mut(split).push(item.clone());
        }
    }
    items.iter().for_each(|item| drop(splits.remove(&name(item))));
    match splits.pop_first() {
        Some((name, (_, list))) => {
            Err(Error::file(&list, format!("lists {name:?}, which is in no {COMPOSITES} folder")))
        }
        None => Ok(Some(listing)),
    }
}
