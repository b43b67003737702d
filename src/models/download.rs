//! The only network code, which a build without the `download` feature leaves out.

use super::pretrained::{Entry, copy_and_hash};
use crate::files::write_atomically;
use crate::progress::{Progress, Unit};
use std::io::{self, Read};
use std::path::Path;
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::time::Duration;
use ureq::http::{Response, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

const MAX_BYTES: u64 = 1 << 30;
const ATTEMPTS: u32 = 4;
const MOST_REDIRECTS: usize = 10;
/// The hub's rate limits last five minutes.
const LONGEST_WAIT_SECONDS: u64 = 330;

struct Failure {
    cause: String,
    is_transient: bool,
    /// What the server asked for.
    wait_seconds: Option<u64>,
}

impl Failure {
    fn lasting(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), is_transient: false, wait_seconds: None }
    }

    fn transient(cause: impl ToString) -> Self {
        Self { is_transient: true, ..Self::lasting(cause) }
    }
}

fn header<'a>(reply: &'a Response<Body>, name: &str) -> Option<&'a str> {
    reply.headers().get(name)?.to_str().ok()
}

fn origin(url: &Uri) -> String {
    format!("{}://{}", url.scheme_str().unwrap_or_default(), url.authority().map_or("", |host| host.as_str()))
}

fn follow(url: &Uri, location: &str) -> String {
    match location {
        _ if location.starts_with("http://") || location.starts_with("https://") => location.into(),
        _ if location.starts_with("//") => format!("{}:{location}", url.scheme_str().unwrap_or_default()),
        _ if location.starts_with('/') => format!("{}{location}", origin(url)),
        _ => format!("{}{}/{location}", origin(url), url.path().rsplit_once('/').unwrap_or_default().0),
    }
}

fn refusal(reply: &Response<Body>) -> Failure {
    let status = reply.status();
    // The hub's own header reads `"resolvers";r=0;t=55`, where t is the seconds until the limit ends.
    let limit =
        header(reply, "ratelimit").and_then(|text| text.split(';').find_map(|part| part.trim().strip_prefix("t=")));
    let hint = if matches!(status.as_u16(), 401 | 403) { "; is HF_TOKEN right?" } else { "" };
    Failure {
        cause: format!("the server answered {status}{hint}"),
        is_transient: status == 429 || status.is_server_error(),
        wait_seconds: header(reply, "retry-after")
            .or(limit.filter(|_| status == 429))
            .and_then(|text| text.trim().parse().ok()),
    }
}

/// The file, and the SHA-256 that the hub names for it. Redirects are followed here because the checksum is in one of
/// them, and because the token must go to the hub alone.
fn request(agent: &Agent, url: &str) -> Result<(Response<Body>, Option<String>), Failure> {
    let mut url: Uri = url.parse().map_err(Failure::lasting)?;
    let hub = origin(&url);
    let token = std::env::var("HF_TOKEN").unwrap_or_default();
    let mut checksum = None;
    for _ in 0..MOST_REDIRECTS {
        let mut request = agent.get(&url);
        if origin(&url) == hub && !token.trim().is_empty() {
            request = request.header("authorization", format!("Bearer {}", token.trim()));
        }
        let reply = request.call().map_err(|error| match error {
            ureq::Error::Timeout(_) => Failure::transient(error),
            _ => Failure::lasting(error),
        })?;
        let tag = header(&reply, "x-linked-etag").or(header(&reply, "etag").filter(|_| reply.status().is_success()));
        checksum = checksum.or(tag.map(|tag| tag.trim_start_matches("W/").trim_matches('"').to_owned()));
        match header(&reply, "location").filter(|_| reply.status().is_redirection()) {
            Some(location) => url = follow(&url, location).parse().map_err(Failure::lasting)?,
            None if reply.status().is_success() => return Ok((reply, checksum)),
            None => return Err(refusal(&reply)),
        }
    }
    Err(Failure::lasting("it is redirected too often"))
}

/// A body that fails once nothing has come for a while. ureq can limit only the time of a whole body.
struct Watched {
    blocks: Receiver<io::Result<Vec<u8>>>,
    block: io::Cursor<Vec<u8>>,
    patience: Duration,
    has_failed: bool,
}

impl Watched {
    fn new(body: Body, patience: Duration) -> Self {
        let mut reader = body.into_with_config().limit(MAX_BYTES).reader();
        let (sender, blocks) = sync_channel(16);
        let mut buffer = vec![0; 1 << 16];
        let read = std::iter::from_fn(move || match reader.read(&mut buffer) {
            Ok(0) => None,
            outcome => Some(outcome.map(|length| buffer[..length].to_vec())),
        });
        std::thread::spawn(move || read.map(|block| sender.send(block)).take_while(Result::is_ok).count());
        Self { blocks, block: io::Cursor::default(), patience, has_failed: false }
    }
}

impl Read for Watched {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.block.position() == self.block.get_ref().len() as u64 {
            let next = self.blocks.recv_timeout(self.patience).unwrap_or_else(|error| match error {
                RecvTimeoutError::Disconnected => Ok(Vec::new()),
                RecvTimeoutError::Timeout => Err(io::Error::other(format!("nothing came for {:?}", self.patience))),
            });
            self.block = io::Cursor::new(next.inspect_err(|_| self.has_failed = true)?);
        }
        self.block.read(buffer)
    }
}

impl Entry {
    /// Returns the file's SHA-256.
    pub(super) fn download(&self, path: &Path, progress: &dyn Progress) -> Result<String, String> {
        let seconds = std::env::var("HF_HUB_DOWNLOAD_TIMEOUT").ok().and_then(|text| text.parse().ok()).unwrap_or(20);
        let patience = Duration::from_secs(seconds);
        // The agent takes its proxy from the environment.
        let agent = Agent::config_builder()
            .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_resolve(Some(patience))
            .timeout_connect(Some(patience))
            .timeout_recv_response(Some(patience))
            .timeout_recv_body(Some(Duration::from_secs(24 * 3600)))
            .build()
            .new_agent();
        let mut attempt = 0;
        loop {
            let failure = match self.attempt(&agent, path, patience, progress) {
                Ok(checksum) => return Ok(checksum),
                Err(failure) => failure,
            };
            let wait = failure.wait_seconds.unwrap_or(1 << attempt);
            attempt += 1;
            if !failure.is_transient || attempt == ATTEMPTS || wait > LONGEST_WAIT_SECONDS {
                return Err(failure.cause);
            }
            progress.note(&format!("{}; trying again in {wait} s", failure.cause));
            std::thread::sleep(Duration::from_secs(wait));
        }
    }

    fn attempt(
        &self,
        agent: &Agent,
        path: &Path,
        patience: Duration,
        progress: &dyn Progress,
    ) -> Result<String, Failure> {
        let (reply, published) = request(agent, &self.url())?;
        let expected = self.sha256.clone().or(published).ok_or_else(|| Failure::lasting("the hub gave no checksum"))?;
        let length = reply.body().content_length().unwrap_or(0);
        progress.begin(&format!("downloading {}", self.repository), Unit::Bytes, 0, length);
        let mut body = Watched::new(reply.into_body(), patience);
        let written = write_atomically(path, |file| match copy_and_hash(&mut body, file, progress)? {
            found if found == expected => Ok(()),
            found => Err(io::Error::other(format!("its SHA-256 is {found}, not {expected}"))),
        });
        progress.end();
        written.map(|()| expected).map_err(|cause| Failure { is_transient: body.has_failed, ..Failure::lasting(cause) })
    }
}
