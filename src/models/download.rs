//! The only network code, which a build without the `download` feature leaves out.

use super::pretrained::{Entry, copy_and_hash};
use crate::files::write_atomically;
use crate::progress::{Progress, Unit};
use std::io;
use std::path::Path;
use std::time::Duration;
use ureq::tls::{RootCerts, TlsConfig};

const MAX_BYTES: u64 = 1 << 30;

impl Entry {
    /// Returns the file's SHA-256.
    pub(super) fn download(&self, path: &Path, progress: &dyn Progress) -> Result<String, Box<dyn std::error::Error>> {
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
