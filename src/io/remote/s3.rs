//! Where a bucket is, and signing requests for it.

use std::collections::HashMap;
use std::io;
use std::sync::Mutex;

use futures_executor::block_on;
use percent_encoding::utf8_percent_encode;
use reqsign_aws_v4::{RequestSigner, SharedConfig};
use reqsign_core::SignRequest;
use ureq::http::Uri;
use ureq::http::request::Parts;

use super::address::RESERVED;
use super::credentials::{Credentials, context, variable};
use crate::io::persist::Failure;
use crate::workers::lock;

pub(super) struct S3 {
    pub(super) credentials: Credentials,
    /// Of a server that is not AWS's.
    endpoint: Option<String>,
    region: String,
    /// Of the buckets that have said that they are elsewhere.
    regions: Mutex<HashMap<String, String>>,
}

/// It becomes part of a host's name.
fn is_region(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

impl S3 {
    pub(super) fn from_environment(agent: &ureq::Agent) -> Result<Self, String> {
        let profile = block_on(SharedConfig::new().load(&context(agent, None))).map_err(|error| error.to_string())?;
        let endpoint = |service: &str| {
            let stated = variable(&format!("AWS_ENDPOINT_URL_{service}")).or(profile.endpoint_url().map(String::from));
            stated.filter(|url| !url.is_empty()).map(|url| url.trim_end_matches('/').to_owned())
        };
        let region = profile.region().filter(|region| is_region(region)).unwrap_or("us-east-1").to_owned();
        let credentials = Credentials::new(context(agent, endpoint("STS")), &profile, &region);
        Ok(Self { credentials, endpoint: endpoint("S3"), region, regions: Mutex::default() })
    }

    fn region_of(&self, bucket: &str) -> String {
        lock(&self.regions).get(bucket).unwrap_or(&self.region).clone()
    }

    /// Returns whether that is news.
    pub(super) fn learn_region(&self, bucket: &str, region: &str) -> bool {
        let is_news = is_region(region) && region != self.region_of(bucket);
        is_news.then(|| lock(&self.regions).insert(bucket.into(), region.into()));
        is_news
    }

    pub(super) fn uri(&self, bucket: &str, key: &str, query: &str) -> Result<Uri, Failure> {
        let key: Vec<String> = key.split('/').map(|part| utf8_percent_encode(part, RESERVED).to_string()).collect();
        let url = format!(
            "{}/{}{query}",
            bucket_url(self.endpoint.as_deref(), &self.region_of(bucket), bucket),
            key.join("/")
        );
        let wrong =
            || io::Error::other("the S3 endpoint is not a URL such as https://host:9000; check AWS_ENDPOINT_URL");
        url.parse().ok().filter(|uri: &Uri| uri.scheme().is_some()).ok_or_else(|| Failure::Settled(wrong()))
    }

    /// With no credentials it stays as it is, which does for a public bucket.
    pub(super) fn sign(&self, bucket: &str, request: &mut Parts) -> Result<(), Failure> {
        let (signer, credential) = (RequestSigner::new("s3", &self.region_of(bucket)), self.credentials.get()?);
        let signed = block_on(signer.sign_request(&self.credentials.context, request, credential.as_ref(), None));
        signed.map_err(|error| Failure::Settled(io::Error::other(format!("cannot sign the request: {error}"))))
    }
}

fn bucket_url(endpoint: Option<&str>, region: &str, bucket: &str) -> String {
    let host = format!("s3.{region}.amazonaws.com{}", if region.starts_with("cn-") { ".cn" } else { "" });
    match endpoint {
        Some(endpoint) => format!("{endpoint}/{bucket}"),
        // AWS's certificates cover one more label, and a host's name has no capitals or underscores.
        None if bucket.contains(|letter: char| "._".contains(letter) || letter.is_ascii_uppercase()) => {
            format!("https://{host}/{bucket}")
        }
        None => format!("https://{bucket}.{host}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_is_where_aws_documents_it() {
        assert_eq!(bucket_url(None, "eu-west-1", "speech"), "https://speech.s3.eu-west-1.amazonaws.com");
        assert_eq!(bucket_url(None, "cn-north-1", "a.b"), "https://s3.cn-north-1.amazonaws.com.cn/a.b");
    }
}
