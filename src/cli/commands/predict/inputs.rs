//! The images that the inputs name.

use crate::Error;
use crate::data::find_images;
use crate::labels::Paths;
use std::ffi::OsStr;
use std::io::BufRead;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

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

/// In the order of the inputs, where `-` stands for the paths on standard input.
pub fn images_of_inputs(inputs: Vec<PathBuf>) -> Paths {
    let of_input =
        |input: PathBuf| if input.as_os_str() == "-" { images_on_standard_input() } else { images_of(&input) };
    Box::new(inputs.into_iter().flat_map(of_input))
}
