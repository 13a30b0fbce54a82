//! Keeps a machine's own folders out of a case, so that it replays in another checkout.

use std::path::{Path, PathBuf};

use serde_json::Value;

/// The agent's working folder and the user's home, and the marks that stand for them.
#[derive(Clone, Debug)]
pub struct Paths(Vec<(String, &'static str)>);

pub(super) const FOLDER: &str = "<working-folder>";
pub(super) const HOME: &str = "<home-folder>";

impl Paths {
    /// For an agent that runs in `folder`.
    pub fn of(folder: &Path) -> Self {
        let known = [(folder.canonicalize().ok(), FOLDER), (std::env::home_dir(), HOME)];
        let text = |(path, mark): (Option<PathBuf>, _)| {
            let path = path?.to_str()?.trim_end_matches('/').to_owned();
            (!path.is_empty()).then_some((path, mark))
        };
        Self(known.into_iter().filter_map(text).collect())
    }

    /// `text` with this machine's folders in place of the marks.
    pub fn reveal_text(&self, text: &str) -> String {
        self.0.iter().fold(text.into(), |text: String, (path, mark)| text.replace(mark, path))
    }

    pub(super) fn hide_text(&self, text: &str) -> String {
        self.0.iter().fold(text.into(), |text: String, (path, mark)| {
            let in_name = |c: char| c.is_alphanumeric() || "_-".contains(c);
            let (mut hidden, mut copied) = (String::new(), 0);
            for (at, _) in text.match_indices(path.as_str()) {
                let (before, after) = (&text[..at], &text[at + path.len()..]);
                // JSON inside a string spells the line break before a path with a letter.
                let begins = !before.ends_with(in_name) || before.ends_with("\\n");
                if begins && !after.starts_with(in_name) {
                    hidden.extend([&text[copied..at], mark]);
                    copied = at + path.len();
                }
            }
            hidden + &text[copied..]
        })
    }

    pub(super) fn hide(&self, mut value: Value) -> Value {
        edit_strings(&mut value, &|text| {
            if self.0.iter().any(|(path, _)| text.contains(path)) {
                *text = self.hide_text(text);
            }
        });
        value
    }

    pub(super) fn reveal(&self, mut value: Value) -> Value {
        edit_strings(&mut value, &|text| *text = self.reveal_text(text));
        value
    }
}

fn edit_strings(value: &mut Value, edit: &dyn Fn(&mut String)) {
    match value {
        Value::String(text) => edit(text),
        Value::Array(items) => items.iter_mut().for_each(|item| edit_strings(item, edit)),
        Value::Object(fields) => fields.values_mut().for_each(|field| edit_strings(field, edit)),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_paths_are_hidden() {
        let paths = Paths(vec![("/srv/ann/app".into(), FOLDER), ("/srv/ann".into(), HOME)]);
        let text = "/srv/ann/app/a.py /srv/ann/apple /srv/anna /mnt/srv/ann";
        let hidden = paths.hide_text(text);
        assert_eq!(hidden, "<working-folder>/a.py <home-folder>/apple /srv/anna /mnt/srv/ann");
        assert_eq!(paths.reveal_text(&hidden), text);
    }
}
