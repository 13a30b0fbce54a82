//! The variables by which providers' clients learn where to connect.

use pillion_edge::client::parse_url;

use super::gateway::{Pass, Provider};

pub const OPENAI: &str = "https://api.openai.com/v1";
pub const ANTHROPIC: &str = "https://api.anthropic.com";

const KEYS: [&str; 4] =
    ["OPENAI_API_KEY", "AZURE_OPENAI_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"];

/// The variables that send a program's model calls through `pass`, and on to wherever they would
/// have gone. `current` reads those that the program would otherwise get.
pub fn redirect(
    pass: &mut Pass,
    current: impl Fn(&str) -> Option<String>,
) -> Vec<(String, String)> {
    let current = |name: &str| current(name).filter(|value| !value.trim().is_empty());
    KEYS.into_iter().filter_map(current).for_each(|key| pass.protect(&key));

    // Azure's clients take OpenAI's variables before their own, or refuse to have both.
    let only_azure = current("AZURE_OPENAI_ENDPOINT").is_some() && current(KEYS[0]).is_none();
    let openai = current("OPENAI_BASE_URL").or((!only_azure).then(|| OPENAI.into()));
    let upstreams = [
        ("OPENAI_BASE_URL", Provider::OpenAi, openai.clone()),
        // LangChain reads this one first.
        ("OPENAI_API_BASE", Provider::OpenAi, openai),
        ("AZURE_OPENAI_ENDPOINT", Provider::OpenAi, None),
        ("ANTHROPIC_BASE_URL", Provider::Anthropic, Some(ANTHROPIC.into())),
        // LangChain's and LiteLLM's. Where they are not set, both read the one above.
        ("ANTHROPIC_API_URL", Provider::Anthropic, None),
        ("ANTHROPIC_API_BASE", Provider::Anthropic, None),
    ];
    let mut variables = bypass_proxy(current);
    for (name, provider, default) in upstreams {
        match current(name).or(default).map(|url| parse_url(&url)) {
            Some(Ok(url)) => variables.push((name.into(), pass.model_url(provider, url))),
            Some(Err(error)) => tracing::warn!("{name} is left as it is: {}", error.message),
            None => {}
        }
    }
    variables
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
