use std::fmt;

use bytes::Bytes;
use bytestring::ByteString;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::{Code, Error};

/// One JSON value, kept as the bytes it came in, or nothing (the default). Cloning copies nothing.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Payload(ByteString);

impl Payload {
    /// How deep outside input may nest. JSON parsers commonly stop at 128, and a payload has to
    /// stay readable inside an envelope or a recorded event.
    pub const MAX_DEPTH: usize = 100;

    /// Checks outside input. Blank input is the empty payload, and a byte order mark is dropped.
    pub fn parse(json: impl Into<Bytes>) -> Result<Self, Error> {
        let whole = ByteString::try_from(json.into())
            .map_err(|error| Error::invalid(format!("the payload is not UTF-8: {error}")))?;
        let json = whole.trim_start_matches('\u{feff}').trim_ascii();
        if json.is_empty() {
            return Ok(Self::default());
        }
        serde_json::from_str::<IgnoredAny>(json)
            .map_err(|error| Error::invalid(format!("the payload is not JSON: {error}")))?;
        Self::within_depth(whole.slice_ref(json))
    }

    /// Shares the bytes of `part`, a value that was borrowed from this payload by [`Self::decode`].
    ///
    /// # Panics
    /// If `part` was borrowed from anything else.
    #[doc(hidden)]
    pub fn slice(&self, part: &RawValue) -> Self {
        Self(self.0.slice_ref(part.get()))
    }

    /// Serialises a value.
    pub fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Self, Error> {
        match serde_json::to_string(value) {
            Ok(json) => Ok(Self(json.into())),
            Err(error) => Err(Error::new(Code::CodecFailure, format!("cannot encode: {error}"))),
        }
    }

    /// Deserialises the value. The empty payload reads as `null`.
    pub fn decode<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Error> {
        serde_json::from_str(self.json())
            .map_err(|error| Error::invalid(format!("unexpected payload: {error}")))
    }

    /// The JSON text, which is `""` for the empty payload.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The JSON text as shared bytes.
    pub fn into_bytes(self) -> Bytes {
        self.0.into_bytes()
    }

    /// The size in bytes.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there is no value at all.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes text that is known to be one JSON value.
    pub(crate) fn within_depth(json: ByteString) -> Result<Self, Error> {
        if too_deep(json.as_bytes()) {
            let limit = Self::MAX_DEPTH;
            return Err(Error::invalid(format!("the payload nests deeper than {limit} levels")));
        }
        Ok(Self(json))
    }

    fn json(&self) -> &str {
        if self.is_empty() { "null" } else { self.as_str() }
    }
}

fn too_deep(json: &[u8]) -> bool {
    // Most payloads have too few brackets to matter, and counting them is far cheaper than a walk.
    if memchr::memchr2_iter(b'[', b'{', json).nth(Payload::MAX_DEPTH).is_none() {
        return false;
    }
    // Strings between so many brackets are mostly short, and a vectorised search costs more on those.
    let (mut bytes, mut depth) = (json.iter(), 0);
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => {
                while bytes.find(|byte| matches!(byte, b'"' | b'\\')) == Some(&b'\\') {
                    bytes.next();
                }
            }
            b'[' | b'{' if depth == Payload::MAX_DEPTH => return true,
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth -= 1,
            _ => {}
        }
    }
    false
}

impl From<Value> for Payload {
    fn from(value: Value) -> Self {
        Self::encode(&value).expect("a JSON value serialises")
    }
}

impl From<Box<RawValue>> for Payload {
    fn from(value: Box<RawValue>) -> Self {
        Self(Box::<str>::from(value).into())
    }
}

impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Payload({})", self.as_str())
    }
}

impl Serialize for Payload {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let raw: &RawValue = serde_json::from_str(self.json()).map_err(ser::Error::custom)?;
        raw.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Payload {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Self(json) = Box::<RawValue>::deserialize(deserializer)?.into();
        Self::within_depth(json).map_err(|error| de::Error::custom(error.message))
    }
}
