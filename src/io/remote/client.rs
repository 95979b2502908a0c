//! One request, with its redirects, and what its answer means.

use std::io::{self, ErrorKind, Read};
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use ureq::http::{Request, Response, StatusCode, Uri};
use ureq::{Agent, Body};

use super::address::{Address, is_same_server, redirected};
use super::s3::S3;
use crate::error::warn;
use crate::io::agent::new_agent;
use crate::io::persist::{Failure, Try, outage};
use crate::io::storage::Storage;
use crate::workers::most_waiting;

const MOST_REDIRECTS: usize = 8;
/// A request that is silent for so many times the usual latency is a straggler, and is made again.
const STRAGGLER: u32 = 8;
const LEAST_PATIENCE: Duration = Duration::from_millis(500);
const MOST_PATIENCE: Duration = Duration::from_secs(120);
const LEAST_TO_CONNECT: Duration = Duration::from_secs(3);
const FIRST_GUESS_OF_LATENCY: Duration = Duration::from_millis(250);
const LONGEST_ERROR_PAGE: u64 = 16 << 10;

pub(super) struct Client {
    agent: Agent,
    s3: OnceLock<Result<S3, String>>,
    /// A running mean of the time to an answer's first byte, in nanoseconds.
    latency: AtomicU64,
    has_warned_of_ranges: AtomicBool,
}

pub(super) fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

impl From<ureq::Error> for Failure {
    fn from(error: ureq::Error) -> Self {
        match error {
            ureq::Error::Timeout(_) => {
                Self::Outage(io::Error::new(ErrorKind::TimedOut, "the server is silent"), Duration::ZERO)
            }
            // A certificate that is not trusted, mostly.
            ureq::Error::Io(cause) if cause.kind() == ErrorKind::InvalidData => Self::Doubtful(cause),
            ureq::Error::Rustls(_) | ureq::Error::Tls(_) | ureq::Error::InvalidProxyUrl => {
                Self::Doubtful(io::Error::other(error.to_string()))
            }
            // Its message would quote the URL.
            ureq::Error::BadUri(_) => Self::Settled(io::Error::new(ErrorKind::InvalidFilename, "this is no sound URL")),
            ureq::Error::Io(cause) => outage(cause.to_string()),
            other => outage(other.to_string()),
        }
    }
}

impl Failure {
    /// An `s3://` URL does not say which server was asked.
    fn at(mut self, server: Option<&str>) -> Self {
        let (Self::Settled(cause) | Self::Doubtful(cause) | Self::Outage(cause, _)) = &mut self;
        if let Some(server) = server.filter(|_| cause.kind() != ErrorKind::NotFound) {
            *cause = io::Error::new(cause.kind(), format!("at {server}: {cause}"));
        }
        self
    }
}

impl Client {
    pub(super) fn of(storage: &Storage) -> io::Result<&Self> {
        match storage.client(Self::new) {
            Some(Ok(client)) => Ok(client),
            other => Err(io::Error::other(other.and_then(|made| made.as_ref().err().cloned()).unwrap_or_default())),
        }
    }

    fn new() -> Result<Self, String> {
        if cfg!(any(test, fuzzing)) {
            return Err("a manifest that has been mutated at random must reach no server".into());
        }
        let config = Agent::config_builder()
            .user_agent(concat!("rankwise/", env!("CARGO_PKG_VERSION")))
            .accept_encoding("identity")
            .http_status_as_error(false)
            .max_redirects(0)
            .max_idle_connections(most_waiting())
            .max_idle_connections_per_host(most_waiting())
            .output_buffer_size(32 << 10);
        let agent = new_agent(config, &["AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"]);
        let (agent, latency) = (agent.map_err(|error| error.to_string())?, FIRST_GUESS_OF_LATENCY.as_nanos() as u64);
        Ok(Self { agent, s3: OnceLock::new(), latency: latency.into(), has_warned_of_ranges: false.into() })
    }

    pub(super) fn warn_of_ignored_range(&self, path: &Path) {
        if !self.has_warned_of_ranges.swap(true, Relaxed) {
            let path = crate::secrets::hidden_path(path);
            warn(format_args!("the server of {} ignored a range, so all before it had to be read too", path.display()));
        }
    }

    /// An answer that has a body to read, or that says that the range is past the end. `query` is for a bucket.
    pub(super) fn ask(
        &self,
        storage: &Storage,
        address: &Address,
        query: &str,
        range: Option<&str>,
        attempt: Try,
    ) -> Result<Response<Body>, Failure> {
        let (s3, uri) = match address {
            Address::Web(uri) => (None, uri.clone()),
            Address::S3 { bucket, key } => {
                let s3 = self.s3.get_or_init(|| S3::from_environment(&self.agent)).as_ref();
                let s3 = s3.map_err(|cause| Failure::Settled(io::Error::other(cause.clone())))?;
                (Some((s3, bucket, key)), s3.uri(bucket, key, query)?)
            }
        };
        let server =
            uri.authority().filter(|_| s3.is_some()).map(|at| at.as_str().rsplit('@').next().unwrap_or_default());
        let server = server.map(String::from);
        self.follow(storage, uri, s3, query, range, attempt).map_err(|failure| failure.at(server.as_deref()))
    }

