//! Safetensors files, with tensors in PyTorch's layouts and our description in the metadata entry `c2net`.

use super::tensor_rows::{STEP_SUFFIX, TensorRows};
use crate::engine::nn::Parameter;
use crate::engine::ops::conv::quantized::level;
use crate::error::{AtPath, Error, Result};
use crate::files::write_atomically;
use safetensors::tensor::{Dtype, Metadata, TensorInfo, TensorView};
use serde::{Serialize, de::DeserializeOwned};
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Format 2 adds int8. Every other file is still written as format 1, which older builds read.
const FLOAT_FORMAT: u64 = 1;
const NEWEST_FORMAT: u64 = 2;
const ENTRY: &str = "c2net";
const MAX_BYTES: u64 = 2 << 30;
/// The safetensors format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

/// An open file, of which only the header has been read.
#[derive(Clone)]
pub struct TensorFile(Arc<Opened>);

struct Opened {
    /// What errors call it.
    path: PathBuf,
    source: Source,
    data_start: u64,
    metadata: Metadata,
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

fn with_article(noun: &str) -> String {
    format!("{} {noun}", if noun.starts_with(['a', 'e', 'i', 'o', 'u']) { "an" } else { "a" })
}

impl TensorFile {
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
        Ok(Self(Arc::new(Opened { path: path.to_owned(), source, data_start, metadata })))
    }

    pub fn error(&self, cause: impl std::fmt::Display) -> Error {
        Error::file(&self.0.path, cause)
    }

    pub(super) fn read_data(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        self.0.source.read(self.0.data_start + offset as u64, bytes).at(&self.0.path)
    }

    /// The description of a file that must be of this `kind`.
    pub fn about<T: DeserializeOwned>(&self, kind: &str) -> Result<T> {
        let text = self.0.metadata.metadata().as_ref().and_then(|entries| entries.get(ENTRY));
        let text = text.ok_or_else(|| self.error(format!("is not a c2net {kind}: it has no `{ENTRY}` metadata")))?;
        let invalid = |cause| self.error(format!("has invalid `{ENTRY}` metadata: {cause}"));
        let about: serde_json::Value = serde_json::from_str(text).map_err(invalid)?;
        if let Some(format) = about["format"].as_u64().filter(|&format| format > NEWEST_FORMAT) {
            return Err(self
                .error(format!("has format {format}, newer than this c2net reads ({NEWEST_FORMAT}); upgrade c2net")));
        }
        match about["kind"].as_str().unwrap_or("classifier") {
            found if found == kind => serde_json::from_value(about).map_err(invalid),
            found => Err(self.error(format!("is {}, not {}", with_article(found), with_article(kind)))),
        }
    }

    /// Sorted, and without the steps of I8 tensors, or PyTorch's batch counters, which nothing uses.
    pub fn names(&self) -> Vec<String> {
        let is_steps = |name: &str| {
            name.strip_suffix(STEP_SUFFIX).and_then(|name| self.info(name)).is_some_and(|info| info.dtype == Dtype::I8)
        };
        let mut names: Vec<String> = self.0.metadata.tensors().into_keys().collect();
        names.retain(|name| !name.ends_with("num_batches_tracked") && !is_steps(name));
        names.sort();
        names
    }

    pub(super) fn info(&self, name: &str) -> Option<&TensorInfo> {
        self.0.metadata.info(name)
    }

    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        self.info(name).map(|info| &info.shape[..])
    }

    /// A tensor that must have this shape and be finite.
    pub fn tensor(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        let rows = TensorRows::new(self, name, shape)?;
        let mut values = vec![0.0; shape.iter().product()];
        rows.read(0, &mut values).map(|()| values)
    }

    /// Fills `parameters`, and refuses a file that holds anything more.
    pub fn load_all(&self, parameters: &[&Parameter]) -> Result<()> {
        self.defer_all(parameters)?;
        Ok(parameters.iter().try_for_each(|parameter| parameter.state.load())?)
    }

    /// The same, but filters are read when they are first needed.
    pub(super) fn defer_all(&self, parameters: &[&Parameter]) -> Result<()> {
        // The filters first, or writing the others would bring in the huge pages around them.
        let (filters, others): (Vec<&Parameter>, Vec<_>) =
            parameters.iter().partition(|parameter| parameter.is_filter());
        for filter in filters {
            filter.state.defer(TensorRows::new(self, filter.name(), &filter.pieces[0].shape)?)?;
        }
        for other in others {
            other.state.write(&other.from_pieces(|piece| self.tensor(&piece.name, &piece.shape))?)?;
        }
        let pieces = || parameters.iter().flat_map(|parameter| &parameter.pieces);
        let stray = self.names().into_iter().find(|name| pieces().all(|piece| piece.name != *name));
        stray.map_or(Ok(()), |name| {
            Err(self.error(format!("holds the tensor {name}, which its metadata has no place for")))
        })
    }

    /// Refuses to write a non-finite value, so that a diverged run never replaces a good file. The tensors named in
    /// `steps` are written as I8.
    pub fn save(
        path: &Path,
        kind: &str,
        about: &impl Serialize,
        parameters: &[&Parameter],
        steps: &HashMap<String, Vec<f32>>,
    ) -> Result<()> {
        #[derive(Serialize)]
        struct Envelope<'a, T> {
            format: u64,
            kind: &'a str,
            #[serde(flatten)]
            about: T,
        }
        let mut tensors = Vec::new();
        for parameter in parameters {
            for (piece, values) in parameter.to_pieces(&parameter.state.to_vec()?) {
                let name = piece.name.clone();
                let shape = &piece.shape[..];
                if !all_finite(&values) {
                    return Err(Error::NotFinite(format!("the tensor {name} is not finite")));
                }
                let Some(steps) = steps.get(&name) else {
                    tensors.push((name, Dtype::F32, shape, bytemuck::cast_slice(&values).to_vec()));
                    continue;
                };
                let rows = values.chunks_exact(values.len() / steps.len()).zip(steps);
                let levels = rows.flat_map(|(row, &step)| row.iter().map(move |&weight| level(weight, step) as u8));
                tensors.push((
                    format!("{name}{STEP_SUFFIX}"),
                    Dtype::F32,
                    &shape[..1],
                    bytemuck::cast_slice(steps).to_vec(),
                ));
                tensors.push((name, Dtype::I8, shape, levels.collect()));
            }
        }
        let views = tensors
            .iter()
            .map(|(name, dtype, shape, bytes)| TensorView::new(*dtype, shape.to_vec(), bytes).map(|view| (name, view)));
        let views: Vec<_> = views.collect::<std::result::Result<_, _>>().at(path)?;
        let format = if steps.is_empty() { FLOAT_FORMAT } else { NEWEST_FORMAT };
        let about = serde_json::to_string(&Envelope { format, kind, about }).at(path)?;
        let bytes = safetensors::serialize(views, Some(HashMap::from([(ENTRY.to_owned(), about)]))).at(path)?;
        write_atomically(path, |file| file.write_all(&bytes))
    }
}

/// Without an early exit, so that it vectorises.
pub(super) fn all_finite(values: &[f32]) -> bool {
    values.iter().fold(true, |finite, value| finite & value.is_finite())
}
