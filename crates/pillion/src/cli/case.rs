//! `pillion case`.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use clap::{Args, Subcommand};
use pillion_eval::Suite;
use pillion_eval::replay::{Draft, Paths};
use pillion_journal::{Journal, Scope};
use serde_json::json;

use super::place::Place;
use super::{Usage, output};

#[derive(Args)]
pub struct Case {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    place: Place,
}

#[derive(Subcommand)]
enum Action {
    /// Turn a recorded run into a case that can be edited and replayed
    Add(Add),
}

#[derive(Args)]
struct Add {
    /// The run's id, or `last`
    run: String,
    /// The case's id [default: made from the prompt]
    #[arg(long)]
    id: Option<String>,
    /// The file to write [default: cases/ID.yaml]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Replace the file if it is there
    #[arg(long)]
    force: bool,
    /// The run's project, if several have a run of that id
    #[arg(long)]
    project: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Case {
    pub async fn run(self) -> anyhow::Result<()> {
        let Action::Add(add) = self.action;
        let store = self.place.store()?;
        ensure!(store.may_exist(), "nothing has been recorded in {}", self.place.data.display());
        let journal = store.open_for(Some(&self.place.data)).await?;
        let draft = add.draft(&journal).await;
        journal.close().await?;
        let draft = draft?;
        add.tell(&draft, &add.write(&draft)?)
    }
}

impl Add {
    async fn draft(&self, journal: &Journal) -> anyhow::Result<Draft> {
        let run = journal.run(self.project.as_deref(), &self.run, &Scope::All).await?;
        let run = run.with_context(|| format!("there is no run {:?}", self.run))?;
        let exchanges = journal.exchanges(&run, &Scope::All).await?;
        Draft::of(&run, &exchanges, self.id.clone(), &Paths::of(Path::new(".")))
            .map_err(|why| anyhow!("the run {} cannot be a case: {why}", run.run.id))
    }

    fn write(&self, draft: &Draft) -> anyhow::Result<PathBuf> {
        let named = || Path::new("cases").join(format!("{}.yaml", draft.id.replace('/', "-")));
        let path = self.output.clone().unwrap_or_else(named);
        let unwritten = || format!("cannot write {}", path.display());
        let folder = Path::new(".").join(path.parent().unwrap_or(&path));
        fs::create_dir_all(&folder).with_context(unwritten)?;
        let text = draft.to_yaml(&way(&folder.canonicalize()?, &Path::new(".").canonicalize()?));
        Suite::parse(&path, &text).context("the case would not be valid")?;

        let mut options = File::options();
        match options.write(true).create(true).truncate(true).create_new(!self.force).open(&path) {
            Err(why) if why.kind() == ErrorKind::AlreadyExists => {
                bail!(Usage(format!("{} exists; give another --id, or --force", path.display())))
            }
            file => file.and_then(|mut file| file.write_all(text.as_bytes())),
        }
        .with_context(unwritten)?;
        Ok(path)
    }

    fn tell(&self, draft: &Draft, path: &Path) -> anyhow::Result<()> {
        let Draft { id, calls, live_tools, agent, .. } = draft;
        let file = path.to_string_lossy();
        if self.json {
            let made = json!({"id": id, "file": file, "calls": calls, "live_tools": live_tools});
            return output::json(&made);
        }
        output::line(format!("Wrote {file}. Recorded calls: {calls}."))?;
        if agent.is_none() {
            output::line(
                "The run does not say how its agent is started: add `agent` to the file.",
            )?;
        }
        let command = format!("pillion eval {}", shlex::try_quote(&file)?);
        Ok(output::line(match (calls, &live_tools[..]) {
            (0, _) => format!("Try it: {command}"),
            (_, []) => format!("Try it: {command} --replay"),
            (_, tools) => format!(
                "A replay would really run {}.\n\
                 For an MCP server's tools, have the agent start it as `pillion mcp-wrap -- CMD`, \
                 record again,\nand add the case with --force.\n\
                 If they are safe to run again: {command} --replay --allow-live-tools",
                tools.join(", ")
            ),
        })?)
    }
}

/// The relative path from one absolute folder to another.
fn way(from: &Path, to: &Path) -> PathBuf {
    let shared = from.iter().zip(to).take_while(|(a, b)| a == b).count();
    from.iter().skip(shared).map(|_| "..".as_ref()).chain(to.iter().skip(shared)).collect()
}
