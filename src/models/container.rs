//! The safetensors container: its header, and the bytes behind it.

use crate::error::{AtPath, Error, Result};
use safetensors::tensor::Metadata;
use sha2::{Digest, Sha256};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

const MAX_BYTES: u64 = 2 << 30;
/// The safetensors format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

/// An open file whose header agrees with its length.
pub struct Container {
    /// What errors call it.
    path: PathBuf,
    source: Source,
    length: u64,
    data_start: u64,
    pub metadata: Metadata,
}

enum Source {
    /// With its status when it was opened.
    File(File, std::fs::Metadata),
    Memory(Vec<u8>),
}

impl Source {
    /// Fails if the file has been written over since it was opened, or the weights would be of two models.
    fn read(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        match self {
            Self::Memory(all) => all.get(offset as usize..).unwrap_or_default().read_exact(bytes),
            Self::File(file, then) => {
                let read = file.read_exact_at(bytes, offset);
                let now = file.metadata()?;
                let is_same = (now.len(), now.modified().ok()) == (then.len(), then.modified().ok());
                if is_same { read } else { Err(io::Error::other("changed while it was being read")) }
            }
        }
    }
}

/// What a file that does not start as safetensors do really is.
fn wrong_format(start: &[u8]) -> Option<&'static str> {
    match start {
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => None,
        [] => Some("is empty"),
        _ if start.starts_with(b"version https://git-lfs") => {
            Some("is a Git LFS pointer, not the weights; run `git lfs pull`")
        }
        [b'P', b'K', 3, 4, ..] | [0x80, 2..=5, ..] => {
            Some("is a PyTorch pickle, which is never loaded; save it as safetensors")
        }
        _ => Some("is not a safetensors file"),
    }
}

impl Container {
    pub fn open(path: &Path) -> Result<Self> {
        // Opening a pipe could wait for ever.
        if !std::fs::metadata(path).at(path)?.is_file() {
            return Err(Error::file(path, "is not a regular file"));
        }
        let file = File::open(path).at(path)?;
        let status = file.metadata().at(path)?;
        Self::new(path, status.len(), Source::File(file, status))
    }

    /// `name` stands in errors.
    pub fn from_bytes(name: &Path, bytes: &[u8]) -> Result<Self> {
        let mut copy = Vec::new();
        let kept = if bytes.len() as u64 > MAX_BYTES { &bytes[..32] } else { bytes };
        copy.try_reserve_exact(kept.len())
            .map_err(|_| crate::engine::Error::OutOfMemory { device: "the CPU", bytes: kept.len() })?;
        copy.extend_from_slice(kept);
        Self::new(name, bytes.len() as u64, Source::Memory(copy))
    }

    fn new(path: &Path, length: u64, source: Source) -> Result<Self> {
        let mut start = vec![0; length.min(32) as usize];
        source.read(0, &mut start).at(path)?;
        let too_large = (length > MAX_BYTES).then_some("is over the limit of 2 GiB for weights");
        if let Some(cause) = wrong_format(&start).or(too_large) {
            return Err(Error::file(path, cause));
        }
        let damaged = |cause: &dyn std::fmt::Display| Error::file(path, format!("is truncated or damaged ({cause})"));
        let data_start = 8 + start.first_chunk().map_or(0, |&bytes| u64::from_le_bytes(bytes));
        if data_start > length.min(MAX_HEADER_BYTES) {
            return Err(damaged(&"its header is cut short, or too long"));
        }
        let mut header = vec![0; data_start as usize - 8];
        source.read(8, &mut header).at(path)?;
        let metadata: Metadata = serde_json::from_slice(&header).map_err(|cause| damaged(&cause))?;
        let described = data_start.saturating_add(metadata.data_len() as u64);
        if described != length {
            return Err(damaged(&format!("it has {length} bytes, and its header describes {described}")));
        }
        Ok(Self { path: path.to_owned(), source, length, data_start, metadata })
    }

    pub fn error(&self, cause: impl std::fmt::Display) -> Error {
        Error::file(&self.path, cause)
    }

    /// The SHA-256 of the whole file, in hexadecimal.
    pub fn hash(&self) -> Result<String> {
        const PIECE: u64 = 1 << 18;
        let mut hash = Sha256::new();
        let mut piece = vec![0; PIECE as usize];
        for offset in (0..self.length).step_by(PIECE as usize) {
            let piece = &mut piece[..PIECE.min(self.length - offset) as usize];
            self.source.read(offset, piece).at(&self.path)?;
            hash.update(piece);
        }
        Ok(format!("{:x}", hash.finalize()))
    }

    pub fn read_data(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        self.source.read(self.data_start + offset as u64, bytes).at(&self.path)
    }
}
