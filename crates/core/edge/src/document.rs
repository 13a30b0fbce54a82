//! A YAML or JSON file whose errors name the file, the line and the key.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use pillion_journal::secrets::scrub;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde::de::{DeserializeOwned, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_saphyr::{Spanned, UserMessageFormatter};

use crate::SetupError;

/// The text of a file in UTF-8, or in the encoding that its byte order mark names.
pub fn read_text(path: &Path) -> Result<String, SetupError> {
    let unreadable =
        |why: &dyn fmt::Display| SetupError(format!("cannot read {}: {why}", path.display()));
    let bytes = std::fs::read(path).map_err(|why| unreadable(&why))?;
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) if !text.contains('\0') => Ok(text.into_owned()),
        _ => Err(unreadable(&"this is not UTF-8 text; save it as UTF-8")),
    }
}

/// Where each key of a file stands.
#[derive(Clone, Default)]
pub struct Source {
    name: String,
    /// The lines of its keys are worked out only for an error.
    text: Arc<str>,
    /// The line of a key that `text` lacks.
    line: u64,
}

impl Source {
    /// Parses `text`. JSON is YAML too, so one parser reads both.
    pub fn parse(name: &str, text: &str) -> Result<(Self, Value), SetupError> {
        let value = parse(text).map_err(|error| {
            let line = error.location().map(|at| format!(":{}", at.line())).unwrap_or_default();
            let why = error.render_with_formatter(&UserMessageFormatter);
            SetupError(format!("{name}{line}: {why}"))
        })?;
        Ok((Self { text: text.into(), ..Self::line(name, 1) }, value))
    }

    /// For a value that stands on one line of a file, such as a row.
    pub fn line(name: &str, line: u64) -> Self {
        Self { name: name.to_owned(), text: Arc::default(), line }
    }

    /// Reads `value`, which stands at `key`, as a `T`. The key of the whole document is empty.
    pub fn read<T: DeserializeOwned>(&self, key: &str, value: Value) -> Result<T, SetupError> {
        serde_path_to_error::deserialize(value).map_err(|error| {
            let below = error.path().to_string();
            let dot = if below.starts_with('[') { "" } else { "." };
            self.error(format!("{key}{dot}{below}").trim_matches('.'), error.into_inner())
        })
    }

    /// Replaces the references to secrets and variables in each string of `value`, which stands at
    /// `key`.
    pub fn resolve(&self, key: &str, value: &mut Value) -> Result<(), SetupError> {
        match value {
            Value::String(text) => {
                *text = crate::secrets::expand(text, key).map_err(|why| self.error(key, why))?;
            }
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.resolve(&format!("{key}[{index}]"), item)?;
                }
            }
            Value::Object(entries) => {
                for (name, entry) in entries {
                    self.resolve(&format!("{key}.{name}"), entry)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// An error at `key`, a path such as `bridges[0].config.command`. A key that is missing from
    /// the file gets the line of the nearest one above it.
    pub fn error(&self, key: &str, why: impl fmt::Display) -> SetupError {
        let outline: Outline = parse(&self.text).unwrap_or_default();
        let path = if key.starts_with('[') { key.into() } else { format!(".{key}") };
        let line = outline.line(&path).unwrap_or(self.line);
        let file =
            if self.name.is_empty() { String::new() } else { format!("{}:{line}: ", self.name) };
        let key = if key.is_empty() { String::new() } else { format!("{key}: ") };
        SetupError(scrub(&format!("{file}{key}{why}")).into_owned())
    }
}

/// The text may hold a literal token.
impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}

fn parse<T: DeserializeOwned>(text: &str) -> Result<T, Box<serde_saphyr::Error>> {
    // A snippet could show a literal token, and `no` is a word unless a setting wants a boolean.
    let options = serde_saphyr::options! {
        with_snippet: false,
        strict_booleans: true,
        // Many cases may share one list of checks. What aliases expand to is still bounded.
        budget: serde_saphyr::budget! { enforce_alias_anchor_ratio: false },
    };
    Ok(serde_saphyr::from_str_with_options(text, options)?)
}

/// The children of a node: the step to each (`.key` or `[index]`), and its line.
#[derive(Default)]
struct Outline(Vec<(String, u64, Outline)>);

impl Outline {
    /// The line of the deepest node on the way to `path`.
    fn line(&self, path: &str) -> Option<u64> {
        let on_the_way = self.0.iter().filter_map(|(step, line, child)| {
            let rest = path.strip_prefix(step)?;
            let line = || child.line(rest).unwrap_or(*line);
            (rest.is_empty() || rest.starts_with(['.', '['])).then(|| (step.len(), line()))
        });
        on_the_way.max().map(|(_, line)| line)
    }
}

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

macro_rules! leaves {
    ($($visit:ident($($scalar:ty)?))*) => {
        $(fn $visit<E>(self $(, _: $scalar)?) -> Result<Self, E> { Ok(self) })*
    };
}

impl<'de> Visitor<'de> for Outline {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    leaves!(visit_unit() visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_f64(f64) visit_str(&str));

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<Spanned<Self>>()? {
            self.0.push((format!("[{}]", self.0.len()), item.referenced.line(), item.value));
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((key, child)) = entries.next_entry::<Spanned<String>, Self>()? {
            self.0.push((format!(".{}", key.value), key.referenced.line(), child));
        }
        Ok(self)
    }
}

/// The JSON Schema of a file that is read as a `T`, in the draft that editors know best. `amend`
/// may replace definitions.
pub fn schema<T: JsonSchema>(title: &str, amend: impl FnOnce(&mut SchemaGenerator)) -> Value {
    let mut generator = SchemaSettings::draft07().into_generator();
    T::json_schema(&mut generator);
    amend(&mut generator);
    let mut schema = generator.into_root_schema_for::<T>().to_value();
    let root = schema.as_object_mut().expect("a file is a mapping");
    root.insert("title".into(), title.into());
    root.shift_remove("description");
    unlink(&mut schema);
    schema
}

/// Descriptions come from doc comments, whose links lead nowhere outside Rust's documentation.
pub(crate) fn unlink(schema: &mut Value) {
    rewrite(schema, |text| text.replace("[`", "`").replace("`]", "`"));
}

/// Replaces each string within `value`.
pub(crate) fn rewrite(value: &mut Value, change: fn(&str) -> String) {
    match value {
        Value::Object(members) => members.values_mut().for_each(|it| rewrite(it, change)),
        Value::Array(items) => items.iter_mut().for_each(|it| rewrite(it, change)),
        Value::String(text) => *text = change(text),
        _ => {}
    }
}
