//! Reads parts of JSON text that `serde_json::Value` would refuse or alter: lone surrogate escapes,
//! numbers of any size and repeated keys.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

/// One JSON value, kept as its text.
pub type Json = Box<RawValue>;

/// The members of an object. Of a repeated key the last counts; any other value has no members.
#[derive(Default)]
pub struct Fields<'a>(Vec<(Cow<'a, str>, &'a RawValue)>);

impl<'a> Fields<'a> {
    /// Reads the members, but not their insides.
    pub fn of(json: Option<&'a RawValue>) -> Self {
        Self::parse(json.map_or("", RawValue::get))
    }

    /// The same, from text that need not be JSON at all.
    pub fn parse(json: &'a str) -> Self {
        let object = Some(json).filter(|json| json.starts_with('{'));
        object.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }

    /// The value under `key`, unless it is null.
    pub fn get(&self, key: &str) -> Option<&'a RawValue> {
        let found = self.0.iter().rev().find(|(name, _)| name == key);
        found.map(|(_, value)| *value).filter(|value| value.get() != "null")
    }

    /// The value under the first of `keys` that has one.
    pub fn first(&self, keys: &[&str]) -> Option<&'a RawValue> {
        keys.iter().find_map(|key| self.get(key))
    }

    /// The string under `key`, unless it is blank.
    pub fn text(&self, key: &str) -> Option<Cow<'a, str>> {
        string(self.get(key)?.get()).filter(|text| !text.trim().is_empty())
    }

    /// The whole number under `key`.
    pub fn count(&self, key: &str) -> Option<u64> {
        self.get(key)?.get().parse().ok()
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }
}

/// Builds an object from values that are serialised as they stand.
#[derive(Default)]
pub struct Object(Vec<u8>);

impl Object {
    /// Adds a member, whose key needs no escape.
    pub fn with(mut self, key: &str, value: impl Serialize) -> Self {
        self.0.extend([if self.0.is_empty() { "{\"" } else { ",\"" }, key, "\":"].concat().bytes());
        serde_json::to_writer(&mut self.0, &value).expect("a JSON value serialises");
        self
    }

    /// Adds a member if there is a value.
    pub fn maybe(self, key: &str, value: Option<impl Serialize>) -> Self {
        match value {
            Some(value) => self.with(key, value),
            None => self,
        }
    }

    /// The object, unless it has no members.
    pub fn finish(mut self) -> Option<Json> {
        self.0.push(b'}');
        serde_json::from_slice(&self.0).ok()
    }
}

/// The text of a JSON string. A lone surrogate reads as U+FFFD.
pub fn string(json: &str) -> Option<Cow<'_, str>> {
    let quoted = json.starts_with('"').then_some(json)?;
    serde_json::from_str(quoted).ok().map(|Lossy(text)| text)
}

/// A string's text, or any other value as JSON.
pub(crate) fn display(json: &RawValue) -> Cow<'_, str> {
    string(json.get()).unwrap_or(Cow::Borrowed(json.get()))
}

/// Whether two values differ only in white space, key order and choice of escapes.
pub(crate) fn same(a: &RawValue, b: &RawValue) -> bool {
    let (left, right) = (a.get(), b.get());
    match (left.as_bytes()[0], right.as_bytes()[0]) {
        _ if left == right => true,
        (b'{', b'{') => {
            let [a, b] = [a, b].map(|json| BTreeMap::from_iter(Fields::of(Some(json)).0));
            a.keys().eq(b.keys()) && a.values().zip(b.values()).all(|(a, b)| same(a, b))
        }
        (b'[', b'[') => {
            let [a, b] = [left, right]
                .map(|json| serde_json::from_str::<Vec<&RawValue>>(json).unwrap_or_default());
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b))
        }
        (b'"', b'"') => serde_json::from_str::<String>(left)
            .is_ok_and(|left| string(right).is_some_and(|right| left == right)),
        _ => false,
    }
}

/// Asking `serde_json` for bytes is the one way to have it accept a lone surrogate.
struct Lossy<'a>(Cow<'a, str>);

impl<'de> Deserialize<'de> for Lossy<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Bytes;

        impl<'de> Visitor<'de> for Bytes {
            type Value = Lossy<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string")
            }

            fn visit_borrowed_bytes<E>(self, bytes: &'de [u8]) -> Result<Self::Value, E> {
                Ok(Lossy(String::from_utf8_lossy(bytes)))
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self::Value, E> {
                Ok(Lossy(String::from_utf8_lossy(bytes).into_owned().into()))
            }
        }

        deserializer.deserialize_bytes(Bytes)
    }
}

impl<'de> Deserialize<'de> for Fields<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Members;

        impl<'de> Visitor<'de> for Members {
            type Value = Fields<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let mut members = Vec::new();
                while let Some((Lossy(key), value)) = map.next_entry()? {
                    members.push((key, value));
                }
                Ok(Fields(members))
            }
        }

        deserializer.deserialize_map(Members)
    }
}
