//! Asks a hub for one file.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use ureq::http::{Method, Request, Response};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use crate::files::layout::is_plain_name;

/// For the name's lookup, and again for the connection.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REDIRECTS: usize = 8;
/// On the redirect to a large file, these describe that file.
const LINKED_ETAG: &str = "x-linked-etag";
const LINKED_SIZE: &str = "x-linked-size";

pub struct Client {
    pub endpoint: String,
    token: Option<String>,
    agent: Agent,
}

/// What the hub tells of a file. Its commit and ETag are safe as names of files.
pub struct Remote<'a> {
    pub commit: Option<String>,
    pub etag: Option<String>,
    length: Option<u64>,
    client: &'a Client,
    url: String,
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
            // We follow them ourselves, since a redirect's own headers matter.
            .max_redirects(0)
            .timeout_resolve(Some(CONNECT_TIMEOUT))
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_per_read(Some(patience))
            .timeout_per_write(Some(patience));
        let endpoint = endpoint.trim_end_matches('/').into();
        Self { endpoint, token, agent: config.build().into() }
    }

    /// `None` if there is no such file. Mirrors give these headers only in answer to a HEAD.
    pub fn find(&self, model: &str, revision: &str, file: &str) -> Result<Option<Remote<'_>>> {
        let url = format!("{}/{model}/resolve/{revision}/{file}", self.endpoint);
        let Some(response) = self.request(Method::HEAD, &url)? else { return Ok(None) };
        let name_in = |key| {
            let name = header(&response, key)?.trim_start_matches("W/").trim_matches('"');
            is_plain_name(name).then(|| name.to_owned())
        };
        let length_key =
            if response.status().is_success() { "content-length" } else { LINKED_SIZE };
        Ok(Some(Remote {
            commit: name_in("x-repo-commit"),
            etag: name_in(LINKED_ETAG).or_else(|| name_in("etag")),
            length: header(&response, length_key).and_then(|length| length.parse().ok()),
            client: self,
            url,
        }))
    }

    /// Follows redirects, but for a HEAD not the one that describes a large file. `None` is a 404.
    fn request(&self, method: Method, url: &str) -> Result<Option<Response<Body>>> {
        let file = url.rsplit('/').next().unwrap_or(url);
        let mut url = url.to_owned();
        for _ in 0..=MAX_REDIRECTS {
            let host = origin(&url).to_owned();
            let mut request = Request::builder().method(&method).uri(&url);
            // Large files come from other hosts, which must not see the token.
            if let Some(token) = self.token.as_ref().filter(|_| host == origin(&self.endpoint)) {
                request = request.header("Authorization", format!("Bearer {token}"));
            }
            let request = request.body(()).context("HF_ENDPOINT or HF_TOKEN is malformed")?;
            let response = self.agent.run(request).with_context(|| {
                format!("cannot reach {host} for {file} (check the network, or name a local model)")
            })?;

            let status = response.status();
            let is_described = method == Method::HEAD && header(&response, LINKED_ETAG).is_some();
            match (status.as_u16(), header(&response, "location")) {
                (200, _) => return Ok(Some(response)),
                (300..=399, _) if is_described => return Ok(Some(response)),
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

impl Remote<'_> {
    /// The content, and its length if either answer tells it.
    pub fn open(&self) -> Result<(impl Read, Option<u64>)> {
        let response = self.client.request(Method::GET, &self.url)?;
        let body = response.with_context(|| format!("{} has vanished", self.url))?.into_body();
        let length = self.length.or(body.content_length());
        Ok((body.into_reader(), length))
    }
}

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// The scheme, host and port.
fn origin(url: &str) -> &str {
    url.match_indices('/').nth(2).map_or(url, |(end, _)| &url[..end])
}
