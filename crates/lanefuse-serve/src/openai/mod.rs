//! The routes of OpenAI's API.

mod body;
mod fields;
mod reply;
mod request;

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::sse::{self, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures_util::stream::{self, StreamExt};
use serde_json::{Value, json};

use self::reply::Reply;
use self::request::Request;
use crate::engine::{Engine, Event, Events};
use crate::failure::Failure;

type Shared = State<Option<Arc<Engine>>>;

#[derive(Clone, Copy, PartialEq)]
enum Api {
    Completions,
    Chat,
}

pub fn routes(engine: Option<Arc<Engine>>) -> Router {
    Router::new()
        .route("/v1/models", get(models))
        .route("/v1/models/{*name}", get(model))
        .route("/v1/completions", post(|engine, body| complete(Api::Completions, engine, body)))
        .route("/v1/chat/completions", post(|engine, body| complete(Api::Chat, engine, body)))
        .with_state(engine)
}

fn card(engine: &Engine) -> Value {
    json!({ "id": engine.served.name, "object": "model", "created": 0, "owned_by": "lanefuse" })
}

fn no_model() -> Failure {
    Failure::new(StatusCode::NOT_FOUND, "the server was started without --model")
        .code("model_not_found")
}

async fn models(State(engine): Shared) -> Json<Value> {
    Json(json!({ "object": "list", "data": Vec::from_iter(engine.as_deref().map(card)) }))
}

/// Any name stands for the one model, as it does in a request.
async fn model(State(engine): Shared) -> Result<Json<Value>, Failure> {
    engine.as_deref().map(card).map(Json).ok_or_else(no_model)
}

async fn complete(api: Api, State(engine): Shared, body: Body) -> Result<Response, Failure> {
    let (fields, engine) = (body::read(body).await?, engine.ok_or_else(no_model)?);
    let Request { job, is_streamed, wants_usage } = Request::parse(api, fields)?;
    let reply = Reply::new(api, &engine.served.name);
    let mut events = engine.start(job).await?;
    // Until the first token, a failure can still have its status.
    let first = events.next().await?;
    if is_streamed {
        Ok(streamed(reply, first, events, wants_usage))
    } else {
        whole(reply, first, events).await
    }
}

async fn whole(
    mut reply: Reply,
    mut event: Event,
    mut events: Events,
) -> Result<Response, Failure> {
    loop {
        match event {
            Event::Piece(text, odds) => reply.add(&text, odds),
            Event::End(end) => return Ok(Json(reply.whole(&end)).into_response()),
        }
        event = events.next().await?;
    }
}

fn streamed(mut reply: Reply, first: Event, events: Events, wants_usage: bool) -> Response {
    let later =
        stream::unfold(matches!(first, Event::Piece(..)).then_some(events), async |events| {
            let mut events = events?;
            let event = events.next().await;
            let goes_on = matches!(event, Ok(Event::Piece(..)));
            Some((event, goes_on.then_some(events)))
        });
    let chunks = stream::iter([Ok(first)]).chain(later).flat_map(move |event| {
        stream::iter(match event {
            Ok(Event::Piece(text, None)) if text.is_empty() => vec![],
            Ok(Event::Piece(text, odds)) => {
                reply.add(&text, odds);
                vec![reply.chunk(None)]
            }
            Ok(Event::End(end)) => [reply.chunk(Some(&end))]
                .into_iter()
                .chain(wants_usage.then(|| reply.usage_chunk(&end)))
                .collect(),
            Err(failure) => vec![failure.body()],
        })
    });
    let lines = chunks.map(|it| it.to_string()).chain(stream::iter(["[DONE]".into()]));
    Sse::new(lines.map(|it| Ok::<_, std::convert::Infallible>(sse::Event::default().data(it))))
        .into_response()
}
