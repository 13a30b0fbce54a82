use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// Free-form keys beside the payload. Keys that begin with `acp.` belong to the runtime.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Metadata(Option<Arc<Map<String, Value>>>);

impl Metadata {
    /// The value under `key`.
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.0.as_ref()?.get(key)
    }

    /// The value under `key`, if it is a string.
    pub fn text(&self, key: &str) -> Option<&str> {
        self.get(key)?.as_str()
    }

    /// Sets `key`.
    pub fn insert(&mut self, key: impl Into<String>, value: impl Into<Value>) {
        Arc::make_mut(self.0.get_or_insert_default()).insert(key.into(), value.into());
    }

    /// Every key and value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.0.iter().flat_map(|map| map.iter()).map(|(key, value)| (key.as_str(), value))
    }

    /// Whether there are no keys.
    pub fn is_empty(&self) -> bool {
        self.0.as_ref().is_none_or(|map| map.is_empty())
    }

    /// The keys that do not belong to the runtime.
    #[must_use]
    #[doc(hidden)]
    pub fn without_runtime_keys(&self) -> Self {
        let is_runtime = |key: &str| key.starts_with("acp.");
        if !self.iter().any(|(key, _)| is_runtime(key)) {
            return self.clone();
        }
        let mut kept = Self::default();
        for (key, value) in self.iter().filter(|(key, _)| !is_runtime(key)) {
            kept.insert(key, value.clone());
        }
        kept
    }
}
