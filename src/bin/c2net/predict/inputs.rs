//! The images that the inputs name, and the boxes that belong to each.

use super::scenes::{Inputs, SceneColumn};
use c2net::Error;
use c2net::data::{Boxes, find_images};
use std::ffi::OsStr;
use std::io::BufRead;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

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

/// In the order of the inputs, and then the rows whose scene is none of them.
pub fn jobs(inputs: Vec<PathBuf>, boxes: Option<&Boxes>) -> c2net::Result<Box<dyn Iterator<Item = Job> + Send>> {
    let is_streamed = inputs.iter().any(|input| input.as_os_str() == "-");
    let mut images: Paths = Box::new(
        inputs
            .into_iter()
            .flat_map(|input| if input.as_os_str() == "-" { images_on_standard_input() } else { images_of(&input) }),
    );
    // Finding the column takes every input, and paths on standard input must not wait for that unless there is one.
    if let Some(boxes) = boxes.filter(|boxes| !is_streamed || SceneColumn::by_looks(boxes).is_some()) {
        let listed: Vec<_> = images.collect();
        let inputs = Inputs::new(&listed, boxes);
        if let Some(column) = SceneColumn::find(boxes, &inputs)? {
            let (rows, strays) = rows_by_image(boxes, column, &inputs, listed.len());
            let jobs = listed.into_iter().zip(rows).map(|(image, rows)| Job { image, rows });
            return Ok(Box::new(jobs.filter(|job| job.image.is_err() || !job.rows.is_empty()).chain(strays)));
        }
        images = Box::new(listed.into_iter());
    }
    let count = boxes.map_or(0, |boxes| boxes.rows.len());
    Ok(Box::new(
        images.map(move |image| Job { rows: if image.is_ok() { (0..count).collect() } else { Vec::new() }, image }),
    ))
}

/// And a job for each row that has no image.
fn rows_by_image(
    boxes: &Boxes,
    column: SceneColumn,
    inputs: &Inputs<'_>,
    images: usize,
) -> (Vec<Vec<usize>>, Vec<Job>) {
    let mut rows = vec![Vec::new(); images];
    let mut strays = Vec::new();
    for (place, (row, found)) in boxes.rows.iter().zip(column.images(boxes, inputs)).enumerate() {
        match found {
            Ok(image) => rows[image].push(place),
            Err(cause) => {
                let cause = format!("{cause} (line {} of {})", row.line, boxes.file.display());
                strays.push(Job { image: Err(Error::file(Path::new(column.cell(row)), cause)), rows: vec![place] });
            }
        }
    }
    (rows, strays)
}
