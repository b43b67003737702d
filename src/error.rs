use std::fmt::Display;
use std::path::{Path, PathBuf};

/// Why a call failed. Its message names the file or the setting, and says what to do.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file or folder cannot be read, understood or written.
    #[error("{}: {cause}", crate::files::path_text(.path))]
    File {
        /// The file or folder.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// Every image of a data set that could not be read.
    #[error("{} cannot be read; mend or remove:{}", images(.0.len()), lines(.0))]
    Unreadable(Vec<Error>),
    /// A setting is out of range, or conflicts with another.
    #[error("{0}")]
    Setting(String),
    /// A loss, a weight or a logit is NaN or infinite.
    #[error("{0}")]
    NotFinite(String),
    /// Pretrained weights could not be fetched.
    #[error("{0}")]
    Download(String),
    /// The device failed, or lacks memory or a library.
    #[error(transparent)]
    Engine(#[from] crate::engine::Error),
}

/// The result of every call that can fail.
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// Whether the device stays unusable until the process starts again.
    pub fn needs_restart(&self) -> bool {
        use crate::engine::Error::{Lost, NeedsCudnn, Unavailable};
        matches!(self, Self::Engine(Unavailable(_) | NeedsCudnn(_) | Lost(_)))
    }

    /// An error that names a file, and the `cause` of its failure.
    pub fn file(path: &Path, cause: impl Display) -> Self {
        Self::File { path: path.to_owned(), cause: cause.to_string() }
    }
}

fn images(count: usize) -> String {
    if count == 1 { "1 image".into() } else { format!("{count} images") }
}

fn lines(errors: &[Error]) -> String {
    errors.iter().map(|error| format!("\n  {error}")).collect()
}

/// Names the file that a failure concerns.
pub(crate) trait AtPath<T> {
    fn at(self, path: &Path) -> Result<T>;
}

impl<T, E: Display> AtPath<T> for std::result::Result<T, E> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::file(path, cause))
    }
}
