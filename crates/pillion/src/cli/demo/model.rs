//! The model that the demo's agent asks: a script, or the user's own.

use anyhow::bail;
use clap::{Args, ValueEnum};
use pillion_edge::server::Serving;
use serde_json::{Value, json};

use super::{literal, script};
use crate::cli::Usage;

#[derive(Args)]
pub struct Choice {
    /// Ask this model of yours, with the key and base URL in its provider's usual variables
    /// [default: a script]
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// The API that it speaks [default: anthropic for claude…, else openai]
    #[arg(long, requires = "model")]
    provider: Option<Provider>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Provider {
    Openai,
    Anthropic,
}

/// A model's bridge.
pub struct Model {
    pub name: &'static str,
    pub kind: &'static str,
    pub settings: Value,
    /// What the reader is told of it.
    pub note: String,
    _script: Option<Serving>,
}

impl Choice {
    pub async fn start(&self) -> anyhow::Result<Model> {
        let Some(name) = &self.model else {
            let (url, serving) = script::serve().await?;
            let note = "The model is scripted, so no key or network is needed; --model NAME uses \
                        your own.\nEverything else is real: each command runs as you see it.";
            let settings = json!({"base_url": url, "model": "scripted"});
            return Ok(Model {
                name: "scripted",
                kind: "openai_chat",
                settings,
                note: note.into(),
                _script: Some(serving),
            });
        };
        let usual = if name.starts_with("claude") { Provider::Anthropic } else { Provider::Openai };
        let (kind, prefix, public) = match self.provider.unwrap_or(usual) {
            Provider::Openai => ("openai_chat", "OPENAI", "https://api.openai.com/v1"),
            Provider::Anthropic => ("anthropic_chat", "ANTHROPIC", "https://api.anthropic.com"),
        };
        let (key, url) = (format!("{prefix}_API_KEY"), format!("{prefix}_BASE_URL"));
        let is_set = |variable: &str| std::env::var_os(variable).is_some_and(|it| !it.is_empty());
        if !is_set(&key) && !is_set(&url) {
            bail!(Usage(format!("--model: set {key}, or {url} for a server that needs no key")));
        }
        let base_url = if is_set(&url) { format!("${{{url}}}") } else { public.into() };
        let mut settings = json!({"base_url": base_url, "model": literal(name)});
        if is_set(&key) {
            settings["token"] = format!("{{{{secret:{key}}}}}").into();
        }
        let note = format!(
            "The model is your own {name}, and is given three short tasks.\n\
             Each command runs as you see it."
        );
        Ok(Model { name: "yours", kind, settings, note, _script: None })
    }
}
