//! ImageNet backbones by name: downloaded from Hugging Face once, checked against their SHA-256, and cached.

use super::Backbone;
use crate::error::{AtPath, Error, Result};
use crate::files::{cache_folder, write_atomically};
use crate::progress::{Progress, Unit};
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;
use ureq::tls::{RootCerts, TlsConfig};

const MANIFEST: &str = include_str!("../../weights/manifest.toml");
const MAX_BYTES: u64 = 1 << 30;

#[derive(serde::Deserialize)]
pub struct Entry {
    repository: String,
    revision: String,
    sha256: Option<String>,
}

/// By names such as `resnet50.tv_in1k`.
pub fn manifest() -> BTreeMap<String, Entry> {
    toml::from_str(MANIFEST).expect("the manifest is valid TOML")
}

/// The entry that `tv_in1k`, `resnet50.tv_in1k` or `timm/resnet50.tv_in1k` means for this backbone.
pub fn find(name: &str, backbone: Backbone) -> Option<Entry> {
    let (name, prefix) = (name.trim_start_matches("timm/"), format!("{backbone}."));
    manifest().remove(&format!("{prefix}{}", name.trim_start_matches(&prefix)))
}

impl Entry {
    pub fn cache_path(&self) -> PathBuf {
        cache_folder().join("weights").join(format!("{}.safetensors", self.repository.replace('/', "--")))
    }

    fn url(&self) -> String {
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
        if offline {
            return Err(failure(&format!("--offline is set and {} is missing or damaged", path.display())));
        }
        let folder = cache_folder().join("weights");
        std::fs::create_dir_all(&folder).at(&folder)?;
        let sha256 = self.download(&path, progress).map_err(|cause| failure(&cause))?;
        if self.sha256.is_none() {
            crate::files::write_text(&note, &sha256)?;
        }
        Ok(path)
    }

    fn download(
        &self,
        path: &Path,
        progress: &dyn Progress,
    ) -> std::result::Result<String, Box<dyn std::error::Error>> {
        let agent = |redirects| {
            let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build();
            let config = ureq::Agent::config_builder().tls_config(tls).max_redirects(redirects);
            let config = config
                .timeout_connect(Some(Duration::from_secs(20)))
                .timeout_recv_response(Some(Duration::from_secs(3600)));
            config.build().new_agent()
        };
        let expected = match &self.sha256 {
            Some(pinned) => pinned.clone(),
            None => {
                // The hub names the file's SHA-256 in the reply that redirects to its storage.
                let reply = agent(0).head(self.url()).call()?;
                let tag = reply.headers().get("x-linked-etag").or(reply.headers().get("etag"));
                tag.ok_or("the hub gave no checksum")?.to_str()?.trim_matches('"').to_owned()
            }
        };
        let mut reply = agent(10).get(self.url()).call()?;
        progress.begin(
            &format!("downloading {}", self.repository),
            Unit::Bytes,
            0,
            reply.body().content_length().unwrap_or(0),
        );
        let written = write_atomically(path, |file| {
            let found = copy_and_hash(reply.body_mut().with_config().limit(MAX_BYTES).reader(), file, progress)?;
            if found == expected {
                Ok(())
            } else {
                Err(io::Error::other(format!("its SHA-256 is {found}, not {expected}")))
            }
        });
        progress.end();
        Ok(written.map(|()| expected)?)
    }
}

fn copy_and_hash(mut source: impl Read, target: &mut dyn Write, progress: &dyn Progress) -> io::Result<String> {
    let (mut hash, mut block) = (Sha256::new(), vec![0; 1 << 16]);
    while let length @ 1.. = source.read(&mut block)? {
        hash.update(&block[..length]);
        target.write_all(&block[..length])?;
        progress.advance(length as u64);
    }
    Ok(format!("{:x}", hash.finalize()))
}
