//! The server behind `lanefuse serve`. Its routes are stable, but this crate's items serve the
//! command line alone, and can change in any release.

mod engine;
mod failure;
mod guard;
mod openai;
mod page;
mod stop;
mod training;

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Router;
use axum::http::StatusCode;
use axum::serve::ListenerExt;
use lanefuse_model::Model;

use crate::engine::Engine;
use crate::failure::Failure;
use crate::guard::Guard;
use crate::page::Figures;

/// All but the model, which takes long to load.
pub struct Settings {
    /// Where to listen.
    pub address: SocketAddr,
    /// What a request's Host may be, besides localhost and addresses.
    pub names: Vec<String>,
    /// The bearer token that requests must have.
    pub api_key: Option<String>,
    /// The requests that may wait.
    pub queue: u16,
    /// A training run's folder.
    pub run: Option<PathBuf>,
    /// Files and folders of timings.
    pub bench: Vec<PathBuf>,
}

/// A model with a tokenizer.
pub struct Served {
    /// The model.
    pub model: Model,
    /// What clients know it as.
    pub name: String,
    /// Its device, for people.
    pub backend: String,
}

/// A server that has its port, and does not answer yet.
pub struct Server {
    listener: TcpListener,
    guard: Guard,
    figures: Figures,
    queue: u16,
}

impl Server {
    /// Checks the settings, reads the timings and takes the port.
    pub fn bind(Settings { address, names, api_key, queue, run, bench }: Settings) -> Result<Self> {
        let (guard, figures) =
            (Guard::new(address.ip(), names, api_key)?, Figures::new(run, &bench)?);
        let listener = TcpListener::bind(address)
            .with_context(|| format!("cannot listen on {address}; try another --port or --host"))?;
        Ok(Self { listener, guard, figures, queue })
    }

    /// With the port that the system chose, if it was left to.
    pub fn address(&self) -> Result<SocketAddr> {
        Ok(self.listener.local_addr()?)
    }

    /// Answers until the process ends.
    pub fn run(self, served: Option<Served>) -> Result<()> {
        let engine = served.map(|it| Arc::new(Engine::new(it, self.queue)));
        let routes = Router::new()
            .merge(page::routes(self.figures, engine.as_deref()))
            .merge(openai::routes(engine))
            .fallback(async || Failure::new(StatusCode::NOT_FOUND, "there is no such route"))
            .method_not_allowed_fallback(async || {
                Failure::new(StatusCode::METHOD_NOT_ALLOWED, "this route takes another method")
            })
            .layer(axum::middleware::from_fn_with_state(Arc::new(self.guard), guard::admit));
        self.listener.set_nonblocking(true)?;
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            // Each token goes out as it comes.
            let listener = tokio::net::TcpListener::from_std(self.listener)?
                .tap_io(|it| drop(it.set_nodelay(true)));
            Ok(axum::serve(listener, routes).await?)
        })
    }
}
