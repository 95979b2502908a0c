//! Finding credentials as AWS's tools do, and keeping them fresh. The crate is asynchronous, but all that it waits for
//! is done here by blocking, so it needs no runtime and works after a fork.

use std::io;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_executor::block_on;
use reqsign_aws_v4::{
    AssumeRoleWithWebIdentityCredentialProvider as WebIdentity, Credential, DefaultCredentialProvider,
    ECSCredentialProvider, EnvCredentialProvider, IMDSv2CredentialProvider, ProcessCredentialProvider, Profile,
};
use reqsign_core::time::Timestamp;
use reqsign_core::{
    CommandExecute, CommandOutput, Context, Error, FileRead, HttpSend, OsEnv, ProvideCredential, SigningCredential,
};
use ureq::http::{Request, Response};

use crate::io::persist::{Failure, outage};
use crate::workers::lock;

const INSTANCE_ROLE_VARIABLE: &str = "RANKWISE_INSTANCE_ROLE";
const TIME_TO_ANSWER: Duration = Duration::from_secs(15);
const BETWEEN_RENEWALS: Duration = Duration::from_secs(1);

pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub(super) struct Credentials {
    pub(super) context: Context,
    web_identity: Option<WebIdentity>,
    /// The inner `None` is for a user who has none.
    found: Mutex<Option<Option<Credential>>>,
    has_had_any: AtomicBool,
    /// Whoever holds it is asking.
    last_asked: Mutex<Instant>,
}

impl Credentials {
    pub(super) fn new(context: Context, profile: &Profile, region: &str) -> Self {
        let of_variables = variable("AWS_ROLE_ARN").zip(variable("AWS_WEB_IDENTITY_TOKEN_FILE"));
        let of_profile = profile.get("role_arn").zip(profile.get("web_identity_token_file"));
        let web_identity =
            of_variables.or(of_profile.map(|(role, file)| (role.into(), file.into()))).map(|(role, file)| {
                WebIdentity::with_config(role, file.into()).with_region(region.into()).with_regional_sts_endpoint()
            });
        Self {
            context,
            web_identity,
            found: Mutex::default(),
            has_had_any: false.into(),
            last_asked: Instant::now().into(),
        }
    }

    /// The server has refused them, so they are looked for again.
    pub(super) fn forget(&self) {
        *lock(&self.found) = None;
    }

    /// For a refusal with this `code`.
    pub(super) fn advice(&self, code: Option<&str>) -> String {
        match (self.has_had_any.load(Relaxed), code, variable("AWS_PROFILE")) {
            (true, Some("SignatureDoesNotMatch" | "InvalidAccessKeyId" | "InvalidToken"), _) => {
                "the key's id, its secret or its token is wrong".into()
            }
            (true, ..) => "check the credentials' rights; without s3:ListBucket, S3 also gives this answer for a \
                           missing object"
                .into(),
            (false, _, Some(profile)) => {
                format!("AWS_PROFILE is {profile:?}, and no such profile in ~/.aws has credentials")
            }
            (false, _, None) => format!(
                "no credentials were found. Set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE; or set \
                 {INSTANCE_ROLE_VARIABLE}=1 to ask for this instance's role"
            ),
        }
    }

    pub(super) fn get(&self) -> Result<Option<Credential>, Failure> {
        let known = lock(&self.found).clone();
        let still_valid = match known {
            Some(known) if known.as_ref().is_none_or(Credential::is_valid) => return Ok(known),
            // They have less than two minutes left.
            known => known.flatten().filter(|known| known.is_valid_at(Timestamp::now())),
        };
        // While those still serve, no read waits for another's renewal.
        let mut last_asked = match (&still_valid, self.last_asked.try_lock()) {
            (Some(_), Ok(last)) if last.elapsed() > BETWEEN_RENEWALS => last,
            (Some(_), _) => return Ok(still_valid),
            (None, own) => own.unwrap_or_else(|_| lock(&self.last_asked)),
        };
        if let Some(renewed) = lock(&self.found).clone().filter(|found| found.as_ref().is_none_or(Credential::is_valid))
        {
            return Ok(renewed);
        }
        let (has_had_any, fresh) = (self.has_had_any.load(Relaxed), block_on(self.find()));
        *last_asked = Instant::now();
        match fresh {
            Ok(fresh) if fresh.is_some() || !has_had_any => {
                self.has_had_any.store(fresh.is_some(), Relaxed);
                Ok(lock(&self.found).insert(fresh).clone())
            }
            _ if still_valid.is_some() => Ok(still_valid),
            Ok(_) => Err(outage("the AWS credentials cannot be renewed")),
            Err(error) if has_had_any || error.is_retryable() => {
                Err(outage(format!("cannot get AWS credentials: {error}")))
            }
            Err(error) => Err(Failure::Doubtful(io::Error::other(format!("cannot get AWS credentials: {error}")))),
        }
    }

