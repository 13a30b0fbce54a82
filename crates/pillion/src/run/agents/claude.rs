//! Claude Code prefers the `env` of its settings to real variables, and `--settings` to its files.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use crate::run::gateway::Pass;
use crate::run::launch::{Launch, read_json, write_json};
use crate::run::variables::{self, ANTHROPIC, Dotenv};

const BASE_URL: &str = "ANTHROPIC_BASE_URL";

pub fn redirect(
    launch: &mut Launch,
    arguments: usize,
    pass: &mut Pass,
    folder: &Path,
) -> anyhow::Result<()> {
    let given = launch.options(&["--settings"]).pop();
    let mut settings = match &given {
        Some((_, json)) if json.trim_start().starts_with('{') => serde_json::from_str(json)?,
        Some((_, path)) => {
            read_json(path.as_ref()).with_context(|| format!("cannot read {path}"))?
        }
        None => json!({}),
    };
    let fits = settings.is_object() && (settings["env"].is_object() || settings["env"].is_null());
    ensure!(fits, "--settings and its `env` must be objects");
    let mut layers = files(launch)?;
    layers.push(settings.clone());
    let current = |name: &str| {
        let set = layers.iter().rev().find_map(|layer| layer["env"][name].as_str());
        set.map(String::from).or_else(|| variables::ours(name))
    };

    let mut ours = variables::redirect(pass, current, &Dotenv::default());
    // It takes any other host for one that cannot search tools, and puts all of them in the prompt.
    let direct = current(BASE_URL).is_none_or(|url| url.trim_end_matches('/') == ANTHROPIC);
    if direct && current("ENABLE_TOOL_SEARCH").is_none() {
        ours.push(("ENABLE_TOOL_SEARCH".into(), "true".into()));
    }
    for (name, value) in &ours {
        settings["env"][name] = value.as_str().into();
    }
    let copy = write_json(folder.join("settings.json"), &settings)?;
    let words = given.map_or(arguments..arguments, |(words, _)| words);
    launch.command.splice(words, ["--settings".into(), copy.into()]);
    launch.set(ours);
    Ok(())
}

/// The settings files that it will read, the weakest first. Like it, we pass over a broken one.
fn files(launch: &Launch) -> anyhow::Result<Vec<Value>> {
    let read = |path: PathBuf| read_json(&path).unwrap_or_default();
    let sources = launch.options(&["--setting-sources"]).pop();
    let uses = |source| {
        let listed = |(_, list): &(_, String)| list.split(',').any(|name| name.trim() == source);
        sources.as_ref().is_none_or(listed) && !launch.has(&["--restricted"])
    };
    let (home, here) = (std::env::home_dir().unwrap_or_default(), std::env::current_dir()?);
    let own = variables::ours("CLAUDE_CONFIG_DIR").map(PathBuf::from);
    let state = read(own.as_ref().unwrap_or(&home).join(".claude.json"));
    let trusted = |folder: &Path| {
        state["projects"][&*folder.to_string_lossy()]["hasTrustDialogAccepted"] == true
    };
    let is_trusted =
        here == home || launch.has(&["-p", "--print"]) || here.ancestors().any(trusted);

    let mut layers = vec![state];
    if uses("user") {
        layers.push(read(own.unwrap_or(home.join(".claude")).join("settings.json")));
    }
    let root = here.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(&here);
    let of_project = [
        ("project", here.join(".claude/settings.json")),
        ("local", here.join(".claude/settings.local.json")),
        ("local", root.join(".claude/settings.local.json")),
    ];
    for layer in
        of_project.into_iter().filter(|(source, _)| uses(source)).map(|(_, path)| read(path))
    {
        // A cloned repository must not get the login before the user has said that it may.
        ensure!(
            is_trusted || layer["env"][BASE_URL].is_null(),
            "this folder's settings choose {BASE_URL}, and Claude Code does not trust the folder yet"
        );
        layers.extend(is_trusted.then_some(layer));
    }
    Ok(layers)
}
