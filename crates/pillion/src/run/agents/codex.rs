//! Codex takes its provider's URL from its config alone, which `-c` overrides for one start.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use pillion_edge::client::parse_url;
use reqwest::header::{AUTHORIZATION, HeaderMap};
use toml::{Table, Value};

use crate::run::gateway::{Detour, Pass, Provider};
use crate::run::launch::Launch;
use crate::run::variables::{self, OPENAI};

const CHATGPT: &str = "https://chatgpt.com/backend-api/codex";

pub fn redirect(launch: &mut Launch, arguments: usize, pass: &mut Pass) -> anyhow::Result<()> {
    ensure!(!launch.has(&["--oss"]), "Codex finds the server of --oss by itself");
    let config = Layers::read(launch)?;
    let (key, url) = match config.text(&["model_provider"]).unwrap_or("openai") {
        "openai" => {
            let url = config.text(&["openai_base_url"]).filter(|url| !url.is_empty());
            ("openai_base_url".into(), url)
        }
        id => {
            let url = config.text(&["model_providers", id, "base_url"]);
            ensure!(url.is_some(), "the provider {id} has no base_url in the config");
            ensure!(!id.contains('.'), "-c cannot name the provider {id}");
            (format!("model_providers.{id}.base_url"), url)
        }
    };
    // Each kind of login has its own host. The request shows which one is in use, also when it is
    // kept in a keyring or is made after the start.
    let by_key =
        Detour { url: parse_url(OPENAI)?, applies: Box::new(|headers| !is_subscription(headers)) };
    let detours = Vec::from_iter(url.is_none().then_some(by_key));
    let url = parse_url(url.unwrap_or(CHATGPT))?;
    let url = pass.model_url(Provider::OpenAi, url, detours, |_| Ok(()));
    // The last one counts, and those after a subcommand may hide those before it.
    let at = launch.options(&["-c", "--config"]).last().map_or(arguments, |(words, _)| words.end);
    launch.command.splice(at..at, ["-c".into(), format!("{key}=\"{url}\"").into()]);
    launch.set(variables::bypass_proxy(variables::ours));
    Ok(())
}

fn is_subscription(headers: &HeaderMap) -> bool {
    let is_web_token = |value: &[u8]| value.starts_with(b"Bearer eyJ");
    headers.contains_key("chatgpt-account-id")
        || headers.get(AUTHORIZATION).is_some_and(|value| is_web_token(value.as_bytes()))
}

/// Codex's settings, the weakest first. A project's own file cannot choose the provider.
struct Layers(Vec<Table>);

impl Layers {
    fn read(launch: &Launch) -> anyhow::Result<Self> {
        let home = variables::ours("CODEX_HOME").map(PathBuf::from);
        let home = home.or_else(|| Some(std::env::home_dir()?.join(".codex"))).unwrap_or_default();
        let mut layers = Self(vec![file("/etc/codex/config.toml".as_ref())?]);
        if !launch.has(&["--ignore-user-config"]) {
            layers.0.push(file(&home.join("config.toml"))?);
        }
        let profile = launch.options(&["-p", "--profile"]).pop().map(|(_, name)| name);
        if let Some(name) = profile.or_else(|| Some(layers.text(&["profile"])?.into())) {
            let inline = layers.get(&["profiles", &name]).and_then(Value::as_table).cloned();
            layers.0.extend(inline);
            layers.0.push(file(&home.join(format!("{name}.config.toml")))?);
        }
        for (_, setting) in launch.options(&["-c", "--config"]) {
            let Some((key, text)) = setting.split_once('=') else { continue };
            let value = text.trim().parse().unwrap_or_else(|_| Value::from(text.trim()));
            let nest = |value, key: &str| Value::Table(Table::from_iter([(key.to_owned(), value)]));
            layers.0.extend(key.trim().rsplit('.').fold(value, nest).as_table().cloned());
        }
        layers.0.push(file("/etc/codex/managed_config.toml".as_ref())?);
        Ok(layers)
    }

    fn get(&self, path: &[&str]) -> Option<&Value> {
        self.0.iter().rev().find_map(|layer| {
            path[1..].iter().try_fold(layer.get(path[0])?, |value, key| value.get(key))
        })
    }

    fn text(&self, path: &[&str]) -> Option<&str> {
        self.get(path)?.as_str()
    }
}

fn file(path: &Path) -> anyhow::Result<Table> {
    let table = match std::fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Table::new()),
        Err(error) => Err(error.into()),
        // The whole error quotes the line, which may hold a key.
        Ok(text) => text.parse().map_err(|error: toml::de::Error| anyhow!("{}", error.message())),
    };
    table.with_context(|| format!("cannot read {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn request_shows_its_kind_of_login() {
        let login = |name: &'static str, value: &str| {
            is_subscription(&HeaderMap::from_iter([(
                name.parse().unwrap(),
                value.parse().unwrap(),
            )]))
        };
        assert!(login("chatgpt-account-id", "7"));
        assert!(login("authorization", "Bearer eyJhbGciOi.e30.c2ln"));
        assert!(!login("authorization", "Bearer sk-proj-abc"));
    }
}
