//! Where the fields and messages of a request are. They are found once, for all who read it.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use pillion_bus::Extensions;
use pillion_wire::{Error, Payload};
use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;

/// The one key of the payload that stands in for a body which could not be read.
pub const UNREAD: &str = "pillion.unread";

/// A request body. A door leaves it among a call's extensions.
#[derive(Clone, Default)]
pub struct RequestBody {
    pub json: Payload,
    /// The JSON with the white space that came around it.
    text: Bytes,
    fields: Arc<Vec<Field>>,
}

/// A key, and where in the JSON its value is or, of a history, each entry.
type Field = (String, Vec<Range<usize>>);

impl RequestBody {
    pub fn parse(text: Bytes) -> Result<Self, Error> {
        let text = if text.starts_with(b"\xef\xbb\xbf") { text.slice(3..) } else { text };
        Self::locate(Payload::parse(text.clone())?, text)
    }

    pub fn new(json: Payload) -> Result<Self, Error> {
        Self::locate(json.clone(), json.into_bytes())
    }

    /// What a door has left in `extensions`, unless `json` has been edited since.
    pub fn of(json: &Payload, extensions: &Extensions) -> Result<Self, Error> {
        let left = extensions.get::<Self>().filter(|left| is_unedited(&left.json, json));
        left.cloned().map_or_else(|| Self::new(json.clone()), Ok)
    }

    /// The JSON under `key`, unless it is null. Of a history, each entry.
    pub fn all<'a>(&'a self, key: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        let field = self.fields.iter().rfind(|(name, _)| name == key);
        let parts = field.into_iter().flat_map(|(_, parts)| parts);
        parts.map(|at| &self.json.as_str()[at.clone()]).filter(|json| *json != "null")
    }

    /// The target that the body names.
    pub fn model(&self) -> Result<String, Error> {
        let model = self.all("model").next().and_then(|json| serde_json::from_str(json).ok());
        model.ok_or_else(|| Error::invalid("`model` must name a target; GET /v1/models lists them"))
    }

    /// The body with `model`, a JSON string, in place of the caller's.
    pub fn with_model(&self, model: &str) -> Bytes {
        let (text, model) = (&self.text, model.as_bytes());
        let start = self.json.as_str().as_ptr().addr() - text.as_ptr().addr();
        let Some((_, at)) = self.fields.iter().find(|(key, _)| key == "model") else {
            let (before, rest) = text.split_at(start + 1);
            let comma: &[u8] = if rest.trim_ascii_start().starts_with(b"}") { b"" } else { b"," };
            return [before, br#""model":"#, model, comma, rest].concat().into();
        };
        let at = start + at[0].start..start + at[0].end;
        if text[at.clone()] == *model {
            return text.clone();
        }
        [&text[..at.start], model, &text[at.end..]].concat().into()
    }

    fn locate(json: Payload, text: Bytes) -> Result<Self, Error> {
        let read = |histories| {
            let json = json.as_str();
            serde_json::Deserializer::from_str(json).deserialize_map(Finder { json, histories })
        };
        // `input` may be one string, and it is for the provider to refuse anything else.
        let lists = [&["messages", "input"][..], &["messages"], &["input"], &[]];
        let fields = lists.into_iter().find_map(|histories| read(histories).ok());
        let fields =
            fields.ok_or_else(|| Error::invalid("the request to a model must be a JSON object"))?;
        // A provider might obey the one that was not replaced.
        if fields.iter().filter(|(key, _)| key == "model").count() > 1 {
            return Err(Error::invalid("the request has a duplicate field `model`"));
        }
        Ok(Self { json, text, fields: Arc::new(fields) })
    }
}

/// Whether two payloads are one and the same, so that nothing has edited it on the way.
pub fn is_unedited(sent: &Payload, now: &Payload) -> bool {
    std::ptr::eq(sent.as_str(), now.as_str())
}

/// Where `part`, which is borrowed from `json`, is in it.
pub fn place(json: &str, part: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - json.as_ptr().addr();
    start..start + part.len()
}

struct Finder<'a> {
    json: &'a str,
    /// The keys whose values are lists to be taken apart.
    histories: &'static [&'static str],
}

impl<'a> Visitor<'a> for Finder<'a> {
    type Value = Vec<Field>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        let (mut fields, at) = (Vec::new(), |part: &RawValue| place(self.json, part.get()));
        while let Some(key) = map.next_key::<String>()? {
            let parts = match self.histories.contains(&&*key) {
                true => map.next_value::<Vec<_>>()?.into_iter().map(at).collect(),
                false => vec![at(map.next_value()?)],
            };
            fields.push((key, parts));
        }
        Ok(fields)
    }
}
