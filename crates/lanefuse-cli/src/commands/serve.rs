//! `lanefuse serve`

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use anyhow::Result;
use lanefuse::Device;
use lanefuse_model::Pretrained;
use lanefuse_serve::{Served, Server, Settings};

use crate::console;

#[derive(clap::Args)]
pub struct Serve {
    /// A Hugging Face name, a folder in that layout, or a GGUF file [default: that of `generate`,
    /// unless there is --run or --bench]
    #[arg(long, value_name = "M")]
    model: Option<PathBuf>,

    /// The --out of a training run, whose curves the page follows
    #[arg(long, value_name = "DIR")]
    run: Option<PathBuf>,

    /// An output of `bench --json` or of the peers' script, or a folder of them; repeatable
    #[arg(long, value_name = "FILE")]
    bench: Vec<PathBuf>,

    /// 0 takes any that is free
    #[arg(long, value_name = "N", default_value_t = 8080)]
    port: u16,

    /// The address to listen on. Any but a loopback one needs an API key
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    host: IpAddr,

    /// A name by which clients reach the server, besides localhost and its addresses; repeatable
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,

    /// What clients must send as their bearer token. Other users can see a flag, so prefer the variable
    #[arg(long, value_name = "KEY", env = "LANEFUSE_API_KEY", hide_env_values = true)]
    api_key: Option<String>,

    /// The requests that may wait while one is answered
    #[arg(long, value_name = "N", default_value_t = 16)]
    queue: u16,
}

impl Serve {
    pub fn execute(self) -> Result<()> {
        let Self { model, run, bench, port, host, allow_host, api_key, queue } = self;
        let is_only_a_viewer = run.is_some() || !bench.is_empty();
        let model = model.or((!is_only_a_viewer).then(|| super::DEFAULT_MODEL.into()));
        let address = SocketAddr::new(host, port);
        // Before any download, so that a wrong flag or a port in use fails at once.
        let server =
            Server::bind(Settings { address, names: allow_host, api_key, queue, run, bench })?;
        let served = model.map(load).transpose()?;
        console::print(format_args!("listening on http://{}\n", server.address()?))?;
        server.run(served)
    }
}

fn load(source: PathBuf) -> Result<Served> {
    let device = Device::auto()?;
    let pretrained = console::with_downloads(|it| Pretrained::open_with_progress(&source, it))?;
    pretrained.tokenizer()?;
    let (name, backend) = (source.display().to_string(), super::describe(&device));
    console::note(format_args!("{name} on {backend}"));
    Ok(Served { model: pretrained.load(&device)?, name, backend })
}
