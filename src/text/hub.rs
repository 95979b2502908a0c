//! Single files from the Hugging Face hub, downloaded once into the user's cache folder.

use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::io::keys::with_variables;
use crate::io::{FileLock, user_cache_folder};
use crate::progress::Progress;

const HUB: &str = "https://huggingface.co";

pub(super) struct HubFile {
    pub(super) repository: String,
    pub(super) revision: String,
    pub(super) name: String,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn is_set(name: &str) -> bool {
    variable(name).is_some_and(|value| matches!(value.to_lowercase().as_str(), "1" | "true" | "yes" | "on"))
}

fn path_in(name: &str) -> Option<PathBuf> {
    // As in Python, a variable that is not set stays as it is written.
    let text = variable(name)?;
    let path = PathBuf::from(with_variables(&text).unwrap_or(text));
    Some(path.strip_prefix("~").ok().zip(std::env::home_dir()).map_or(path.clone(), |(rest, home)| home.join(rest)))
}

fn hub_home() -> Option<PathBuf> {
    path_in("HF_HOME").or_else(|| Some(user_cache_folder().ok()?.join("huggingface")))
}

impl HubFile {
    /// From `https://huggingface.co/REPOSITORY/resolve/REVISION/NAME`.
    pub(super) fn from_url(url: &str) -> Option<Self> {
        let path = url.strip_prefix(HUB)?.strip_prefix('/')?.split('?').next()?;
        // The parts become folder names.
        if path.split('/').any(|part| matches!(part, "" | "." | "..")) {
            return None;
        }
        let (repository, rest) = path.split_once("/resolve/")?;
        let (revision, name) = rest.split_once('/')?;
        Some(Self { repository: repository.into(), revision: revision.into(), name: name.into() })
    }

    pub(super) fn fetch(&self, progress: &Progress) -> Result<PathBuf> {
        let folder = user_cache_folder()?.join("rankwise/hub").join(&self.repository).join(&self.revision);
        let path = folder.join(&self.name);
        if path.is_file() {
            return Ok(path);
        }
        if let Some(theirs) = self.in_python_cache() {
            return Ok(theirs);
        }
        let (Self { repository, revision, name }, endpoint) = (self, variable("HF_ENDPOINT").unwrap_or(HUB.into()));
        let url = format!("{}/{repository}/resolve/{revision}/{name}", endpoint.trim_end_matches('/'));
        let outcome = match ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"].into_iter().find(|name| is_set(name)) {
            Some(switch) => Err(Error::invalid(format!("{switch} is set"))),
            // One rank downloads, and those that share its folder wait.
            None => FileLock::wait(path.parent().unwrap_or(&folder), "", progress)
                .and_then(|_lock| if path.is_file() { Ok(()) } else { download(&url, &path, progress) }),
        };
        let advice = format!("or put {name} in a folder, and name that as text_tokenization.model_dir");
        outcome.map(|()| path).map_err(|cause| Error::invalid(format!("cannot download {url}: {cause}; {advice}")))
    }

    /// Where `huggingface_hub` has it, if it does.
    fn in_python_cache(&self) -> Option<PathBuf> {
        let cache = path_in("HF_HUB_CACHE")
            .or_else(|| path_in("HUGGINGFACE_HUB_CACHE"))
            .or_else(|| Some(hub_home()?.join("hub")))?;
        let model = cache.join(format!("models--{}", self.repository.replace('/', "--")));
        let commit = std::fs::read_to_string(model.join("refs").join(&self.revision)).unwrap_or(self.revision.clone());
        Some(model.join("snapshots").join(commit.trim()).join(&self.name)).filter(|path| path.is_file())
    }
}

#[cfg(not(feature = "hub"))]
fn download(_: &str, _: &Path, _: &Progress) -> Result<()> {
    Err(Error::invalid("rankwise was built without the feature `hub`"))
}

#[cfg(feature = "hub")]
fn download(url: &str, path: &Path, progress: &Progress) -> Result<()> {
    use std::time::Duration;

    const LARGEST: u64 = 1 << 30;
    const PAUSE_SECONDS: [u64; 5] = [1, 2, 4, 8, 8];

    let config = ureq::Agent::config_builder()
        .redirect_auth_headers(ureq::config::RedirectAuthHeaders::SameHost)
        .timeout_connect(Some(Duration::from_secs(15)))
        .timeout_global(Some(Duration::from_secs(300)));
    let agent = crate::io::agent::new_agent(config, &["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])?;
    let saved = || std::fs::read_to_string(path_in("HF_TOKEN_PATH").or_else(|| Some(hub_home()?.join("token")))?).ok();
    let token = variable("HF_TOKEN").or_else(saved).filter(|_| !is_set("HF_HUB_DISABLE_IMPLICIT_TOKEN"));
    let attempt = || {
        let mut request = agent.get(url);
        if let Some(token) = &token {
            request = request.header("Authorization", format!("Bearer {}", token.trim()));
        }
        request.call()?.body_mut().with_config().limit(LARGEST).read_to_vec()
    };
    let mut pauses = PAUSE_SECONDS.into_iter().map(Duration::from_secs);
    let bytes = loop {
        use ureq::Error::{Io, StatusCode, Timeout};
        match (attempt(), pauses.next()) {
            (Err(StatusCode(408 | 429 | 500..) | Io(_) | Timeout(_)), Some(pause)) => std::thread::sleep(pause),
            (outcome, _) => break outcome.map_err(Error::invalid)?,
        }
        progress.advance(0)?;
    };
    // A proxy's page of apologies must not be kept for good.
    sentencepiece_rust::SentencePieceProcessor::from_bytes(&bytes)
        .map_err(|cause| Error::invalid(format!("the answer is not a SentencePiece model ({cause})")))?;
    crate::io::atomic::write(path, &bytes)
}
