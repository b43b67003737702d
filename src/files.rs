//! Reading users' text, and writing files so that a crash or a full disk never leaves half of one.

use crate::error::{AtPath, Error, Result};
use image::{ImageBuffer, ImageFormat, PixelWithColorType};
use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

/// Begins the name of a file that is still being written.
pub(crate) const PARTIAL_PREFIX: &str = ".partial-";

/// Writes to a temporary name, syncs, and renames. On failure the old file is untouched.
pub fn write_atomically(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let folder = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let attempt = || {
        // `File::create_new` gives the usual permissions; a plain temporary file would be private.
        let mut partial =
            tempfile::Builder::new().prefix(PARTIAL_PREFIX).make_in(folder, |path| File::create_new(path))?;
        let mut writer = BufWriter::new(partial.as_file_mut());
        write(&mut writer)?;
        writer.into_inner()?.sync_all()?;
        partial.persist(path)?;
        File::open(folder)?.sync_all()
    };
    attempt().map_err(|cause: io::Error| Error::file(path, format!("cannot write: {cause}")))
}

/// For a folder that is about to be filled.
pub fn require_empty(folder: &Path) -> Result<()> {
    if folder.exists() && std::fs::read_dir(folder).at(folder)?.next().is_some() {
        return Err(Error::file(folder, "is not empty; choose another --out, or remove it"));
    }
    Ok(())
}

pub fn write_text(path: &Path, text: &str) -> Result<()> {
    write_atomically(path, |file| file.write_all(text.as_bytes()))
}

/// It makes the folder too.
pub fn write_png<P: PixelWithColorType<Subpixel = u8>>(path: &Path, image: &ImageBuffer<P, Vec<u8>>) -> Result<()> {
    path.parent().map_or(Ok(()), |folder| std::fs::create_dir_all(folder).at(folder))?;
    let mut bytes = std::io::Cursor::new(Vec::new());
    image.write_to(&mut bytes, ImageFormat::Png).at(path)?;
    std::fs::write(path, bytes.into_inner()).at(path)
}

/// A file of at most 1 MiB, in UTF-8 or as its byte-order mark says.
pub fn read_text(path: &Path) -> Result<String> {
    read_text_within(path, 1)
}

pub fn read_text_within(path: &Path, mebibytes: u64) -> Result<String> {
    let (text, malformed) = read_lossily(path, mebibytes)?;
    if malformed { Err(Error::file(path, "is not UTF-8 text; save it as UTF-8")) } else { Ok(text) }
}

/// Also says whether any bytes were not text, and have been replaced.
pub fn read_lossily(path: &Path, mebibytes: u64) -> Result<(String, bool)> {
    decode_within(File::open(path).at(path)?, path, mebibytes)
}

/// The same from any source, which errors call `path`.
pub fn decode_within(source: impl Read, path: &Path, mebibytes: u64) -> Result<(String, bool)> {
    let mut bytes = Vec::new();
    source.take((mebibytes << 20) + 1).read_to_end(&mut bytes).at(path)?;
    if bytes.len() as u64 > mebibytes << 20 {
        return Err(Error::file(path, format!("is over the limit of {mebibytes} MiB for such a file")));
    }
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    Ok((text.into_owned(), malformed))
}

/// A byte that is not UTF-8 becomes `\xNN`, so that different names stay different.
pub fn path_text(path: &Path) -> String {
    let chunks = path.as_os_str().as_encoded_bytes().utf8_chunks();
    chunks.map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
}

/// Keeps a name from breaking a line or driving the terminal.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// Puts an apostrophe before text that a spreadsheet would run as a formula.
pub fn csv_text(text: &str) -> Cow<'_, str> {
    if text.starts_with(['=', '+', '-', '@', '\t', '\r']) { format!("'{text}").into() } else { text.into() }
}

/// The same for a cell of the user's own table. A number, such as a longitude, is no formula even with a sign.
pub fn csv_cell(cell: &str) -> String {
    if cell.parse().is_ok_and(f64::is_finite) { cell.into() } else { csv_text(cell).into_owned() }
}

/// Where downloads and device verdicts are kept.
pub fn cache_folder() -> PathBuf {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let user_cache =
        || variable("XDG_CACHE_HOME").unwrap_or_else(|| std::env::home_dir().unwrap_or_default().join(".cache"));
    variable("C2NET_CACHE").unwrap_or_else(|| user_cache().join("c2net"))
}
