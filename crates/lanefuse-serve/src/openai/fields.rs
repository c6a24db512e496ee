//! A JSON object whose fields are taken one by one, so that none is passed over unnoticed.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::failure::Failure;

pub struct Fields {
    /// Where it is in the request, with a dot at its end.
    path: String,
    left: Map<String, Value>,
}

impl Fields {
    pub fn new(path: impl Into<String>, left: Map<String, Value>) -> Self {
        Self { path: path.into(), left }
    }

    pub fn wrong(&self, name: &str, fault: impl std::fmt::Display) -> Failure {
        Failure::wrong(&format!("{}{name}", self.path), fault)
    }

    /// Null counts as absent. `expected` tells people what a `T` is.
    pub fn take<T: DeserializeOwned>(
        &mut self,
        name: &str,
        expected: &str,
    ) -> Result<Option<T>, Failure> {
        self.take_if(name, expected, |_| true)
    }

    pub fn take_if<T: DeserializeOwned>(
        &mut self,
        name: &str,
        expected: &str,
        is_valid: impl Fn(&T) -> bool,
    ) -> Result<Option<T>, Failure> {
        let Some(value) = self.left.remove(name).filter(|it| !it.is_null()) else {
            return Ok(None);
        };
        let taken = serde_json::from_value(value).ok().filter(is_valid);
        taken.map(Some).ok_or_else(|| self.wrong(name, format_args!("expected {expected}")))
    }

    pub fn require<T: DeserializeOwned>(
        &mut self,
        name: &str,
        expected: &str,
    ) -> Result<T, Failure> {
        self.take(name, expected)?
            .ok_or_else(|| self.wrong(name, format_args!("expected {expected}, got nothing")))
    }

    /// Refuses what is left, unless it is empty or `is_harmless`.
    pub fn finish(self, is_harmless: impl Fn(&str, &Value) -> bool) -> Result<(), Failure> {
        let is_empty = |it: &Value| {
            it.is_null()
                || it.as_array().is_some_and(Vec::is_empty)
                || it.as_object().is_some_and(Map::is_empty)
        };
        match self.left.iter().find(|(name, value)| !is_empty(value) && !is_harmless(name, value)) {
            Some((name, _)) => {
                Err(self.wrong(name, "this setting is not supported").code("unsupported_parameter"))
            }
            None => Ok(()),
        }
    }
}
