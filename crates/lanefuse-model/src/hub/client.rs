//! Asks a hub for one file.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, BodyReader};

use crate::files::layout::is_plain_name;

/// For the name's lookup, and again for the connection.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REDIRECTS: usize = 8;

pub struct Client {
    pub endpoint: String,
    token: Option<String>,
    agent: Agent,
}

/// A file that has begun to arrive. Its commit and ETag are safe as names of files.
pub struct Remote {
    pub commit: Option<String>,
    pub etag: Option<String>,
    pub length: Option<u64>,
    pub body: BodyReader<'static>,
}

impl Client {
    /// `patience` is how long the server may be silent.
    pub fn new(endpoint: &str, token: Option<String>, patience: Duration) -> Self {
        #[allow(deprecated, reason = "ring lacks post-quantum keys, but aws-lc is slow to build")]
        let cryptography = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(cryptography));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("lanefuse/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            // The commit and the ETag are in the headers of the hub's redirect, so we follow it.
            .max_redirects(0)
            .timeout_resolve(Some(CONNECT_TIMEOUT))
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_per_read(Some(patience))
            .timeout_per_write(Some(patience));
        let endpoint = endpoint.trim_end_matches('/').into();
        Self { endpoint, token, agent: config.build().into() }
    }

    /// `None` if there is no such file.
    pub fn get(&self, model: &str, revision: &str, file: &str) -> Result<Option<Remote>> {
        let mut url = format!("{}/{model}/resolve/{revision}/{file}", self.endpoint);
        let (mut commit, mut etag) = (None, None);
        for _ in 0..=MAX_REDIRECTS {
            let host = origin(&url).to_owned();
            let mut request = self.agent.get(&url);
            // Large files come from other hosts, which must not see the token.
            if let Some(token) = self.token.as_ref().filter(|_| host == origin(&self.endpoint)) {
                request = request.header("Authorization", format!("Bearer {token}"));
            }
            let response = request.call().with_context(|| {
                format!("cannot reach {host} for {file}; check the network, or name a local model")
            })?;

            let header = |name| response.headers().get(name)?.to_str().ok();
            let name_in = |key| {
                let name = header(key)?.trim_start_matches("W/").trim_matches('"');
                is_plain_name(name).then(|| name.to_owned())
            };
            commit = commit.or_else(|| name_in("x-repo-commit"));
            etag = etag.or_else(|| name_in("x-linked-etag"));
            let status = response.status();
            match (status.as_u16(), header("location")) {
                (200, _) => {
                    let etag = etag.or_else(|| name_in("etag"));
                    let length = response.body().content_length();
                    let body = response.into_body().into_reader();
                    return Ok(Some(Remote { commit, etag, length, body }));
                }
                (300..=399, Some(path)) if path.starts_with('/') => url = format!("{host}{path}"),
                (300..=399, Some(other)) => url = other.into(),
                (404, _) => return Ok(None),
                (401 | 403, _) => bail!(
                    "{host} answered {status} for {file}: there is no such model, \
                     or it needs an HF_TOKEN that has access to it"
                ),
                _ => bail!("{host} answered {status} for {file}"),
            }
        }
        bail!("{file} was redirected more than {MAX_REDIRECTS} times")
    }
}

/// The scheme, host and port.
fn origin(url: &str) -> &str {
    url.match_indices('/').nth(2).map_or(url, |(end, _)| &url[..end])
}
