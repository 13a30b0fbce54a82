//! The variables by which providers' clients learn where to connect.

use std::path::PathBuf;

use anyhow::ensure;
use pillion_chat::door::{Guard, keys};
use pillion_edge::client::parse_url;
use pillion_wire::Error;
use reqwest::header::HeaderMap;

pub use super::dotenv::Dotenv;
use super::gateway::{Pass, Provider};
use super::launch::read_json;

pub const OPENAI: &str = "https://api.openai.com/v1";
pub const ANTHROPIC: &str = "https://api.anthropic.com";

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
    let either = |name: &str| current(name).or_else(|| dotenv.get(name));
    let all_keys = [Provider::OpenAi, Provider::Anthropic].into_iter().flat_map(key_names);
    all_keys.copied().filter_map(either).for_each(|key| keys::protect(&key));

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
        let set = names.iter().find_map(|name| current(name));
        let guessed = set.is_none() && dotenv.may_be_elsewhere;
        let guard: Guard = if guessed { own_keys_only(provider) } else { |_| Ok(()) };
        let Some(url) = set.or(default.map(String::from)) else { continue };
        let mut redirected = || {
            let hidden =
                guessed && provider == Provider::Anthropic && profile_url(current).is_some();
            ensure!(!hidden, "your Anthropic profile has a URL; export it to have calls recorded");
            let unset = names.iter().take_while(|name| current(name).is_none()).count();
            let detours = dotenv.detours(&names[..unset], key_names(provider), current)?;
            anyhow::Ok(pass.model_url(provider, parse_url(&url)?, detours, guard))
        };
        match redirected() {
            Ok(url) => variables.push((names[0].into(), url)),
            Err(why) => tracing::warn!("{} is left as it is: {why}", names[0]),
        }
    }
    variables
}

/// Another server that the active profile of Anthropic's clients names. Our variable would hide it.
fn profile_url(current: impl Fn(&str) -> Option<String>) -> Option<String> {
    let has_key = key_names(Provider::Anthropic).iter().any(|name| current(name).is_some());
    let usual = || Some(std::env::home_dir()?.join(".config/anthropic"));
    let folder = current("ANTHROPIC_CONFIG_DIR").map(PathBuf::from).or_else(usual)?;
    let chosen = || std::fs::read_to_string(folder.join("active_config")).ok();
    let name = current("ANTHROPIC_PROFILE").or_else(chosen).filter(|it| !it.trim().is_empty());
    let file = format!("configs/{}.json", name.as_deref().unwrap_or("default").trim());
    let profile = read_json(&folder.join(file)).ok()?;
    let url = profile["base_url"].as_str()?.trim_end_matches('/');
    (!has_key && !["", ANTHROPIC].contains(&url)).then(|| url.into())
}

/// The variables that leave a program no provider but `nowhere`, and no real key.
pub fn offline(
    nowhere: &str,
    current: impl Fn(&str) -> bool,
    dotenv: &Dotenv,
) -> Vec<(String, String)> {
    const KEY: &str = "placeholder-for-replay";
    let is_set = |name: &str| current(name) || dotenv.get(name).is_some();
    let (versioned, azure) = (format!("{nowhere}/v1"), is_set("AZURE_OPENAI_ENDPOINT"));
    let openai = !azure || is_set("OPENAI_API_KEY");
    let variables = [
        ("OPENAI_BASE_URL", &*versioned, openai),
        ("OPENAI_API_BASE", &versioned, openai),
        ("OPENAI_API_KEY", KEY, openai),
        ("AZURE_OPENAI_ENDPOINT", nowhere, azure),
        ("AZURE_OPENAI_API_KEY", KEY, azure),
        ("ANTHROPIC_BASE_URL", nowhere, true),
        ("ANTHROPIC_API_URL", nowhere, true),
        ("ANTHROPIC_API_BASE", nowhere, true),
        ("ANTHROPIC_API_KEY", KEY, true),
        ("ANTHROPIC_AUTH_TOKEN", KEY, is_set("ANTHROPIC_AUTH_TOKEN")),
    ];
    let wanted = variables.into_iter().filter(|(_, _, wanted)| *wanted);
    wanted.map(|(name, value, _)| (name.into(), value.into())).collect()
}

/// The public API is only our guess, since our variable may hide a URL in a file that we have not
/// found. So it gets no request whose key is plainly another server's.
fn own_keys_only(provider: Provider) -> Guard {
    fn check(headers: &HeaderMap, variable: &str, is_own: fn(&str) -> bool) -> Result<(), Error> {
        let mut keys = keys::of(headers).peekable();
        if keys.peek().is_some() && keys.all(is_own) {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "Pillion did not send this request: {variable} was not set, and the key does not look \
             like one for the provider's public API. Export {variable} with the URL that it is for."
        )))
    }
    match provider {
        Provider::OpenAi => |headers| {
            check(headers, "OPENAI_BASE_URL", |key| {
                // Many gateways' keys begin with `sk-` too. OpenAI's older ones hold its name in Base64.
                let starts = ["sk-proj-", "sk-svcacct-", "sk-admin-"];
                starts.iter().any(|start| key.starts_with(start)) || key.contains("T3BlbkFJ")
            })
        },
        Provider::Anthropic => {
            |headers| check(headers, "ANTHROPIC_BASE_URL", |key| key.starts_with("sk-ant-"))
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn public_api_gets_only_its_own_keys() {
        for (provider, key, allowed) in [
            (Provider::OpenAi, Some("sk-proj-1"), true),
            (Provider::OpenAi, Some("sk-1T3BlbkFJ1"), true),
            (Provider::OpenAi, Some("sk-1234"), false),
            (Provider::OpenAi, Some("sk-ant-1"), false),
            (Provider::OpenAi, None, false),
            (Provider::Anthropic, Some("sk-ant-1"), true),
            (Provider::Anthropic, Some("ollama"), false),
        ] {
            let mut headers = HeaderMap::new();
            if let Some(key) = key {
                headers.insert("authorization", format!("Bearer {key}").parse().unwrap());
            }
            assert_eq!(own_keys_only(provider)(&headers).is_ok(), allowed, "{key:?}");
        }
    }
}
