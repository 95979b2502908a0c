//! The HTTP client's settings that the hub and corpora share.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use ureq::config::{Config, ConfigBuilder};
use ureq::http::Uri;
use ureq::tls::{PemItem, RootCerts, TlsConfig, parse_pem};
use ureq::typestate::AgentScope;
use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{DefaultConnector, NextTimeout};

use crate::error::{Error, IoContext, Result};
use crate::workers::lock;

/// S3 spreads its load by changing its addresses, so they are not kept for long.
const ADDRESSES_KEPT_FOR: Duration = Duration::from_secs(1);

/// It trusts the certificates in the file that the first of `bundle_variables` names, or else the system's.
pub(crate) fn new_agent(config: ConfigBuilder<AgentScope>, bundle_variables: &[&str]) -> Result<ureq::Agent> {
    let roots = match bundle_variables.iter().find_map(|name| std::env::var_os(name).filter(|path| !path.is_empty())) {
        Some(path) => bundle(path.as_ref())?,
        // Clusters sit behind proxies whose certificates only the system knows.
        None => RootCerts::PlatformVerifier,
    };
    #[allow(deprecated, reason = "it lacks post-quantum key exchange, but the other provider takes minutes to build")]
    let provider = rustls::crypto::ring::default_provider().into();
    let tls = TlsConfig::builder().root_certs(roots).unversioned_rustls_crypto_provider(provider).build();
    Ok(ureq::Agent::with_parts(config.tls_config(tls).build(), DefaultConnector::new(), Addresses::default()))
}

fn bundle(path: &std::path::Path) -> Result<RootCerts> {
    let files = match path.is_dir() {
        true => std::fs::read_dir(path).at("list", path)?.flatten().map(|entry| entry.path()).collect(),
        false => vec![path.to_owned()],
    };
    let mut certificates = Vec::new();
    for file in files.iter().filter(|file| !file.is_dir()) {
        certificates.extend(parse_pem(&std::fs::read(file).at("read", file)?).filter_map(|item| match item {
            Ok(PemItem::Certificate(certificate)) => Some(certificate),
            _ => None,
        }));
    }
    match certificates.is_empty() {
        true => Err(Error::file(path, "this bundle holds no certificate in PEM form")),
        false => Ok(RootCerts::new_with_certs(&certificates)),
    }
}

/// The crate looks a host up for each request, even on a connection that it has kept.
#[derive(Debug, Default)]
struct Addresses(Mutex<HashMap<String, (Instant, ResolvedSocketAddrs)>>);

impl Resolver for Addresses {
    fn resolve(&self, uri: &Uri, config: &Config, timeout: NextTimeout) -> Result<ResolvedSocketAddrs, ureq::Error> {
        let host =
            uri.scheme().zip(uri.authority()).and_then(|(scheme, at)| DefaultResolver::host_and_port(scheme, at));
        let (host, is_fresh) = (host.unwrap_or_default(), |found: &Instant| found.elapsed() < ADDRESSES_KEPT_FOR);
        if let Some((_, addresses)) = lock(&self.0).get(&host).filter(|(found, _)| is_fresh(found)) {
            return Ok(addresses.clone());
        }
        let addresses = DefaultResolver::default().resolve(uri, config, timeout)?;
        let mut known = lock(&self.0);
        known.retain(|_, (found, _)| is_fresh(found));
        known.insert(host, (Instant::now(), addresses.clone()));
        Ok(addresses)
    }
}
