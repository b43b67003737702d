//! ImageNet backbones by name: downloaded from Hugging Face once, checked against their SHA-256, and cached.

use super::Backbone;
use crate::error::{AtPath, Error, Result};
use crate::files::cache_folder;
use crate::progress::Progress;
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::PathBuf;

const MANIFEST: &str = include_str!("../../weights/manifest.toml");

/// One pinned download of `weights/manifest.toml`.
#[derive(serde::Deserialize)]
pub struct Entry {
    pub(super) repository: String,
    revision: String,
    pub(super) sha256: Option<String>,
}

/// By names such as `resnet50.tv_in1k`.
pub fn manifest() -> BTreeMap<String, Entry> {
    toml::from_str(MANIFEST).expect("the manifest is valid TOML")
}

/// This backbone's entries, each with its short name, such as `tv_in1k`.
pub fn entries(backbone: Backbone) -> impl Iterator<Item = (String, Entry)> {
    let prefix = format!("{backbone}.");
    manifest().into_iter().filter_map(move |(name, entry)| Some((name.strip_prefix(&prefix)?.into(), entry)))
}

/// The entry that `tv_in1k`, `resnet50.tv_in1k` or `timm/resnet50.tv_in1k` means for this backbone.
pub fn find(name: &str, backbone: Backbone) -> Option<Entry> {
    let name = name.trim_start_matches("timm/");
    let is_named = |(short, entry): &(String, Entry)| {
        [short, &format!("{backbone}.{short}"), entry.repository.trim_start_matches("timm/")].contains(&name)
    };
    entries(backbone).find(is_named).map(|(_, entry)| entry)
}

impl Entry {
    pub fn cache_path(&self) -> PathBuf {
        cache_folder().join("weights").join(format!("{}.safetensors", self.repository.replace('/', "--")))
    }

    pub(super) fn url(&self) -> String {
        let hub = std::env::var("HF_ENDPOINT").unwrap_or_else(|_| "https://huggingface.co".into());
        format!("{}/{}/resolve/{}/model.safetensors", hub.trim_end_matches('/'), self.repository, self.revision)
    }

    /// The cached file, which is downloaded first if it is missing or damaged.
    pub fn fetch(&self, offline: bool, progress: &dyn Progress) -> Result<PathBuf> {
        let path = self.cache_path();
        let note = path.with_extension("sha256");
        let known = self.sha256.clone().or_else(|| std::fs::read_to_string(&note).ok());
        let cached = File::open(&path).and_then(|file| copy_and_hash(file, &mut io::sink(), &crate::progress::Silent));
        if cached.is_ok_and(|found| known == Some(found)) {
            return Ok(path);
        }
        let failure = |cause: &dyn std::fmt::Display| {
            let remedy = "Fetch it elsewhere and pass --pretrained FILE, or train from scratch with --pretrained none";
            Error::Download(format!("cannot download {}: {cause}. {remedy}", self.url()))
        };
        let is_true = |value: String| ["1", "true", "yes", "on"].contains(&&*value.to_lowercase());
        if offline || std::env::var("HF_HUB_OFFLINE").is_ok_and(is_true) {
            let setting = if offline { "--offline" } else { "HF_HUB_OFFLINE" };
            return Err(failure(&format!("{setting} is set and {} is missing or damaged", path.display())));
        }
        let folder = cache_folder().join("weights");
        std::fs::create_dir_all(&folder).at(&folder)?;
        let sha256 = self.download(&path, progress).map_err(|cause| failure(&cause))?;
        if self.sha256.is_none() {
            crate::files::write_text(&note, &sha256)?;
        }
        Ok(path)
    }

    #[cfg(not(feature = "download"))]
    fn download(&self, _path: &std::path::Path, _progress: &dyn Progress) -> std::result::Result<String, &str> {
        Err("this build has no network code")
    }
}

pub(super) fn copy_and_hash(
    mut source: impl Read,
    target: &mut dyn Write,
    progress: &dyn Progress,
) -> io::Result<String> {
    let mut hash = Sha256::new();
    let mut block = vec![0; 1 << 16];
    while let length @ 1.. = source.read(&mut block)? {
        hash.update(&block[..length]);
        target.write_all(&block[..length])?;
        progress.advance(length as u64);
    }
    Ok(format!("{:x}", hash.finalize()))
}
