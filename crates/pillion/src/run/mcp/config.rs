//! `--mcp FILE`: a copy of an `mcpServers` file in which every server is reached through Pillion.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use pillion_edge::client::parse_url;
use serde_json::{Map, Value};

use super::Tools;
use super::http::Remote;
use super::hub::Hub;
use crate::run::gateway::Pass;
use crate::run::launch::{Launch, read_json, write_json};

/// Names the copy.
const VARIABLE: &str = "PILLION_MCP_CONFIG";

/// Where the usual clients, and VS Code, list their servers.
const LISTS: [&str; 2] = ["mcpServers", "servers"];

/// A file that has been read and checked.
pub struct Servers {
    path: PathBuf,
    document: Value,
}

impl Servers {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let read = || {
            let document = read_json(path)?;
            let lists: Vec<_> =
                LISTS.iter().filter_map(|list| document[list].as_object()).collect();
            ensure!(!lists.is_empty(), "it has no `mcpServers` object");
            for (name, server) in lists.into_iter().flatten() {
                if !server["command"].is_null() && !server["command"].is_string() {
                    bail!("the `command` of {name} must be a string");
                }
                if !server["args"].is_null() && !server["args"].is_array() {
                    bail!("the `args` of {name} must be a list");
                }
            }
            Ok(Self { path: path.canonicalize()?, document })
        };
        read().with_context(|| format!("cannot use {}", path.display()))
    }

    /// Writes the copy, and puts it in the file's place wherever `launch` names the file.
    pub fn hand_over(
        mut self,
        launch: &mut Launch,
        hub: &Hub,
        pass: &mut Pass,
        tools: &Tools,
    ) -> anyhow::Result<()> {
        let pillion = crate::program::path()?;
        for list in LISTS {
            let servers = self.document.get_mut(list).and_then(Value::as_object_mut);
            for (name, server) in servers.into_iter().flatten() {
                let Some(server) = server.as_object_mut() else { continue };
                if server.get("command").is_some_and(Value::is_string) {
                    wrap(name, server, &pillion, hub);
                } else if let Err(why) = redirect(name, server, pass, tools) {
                    tracing::warn!("the MCP server {name} is reached directly: {why}");
                }
            }
        }
        let copy = write_json(hub.folder().join("mcp.json"), &self.document)?;

        let mut named = false;
        for word in &mut launch.command[1..] {
            if let Some(flag) = self.named_in(word) {
                (*word, named) = (OsString::from_iter([flag.as_ref(), copy.as_os_str()]), true);
            }
        }
        for (name, _) in std::env::vars_os().filter(|(_, value)| self.is(value)) {
            launch.variables.insert(name, copy.clone().into());
            named = true;
        }
        if !named {
            let file = self.path.display();
            tracing::warn!(
                "no argument or variable names {file}, so the program must read ${VARIABLE}"
            );
        }
        launch.variables.insert(VARIABLE.into(), copy.into());
        Ok(())
    }

    /// What stands before the file's path in `word`: nothing, or `--flag=`.
    fn named_in(&self, word: &OsStr) -> Option<String> {
        if self.is(word) {
            return Some(String::new());
        }
        let (flag, path) = word.to_str()?.split_once('=')?;
        self.is(path.as_ref()).then(|| format!("{flag}="))
    }

    fn is(&self, path: &OsStr) -> bool {
        Path::new(path).canonicalize().is_ok_and(|path| path == self.path)
    }
}

fn wrap(name: &str, server: &mut Map<String, Value>, pillion: &Path, hub: &Hub) {
    let own = server.get("args").and_then(Value::as_array).cloned().unwrap_or_default();
    // A second wrap would record each call twice.
    if own.first().is_some_and(|word| word == "mcp-wrap") {
        return;
    }
    let socket = format!("--socket={}", hub.socket().display());
    let ours = ["mcp-wrap".into(), socket, format!("--name={name}"), "--".into()].map(Value::from);
    let command = server.insert("command".into(), pillion.to_string_lossy().into());
    server.insert("args".into(), ours.into_iter().chain(command).chain(own).collect());
}

fn redirect(
    name: &str,
    server: &mut Map<String, Value>,
    pass: &mut Pass,
    tools: &Tools,
) -> anyhow::Result<()> {
    let says = |key, word| server.get(key).is_some_and(|value| value == word);
    let is_sse = says("type", "sse") || says("transport", "sse");
    ensure!(!server.contains_key("oauth"), "its login is tied to its own URL");
    let url = server.iter_mut().find(|(key, _)| ["url", "serverUrl", "httpUrl"].contains(&&***key));
    let Some((_, Value::String(url))) = url else { bail!("it has no `command` or `url`") };
    ensure!(
        !is_sse && !url.trim_end_matches('/').ends_with("/sse"),
        "it uses the old SSE transport"
    );
    ensure!(!url.contains("${"), "its URL holds a variable");
    *url = pass.mcp_url(Remote { tools: tools.clone(), name: name.into(), url: parse_url(url)? });
    Ok(())
}
