//! `pillion runs prune` and `erase`.

use anyhow::{bail, ensure};
use clap::Args;
use pillion_journal::Removed;
use serde_json::json;

use crate::Age;
use crate::cli::client::{Api, fetch};
use crate::cli::place::Place;
use crate::cli::{Usage, output};

#[derive(Args)]
pub struct Prune {
    /// How long a finished run must have been silent, such as 12h, 30d or 8w
    #[arg(long, value_name = "AGE")]
    older_than: Age,
    /// Only count what would go
    #[arg(long)]
    dry_run: bool,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct Erase {
    /// A run's id, within --project or else the config's project
    run: Option<String>,
    /// Every run, event and lesson of --project
    #[arg(long)]
    all: bool,
}

impl Prune {
    pub async fn run(self, api: &Api, project: Option<String>, json: bool) -> anyhow::Result<()> {
        let Self { older_than: Age(age), dry_run } = self;
        let age = format!("{}s", age.as_secs().min(u32::MAX.into()));
        let body = json!({"older_than": age, "project": project, "dry_run": dry_run});
        let removed = fetch(api.post(&["v1", "journal", "prune"])?.json(&body)).await?;
        tell(if dry_run { "would prune" } else { "pruned" }, removed, json)
    }
}

impl Erase {
    pub async fn run(
        self,
        api: &Api,
        project: Option<String>,
        place: &Place,
        json: bool,
    ) -> anyhow::Result<()> {
        let project = match project {
            Some(project) => project,
            None if self.all => bail!(Usage("--all needs --project".into())),
            None => place.config()?.project,
        };
        let body = json!({"project": project, "run": self.run, "all": self.all});
        let removed: Removed = fetch(api.post(&["v1", "journal", "erase"])?.json(&body)).await?;
        let run = self.run.map(|run| format!("run {run:?} in ")).unwrap_or_default();
        ensure!(removed.events > 0, "the store holds nothing of {run}project {project:?}");
        tell("erased", removed, json)
    }
}

fn tell(verb: &str, removed: Removed, json: bool) -> anyhow::Result<()> {
    if json {
        return output::json(&removed);
    }
    Ok(output::line(format!("{verb}: runs {}, events {}", removed.runs, removed.events))?)
}
