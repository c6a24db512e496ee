//! Finds a model in Hugging Face's cache, or downloads the files that are needed into it.

mod cache;
mod client;
#[cfg(test)]
mod tests;

use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};

use self::cache::Cache;
use self::client::Client;
use crate::files::layout::{
    self, CHAT_TEMPLATE, CONFIG, GENERATION_CONFIG, INDEX, TOKENIZER, TOKENIZER_CONFIG, WEIGHTS,
    is_plain_name,
};
use crate::files::read_text;
use crate::{Error, Result};

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
/// As huggingface_hub's.
const DEFAULT_PATIENCE_SECONDS: u32 = 10;

/// How far the download of one file is.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Download<'a> {
    /// The file's name.
    pub file: &'a str,
    /// The bytes that have arrived. Each file's first report has 0.
    pub done: u64,
    /// The file's size, if the server tells it.
    pub total: Option<u64>,
}

/// One model on the hub.
pub struct Hub {
    name: String,
    cache: Cache,
    /// `None` if the user forbade the network.
    client: Option<Client>,
}

/// `owner/model`, or one of the old names that have no owner.
pub fn is_model_name(name: &str) -> bool {
    name.splitn(2, '/').all(is_plain_name) && !name.contains("--")
}

impl Hub {
    /// Reads the variables that huggingface_hub does.
    pub fn from_environment(name: &str) -> Result<Self> {
        let home = path_variable("HF_HOME").or_else(|| {
            let caches = path_variable("XDG_CACHE_HOME");
            Some(caches.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("huggingface"))
        });
        let root = path_variable("HF_HUB_CACHE").or_else(|| Some(home.as_ref()?.join("hub")));
        let root = root.ok_or_else(|| Error::Hub {
            name: name.into(),
            cause: "there is no home folder for its cache; set HF_HOME".into(),
        })?;

        let is_offline = variable("HF_HUB_OFFLINE")
            .is_some_and(|value| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase()));
        let client = (!is_offline).then(|| {
            let endpoint = variable("HF_ENDPOINT").unwrap_or(DEFAULT_ENDPOINT.into());
            let saved_token = || Some(read_text(&home?.join("token")).ok()?.trim().to_owned());
            let seconds = variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|it| it.parse().ok());
            let seconds = seconds.filter(|&it| it > 0).unwrap_or(DEFAULT_PATIENCE_SECONDS);
            let patience = Duration::from_secs(seconds.into());
            Client::new(&endpoint, variable("HF_TOKEN").or_else(saved_token), patience)
        });
        Ok(Self { name: name.into(), cache: Cache::new(&root, name), client })
    }

    /// The model's folder. A cached model is used as it is, without a word to the hub.
    /// `check_config` can refuse a folder once it has config.json, before the weights are fetched.
    pub fn fetch(
        &self,
        check_config: &dyn Fn(&Path) -> Result<()>,
        progress: &mut dyn FnMut(Download),
    ) -> Result<PathBuf> {
        let cached = self.cache.main_snapshot().filter(|snapshot| has_model(snapshot));
        if let Some(snapshot) = cached.as_ref().filter(|it| it.join(TOKENIZER).exists()) {
            return Ok(snapshot.clone());
        }
        self.download(check_config, progress).or_else(|error| match cached {
            Some(snapshot) => {
                tracing::warn!("{TOKENIZER} is not in the cache, and {error:#}");
                Ok(snapshot)
            }
            None => Err(error.downcast().unwrap_or_else(|error| Error::Hub {
                name: self.name.clone(),
                cause: format!("{error:#}"),
            })),
        })
    }

    fn download(
        &self,
        check_config: &dyn Fn(&Path) -> Result<()>,
        progress: &mut dyn FnMut(Download),
    ) -> anyhow::Result<PathBuf> {
        let name = &self.name;
        let client = self.client.as_ref().with_context(|| {
            format!("HF_HUB_OFFLINE is set, and {} is not complete", self.cache.folder.display())
        })?;
        let Some(config) = client.find(name, "main", CONFIG)? else {
            bail!("{} has no such model, or it has no {CONFIG}", client.endpoint);
        };
        // All other files come from this commit, even if the branch moves meanwhile.
        let commit = config.commit.clone().with_context(|| {
            format!("{} does not answer as a hub does: it names no commit", client.endpoint)
        })?;
        let snapshot = self.cache.snapshot(&commit);
        self.cache.store(&snapshot, CONFIG, &config, progress)?;
        check_config(&snapshot)?;

        let mut fetch = |file: &str| -> anyhow::Result<bool> {
            if !snapshot.join(file).exists() {
                let Some(remote) = client.find(name, &commit, file)? else { return Ok(false) };
                self.cache.store(&snapshot, file, &remote, progress)?;
            }
            Ok(true)
        };
        // The weights come last, so that a snapshot that has them lacks nothing.
        for optional in [GENERATION_CONFIG, TOKENIZER_CONFIG, CHAT_TEMPLATE, TOKENIZER] {
            fetch(optional)?;
        }
        if !fetch(WEIGHTS)? && !fetch(INDEX)? {
            bail!("it has neither {WEIGHTS} nor {INDEX}; only safetensors are supported");
        }
        for shard in layout::weight_files(&snapshot)?.unwrap_or_default() {
            ensure!(fetch(&shard)?, "its index lists {shard}, which it does not have");
        }
        self.cache.set_main(&commit)?;
        Ok(snapshot)
    }
}

fn has_model(snapshot: &Path) -> bool {
    let exists = |file: &str| snapshot.join(file).exists();
    let weights = layout::weight_files(snapshot).ok().flatten();
    exists(CONFIG) && weights.is_some_and(|files| files.iter().all(|file| exists(file)))
}

fn variable(name: &str) -> Option<String> {
    Some(env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty())
}

/// With a leading `~` expanded, as no shell does in a service's or a container's settings.
fn path_variable(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(env::var_os(name).filter(|value| !value.is_empty())?);
    match (path.strip_prefix("~"), env::home_dir()) {
        (Ok(rest), Some(home)) => Some(home.join(rest)),
        _ => Some(path),
    }
}
