//! Named values, from a JSON file or GGUF's metadata, with errors that name the setting.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{is_present, read_text};

/// The limit of every size and count. A product of two cannot overflow.
const MAX_SIZE: u64 = 1 << 30;

/// A null counts as absent.
#[derive(Debug, Default)]
pub struct Settings {
    /// What precedes each key in a message.
    prefix: String,
    values: Map<String, Value>,
}

impl Settings {
    pub fn new(prefix: &str, values: Map<String, Value>) -> Self {
        Self { prefix: prefix.into(), values }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let values = serde_json::from_str(&read_text(path)?).context("it is not a JSON object")?;
        Ok(Self::new("", values))
    }

    pub fn read_if_present(path: &Path) -> Result<Self> {
        if is_present(path) { Self::read(path) } else { Ok(Self::default()) }
    }

    /// Those whose keys begin with `prefix`, without it.
    pub fn under(&self, prefix: &str) -> Self {
        let stripped = |(key, value): (&String, &Value)| {
            Some((key.strip_prefix(prefix)?.to_owned(), value.clone()))
        };
        Self::new(prefix, self.values.iter().filter_map(stripped).collect())
    }

    /// Those in the object that `key` holds.
    pub fn within(&self, key: &str) -> Result<Option<Self>> {
        Ok(self.get(key)?.map(|values| Self::new(&format!("{}{key}.", self.prefix), values)))
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    pub fn value(&self, key: &str) -> Option<&Value> {
        self.values.get(key).filter(|value| !value.is_null())
    }

    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let value = self.value(key).map(T::deserialize).transpose();
        value.with_context(|| format!("`{}{key}` is not usable", self.prefix))
    }

    pub fn size(&self, key: &str) -> Result<Option<usize>> {
        let Some(value) = self.value(key) else { return Ok(None) };
        let size = value.as_u64().filter(|size| (1..=MAX_SIZE).contains(size));
        let expected = || format!("{}; expected 1 to {MAX_SIZE}", self.describe(key));
        Ok(Some(size.with_context(expected)? as usize))
    }

    pub fn positive(&self, key: &str) -> Result<Option<f32>> {
        let Some(value) = self.value(key) else { return Ok(None) };
        let number = value.as_f64().map(|it| it as f32).filter(|it| it.is_normal() && *it > 0.0);
        let expected = || format!("{}; expected a positive number", self.describe(key));
        Ok(Some(number.with_context(expected)?))
    }

    /// What one of the getters above finds, which must be something.
    pub fn need<T>(&self, key: &str, get: fn(&Self, &str) -> Result<Option<T>>) -> Result<T> {
        get(self, key)?.with_context(|| format!("it lacks `{}{key}`", self.prefix))
    }

    /// Whether the setting is absent, or has this value. 1 and 1.0 are the same.
    pub fn is_absent_or(&self, key: &str, usual: impl Into<Value>) -> bool {
        let usual = usual.into();
        let is_usual = |it: &Value| *it == usual || it.is_number() && it.as_f64() == usual.as_f64();
        self.value(key).is_none_or(is_usual)
    }

    /// For a setting of which one value is implemented.
    pub fn only(&self, key: &str, supported: impl Into<Value>) -> Result<()> {
        let supported = supported.into();
        ensure!(
            self.is_absent_or(key, supported.clone()),
            "{}; only {supported} is supported",
            self.describe(key)
        );
        Ok(())
    }

    /// For a setting of which no value is.
    pub fn refuse(&self, key: &str) -> Result<()> {
        ensure!(self.value(key).is_none(), "{}, which is not supported", self.describe(key));
        Ok(())
    }

    pub fn refuse_all_but(&self, known: &[&str]) -> Result<()> {
        let mut unknown = self.values.keys().filter(|key| !known.contains(&key.as_str()));
        unknown.try_for_each(|key| self.refuse(key))
    }

    /// What the setting's text stands for among `choices`.
    pub fn choice<T: Copy>(&self, key: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let Some(value) = self.value(key) else { return Ok(None) };
        if let Some(&(_, choice)) = choices.iter().find(|(name, _)| value == name) {
            return Ok(Some(choice));
        }
        let names: Vec<&str> = choices.iter().map(|&(name, _)| name).collect();
        bail!("{}, which is not supported; these are: {}", self.describe(key), names.join(", "))
    }

    pub fn describe(&self, key: &str) -> String {
        let value = self.value(key).unwrap_or(&Value::Null).to_string();
        format!("`{}{key}` is {value:.200}", self.prefix)
    }
}
