//! Reads a request's JSON within limits of size and time.

use std::time::Duration;

use axum::body::Body;
use axum::http::StatusCode;
use futures_util::StreamExt;
use serde_json::Value;

use super::fields::Fields;
use crate::failure::Failure;

const MAX_BYTES: usize = 1 << 20;
/// A client that is cut off while it sends may never read why. So it may send this much in vain.
const MAX_DISCARDED_BYTES: usize = 64 << 20;
const TIMEOUT: Duration = Duration::from_secs(30);

pub async fn read(body: Body) -> Result<Fields, Failure> {
    let is_late = |_| {
        Failure::new(
            StatusCode::REQUEST_TIMEOUT,
            format!("the body took over {TIMEOUT:?} to arrive"),
        )
    };
    let bytes = tokio::time::timeout(TIMEOUT, collect(body)).await.map_err(is_late)??;
    let malformed = |fault| {
        Failure::new(StatusCode::BAD_REQUEST, format!("the body is not a JSON object: {fault}"))
    };
    match serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes)) {
        Ok(Value::Object(fields)) => Ok(Fields::new("", fields)),
        Ok(_) => Err(malformed("it is another kind of value".into())),
        Err(error) => Err(malformed(error.to_string())),
    }
}

async fn collect(body: Body) -> Result<Vec<u8>, Failure> {
    let (mut parts, mut bytes, mut len) = (body.into_data_stream(), Vec::new(), 0);
    while len <= MAX_DISCARDED_BYTES
        && let Some(part) = parts.next().await
    {
        let part = part.map_err(|cause| Failure::new(StatusCode::BAD_REQUEST, cause))?;
        len += part.len();
        if len <= MAX_BYTES {
            bytes.extend_from_slice(&part);
        }
    }
    if len > MAX_BYTES {
        let message = format!("the body is over the limit of {MAX_BYTES} bytes");
        return Err(Failure::new(StatusCode::PAYLOAD_TOO_LARGE, message));
    }
    Ok(bytes)
}
