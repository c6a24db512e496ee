//! The page's files, and the routes that only it uses.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use axum::{Json, Router};
use lanefuse_board::Board;
use serde_json::{Value, json};

use crate::engine::Engine;
use crate::failure::Failure;
use crate::training::Run;

const SCRIPT: &str = "text/javascript; charset=utf-8";

macro_rules! file {
    ($name:literal, $kind:expr) => {
        (concat!("/", $name), $kind, include_str!(concat!("../page/", $name)))
    };
}

/// Each one's route, type and text.
const FILES: [(&str, &str, &str); 13] = [
    ("/", "text/html; charset=utf-8", include_str!("../page/index.html")),
    file!("style.css", "text/css; charset=utf-8"),
    file!("main.js", SCRIPT),
    file!("dom.js", SCRIPT),
    file!("server.js", SCRIPT),
    file!("chat.js", SCRIPT),
    file!("sidebar.js", SCRIPT),
    file!("transcript.js", SCRIPT),
    file!("conversations.js", SCRIPT),
    file!("generate.js", SCRIPT),
    file!("statistics.js", SCRIPT),
    file!("kernels.js", SCRIPT),
    file!("training.js", SCRIPT),
];

/// The files hold no data, and the page must load to ask for the key.
pub fn is_public(path: &str) -> bool {
    FILES.iter().any(|it| it.0 == path)
}

/// What the charts show.
pub struct Figures {
    run: Option<Arc<Run>>,
    /// The user's, and then the published ones.
    boards: Vec<Value>,
}

impl Figures {
    pub fn new(run: Option<PathBuf>, bench: &[PathBuf]) -> Result<Self> {
        let mut boards: Vec<Value> =
            serde_json::from_str(include_str!("../page/leaderboard.json"))?;
        if !bench.is_empty() {
            boards.insert(0, Board::read(bench)?.summary());
            boards[0]["is_own"] = true.into();
        }
        Ok(Self { run: run.map(Run::new).transpose()?.map(Arc::new), boards })
    }
}

pub fn routes(Figures { run, boards }: Figures, engine: Option<&Engine>) -> Router {
    let model = engine.map(|it| {
        json!({ "name": it.served.name, "backend": it.served.backend, "has_chat_template": it.has_chat_template() })
    });
    let about =
        json!({ "model": model, "run": run.as_ref().map(|it| it.folder.to_string_lossy()) });
    let curves = async move || {
        let read = move || run.map_or(Ok(Value::Null), |it| it.curves());
        let curves = tokio::task::spawn_blocking(read).await.map_err(Failure::internal)?;
        curves.map(Json).map_err(|cause| Failure::internal(format!("{cause:#}")))
    };
    let data = Router::new()
        .route("/page/about", get(Json(about)))
        .route("/page/boards", get(Json(boards)))
        .route("/page/curves", get(curves));
    FILES.into_iter().fold(data, |routes, (path, kind, text)| {
        routes.route(path, get(([(CONTENT_TYPE, kind)], text)))
    })
}