    /// The crate's own chain would take a source that fails for one that has none, and would always ask the instance.
    async fn find(&self) -> Result<Option<Credential>, Error> {
        let context = &self.context;
        let of_variables = EnvCredentialProvider::new().provide_credential(context).await?;
        if let Some(found) = of_variables.filter(Credential::is_valid) {
            return Ok(Some(found));
        }
        if let Some(web_identity) = &self.web_identity {
            return web_identity.provide_credential(context).await;
        }
        let of_profile =
            DefaultCredentialProvider::builder().no_env().no_web_identity().no_process().no_ecs().no_imds();
        let mut found = of_profile.build().provide_credential(context).await?;
        if found.is_none() {
            found = ProcessCredentialProvider::default().provide_credential(context).await?;
        }
        if found.is_none() {
            found = ECSCredentialProvider::default().provide_credential(context).await?;
        }
        if found.is_none() && variable(INSTANCE_ROLE_VARIABLE).is_some_and(|value| value != "0") {
            found = IMDSv2CredentialProvider::default().provide_credential(context).await?;
        }
        Ok(found)
    }
}

pub(super) fn context(agent: &ureq::Agent, sts_endpoint: Option<String>) -> Context {
    let host = Host { agent: agent.clone(), sts_endpoint };
    Context::new().with_env(OsEnv).with_file_read(host.clone()).with_command_execute(host.clone()).with_http_send(host)
}

#[derive(Clone, Debug)]
struct Host {
    agent: ureq::Agent,
    /// The crate knows only AWS's own.
    sts_endpoint: Option<String>,
}

fn unexpected(cause: impl std::fmt::Display) -> Error {
    Error::unexpected(crate::secrets::hidden(&cause.to_string())).set_retryable(true)
}

impl FileRead for Host {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>, Error> {
        std::fs::read(path).map_err(unexpected)
    }
}

/// A profile's `credential_process`.
impl CommandExecute for Host {
    async fn command_execute(&self, program: &str, arguments: &[&str]) -> Result<CommandOutput, Error> {
        let output = std::process::Command::new(program).args(arguments).output().map_err(unexpected)?;
        Ok(CommandOutput { status: output.status.code().unwrap_or(-1), stdout: output.stdout, stderr: output.stderr })
    }
}

impl HttpSend for Host {
    async fn http_send(&self, request: Request<Bytes>) -> Result<Response<Bytes>, Error> {
        let (mut head, body) = request.into_parts();
        let is_sts = head.uri.host().is_some_and(|host| host.starts_with("sts."));
        if let Some(endpoint) = self.sts_endpoint.as_ref().filter(|_| is_sts) {
            let rest = head.uri.path_and_query().map_or("/", |rest| rest.as_str());
            head.uri = format!("{endpoint}{rest}").parse().map_err(unexpected)?;
        }
        // The services of an instance or a container are plain HTTP on this host's own link, where no proxy leads.
        let proxy = self.agent.config().proxy().filter(|_| is_sts || head.uri.scheme_str() == Some("https")).cloned();
        let request = self.agent.configure_request(Request::from_parts(head, &body[..]));
        let response = self.agent.run(request.proxy(proxy).timeout_global(Some(TIME_TO_ANSWER)).build());
        let (head, mut body) = response.map_err(unexpected)?.into_parts();
        Ok(Response::from_parts(head, body.read_to_vec().map_err(unexpected)?.into()))
    }
}
