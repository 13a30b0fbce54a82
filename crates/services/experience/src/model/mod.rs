//! The embedding model: where it comes from, and loading it when it is first needed.

mod encoder;
mod hub;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

pub use self::encoder::Encoder;
use self::hub::Hub;
use crate::blocking;

const DEFAULT: &str = "Xenova/all-MiniLM-L6-v2";
const DEFAULT_COMMIT: &str = "751bff37182d3f1213fa05d7196b954e230abad9";
const DEFAULT_WEIGHTS: &str = "afdb6f1a0e45b715d0bb9b11772f032c399babd23bfc31fed1c170afc848bdb1";
const DEFAULT_TOKENIZER: &str = "da0e79933b9ed51798a3ae27893d3c5fa4a201126cef75586296df9b4d2c62a0";

/// Where a model keeps its weights, in order of preference.
const WEIGHTS: [&str; 4] =
    ["onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx"];
const TOKENIZER: &str = "tokenizer.json";

/// After a failure, the model is not tried again for this long.
const RETRY: Duration = Duration::from_secs(300);

/// Holds the model once it has been loaded.
pub struct Embedder {
    /// `None` if it is switched off.
    name: Option<String>,
    encoder: OnceLock<Arc<Encoder>>,
    loading: tokio::sync::Mutex<()>,
    failure: parking_lot::Mutex<Option<(String, Instant)>>,
}

impl Embedder {
    /// For the model that the setting, or else the environment, names. Nothing is loaded yet.
    pub fn new(setting: Option<&str>) -> Self {
        let name = setting.map(Into::into).or_else(|| variable("PILLION_EMBEDDING_MODEL"));
        let name = name.unwrap_or_else(|| DEFAULT.into());
        let name = Some(name).filter(|name| !name.eq_ignore_ascii_case("none"));
        let (encoder, loading, failure) = Default::default();
        Self { name, encoder, loading, failure }
    }

    pub(crate) fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    pub(crate) fn loaded(&self) -> Option<Arc<Encoder>> {
        self.encoder.get().cloned()
    }

    /// Why the model could not be loaded, if that is how the last attempt ended.
    pub fn failure(&self) -> Option<String> {
        let failure = self.failure.lock().clone().filter(|_| self.encoder.get().is_none());
        failure.map(|(why, _)| why)
    }

    /// Loads the model, and fetches it first if need be.
    pub async fn load(&self) -> Option<Arc<Encoder>> {
        let name = self.name()?;
        let _alone = self.loading.lock().await;
        let resting = self.failure.lock().as_ref().is_some_and(|(_, at)| at.elapsed() < RETRY);
        if self.encoder.get().is_none() && !resting {
            match load(name).await {
                Ok(encoder) => drop(self.encoder.set(Arc::new(encoder))),
                Err(why) => {
                    tracing::warn!("hints match on words alone: cannot load {name}: {why}");
                    *self.failure.lock() = Some((why, Instant::now()));
                }
            }
        }
        self.loaded()
    }
}

async fn load(name: &str) -> Result<Encoder, String> {
    let ((weights, tokenizer), latin) = (files(name).await?, name == DEFAULT);
    let load = move || Encoder::load(&weights, &tokenizer, latin);
    // A file that makes the runtime panic is a model that cannot be loaded, and no more than that.
    let loaded = blocking(move || std::panic::catch_unwind(load));
    loaded.await.unwrap_or_else(|_| Err("its files are not a model that Pillion can run".into()))
}

async fn files(name: &str) -> Result<(PathBuf, PathBuf), String> {
    let folder = Path::new(name);
    if folder.is_dir() {
        let weights = WEIGHTS.iter().map(|file| folder.join(file)).find(|path| path.is_file());
        let weights = weights.ok_or_else(|| format!("it holds none of {}", WEIGHTS.join(", ")))?;
        return Ok((weights, folder.join(TOKENIZER)));
    }
    let is_part = |part: &str| {
        part.starts_with(char::is_alphanumeric)
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    if !name.split_once('/').is_some_and(|(owner, model)| is_part(owner) && is_part(model)) {
        return Err("it is neither a folder nor a model's name, such as owner/name".into());
    }
    let hub = Hub::from_environment()?;
    let (weights, tokenizer, names) = match name == DEFAULT {
        true => (Some(DEFAULT_WEIGHTS), Some(DEFAULT_TOKENIZER), &WEIGHTS[..1]),
        false => (None, None, &WEIGHTS[..]),
    };
    Ok((hub.file(name, names, weights).await?, hub.file(name, &[TOKENIZER], tokenizer).await?))
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
