//! Commands that describe Pillion to other programs.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Context;
use clap::{Args, CommandFactory, ValueEnum};
use clap_complete::Shell;
use pillion_edge::auth::{Auth, ExposeSecret};
use pillion_eval::Suite;
use serde_json::{Value, json};

use super::{Api, Cli};
use crate::node::doors::Doors;
use crate::{Config, Node};

#[derive(Args)]
pub struct Schema {
    subject: Subject,
}

#[derive(Clone, ValueEnum)]
enum Subject {
    /// The HTTP API, in OpenAPI 3.1
    Api,
    /// pillion.yaml, as a JSON Schema
    Config,
    /// A suite of cases, as a JSON Schema
    Suite,
}

impl Schema {
    pub async fn run(self) -> anyhow::Result<()> {
        let schema = match self.subject {
            Subject::Api => api().await?,
            Subject::Config => Config::schema(),
            Subject::Suite => Suite::schema(),
        };
        Ok(writeln!(io::stdout(), "{schema:#}")?)
    }
}

/// The description of a node that lives in memory and opens no port.
async fn api() -> anyhow::Result<Value> {
    let node = Node::builder(Config::default()).private().jobs(false).start().await?;
    let auth = Auth::disabled(&node.config.project, node.journal.clone());
    let description = Doors::new(&node, auth).routes(&node, false).description();
    node.shutdown().await?;
    Ok(description)
}

#[derive(Args)]
pub struct Completions {
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> anyhow::Result<()> {
        // The generator panics if it cannot write, as into a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "pillion", &mut script);
        Ok(io::stdout().write_all(&script)?)
    }
}

#[derive(Args)]
pub struct Locate {
    #[arg(long)]
    url: Option<String>,
    #[arg(long, env = "PILLION_DATA", default_value = ".pillion")]
    data: PathBuf,
}

impl Locate {
    pub fn run(self) -> anyhow::Result<()> {
        let api = Api::find(self.url.as_deref(), None, &self.data)?.with_context(|| {
            let data = self.data.display();
            format!("no node is running on {data}; start one with `pillion serve`, or give its url")
        })?;
        let token = api.token.as_ref().map(ExposeSecret::expose_secret);
        Ok(writeln!(io::stdout(), "{}", json!({"url": api.url(), "token": token}))?)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[tokio::test]
    async fn every_mounted_route_is_described() {
        let (description, mut names) = (api().await.unwrap(), HashSet::new());
        for (path, methods) in description["paths"].as_object().unwrap() {
            for (method, entry) in methods.as_object().unwrap() {
                let name = entry["operationId"].as_str();
                let name = name.unwrap_or_else(|| panic!("{method} {path} needs `.about(…)`"));
                assert!(names.insert(name), "two routes are named {name}");
                let statuses = entry["responses"].as_object().unwrap();
                assert!(statuses.keys().any(|it| it.starts_with('2')), "{name} names no reply");
            }
        }
        assert!(names.contains("invoke"));
    }

    #[test]
    fn every_bridge_type_has_a_form() {
        let bridge = &Config::schema()["definitions"]["Bridge"];
        let forms = bridge["allOf"].as_array().unwrap().iter();
        let described: Value =
            forms.map(|it| it["if"]["properties"]["type"]["const"].clone()).collect();
        assert_eq!(described, bridge["properties"]["type"]["enum"]);
    }
}
