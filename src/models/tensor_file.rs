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
use std::io::Read;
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
    path: PathBuf,
    file: File,
    /// As it was when opened.
    status: std::fs::Metadata,
    data_start: u64,
    metadata: Metadata,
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

impl TensorFile {
    pub fn open(path: &Path) -> Result<Self> {
        let (file, mut start) = (File::open(path).at(path)?, Vec::new());
        let status = file.metadata().at(path)?;
        (&file).take(32).read_to_end(&mut start).at(path)?;
        let too_large = (status.len() > MAX_BYTES).then_some("is over the limit of 2 GiB for weights");
        let is_pipe = (!status.is_file()).then_some("is not a regular file; save the weights to one first");
        if let Some(cause) = wrong_format(&start).or(too_large).or(is_pipe) {
            return Err(Error::file(path, cause));
        }
        let damaged = |cause: &dyn std::fmt::Display| Error::file(path, format!("is truncated or damaged ({cause})"));
        let header_length = start.first_chunk().map_or(0, |&bytes| u64::from_le_bytes(bytes));
        let mut header = vec![0; header_length.min(MAX_HEADER_BYTES) as usize];
        file.read_exact_at(&mut header, 8).map_err(|_| damaged(&"its header is cut short"))?;
        let metadata: Metadata = serde_json::from_slice(&header).map_err(|cause| damaged(&cause))?;
        let (data_start, length) = (8 + header_length, (8 + header_length).saturating_add(metadata.data_len() as u64));
        if length != status.len() {
            return Err(damaged(&format!("it has {} bytes, and its header describes {length}", status.len())));
        }
        Ok(Self(Arc::new(Opened { path: path.to_owned(), file, status, data_start, metadata })))
    }

    pub fn error(&self, cause: impl std::fmt::Display) -> Error {
        Error::file(&self.0.path, cause)
    }

    /// Fails if the file has been written over since it was opened, or the weights would be of two models.
    pub(super) fn read_data(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let Opened { path, file, status, data_start, .. } = &*self.0;
        let (read, now) = (file.read_exact_at(bytes, data_start + offset as u64), file.metadata().at(path)?);
        if (now.len(), now.modified().ok()) != (status.len(), status.modified().ok()) {
            return Err(self.error("changed while it was being read"));
        }
        read.at(path)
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
            found => Err(self.error(format!("is a {found}, not a {kind}"))),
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
        let (rows, mut values) = (TensorRows::new(self, name, shape)?, vec![0.0; shape.iter().product()]);
        rows.read(0, &mut values).map(|()| values)
    }

    /// Fills `parameters`, and refuses a file that holds anything more.
    pub fn load_all(&self, parameters: &[&Parameter]) -> Result<()> {
        self.defer_all(parameters)?;
        Ok(parameters.iter().try_for_each(|parameter| parameter.state.load())?)
    }

    /// The same, but filters are read when they are first needed.
    pub(super) fn defer_all(&self, parameters: &[&Parameter]) -> Result<()> {
        for parameter in parameters {
            if parameter.is_filter() {
                parameter.state.defer(TensorRows::new(self, parameter.name(), &parameter.pieces[0].shape)?)?;
            } else {
                parameter.state.write(&parameter.from_pieces(|piece| self.tensor(&piece.name, &piece.shape))?)?;
            }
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
                let (name, shape) = (piece.name.clone(), &piece.shape[..]);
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