    fn follow(
        &self,
        storage: &Storage,
        mut uri: Uri,
        s3: Option<(&S3, &String, &String)>,
        query: &str,
        range: Option<&str>,
        attempt: Try,
    ) -> Result<Response<Body>, Failure> {
        let mut own_server = uri.clone();
        for _ in 0..MOST_REDIRECTS {
            let signer = s3.filter(|_| is_same_server(&uri, &own_server));
            let mut response =
                self.send(storage, &uri, range, signer.map(|(s3, bucket, _)| (s3, &**bucket)), attempt)?;
            let status = response.status();
            if status.is_success() || status == StatusCode::RANGE_NOT_SATISFIABLE {
                return Ok(response);
            }
            // Only a connection whose answer has been read is kept.
            let mut page = Vec::new();
            let _ = response.body_mut().as_reader().take(LONGEST_ERROR_PAGE).read_to_end(&mut page);
            let page = String::from_utf8_lossy(&page);
            let region = header(&response, "x-amz-bucket-region").or(element(&page, "Region"));
            if let Some((s3, bucket, key)) = signer
                && region
                    .is_some_and(|region| s3.learn_region(bucket, region) || status == StatusCode::MOVED_PERMANENTLY)
            {
                uri = s3.uri(bucket, key, query)?;
                own_server = uri.clone();
            } else if let Some(location) = header(&response, "location").filter(|_| status.is_redirection()) {
                uri = redirected(&uri, location).map_err(Failure::Doubtful)?;
            } else {
                return Err(refusal(&response, element(&page, "Code"), signer.map(|(s3, ..)| s3)));
            }
        }
        Err(Failure::Doubtful(io::Error::other("the server redirects without end")))
    }

    fn send(
        &self,
        storage: &Storage,
        uri: &Uri,
        range: Option<&str>,
        signer: Option<(&S3, &str)>,
        attempt: Try,
    ) -> Result<Response<Body>, Failure> {
        let request = range.into_iter().fold(Request::get(uri), |request, range| request.header("range", range));
        let (mut head, ()) = request.body(()).map_err(ureq::Error::from)?.into_parts();
        signer.map_or(Ok(()), |(s3, bucket)| s3.sign(bucket, &mut head))?;
        let mean = Duration::from_nanos(self.latency.load(Relaxed));
        let patience = (STRAGGLER * mean).max(LEAST_PATIENCE).saturating_mul(1 << attempt.number.min(8));
        let within_deadline = |wait: Duration| Some(wait.min(MOST_PATIENCE).min(attempt.left.max(LEAST_PATIENCE / 2)));
        let request = self.agent.configure_request(Request::from_parts(head, ()));
        let request = request.timeout_connect(within_deadline(patience.max(LEAST_TO_CONNECT)));
        let request = request.timeout_per_read(within_deadline(patience)).timeout_per_write(within_deadline(patience));
        storage.count_request(0);
        let start = Instant::now();
        let response = self.agent.run(request.build())?;
        storage.note_latency(start.elapsed());
        self.latency.store(((7 * mean + start.elapsed()) / 8).as_nanos() as u64, Relaxed);
        Ok(response)
    }
}

/// A word in S3's page of an error. No more of that is ever shown, since it may quote the request.
fn element<'a>(page: &'a str, name: &str) -> Option<&'a str> {
    let (word, _) = page.split_once(&format!("<{name}>"))?.1.split_once('<')?;
    (word.len() < 64 && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')).then_some(word)
}

fn refusal(response: &Response<Body>, code: Option<&str>, s3: Option<&S3>) -> Failure {
    let status = response.status();
    let answer = format!("the server answers {status}{}", code.map_or(String::new(), |code| format!(" ({code})")));
    match (status.as_u16(), code) {
        // Whatever keeps a credentials file fresh may be a moment late.
        (_, Some("ExpiredToken" | "TokenRefreshRequired")) => {
            s3.inspect(|s3| s3.credentials.forget());
            outage(answer)
        }
        (408 | 429 | 500.., _) | (_, Some("RequestTimeout")) => {
            let asked = header(response, "retry-after").and_then(|seconds| seconds.trim().parse().ok());
            Failure::Outage(io::Error::other(answer), Duration::from_secs(asked.unwrap_or(0)))
        }
        (404, Some("NoSuchBucket")) => Failure::Doubtful(io::Error::other(answer)),
        (404 | 410, _) => Failure::Doubtful(io::Error::from_raw_os_error(libc::ENOENT)),
        (401 | 403, _) | (_, Some("InvalidToken")) => {
            let advice = s3.map_or(String::new(), |s3| format!("; {}", s3.credentials.advice(code)));
            s3.filter(|_| code != Some("AccessDenied")).inspect(|s3| s3.credentials.forget());
            Failure::Doubtful(io::Error::new(ErrorKind::PermissionDenied, answer + &advice))
        }
        _ => Failure::Doubtful(io::Error::other(answer)),
    }
}
