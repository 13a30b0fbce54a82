//! The `model` field of a request, found once and replaced without touching another byte.

use std::ops::Range;

use bytes::Bytes;
use pillion_wire::{Error, Payload};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// The one key of the payload that stands in for a body which could not be read.
pub const UNREAD: &str = "pillion.unread";

/// A request body. A door leaves it among a call's extensions, which saves the bridge a parse.
#[derive(Clone)]
pub struct RequestBody {
    pub json: Payload,
    /// The JSON with the white space that came around it.
    text: Bytes,
    /// The value of `model`, within `text`.
    model: Option<Range<usize>>,
}

impl RequestBody {
    pub fn parse(text: Bytes) -> Result<Self, Error> {
        let text = if text.starts_with(b"\xef\xbb\xbf") { text.slice(3..) } else { text };
        Self::locate(Payload::parse(text.clone())?, text)
    }

    pub fn new(json: Payload) -> Result<Self, Error> {
        Self::locate(json.clone(), json.into_bytes())
    }

    /// The target that the body names.
    pub fn model(&self) -> Result<String, Error> {
        let model = self.model.clone().and_then(|at| serde_json::from_slice(&self.text[at]).ok());
        model.ok_or_else(|| Error::invalid("`model` must name a target; GET /v1/models lists them"))
    }

    /// The body with `model`, a JSON string, in place of the caller's.
    pub fn with_model(&self, model: &str) -> Bytes {
        let (text, model) = (&self.text, model.as_bytes());
        let Some(at) = self.model.clone() else {
            let opened = text.len() - text.trim_ascii_start().len() + 1;
            let (before, rest) = text.split_at(opened);
            let comma: &[u8] = if rest.trim_ascii_start().starts_with(b"}") { b"" } else { b"," };
            return [before, br#""model":"#, model, comma, rest].concat().into();
        };
        if text[at.clone()] == *model {
            return text.clone();
        }
        [&text[..at.start], model, &text[at.end..]].concat().into()
    }

    fn locate(json: Payload, text: Bytes) -> Result<Self, Error> {
        /// A second `model` is an error here. A provider might obey the one that was not replaced.
        #[derive(Deserialize)]
        struct Fields<'a> {
            #[serde(borrow, default, deserialize_with = "even_null")]
            model: Option<&'a RawValue>,
        }

        if !json.as_str().starts_with('{') {
            return Err(Error::invalid("the request to a model must be a JSON object"));
        }
        let model = json.decode::<Fields>()?.model.map(|model| {
            let start = model.get().as_ptr().addr() - text.as_ptr().addr();
            start..start + model.get().len()
        });
        Ok(Self { json, text, model })
    }
}

/// Whether two payloads are one and the same, so that nothing has edited it on the way.
pub fn is_unedited(sent: &Payload, now: &Payload) -> bool {
    std::ptr::eq(sent.as_str(), now.as_str())
}

fn even_null<'de, D: Deserializer<'de>>(from: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(from).map(Some)
}
