//! A program's command line and variables, while they are being made to lead to Pillion.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

pub struct Launch {
    /// The program, then its arguments.
    pub command: Vec<OsString>,
    /// Those that differ from ours.
    pub variables: BTreeMap<OsString, OsString>,
}

impl Launch {
    pub fn new(command: Vec<OsString>) -> Self {
        Self { command, variables: BTreeMap::new() }
    }

    pub fn set(&mut self, variables: Vec<(String, String)>) {
        self.variables
            .extend(variables.into_iter().map(|(name, value)| (name.into(), value.into())));
    }

    /// The words that may be options: those before any `--`.
    pub fn words(&self) -> impl Iterator<Item = &str> {
        self.command
            .iter()
            .map(|word| word.to_str().unwrap_or_default())
            .take_while(|word| *word != "--")
    }

    pub fn has(&self, names: &[&str]) -> bool {
        self.words().any(|word| names.contains(&word))
    }

    /// Each value of an option with these `names`, and the words that give it.
    pub fn options(&self, names: &[&str]) -> Vec<(Range<usize>, String)> {
        let words: Vec<_> = self.words().collect();
        let value_at = |at: usize, name: &str| match words[at].strip_prefix(name)? {
            "" => Some((at..at + 2, (*words.get(at + 1)?).into())),
            joined if name.len() == 2 => Some((at..at + 1, joined.trim_start_matches('=').into())),
            joined => Some((at..at + 1, joined.strip_prefix('=')?.into())),
        };
        (1..words.len()).filter_map(|at| names.iter().find_map(|name| value_at(at, name))).collect()
    }

    pub fn into_command(self) -> Command {
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).envs(self.variables);
        command
    }
}

/// Reads a JSON file as an editor may have saved it.
pub fn read_json(path: &Path) -> anyhow::Result<Value> {
    Ok(serde_json::from_str(std::fs::read_to_string(path)?.trim_start_matches('\u{feff}'))?)
}

/// Writes a file for its owner alone, since what it was copied from may hold keys.
pub fn write_json(path: PathBuf, document: &Value) -> io::Result<PathBuf> {
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
    file.write_all(format!("{document:#}\n").as_bytes())?;
    Ok(path)
}
