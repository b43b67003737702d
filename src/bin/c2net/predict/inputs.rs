//! The images that the inputs name, and the boxes that belong to each.

use c2net::Error;
use c2net::data::{Boxes, find_images};
use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::BufRead;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

type Paths = Box<dyn Iterator<Item = c2net::Result<PathBuf>> + Send>;

/// One image, or why an input gave none.
pub struct Job {
    pub image: c2net::Result<PathBuf>,
    /// Places in the boxes file. Without one, the whole image is classified.
    pub rows: Vec<usize>,
}

/// The images that one input names. A folder without any is an error, so that no input goes unanswered.
fn images_of(input: &Path) -> Paths {
    let mut images = find_images(input).peekable();
    match images.peek() {
        Some(_) => Box::new(images),
        None => Box::new(std::iter::once(Err(Error::file(input, "holds no images")))),
    }
}

fn images_on_standard_input() -> Paths {
    let lines = std::io::BufReader::new(std::io::stdin()).split(b'\n');
    // A read error would repeat for ever, so it is reported once and ends the list.
    let lines = lines.scan(false, |failed, line| (!std::mem::replace(failed, line.is_err())).then_some(line));
    Box::new(lines.flat_map(|line| -> Paths {
        match line.as_deref().map(|line| line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line)) {
            Ok(line) if line.trim_ascii().is_empty() => Box::new(std::iter::empty()),
            Ok(line) => images_of(Path::new(OsStr::from_bytes(line.strip_suffix(b"\r").unwrap_or(line)))),
            Err(cause) => Box::new(std::iter::once(Err(Error::file(Path::new("-"), cause)))),
        }
    }))
}

/// In the order of the inputs, and then the rows whose path names none of them.
pub fn jobs(inputs: Vec<PathBuf>, boxes: Option<&Boxes>) -> Box<dyn Iterator<Item = Job> + Send> {
    let images = inputs
        .into_iter()
        .flat_map(|input| if input.as_os_str() == "-" { images_on_standard_input() } else { images_of(&input) });
    match boxes {
        Some(boxes) if boxes.has_paths => Box::new(match_rows(images.collect(), boxes).into_iter()),
        _ => {
            let count = boxes.map_or(0, |boxes| boxes.rows.len());
            Box::new(
                images.map(move |image| Job {
                    rows: if image.is_ok() { (0..count).collect() } else { Vec::new() },
                    image,
                }),
            )
        }
    }
}

/// A row's path is taken from the working folder or from the file's own, or else as the end of one image's path.
fn match_rows(images: Vec<c2net::Result<PathBuf>>, boxes: &Boxes) -> Vec<Job> {
    let (mut by_file, mut by_name) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
    for (index, path) in images.iter().enumerate().filter_map(|(index, image)| Some((index, image.as_ref().ok()?))) {
        if *by_file.entry(path.canonicalize().unwrap_or(path.clone())).or_insert(index) == index {
            by_name.entry(path.file_name()).or_default().push((index, path));
        }
    }
    let find = |text: &str| {
        let path: PathBuf =
            Path::new(&text.replace('\\', "/")).components().filter(|part| *part != Component::CurDir).collect();
        let places = [path.clone(), boxes.file.parent().unwrap_or(Path::new("")).join(&path)];
        let mut found: Vec<usize> =
            places.iter().filter_map(|place| by_file.get(&place.canonicalize().ok()?).copied()).collect();
        found.dedup();
        if found.is_empty() {
            let named = by_name.get(&path.file_name()).into_iter().flatten();
            found.extend(named.filter(|(_, image)| image.ends_with(&path)).map(|&(index, _)| index));
        }
        match found[..] {
            [index] => Ok(index),
            [] => Err("is not among the inputs"),
            _ => Err("fits several of the inputs; give more of its path"),
        }
    };
    let (mut rows, mut strays, mut known) = (vec![Vec::new(); images.len()], Vec::new(), HashMap::new());
    for (place, row) in boxes.rows.iter().enumerate() {
        match *known.entry(&row.path).or_insert_with(|| find(&row.path)) {
            Ok(image) => rows[image].push(place),
            Err(cause) => {
                let cause = format!("{cause} (line {} of {})", row.line, boxes.file.display());
                strays.push(Job { image: Err(Error::file(Path::new(&row.path), cause)), rows: vec![place] });
            }
        }
    }
    let jobs = images.into_iter().zip(rows).map(|(image, rows)| Job { image, rows });
    jobs.filter(|job| job.image.is_err() || !job.rows.is_empty()).chain(strays).collect()
}
