//! The part of OTLP's trace messages that Pillion uses, in both encodings. Other fields are skipped.

use std::fmt::Display;

use data_encoding::BASE64;
use pillion_journal::derive::string;
use prost::{Message, Oneof};
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Protobuf,
    Json,
}

impl Encoding {
    pub fn media_type(self) -> &'static str {
        match self {
            Self::Protobuf => "application/x-protobuf",
            Self::Json => "application/json",
        }
    }

    pub fn encode(self, message: &(impl Message + Serialize)) -> Vec<u8> {
        match self {
            Self::Protobuf => message.encode_to_vec(),
            Self::Json => serde_json::to_vec(message).expect("every key is a string"),
        }
    }

    pub fn decode<M: Message + Default + DeserializeOwned>(self, body: &[u8]) -> Result<M, String> {
        match self {
            Self::Protobuf => M::decode(body).map_err(|error| error.to_string()),
            Self::Json => {
                serde_json::from_slice(body.strip_prefix(b"\xef\xbb\xbf").unwrap_or(body))
                    .map_err(|error| error.to_string())
            }
        }
    }
}

/// Each field has its protobuf form, and the module that reads and writes it in JSON.
macro_rules! messages {
    ($($name:ident { $($field:ident: $type:ty = ($($form:tt)*) $json:literal,)* })*) => {$(
        #[derive(Clone, PartialEq, Message, Serialize, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $name {$(
            #[prost($($form)*)]
            #[serde(with = $json, skip_serializing_if = "is_default")]
            pub $field: $type,
        )*}
    )*};
}

messages! {
    ExportRequest {
        resource_spans: Vec<ResourceSpans> = (message, repeated, tag = "1") "nullable",
    }
    ResourceSpans {
        resource: Option<Resource> = (message, optional, tag = "1") "nullable",
        scope_spans: Vec<ScopeSpans> = (message, repeated, tag = "2") "nullable",
    }
    Resource {
        attributes: Vec<KeyValue> = (message, repeated, tag = "1") "nullable",
    }
    ScopeSpans {
        scope: Option<Scope> = (message, optional, tag = "1") "nullable",
        spans: Vec<Span> = (message, repeated, tag = "2") "nullable",
    }
    Scope {
        name: String = (string, tag = "1") "nullable",
        version: String = (string, tag = "2") "nullable",
    }
    Span {
        trace_id: Vec<u8> = (bytes = "vec", tag = "1") "hex",
        span_id: Vec<u8> = (bytes = "vec", tag = "2") "hex",
        parent_span_id: Vec<u8> = (bytes = "vec", tag = "4") "hex",
        name: String = (string, tag = "5") "nullable",
        kind: i32 = (int32, tag = "6") "variant",
        start_time_unix_nano: u64 = (fixed64, tag = "7") "number",
        end_time_unix_nano: u64 = (fixed64, tag = "8") "number",
        attributes: Vec<KeyValue> = (message, repeated, tag = "9") "nullable",
        events: Vec<SpanEvent> = (message, repeated, tag = "11") "nullable",
        status: Option<Status> = (message, optional, tag = "15") "nullable",
    }
    SpanEvent {
        name: String = (string, tag = "2") "nullable",
        attributes: Vec<KeyValue> = (message, repeated, tag = "3") "nullable",
    }
    Status {
        message: String = (string, tag = "2") "nullable",
        code: i32 = (int32, tag = "3") "variant",
    }
    KeyValue {
        key: String = (string, tag = "1") "nullable",
        value: Option<AnyValue> = (message, optional, tag = "2") "nullable",
    }
    ArrayValue {
        values: Vec<AnyValue> = (message, repeated, tag = "1") "nullable",
    }
    KeyValueList {
        values: Vec<KeyValue> = (message, repeated, tag = "1") "nullable",
    }
    ExportResponse {
        partial_success: Option<PartialSuccess> = (message, optional, tag = "1") "nullable",
    }
    PartialSuccess {
        rejected_spans: u64 = (uint64, tag = "1") "number",
        error_message: String = (string, tag = "2") "nullable",
    }
    // A `google.rpc.Status`.
    Refusal {
        message: String = (string, tag = "2") "nullable",
    }
}

#[derive(Clone, PartialEq, Message, Serialize)]
pub struct AnyValue {
    #[prost(oneof = "Any", tags = "1, 2, 3, 4, 5, 6, 7")]
    #[serde(flatten)]
    pub value: Option<Any>,
}

