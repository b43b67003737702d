//! Safetensors files, with tensors in PyTorch's layouts and our description in the metadata entry `c2net`.

use super::container::Container;
use super::tensor_rows::{SCALE_SUFFIX, TensorRows, all_finite};
use crate::engine::nn::Parameter;
use crate::engine::ops::conv::quantized::level;
use crate::error::{AtPath, Error, Result};
use crate::files::write_atomically;
use safetensors::tensor::{Dtype, TensorInfo, TensorView};
use serde::{Serialize, de::DeserializeOwned};
use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

/// Format 2 adds int8. Every other file is still written as format 1, which older builds read.
const FLOAT_FORMAT: u64 = 1;
const NEWEST_FORMAT: u64 = 2;
const ENTRY: &str = "c2net";
/// An open file, of which only the header has been read.
#[derive(Clone)]
pub struct TensorFile(Arc<Container>);

fn with_article(noun: &str) -> String {
    format!("{} {noun}", if noun.starts_with(['a', 'e', 'i', 'o', 'u']) { "an" } else { "a" })
}

impl TensorFile {
    /// Reads the header of the file at `path`.
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self(Container::open(path)?.into()))
    }

    /// Copies a file's bytes. `name` stands for it in errors.
    pub fn from_bytes(name: &Path, bytes: &[u8]) -> Result<Self> {
        Ok(Self(Container::from_bytes(name, bytes)?.into()))
    }

    /// An error that names this file.
    pub fn error(&self, cause: impl std::fmt::Display) -> Error {
        self.0.error(cause)
    }

    /// The SHA-256 of the whole file, in hexadecimal.
    pub fn hash(&self) -> Result<String> {
        self.0.hash()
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

    /// Sorted, and without the scales of I8 tensors, or PyTorch's batch counters, which nothing uses.
    pub fn names(&self) -> Vec<String> {
        let is_scales = |name: &str| {
            name.strip_suffix(SCALE_SUFFIX).and_then(|name| self.info(name)).is_some_and(|info| info.dtype == Dtype::I8)
        };
        let mut names: Vec<String> = self.0.metadata.tensors().into_keys().collect();
        names.retain(|name| !name.ends_with("num_batches_tracked") && !is_scales(name));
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
        TensorRows::new(&self.0, name, shape)?.read_all()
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
            filter.state.defer(TensorRows::new(&self.0, filter.name(), &filter.pieces[0].shape)?)?;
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
    /// `scales` are written as I8.
    pub fn save(
        path: &Path,
        kind: &str,
        about: &impl Serialize,
        parameters: &[&Parameter],
        scales: &HashMap<String, Vec<f32>>,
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
                let Some(scales) = scales.get(&name) else {
                    tensors.push((name, Dtype::F32, shape, bytemuck::cast_slice(&values).to_vec()));
                    continue;
                };
                let rows = values.chunks_exact(values.len() / scales.len()).zip(scales);
                let levels = rows.flat_map(|(row, &scale)| row.iter().map(move |&weight| level(weight, scale) as u8));
                tensors.push((
                    format!("{name}{SCALE_SUFFIX}"),
                    Dtype::F32,
                    &shape[..1],
                    bytemuck::cast_slice(scales).to_vec(),
                ));
                tensors.push((name, Dtype::I8, shape, levels.collect()));
            }
        }
        let views = tensors
            .iter()
            .map(|(name, dtype, shape, bytes)| TensorView::new(*dtype, shape.to_vec(), bytes).map(|view| (name, view)));
        let views: Vec<_> = views.collect::<std::result::Result<_, _>>().at(path)?;
        let format = if scales.is_empty() { FLOAT_FORMAT } else { NEWEST_FORMAT };
        let about = serde_json::to_string(&Envelope { format, kind, about }).at(path)?;
        let bytes = safetensors::serialize(views, Some(HashMap::from([(ENTRY.to_owned(), about)]))).at(path)?;
        write_atomically(path, |file| file.write_all(&bytes))
    }
}
