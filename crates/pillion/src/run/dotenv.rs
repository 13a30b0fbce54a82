//! The `.env` files that a program may load. Their loaders leave a variable alone that is already
//! set, so ours would hide a URL in one, and the key beside that URL would go to the wrong provider.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use pillion_edge::client::parse_url;

use super::gateway::{Detour, keys};

/// The default is for a program that is known to load none.
#[derive(Default)]
pub struct Dotenv(Option<Vec<File>>);

type File = HashMap<String, String>;

impl Dotenv {
    /// The files that `command` names, and the nearest above the working folder and above each
    /// script, module or folder that it names.
    pub fn find(command: &[OsString]) -> Self {
        let here = std::env::current_dir().unwrap_or_default();
        let named = command.iter().filter_map(|word| word.to_str()).flat_map(paths);
        let starts = named.map(|path| here.join(path)).chain([here.clone()]);
        let nearest = |start: PathBuf| {
            let start = start.canonicalize().ok()?;
            let name = start.file_name().unwrap_or_default().to_string_lossy();
            let itself = name.split('.').any(|part| part == "env").then(|| start.clone());
            let above = start.ancestors().map(|folder| folder.join(".env"));
            itself.into_iter().chain(above).find(|path| path.is_file())
        };
        let mut seen = HashSet::new();
        let files = starts.filter_map(nearest).filter(|path| seen.insert(path.clone()));
        Self(Some(files.map(|path| read(&path)).collect()))
    }

    /// Whether the program may load a file that has not been found.
    pub fn may_be_elsewhere(&self) -> bool {
        self.0.is_some()
    }

    pub fn get(&self, name: &str) -> Option<String> {
        self.0.iter().flatten().find_map(|file| file.get(name).cloned())
    }

    /// A way to the URL of each file that sets one of `url_names`. A request that carries a file's
    /// key shows that the program has loaded it. No other key goes to the file's URL, so a file that
    /// the program ignores gets nothing.
    pub fn detours(
        &self,
        url_names: &[&str],
        key_names: &[&str],
        current: impl Fn(&str) -> Option<String>,
    ) -> anyhow::Result<Vec<Detour>> {
        let exported = key_names.iter().any(|name| current(name).is_some());
        let (mut detours, mut urls) = (Vec::new(), HashMap::new());
        for file in self.0.iter().flatten() {
            let Some(url) = url_names.iter().find_map(|name| file.get(*name)) else { continue };
            let own: Vec<_> =
                key_names.iter().filter_map(|name| file.get(*name).cloned()).collect();
            let one_url = own.iter().all(|key| *urls.entry(key.clone()).or_insert(url) == url);
            ensure!(
                !own.is_empty() && !exported && one_url,
                "a .env file sets it, and the program may not read that; export it to have calls recorded"
            );
            detours.push(Detour {
                url: parse_url(url).context("its value in .env is no URL")?,
                applies: Box::new(move |headers| {
                    keys(headers).any(|key| own.iter().any(|own| own == key))
                }),
            });
        }
        Ok(detours)
    }
}

/// What a word may name: a path, also after `--option=`, or a Python module as in `app.main:api`.
fn paths(word: &str) -> [String; 3] {
    let word = word.rsplit('=').next().unwrap_or_default();
    let module = word.split(':').next().unwrap_or_default().replace('.', "/");
    [word.into(), format!("{module}.py"), module]
}

fn read(path: &Path) -> File {
    let text = std::fs::read_to_string(path).unwrap_or_default();
    let lines = dotenvy::from_read_iter(text.trim_start_matches('\u{feff}').as_bytes());
    lines.flatten().filter(|(_, value)| !value.is_empty()).collect()
}