/// Pillion writes only texts, whole numbers and arrays.
#[derive(Clone, PartialEq, Oneof, Serialize)]
pub enum Any {
    /// An SDK that cuts a long value may leave half a character, which must not spoil the request.
    #[prost(bytes = "vec", tag = "1")]
    #[serde(rename = "stringValue", serialize_with = "text")]
    Text(Vec<u8>),
    #[prost(bool, tag = "2")]
    Bool(bool),
    #[prost(int64, tag = "3")]
    #[serde(rename = "intValue", serialize_with = "number::serialize")]
    Int(i64),
    #[prost(double, tag = "4")]
    Double(f64),
    #[prost(message, tag = "5")]
    #[serde(rename = "arrayValue")]
    Array(ArrayValue),
    #[prost(message, tag = "6")]
    Object(KeyValueList),
    #[prost(bytes = "vec", tag = "7")]
    Bytes(Vec<u8>),
}

impl<'de> Deserialize<'de> for AnyValue {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Written<'a> {
            #[serde(borrow)]
            string_value: Option<&'a RawValue>,
            bytes_value: Option<&'a RawValue>,
            int_value: Option<&'a RawValue>,
            double_value: Option<&'a RawValue>,
            bool_value: Option<bool>,
            array_value: Option<ArrayValue>,
            kvlist_value: Option<KeyValueList>,
        }
        let written = Written::deserialize(from)?;
        let number = |digits: &str| {
            digits.parse().map(Any::Int).or_else(|_| digits.parse().map(Any::Double)).ok()
        };
        let value = (written
            .string_value
            .or(written.bytes_value)
            .and_then(|text| string(text.get())))
        .map(|text| Any::Text(text.into_owned().into()))
        .or_else(|| number(written.int_value.or(written.double_value)?.get().trim_matches('"')))
        .or(written.bool_value.map(Any::Bool))
        .or(written.array_value.map(Any::Array))
        .or(written.kvlist_value.map(Any::Object));
        Ok(Self { value })
    }
}

impl Status {
    pub const ERROR: i32 = 2;
}

impl KeyValue {
    pub fn new(key: &str, value: Any) -> Self {
        Self { key: key.into(), value: Some(AnyValue { value: Some(value) }) }
    }
}

/// Attributes as plain JSON.
pub fn object(attributes: Vec<KeyValue>) -> Map<String, Value> {
    attributes.into_iter().map(|pair| (pair.key, plain(pair.value.unwrap_or_default()))).collect()
}

fn plain(any: AnyValue) -> Value {
    match any.value {
        None => Value::Null,
        Some(Any::Text(text)) => String::from_utf8(text)
            .unwrap_or_else(|cut| String::from_utf8_lossy(cut.as_bytes()).into())
            .into(),
        Some(Any::Bool(flag)) => flag.into(),
        Some(Any::Int(number)) => number.into(),
        Some(Any::Double(number)) => number.into(),
        Some(Any::Array(array)) => array.values.into_iter().map(plain).collect(),
        Some(Any::Object(list)) => object(list.values).into(),
        Some(Any::Bytes(bytes)) => BASE64.encode(&bytes).into(),
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn text<S: Serializer>(text: &[u8], to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(&String::from_utf8_lossy(text))
}

mod nullable {
    use super::*;

    pub fn serialize<S: Serializer>(value: &impl Serialize, to: S) -> Result<S::Ok, S::Error> {
        value.serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
        from: D,
    ) -> Result<T, D::Error> {
        Option::deserialize(from).map(Option::unwrap_or_default)
    }
}

/// OTLP asks for an enum's number, but protobuf's own JSON writers give its name. Only an error's
/// is of any consequence here.
mod variant {
    pub use super::nullable::serialize;
    use super::*;

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<i32, D::Error> {
        Ok(match <&RawValue>::deserialize(from)?.get() {
            r#""STATUS_CODE_ERROR""# => Status::ERROR,
            number => number.parse().unwrap_or(0),
        })
    }
}

/// A 64-bit number is written as a string, and may be read from either, with an exponent too.
mod number {
    use super::*;

    pub fn serialize<S: Serializer>(number: &impl Display, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(number)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<u64, D::Error> {
        let given: Option<&RawValue> = Option::deserialize(from)?;
        let digits = given.map_or("0", |given| given.get().trim_matches('"'));
        let number = digits.parse().or_else(|_| digits.parse().map(|rough: f64| rough as u64));
        number.map_err(|_| D::Error::custom("expected a 64-bit number"))
    }
}

/// Ids are hex in OTLP, where protobuf's own JSON has base64.
mod hex {
    use data_encoding::HEXLOWER_PERMISSIVE as HEX;

    use super::*;

    pub fn serialize<S: Serializer>(id: &[u8], to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&HEX.encode(id))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
        let text: String = nullable::deserialize(from)?;
        HEX.decode(text.as_bytes()).map_err(|_| D::Error::custom("trace and span ids must be hex"))
    }
}
