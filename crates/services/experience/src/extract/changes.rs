//! What differs between the arguments of two calls.

use std::collections::BTreeSet;

use serde_json::Value;

use super::text::{self, Terms};
use super::trajectory::Trajectory;

/// The most characters of a value in a lesson.
const VALUE: usize = 64;

pub struct Change<'a> {
    /// Such as `flights[].date`. It is blank if the arguments are not an object.
    pub path: String,
    pub how: How<'a>,
}

pub enum How<'a> {
    Added(&'a Value),
    Removed(&'a Value),
    /// To this name.
    Renamed(String),
    Replaced(&'a Value, &'a Value),
}

pub fn between<'a>(old: &'a Value, new: &'a Value) -> Vec<Change<'a>> {
    let mut changes = Vec::new();
    walk("", old, new, &mut changes);
    changes
}

/// Changes to one path within a list count once. More than a few say nothing, so it stops early.
fn walk<'a>(path: &str, old: &'a Value, new: &'a Value, changes: &mut Vec<Change<'a>>) {
    let add = |changes: &mut Vec<Change<'a>>, path: String, how| {
        if changes.len() < 16 && changes.iter().all(|change| change.path != path) {
            changes.push(Change { path, how });
        }
    };
    let within = |key: &str| text::name(format!("{path}.{key}").trim_start_matches('.'));
    match (old, new) {
        _ if old == new => {}
        (Value::Object(old), Value::Object(new)) => {
            let gone: Vec<_> = old.iter().filter(|(key, _)| !new.contains_key(*key)).collect();
            let come =
                new.iter().filter(|(key, value)| !old.contains_key(*key) && !value.is_null());
            let come: Vec<_> = come.collect();
            match (&gone[..], &come[..]) {
                ([(from, a)], [(to, b)]) if a == b => {
                    add(changes, within(from), How::Renamed(within(to)));
                }
                _ => {
                    gone.iter().for_each(|(key, old)| add(changes, within(key), How::Removed(old)));
                    come.iter().for_each(|(key, new)| add(changes, within(key), How::Added(new)));
                }
            }
            for (key, value) in old {
                new.get(key).into_iter().for_each(|new| walk(&within(key), value, new, changes));
            }
        }
        (Value::Array(a), Value::Array(b))
            if a.len() == b.len() && a.iter().all(Value::is_object) =>
        {
            a.iter().zip(b).for_each(|(a, b)| walk(&format!("{path}[]"), a, b, changes));
        }
        _ => add(changes, path.into(), How::Replaced(old, new)),
    }
}

