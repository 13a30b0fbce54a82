//! Counts what a request would decode to, before it is decoded. Two bytes can stand for a whole
//! span, so the size of the body says little.

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

use crate::otlp::Encoding;

/// The most spans, events, attributes and list values in one request.
pub const MAX_PARTS: usize = 1_000_000;

/// How many members of JSON objects are allowed for each part.
const MEMBERS: usize = 4;

/// Deeper than the decoders go.
const MAX_DEPTH: usize = 128;

/// Whether `body` has too many parts. What is wrong with it otherwise is for the decoder to say.
pub fn is_too_large(encoding: Encoding, body: &[u8]) -> bool {
    // Each part takes two bytes at least.
    if body.len() <= 2 * MAX_PARTS {
        return false;
    }
    match encoding {
        Encoding::Json => json_is_too_large(body),
        Encoding::Protobuf => {
            let mut parts = 0;
            count(body, Shape::Request, 0, &mut parts);
            parts > MAX_PARTS
        }
    }
}

#[derive(Clone, Copy)]
enum Shape {
    Request,
    ResourceSpans,
    ScopeSpans,
    Span,
    Event,
    /// A resource, or a list of keys and values.
    Attributes,
    KeyValue,
    Value,
    Array,
}

impl Shape {
    /// The message in the field `tag`, if it is decoded and may hold parts, and whether it is one.
    fn field(self, tag: u32) -> Option<(Self, bool)> {
        use Shape::*;
        Some(match (self, tag) {
            (Request, 1) => (ResourceSpans, true),
            (ResourceSpans, 1) | (Value, 6) => (Attributes, false),
            (ResourceSpans, 2) => (ScopeSpans, true),
            (ScopeSpans, 2) => (Span, true),
            (Span, 9) | (Event, 3) | (Attributes, 1) => (KeyValue, true),
            (Span, 11) => (Event, true),
            (KeyValue, 2) => (Value, false),
            (Value, 5) => (Array, false),
            (Array, 1) => (Value, true),
            _ => return None,
        })
    }
}

/// Stops where the decoder would fail, or when it has seen enough.
fn count(mut message: &[u8], shape: Shape, depth: usize, parts: &mut usize) -> Option<()> {
    while !message.is_empty() {
        let (tag, kind) = decode_key(&mut message).ok()?;
        let Some((inner, is_part)) = shape.field(tag).filter(|_| kind == WireType::LengthDelimited)
        else {
            skip_field(kind, tag, &mut message, DecodeContext::default()).ok()?;
            continue;
        };
        *parts += usize::from(is_part);
        if *parts > MAX_PARTS || depth > MAX_DEPTH {
            return None;
        }
        let length = usize::try_from(decode_varint(&mut message).ok()?).ok()?;
        // A field that is cut short is still decoded as far as it goes.
        let (field, rest) = message.split_at(length.min(message.len()));
        count(field, inner, depth + 1, parts)?;
        message = rest;
    }
    Some(())
}

fn json_is_too_large(body: &[u8]) -> bool {
    let (mut open, mut parts, mut members) = (Vec::new(), 0, 0);
    let mut bytes = body.iter();
    while let Some(&byte) = bytes.next() {
        match byte {
            b'"' => {
                while bytes.find(|byte| matches!(byte, b'"' | b'\\')) == Some(&b'\\') {
                    bytes.next();
                }
            }
            b'[' | b'{' => open.push(byte),
            b']' | b'}' => drop(open.pop()),
            b':' => members += 1,
            _ => {}
        }
        parts += usize::from(matches!(byte, b'[' | b',') && open.last() == Some(&b'['));
        if parts > MAX_PARTS || members > MEMBERS * MAX_PARTS {
            return true;
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    fn field(tag: u8, content: &[u8]) -> Vec<u8> {
        let mut field = vec![tag << 3 | 2];
        prost::encoding::encode_varint(content.len() as u64, &mut field);
        [field, content.to_vec()].concat()
    }

    #[test]
    fn a_flood_of_empty_spans_is_too_large_and_a_long_text_is_not() {
        let request = |spans: &[u8]| field(1, &field(2, spans));
        let flood = field(2, b"").repeat(MAX_PARTS + 1);
        assert!(is_too_large(Encoding::Protobuf, &request(&flood)));
        assert!(!is_too_large(Encoding::Protobuf, &request(&field(2, &field(5, &flood)))));

        let spans = "{},".repeat(MAX_PARTS);
        let json = |spans: &str| {
            format!(r#"{{"resourceSpans":[{{"scopeSpans":[{{"spans":[{spans}]}}]}}]}}"#)
        };
        assert!(is_too_large(Encoding::Json, json(&format!("{spans}{{}}")).as_bytes()));
        assert!(!is_too_large(
            Encoding::Json,
            json(&format!(r#"{{"name":"\"[{spans}"}}"#)).as_bytes()
        ));
    }
}
