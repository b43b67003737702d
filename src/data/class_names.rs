//! The `--class-names` file: rows of a folder's name and its display name.

use crate::error::{AtPath, Error, Result};
use std::path::Path;

/// The display name of each of `folders`. Every folder needs a row; a header and rows for other folders are passed over.
pub fn read_class_names(path: &Path, folders: &[String]) -> Result<Vec<String>> {
    let text = crate::files::read_text(path)?;
    // Spreadsheets separate with whichever of these their locale uses. The right one is the one that finds the folders.
    let mut tables = [b'\t', b';', b','].map(|delimiter| rows_by_folder(&text, delimiter, folders));
    tables.sort_by_key(|table| table.iter().filter(|rows| !rows.is_empty()).count());
    let [.., table] = tables;
    let mut names: Vec<String> = Vec::new();
    for (folder, rows) in folders.iter().zip(table) {
        let name = display_name(folder, &rows).at(path)?;
        if let Some(other) = names.iter().position(|taken| *taken == name) {
            return Err(Error::file(
                path,
                format!("\"{}\" and \"{folder}\" are both named \"{name}\"", folders[other]),
            ));
        }
        names.push(name);
    }
    Ok(names)
}

/// For each folder, the filled cells that follow it in each row that starts with it.
fn rows_by_folder(text: &str, delimiter: u8, folders: &[String]) -> Vec<Vec<Vec<String>>> {
    let mut table = vec![Vec::new(); folders.len()];
    let mut reader =
        csv::ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(text.as_bytes());
    // A header that names both columns says where they are, whatever else the rows hold.
    let mut columns = None;
    for record in reader.records().flatten() {
        let mut cells: Vec<&str> = record.iter().map(str::trim).collect();
        let column = |title: &str| cells.iter().position(|cell| cell.eq_ignore_ascii_case(title));
        match columns {
            None => columns = column("folder").zip(column("name")).map(|(folder, name)| (folder, name, cells.len())),
            // A row that is longer than the header has a separator inside a name.
            Some((folder, name, width)) => {
                let beyond = cells.iter().skip(width).copied();
                cells =
                    [folder, name].map(|at| cells.get(at).copied().unwrap_or("")).into_iter().chain(beyond).collect();
            }
        }
        let mut filled = cells.into_iter().filter(|cell| !cell.is_empty());
        if let Some(folder) = filled.next().and_then(|first| folders.iter().position(|folder| folder.trim() == first)) {
            table[folder].push(filled.map(str::to_owned).collect());
        }
    }
    table
}

fn display_name(folder: &str, rows: &[Vec<String>]) -> std::result::Result<String, String> {
    match rows.first().map(Vec::as_slice) {
        None | Some([]) => Err(format!("has no name for the folder \"{folder}\"; each row is `folder,display name`")),
        Some(first) if rows.iter().any(|row| row != first) => Err(format!("names the folder \"{folder}\" twice")),
        Some([name]) if name.contains(char::is_control) => {
            Err(format!("the name of \"{folder}\" holds a line break or another control character; is a quote open?"))
        }
        Some([name]) => Ok(name.clone()),
        Some(cells) => Err(format!(
            "has several names for \"{folder}\": {cells:?}; keep two columns, and quote a name with a comma"
        )),
    }
}
