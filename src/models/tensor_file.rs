//! Safetensors files, with tensors in PyTorch's layouts and our description in the metadata entry `c2net`.

use crate::engine::nn::{Parameter, Piece};
use crate::error::{AtPath, Error, Result};
use crate::files::write_atomically;
use half::{bf16, f16};
use safetensors::tensor::{Dtype, Metadata, SafeTensors, TensorView};
use serde::{Serialize, de::DeserializeOwned};
use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

/// The newest version of the files that this build reads, and the one that it writes.
pub const FORMAT: u64 = 1;
const ENTRY: &str = "c2net";
const MAX_BYTES: u64 = 2 << 30;

pub struct TensorFile {
    path: PathBuf,
    bytes: Vec<u8>,
    data_start: usize,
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
        let (mut file, mut bytes) = (File::open(path).at(path)?, Vec::new());
        file.by_ref().take(32).read_to_end(&mut bytes).at(path)?;
        let too_large =
            (file.metadata().at(path)?.len() > MAX_BYTES).then_some("is over the limit of 2 GiB for weights");
        if let Some(cause) = wrong_format(&bytes).or(too_large) {
            return Err(Error::file(path, cause));
        }
        file.read_to_end(&mut bytes).at(path)?;
        let header = SafeTensors::read_metadata(&bytes).map_err(|cause| format!("is truncated or damaged ({cause})"));
        let (header_length, metadata) = header.at(path)?;
        Ok(Self { path: path.to_owned(), bytes, data_start: 8 + header_length, metadata })
    }

    pub fn error(&self, cause: impl std::fmt::Display) -> Error {
        Error::file(&self.path, cause)
    }

    /// The description of a file that must be of this `kind`.
    pub fn about<T: DeserializeOwned>(&self, kind: &str) -> Result<T> {
        let text = self.metadata.metadata().as_ref().and_then(|entries| entries.get(ENTRY));
        let text = text.ok_or_else(|| self.error(format!("is not a c2net {kind}: it has no `{ENTRY}` metadata")))?;
        let invalid = |cause| self.error(format!("has invalid `{ENTRY}` metadata: {cause}"));
        let about: serde_json::Value = serde_json::from_str(text).map_err(invalid)?;
        if let Some(format) = about["format"].as_u64().filter(|&format| format > FORMAT) {
            return Err(
                self.error(format!("has format {format}, newer than this c2net reads ({FORMAT}); upgrade c2net"))
            );
        }
        match about["kind"].as_str().unwrap_or("classifier") {
            found if found == kind => serde_json::from_value(about).map_err(invalid),
            found => Err(self.error(format!("is a {found}, not a {kind}"))),
        }
    }

    /// Sorted, and without PyTorch's batch counters, which nothing uses.
    pub fn names(&self) -> Vec<String> {
        let mut names: Vec<String> =
            self.metadata.tensors().into_keys().filter(|name| !name.ends_with("num_batches_tracked")).collect();
        names.sort();
        names
    }

    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        self.metadata.info(name).map(|info| &info.shape[..])
    }

    /// A tensor that must have this shape and be finite.
    pub fn tensor(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        let info = self.metadata.info(name).ok_or_else(|| self.error(format!("lacks the tensor {name}")))?;
        if info.shape != shape {
            return Err(self.error(format!("the tensor {name} has shape {:?}, and {shape:?} is needed", info.shape)));
        }
        let bytes = &self.bytes[self.data_start..][info.data_offsets.0..info.data_offsets.1];
        let values: Vec<f32> = match info.dtype {
            Dtype::F32 => bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect(),
            Dtype::F16 => bytes.as_chunks().0.iter().map(|&bytes| f16::from_le_bytes(bytes).to_f32()).collect(),
            Dtype::BF16 => bytes.as_chunks().0.iter().map(|&bytes| bf16::from_le_bytes(bytes).to_f32()).collect(),
            other => return Err(self.error(format!("the tensor {name} holds {other:?}; F32, F16 and BF16 are read"))),
        };
        if all_finite(&values) {
            Ok(values)
        } else {
            Err(self.error(format!("the tensor {name} holds a non-finite value")))
        }
    }

    /// Fills `parameters`, and refuses a file that holds anything more.
    pub fn load_all(&self, parameters: &[&Parameter]) -> Result<()> {
        let pieces = || parameters.iter().flat_map(|parameter| &parameter.pieces);
        for parameter in parameters {
            parameter.state.write(&parameter.from_pieces(|piece| self.tensor(&piece.name, &piece.shape))?)?;
        }
        let stray = self.names().into_iter().find(|name| pieces().all(|piece| piece.name != *name));
        stray.map_or(Ok(()), |name| {
            Err(self.error(format!("holds the tensor {name}, which its metadata has no place for")))
        })
    }

    /// Refuses to write a non-finite value, so that a diverged run never replaces a good file.
    pub fn save(path: &Path, kind: &str, about: &impl Serialize, parameters: &[&Parameter]) -> Result<()> {
        #[derive(Serialize)]
        struct Envelope<'a, T> {
            format: u64,
            kind: &'a str,
            #[serde(flatten)]
            about: T,
        }
        let mut tensors: Vec<(&Piece, Vec<f32>)> = Vec::new();
        for parameter in parameters {
            tensors.extend(parameter.to_pieces(&parameter.state.to_vec()?));
        }
        if let Some((piece, _)) = tensors.iter().find(|(_, values)| !all_finite(values)) {
            return Err(Error::NotFinite(format!("the tensor {} is not finite", piece.name)));
        }
        let views = tensors.iter().map(|(piece, values)| {
            TensorView::new(Dtype::F32, piece.shape.clone(), bytemuck::cast_slice(values))
                .map(|view| (&piece.name, view))
        });
        let views: Vec<_> = views.collect::<std::result::Result<_, _>>().at(path)?;
        let about = serde_json::to_string(&Envelope { format: FORMAT, kind, about }).at(path)?;
        let bytes = safetensors::serialize(views, Some(HashMap::from([(ENTRY.to_owned(), about)]))).at(path)?;
        write_atomically(path, |file| file.write_all(&bytes))
    }
}

/// Without an early exit, so that it vectorises.
fn all_finite(values: &[f32]) -> bool {
    values.iter().fold(true, |finite, value| finite & value.is_finite())
}