impl Change<'_> {
    /// The change as a phrase that follows "after".
    pub fn describe(&self, run: &Trajectory) -> String {
        let place = match &*self.path {
            "" => "the arguments".into(),
            path => format!("`{path}`"),
        };
        let show = |value: &Value| match value {
            Value::String(text) => text::quote(&run.without_planted(text), VALUE),
            Value::Array(_) | Value::Object(_) => {
                let shown = text::quote(&run.without_planted(&value.to_string()), VALUE);
                format!("{} {shown}", kind(value))
            }
            _ => value.to_string(),
        };
        match &self.how {
            How::Added(new) => format!("adding {place}, set to {}", show(new)),
            How::Removed(_) => format!("leaving out {place}"),
            How::Renamed(to) => format!("renaming {place} to `{to}`"),
            How::Replaced(old, new @ (Value::Array(_) | Value::Object(_)))
                if kind(old) != kind(new) =>
            {
                format!("passing {place} as {} instead of {}", kind(new), kind(old))
            }
            How::Replaced(Value::Null, new) => {
                format!("passing {place} as {} instead of null", kind(new))
            }
            How::Replaced(old, new) => {
                let skip = alike(&text::plain(old), &text::plain(new));
                let [old, new] = [old, new].map(|value| match skip {
                    Some(at) => show(&format!("…{}", &text::plain(value)[at..]).into()),
                    None => show(value),
                });
                match old == new {
                    true => format!("changing {place}"),
                    false => format!("changing {place} from {old} to {new}"),
                }
            }
        }
    }

    /// Whether it changes how the call is written, and not what it asks for.
    pub fn is_of_form(&self) -> bool {
        match &self.how {
            How::Replaced(Value::String(old), Value::String(new)) => {
                let runs = |text: &str| {
                    let runs = text.split(|c: char| !c.is_numeric()).filter(|run| !run.is_empty());
                    runs.map(String::from).collect::<Terms>()
                };
                let short = old.split(' ').count().max(new.split(' ').count()) <= 3;
                let (a, b) = (runs(old), runs(new));
                let same_figures =
                    !a.is_empty() && (a.is_subset(&b) || b.is_subset(&a)) && !b.is_empty();
                old.eq_ignore_ascii_case(new) || (short && same_figures && shape(old) != shape(new))
            }
            How::Replaced(old, new) => kind(old) != kind(new),
            _ => true,
        }
    }

    /// Whether it only takes away an argument, or some of its words.
    pub fn asks_for_less(&self) -> bool {
        matches!(self.how, How::Removed(_) | How::Replaced(_, Value::Null))
            || self.words().is_some_and(|(old, new)| !new.is_empty() && new.is_subset(&old))
    }

    /// The words of the old and the new value, if both are text.
    pub fn words(&self) -> Option<(BTreeSet<&str>, BTreeSet<&str>)> {
        let How::Replaced(Value::String(old), Value::String(new)) = &self.how else { return None };
        Some((old.split_whitespace().collect(), new.split_whitespace().collect()))
    }

    /// What the error would mention if this were its cause: the argument, or what was taken out.
    pub fn terms(&self) -> Terms {
        let mut terms = text::terms(&self.path);
        match &self.how {
            How::Renamed(to) => terms.extend(text::terms(to)),
            How::Removed(old) => terms.extend(text::terms(&text::plain(old))),
            How::Replaced(old, new) => {
                terms.extend(&text::terms(&text::plain(old)) - &text::terms(&text::plain(new)));
            }
            How::Added(_) => {}
        }
        terms.remove("id");
        terms
    }

    /// What stays the same when this change is made again to other values.
    pub fn pattern(&self) -> String {
        let how = match &self.how {
            How::Added(_) => "added".into(),
            How::Removed(_) => "removed".into(),
            How::Renamed(to) => format!("renamed {to}"),
            How::Replaced(Value::String(old), Value::String(new)) => match self.words() {
                _ if self.is_of_form() => format!("{} {}", shape(old), shape(new)),
                Some((old, new)) if old.len().max(new.len()) > 1 => {
                    let added = Vec::from_iter(&new - &old).join(" ");
                    Vec::from_iter(text::gist(&added)).join(" ")
                }
                _ => "value".into(),
            },
            How::Replaced(old, new) if kind(old) == kind(new) => "value".into(),
            How::Replaced(_, new) => kind(new).into(),
        };
        format!("{} {how}", self.path)
    }

    /// The change itself and its opposite, if one value took another's place.
    pub fn both_ways(&self) -> Option<[String; 2]> {
        let How::Replaced(old, new) = &self.how else { return None };
        let path = &self.path;
        Some([format!("{path} {old} {new}"), format!("{path} {new} {old}")])
    }
}

/// How much to leave out of two long texts that start alike, which would be cut before they differ.
/// An address stays whole, or it could not be told for one.
fn alike(old: &str, new: &str) -> Option<usize> {
    let same = old.bytes().zip(new.bytes()).take_while(|(a, b)| a == b).count();
    let same = &old[..old.floor_char_boundary(same)];
    let is_path = [old, new].iter().all(|text| text::addresses(text).next().is_none());
    let ends_part = |c: char| c.is_whitespace() || c == ',' || (c == '/' && is_path);
    same.rfind(ends_part).filter(|at| *at > VALUE / 2)
}

fn kind(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "a list",
        Value::Object(_) => "an object",
    }
}

/// `2024-05-19T16:00` has the shape `9-9-9A9:9`.
fn shape(text: &str) -> String {
    let class = |c: char| match c {
        _ if c.is_numeric() => '9',
        _ if c.is_uppercase() => 'A',
        _ if c.is_alphabetic() => 'a',
        _ => c,
    };
    let mut classes: Vec<char> = text.chars().take(256).map(class).collect();
    classes.dedup();
    classes.into_iter().collect()
}
