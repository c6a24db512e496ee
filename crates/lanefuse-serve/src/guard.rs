//! Who may ask. Any web page can make its visitor's browser call a local server, and can point a
//! name of its own at it, so both the Origin and the Host are checked.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Result, ensure};
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use crate::failure::Failure;
use crate::page;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
    img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub struct Guard {
    is_loopback: bool,
    names: Vec<String>,
    api_key: Option<String>,
}

impl Guard {
    pub fn new(address: IpAddr, names: Vec<String>, api_key: Option<String>) -> Result<Self> {
        let is_loopback = address.to_canonical().is_loopback();
        let api_key = api_key.map(|it| it.trim().to_owned()).filter(|it| !it.is_empty());
        ensure!(
            is_loopback || api_key.is_some(),
            "other machines can reach {address}, so set LANEFUSE_API_KEY or --api-key"
        );
        ensure!(
            api_key.iter().flat_map(|it| it.bytes()).all(|it| it.is_ascii_graphic()),
            "the API key may have only ASCII letters, digits and signs"
        );
        for name in &names {
            let is_bare = name.parse::<Authority>().is_ok_and(|it| it.host() == name);
            ensure!(is_bare, "--allow-host takes a name with no scheme and no port, not `{name}`");
        }
        Ok(Self { is_loopback, names, api_key })
    }

    fn check(&self, request: &Request) -> Result<(), Failure> {
        let headers = request.headers();
        let refuse = |why: &str| Err(Failure::new(StatusCode::FORBIDDEN, why));
        let Some(host) = text(headers, "host").filter(|it| self.is_ours(it)) else {
            return refuse("this server does not go by that Host; start it with --allow-host");
        };
        let is_own_origin = |origin: &str| match origin.split_once("://") {
            Some(("http", authority)) => authority.eq_ignore_ascii_case(host),
            // Only a proxy speaks TLS, and it may change the Host or drop its port.
            Some(("https", authority)) => {
                authority.eq_ignore_ascii_case(host) || self.is_allowed(authority)
            }
            _ => false,
        };
        let is_public = page::is_public(request.uri().path());
        // A browser sends no Origin for an image or a script, but tells this.
        let is_embedded = !is_public
            && matches!(text(headers, "sec-fetch-site"), Some("cross-site" | "same-site"));
        if is_embedded
            || headers.contains_key("origin") && !text(headers, "origin").is_some_and(is_own_origin)
        {
            return refuse("pages of other origins may not use this server");
        }
        if is_public || self.has_key(headers) {
            return Ok(());
        }
        let message = "the API key is wrong or missing; send it as a bearer token";
        Err(Failure::new(StatusCode::UNAUTHORIZED, message).code("invalid_api_key"))
    }

    /// With any port, since a tunnel or a container may change that.
    fn is_ours(&self, host: &str) -> bool {
        let Some(name) = name_of(host) else { return false };
        let address = name.trim_matches(['[', ']']).parse::<IpAddr>();
        address.is_ok_and(|it| it.to_canonical().is_loopback() || !self.is_loopback)
            || name.eq_ignore_ascii_case("localhost")
            || self.is_allowed(host)
    }

    /// Whether --allow-host has its name.
    fn is_allowed(&self, authority: &str) -> bool {
        name_of(authority)
            .is_some_and(|name| self.names.iter().any(|it| it.eq_ignore_ascii_case(&name)))
    }

    fn has_key(&self, headers: &HeaderMap) -> bool {
        let Some(key) = &self.api_key else { return true };
        let (scheme, given) =
            text(headers, "authorization").and_then(|it| it.split_once(' ')).unwrap_or_default();
        // It takes as long wherever the two differ.
        let differences = key.bytes().zip(given.bytes()).fold(0, |all, (a, b)| all | (a ^ b));
        scheme.eq_ignore_ascii_case("bearer") && given.len() == key.len() && differences == 0
    }
}

/// Without the port. One with a user has none.
fn name_of(authority: &str) -> Option<String> {
    let parsed = authority.parse::<Authority>().ok().filter(|_| !authority.contains('@'))?;
    Some(parsed.host().to_owned())
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

pub async fn admit(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let mut response = match guard.check(&request) {
        Ok(()) => next.run(request).await,
        Err(failure) => failure.into_response(),
    };
    response.headers_mut().extend(
        [
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::CACHE_CONTROL, "no-store"),
        ]
        .map(|(name, value)| (name, HeaderValue::from_static(value))),
    );
    response
}
