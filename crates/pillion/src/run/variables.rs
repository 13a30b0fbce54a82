//! The variables by which providers' clients learn where to connect.

use std::collections::HashMap;

use anyhow::{Context, ensure};
use pillion_edge::client::parse_url;

use super::gateway::{Detour, Pass, Provider, keys};

pub const OPENAI: &str = "https://api.openai.com/v1";
pub const ANTHROPIC: &str = "https://api.anthropic.com";

/// A `.env` file. Its loaders leave a variable alone that is already set, so ours would hide a URL
/// in it, and the key beside that URL would go to the wrong provider.
#[derive(Default)]
pub struct Dotenv(HashMap<String, String>);

/// One of this process's variables.
pub fn ours(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

/// The variables that send a program's model calls through `pass`, and on to wherever they would
/// have gone. `current` reads those that the program would otherwise get.
pub fn redirect(
    pass: &mut Pass,
    current: impl Fn(&str) -> Option<String>,
    dotenv: &Dotenv,
) -> Vec<(String, String)> {
    let current = |name: &str| current(name).filter(|value| !value.trim().is_empty());
    let either = |name: &str| current(name).or_else(|| dotenv.0.get(name).cloned());
    let all_keys = [Provider::OpenAi, Provider::Anthropic].into_iter().flat_map(key_names);
    all_keys.copied().filter_map(either).for_each(|key| pass.protect(&key));

    // Azure's clients take OpenAI's variables before their own, or refuse to have both.
    let only_azure =
        either("AZURE_OPENAI_ENDPOINT").is_some() && either("OPENAI_API_KEY").is_none();
    let openai = Some(OPENAI).filter(|_| !only_azure);
    // Each variable, then the one that its readers turn to where it is not set.
    let upstreams: [(&[&str], _, _); 6] = [
        (&["OPENAI_BASE_URL"], Provider::OpenAi, openai),
        (&["OPENAI_API_BASE", "OPENAI_BASE_URL"], Provider::OpenAi, openai),
        (&["AZURE_OPENAI_ENDPOINT"], Provider::OpenAi, None),
        (&["ANTHROPIC_BASE_URL"], Provider::Anthropic, Some(ANTHROPIC)),
        // LangChain's and LiteLLM's. Where they are not set, both read the one above.
        (&["ANTHROPIC_API_URL"], Provider::Anthropic, None),
        (&["ANTHROPIC_API_BASE"], Provider::Anthropic, None),
    ];
    let mut variables = bypass_proxy(either);
    for (names, provider, default) in upstreams {
        let url = names.iter().find_map(|name| current(name)).or(default.map(String::from));
        let Some(url) = url else { continue };
        let mut redirected = || {
            let mut unset = names.iter().take_while(|name| current(name).is_none());
            let hidden = unset.find_map(|name| dotenv.0.get(*name));
            let detour = hidden.map(|url| dotenv.detour(url, provider, current)).transpose()?;
            anyhow::Ok(pass.model_url(provider, parse_url(&url)?, detour))
        };
        match redirected() {
            Ok(url) => variables.push((names[0].into(), url)),
            Err(why) => tracing::warn!("{} is left as it is: {why}", names[0]),
        }
    }
    variables
}

impl Dotenv {
    /// The file in the working folder, or the nearest one above.
    pub fn find() -> Self {
        let here = std::env::current_dir().unwrap_or_default();
        let text =
            here.ancestors().find_map(|folder| std::fs::read_to_string(folder.join(".env")).ok());
        let text = text.unwrap_or_default();
        let lines = dotenvy::from_read_iter(text.trim_start_matches('\u{feff}').as_bytes());
        Self(lines.flatten().filter(|(_, value)| !value.is_empty()).collect())
    }

    /// A request that carries the file's key shows that the program has loaded the file. No other
    /// key goes to the file's URL, so a file that the program ignores gets nothing.
    fn detour(
        &self,
        url: &str,
        provider: Provider,
        current: impl Fn(&str) -> Option<String>,
    ) -> anyhow::Result<Detour> {
        let names = key_names(provider);
        let own: Vec<_> = names.iter().filter_map(|name| self.0.get(*name).cloned()).collect();
        ensure!(
            !own.is_empty() && names.iter().all(|name| current(name).is_none()),
            "a .env file sets it, and the program may not read that; export it to have calls recorded"
        );
        Ok(Detour {
            url: parse_url(url).context("its value in .env is no URL")?,
            applies: Box::new(move |headers| {
                keys(headers).any(|key| own.iter().any(|own| own == key))
            }),
        })
    }
}

fn key_names(provider: Provider) -> &'static [&'static str] {
    match provider {
        Provider::OpenAi => &["OPENAI_API_KEY", "AZURE_OPENAI_API_KEY"],
        Provider::Anthropic => &["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"],
    }
}

/// Keeps a proxy that the user has set from being asked for our port.
pub fn bypass_proxy(current: impl Fn(&str) -> Option<String>) -> Vec<(String, String)> {
    let proxies = ["http_proxy", "https_proxy", "all_proxy"];
    if !proxies.iter().any(|name| current(name).or(current(&name.to_uppercase())).is_some()) {
        return Vec::new();
    }
    // Clients differ in which spelling they read first.
    let extend = |(name, other): (&str, &str)| {
        let hosts = match current(name).or(current(other)) {
            Some(hosts) if hosts.trim() == "*" => hosts,
            Some(hosts) => format!("{hosts},127.0.0.1"),
            None => "127.0.0.1".into(),
        };
        (name.into(), hosts)
    };
    [("no_proxy", "NO_PROXY"), ("NO_PROXY", "no_proxy")].map(extend).into()
}
