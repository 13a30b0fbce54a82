//! `pillion export` and `import`. They open the store themselves, and need no node.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use clap::Args;
use pillion_journal::{Journal, Moved};
use tempfile::NamedTempFile;

use super::place::Place;
use super::signals::Stop;
use super::{Exit, Usage, output};
use crate::node::advert::Advert;
use crate::node::store::Store;

#[derive(Args)]
pub struct Export {
    /// The file to write, or - for stdout
    file: PathBuf,
    /// Replace the file if it is there
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    place: Place,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub struct Import {
    /// A file that `pillion export` wrote, or - for stdin
    file: PathBuf,
    #[command(flatten)]
    place: Place,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Export {
    pub async fn run(self) -> anyhow::Result<()> {
        let store = store(&self.place)?;
        ensure!(store.may_exist(), "nothing has been recorded in {}", self.place.data.display());
        let (name, piped) = (self.file.display(), self.file == Path::new("-"));
        if !piped && self.file.exists() {
            ensure!(self.file.is_file(), "{name} is not a plain file; write to stdout with -");
            ensure!(self.force, "{name} is already there; replace it with --force");
        }
        let journal = store.open_for(Some(&self.place.data)).await?;
        let moved =
            if piped { journal.export(io::stdout()).await? } else { self.save(&journal).await? };
        journal.close().await?;
        tell(&format!("exported from {store}"), moved, self.json && !piped)
    }

    /// The file is for its owner alone, and gets its name only once it is whole and on disk.
    async fn save(&self, journal: &Journal) -> anyhow::Result<Moved> {
        let mut stop = Stop::catch()?;
        let cannot = || format!("cannot write {}", self.file.display());
        let file = std::path::absolute(&self.file).with_context(cannot)?;
        let draft = NamedTempFile::new_in(file.parent().unwrap_or(&file)).with_context(cannot)?;
        let moved = tokio::select! {
            moved = journal.export(draft.reopen()?) => moved?,
            code = stop.next() => bail!(Exit(code)),
        };
        draft.as_file().sync_all().with_context(cannot)?;
        draft.persist(file).with_context(cannot)?;
        Ok(moved)
    }
}

impl Import {
    pub async fn run(self) -> anyhow::Result<()> {
        let (store, name) = (store(&self.place)?, self.file.display());
        let input: Box<dyn Read + Send> = match self.file == Path::new("-") {
            true => Box::new(io::stdin()),
            false => {
                Box::new(File::open(&self.file).with_context(|| format!("cannot read {name}"))?)
            }
        };
        if let Store::File(_) = store {
            // This makes the folder as a node would: owner-only, and ignored by git.
            pillion_edge::auth::admin_token(&self.place.data)?;
        }
        let journal = store.open().await?;
        let moved = journal.import(BufReader::new(input)).await;
        journal.close().await?;
        let moved = moved.with_context(|| format!("cannot import into {store}"))?;
        tell(&format!("imported into {store}"), moved, self.json)
    }
}

/// A forgotten `--store` must not back up a file that the folder's node has left behind.
fn store(place: &Place) -> anyhow::Result<Store> {
    let store = place.store()?;
    if let (Store::File(_), Some(live)) = (&store, Advert::find(&place.data))
        && live.store.starts_with("postgres://")
    {
        bail!(Usage(format!("this folder's node records in {}: give it as --store", live.store)));
    }
    Ok(store)
}

/// Words go to stderr, since stdout may be the export.
fn tell(done: &str, moved: Moved, json: bool) -> anyhow::Result<()> {
    if json {
        return output::json(&moved);
    }
    let Moved { records, runs, tokens } = moved;
    eprintln!("{done}: records {records}, runs {runs}, tokens {tokens}");
    Ok(())
}
