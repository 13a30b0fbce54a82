//! The `.env` files that a program may load. Their loaders leave a variable alone that is already
//! set, so ours would hide a URL in one, and the key beside that URL would go to the wrong provider.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use pillion_chat::door::keys;
use pillion_edge::client::parse_url;

use super::gateway::Detour;

/// The default is for a program that is known to load none.
#[derive(Default)]
pub struct Dotenv {
    files: Vec<(PathBuf, File)>,
    /// How many of the first files are named or are a nearest `.env`. The others may well be unused.
    likely: usize,
    /// Whether the program may load a file that has not been found.
    pub may_be_elsewhere: bool,
}

type File = HashMap<String, String>;

/// Where a project keeps the files that it loads by their path.
const CLOSE_BY: [&str; 7] = ["", "conf", "config", "configs", "env", "envs", "secrets"];

impl Dotenv {
    /// The files that `command` names, and for the working folder and each script, module or folder
    /// that it names, the nearest `.env` above it and the likes of one close by.
    pub fn find(command: &[OsString]) -> Self {
        let here = std::env::current_dir().unwrap_or_default();
        let named = command.iter().filter_map(|word| word.to_str()).flat_map(paths);
        let starts = named.map(|path| here.join(path)).chain([here.clone()]);
        let mut files = Vec::new();
        let mut folders = BTreeSet::new();
        for start in starts.filter_map(|start| start.canonicalize().ok()) {
            let itself = is_named_so(&start).then(|| start.clone());
            let above = start.ancestors().map(|folder| folder.join(".env"));
            let nearest = itself.into_iter().chain(above).find(|path| path.is_file());
            let around = [Some(&start), nearest.as_ref()].into_iter().flatten();
            folders.extend(
                around.filter_map(|it| Some(it.ancestors().find(|it| it.is_dir())?.to_owned())),
            );
            files.extend(nearest);
        }
        let folders = folders.iter().flat_map(|folder| CLOSE_BY.map(|name| folder.join(name)));
        let entries = folders.filter_map(|folder| folder.read_dir().ok()).flatten().flatten();
        let likes = entries.map(|entry| entry.path()).filter(|path| is_in_use(path));
        let mut seen = HashSet::new();
        files.retain(|path| seen.insert(path.clone()));
        let likely = files.len();
        files.extend(likes.filter(|path| seen.insert(path.clone())));
        let files = files.into_iter().map(|path| (path.clone(), read(&path))).collect();
        Self { files, likely, may_be_elsewhere: true }
    }

    /// What the files that the program is likely to load say of `name`.
    pub fn get(&self, name: &str) -> Option<String> {
        self.files[..self.likely].iter().find_map(|(_, file)| file.get(name).cloned())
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
        let url_in = |file: &File| url_names.iter().find_map(|name| file.get(*name).cloned());
        let keys_in = |file: &File| -> Vec<_> {
            key_names.iter().filter_map(|name| file.get(*name).cloned()).collect()
        };
        let mut detours = Vec::new();
        for (path, file) in &self.files {
            let (Some(url), own) = (url_in(file), keys_in(file)) else { continue };
            let shares = |other: &&File| keys_in(other).iter().any(|key| own.contains(key));
            let mut sharing = self.files.iter().map(|(_, other)| other).filter(shares);
            let one_url = sharing.all(|other| url_in(other).as_ref() == Some(&url));
            ensure!(
                !own.is_empty() && !exported && one_url,
                "{} sets it, and the program may not read that; export it to have calls recorded",
                path.display()
            );
            detours.push(Detour {
                url: parse_url(&url)
                    .with_context(|| format!("its value in {} is no URL", path.display()))?,
                applies: Box::new(move |headers| {
                    keys::of(headers).any(|key| own.iter().any(|own| own == key))
                }),
            });
        }
        Ok(detours)
    }
}

/// What a word may name: a path, also after `--option=`, or a Python module as in `app.main:api`.
fn paths(word: &str) -> [String; 3] {
    let word = word.rsplit('=').next().unwrap_or_default();
    let module = word.split(':').next().unwrap_or_default().trim_start_matches(['.', '/']);
    let module = module.replace('.', "/");
    [word.into(), format!("{module}.py"), module]
}

fn name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

fn is_named_so(path: &Path) -> bool {
    name(path).split('.').any(|part| part == "env")
}

/// Whether `path` is such as `.env.local` or `live.env`, and no pattern for one.
fn is_in_use(path: &Path) -> bool {
    let name = name(path);
    (name.starts_with(".env.") || name.ends_with(".env"))
        && !["example", "sample", "template", ".dist"].iter().any(|word| name.contains(word))
        && path.is_file()
}

fn read(path: &Path) -> File {
    let text = std::fs::read_to_string(path).unwrap_or_default();
    let lines = dotenvy::from_read_iter(text.trim_start_matches('\u{feff}').as_bytes());
    lines.flatten().filter(|(_, value)| !value.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spare_file_does_not_say_which_provider_is_in_use() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(".env"), "MODEL=small").unwrap();
        std::fs::write(folder.path().join(".env.azure"), "AZURE_OPENAI_ENDPOINT=http://a").unwrap();
        let dotenv = Dotenv::find(&[folder.path().into()]);
        assert_eq!(dotenv.get("MODEL").as_deref(), Some("small"));
        assert_eq!(dotenv.get("AZURE_OPENAI_ENDPOINT"), None);
    }

    #[test]
    fn a_relative_word_never_names_the_root() {
        for word in [".", "..", "./agent.py"] {
            assert!(paths(word).iter().all(|path| !path.starts_with('/')), "{word}");
        }
    }
}
