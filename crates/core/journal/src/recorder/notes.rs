//! A file that names the runs whose calls are not stored yet, so that a killed process leaves gaps
//! which are known.
//!
//! Only a call that joins a run is noted. Without it, the rest of the run would look whole, while a
//! lost root call leaves no run to be wrong about. The file is never synced: it outlasts the
//! process, but not the machine.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::Path;

use foldhash::HashMap;
use pillion_bus::Link;
use pillion_wire::{Text, Timestamp};
use tempfile::NamedTempFile;
use xxhash_rust::xxh3::xxh3_64;

use super::seen::{Seen, gap};
use super::writer::MAX_GAPS;
use crate::Journal;
use crate::error::{Error, Result};
use crate::record::{Entry, encode};

impl Journal {
    /// Marks the runs that lost calls when a process which used `folder` was killed, and from now on
    /// keeps notes there for the same end. `store` tells apart the stores that share the folder.
    #[doc(hidden)]
    pub async fn keep_notes(&self, folder: &Path, store: &str) -> Result<()> {
        let prefix = format!("unstored-{:016x}-", xxh3_64(store.as_bytes()));
        for entry in fs::read_dir(folder).map_err(Error::store)?.flatten() {
            let ours = entry.file_name().to_string_lossy().starts_with(&prefix);
            // A live process holds its file's lock, or has not yet written to it.
            if ours
                && let Ok(file) = File::open(entry.path())
                && file.try_lock().is_ok()
                && let Ok(lines @ [_, ..]) = fs::read(entry.path()).as_deref()
            {
                let noted = lines.split(|byte| *byte == b'\n').flat_map(serde_json::from_slice);
                let mark = |((project, run), at): (Name, _)| Entry::new(gap(&project, &run, at));
                self.store.append(noted.map(mark).collect()).await?;
                fs::remove_file(entry.path()).map_err(Error::store)?;
            }
        }
        let notes = Notes::create(folder, &prefix).map_err(Error::store)?;
        self.queue.state.lock().notes = Some(notes);
        Ok(())
    }
}

/// A run's project and id.
pub(super) type Name = (Text, Text);

pub(super) struct Notes {
    file: NamedTempFile,
    runs: HashMap<Name, Timestamp>,
}

impl Notes {
    fn create(folder: &Path, prefix: &str) -> io::Result<Self> {
        let mut file = NamedTempFile::with_prefix_in(prefix, folder)?;
        file.as_file().lock()?;
        writeln!(file).map(|()| Self { file, runs: HashMap::default() })
    }

    /// This is on the call path, and costs one write for each run in a group.
    pub fn add(&mut self, call: &Seen) {
        if call.info.link != Link::Root {
            self.note(call.run(), call.info.started);
        }
    }

    /// Nothing is struck out while the store fails, so this needs the same limit as the gaps.
    fn note(&mut self, run: Name, at: Timestamp) {
        if self.runs.len() < MAX_GAPS && self.runs.insert(run.clone(), at).is_none() {
            let _ = self.file.write_all((encode(&(run, at)) + "\n").as_bytes());
        }
    }

    /// Strikes out the runs that none of the `unstored` calls belongs to.
    pub fn keep<'a>(&mut self, unstored: impl Iterator<Item = &'a Seen>) -> io::Result<()> {
        if self.runs.is_empty() {
            return Ok(());
        }
        self.runs = unstored.filter_map(|call| self.runs.remove_entry(&call.run())).collect();
        let mut lines =
            Vec::from_iter(self.runs.iter().flat_map(|run| (encode(&run) + "\n").into_bytes()));
        let (used, before) = (lines.len(), self.file.stream_position()? as usize);
        // Writing over the rest leaves no moment at which a run is missing.
        lines.resize(used.max(before), b'\n');
        self.file.rewind()?;
        self.file.write_all(&lines)?;
        self.file.seek(SeekFrom::Start(used as u64)).map(drop)
    }
}

impl Drop for Notes {
    fn drop(&mut self) {
        self.file.disable_cleanup(!self.runs.is_empty());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn notes_stop_growing_while_nothing_is_stored() {
        let folder = tempfile::tempdir().unwrap();
        let mut notes = Notes::create(folder.path(), "unstored-").unwrap();
        let (name, at) = (|n: usize| ("shop".into(), n.to_string().into()), Timestamp::UNIX_EPOCH);
        notes.runs.extend((1..MAX_GAPS).map(|n| (name(n), at)));
        (MAX_GAPS..MAX_GAPS + 3).for_each(|n| notes.note(name(n), at));
        let written = fs::read_to_string(notes.file.path()).unwrap();
        assert_eq!((notes.runs.len(), written.trim().lines().count()), (MAX_GAPS, 1));
    }
}
