//! Joins the frames of a reply. Text is joined before it is redacted, so a secret that arrives in
//! several deltas is still found.

use std::borrow::Cow;
use std::fmt::Write;

use pillion_wire::Envelope;
use serde_json::value::RawValue;

use crate::json::{Fields, Json};
use crate::redact;

/// A longer stream is stored in pieces of about this size, so that one without end needs no more.
const PIECE: usize = 4 << 20;

/// How far to look on each side of a cut for a secret that it would split.
const MARGIN: usize = 8 << 10;

#[derive(Default)]
pub(super) struct Frames {
    /// The inside of a JSON string. Escapes stay as they came: a pair may span two deltas.
    text: String,
    /// The items of a JSON array, each with a comma before it.
    others: String,
    /// A place in `text`, between two deltas, where a piece could end.
    cut: Option<usize>,
}

impl Frames {
    /// Adds a frame, and gives back a piece if there is enough to store.
    pub fn push(&mut self, frame: &Envelope) -> Option<Self> {
        let payload = frame.payload.as_str();
        if let Some(text) = delta(payload) {
            self.text.push_str(text);
        } else if !payload.is_empty() {
            let kind = serde_json::Value::from(frame.event_type.as_str());
            let _ = write!(self.others, r#",{{"type":{kind},"payload":{payload}}}"#);
        }
        if self.others.len() >= PIECE {
            return Some(Self { others: std::mem::take(&mut self.others), ..Self::default() });
        }
        if self.text.len() < PIECE {
            return None;
        }
        let cut = *self.cut.get_or_insert(self.text.len());
        if self.text.len() < cut + MARGIN {
            return None;
        }
        self.cut = None;
        let [from, to] = [cut - MARGIN, cut + MARGIN].map(|at| self.text.floor_char_boundary(at));
        if cut < 4 * PIECE && matches!(redact::text(&self.text[from..to]), Cow::Owned(_)) {
            return None;
        }
        let rest = self.text.split_off(cut);
        Some(Self { text: std::mem::replace(&mut self.text, rest), ..Self::default() })
    }

    pub fn size(&self) -> usize {
        self.text.capacity() + self.others.capacity()
    }

    /// The joined text and the array of other frames, redacted.
    pub fn finish(self) -> [Option<Json>; 2] {
        let text = (!self.text.is_empty()).then(|| format!("\"{}\"", self.text));
        let others = self.others.strip_prefix(',').map(|items| format!("[{items}]"));
        [text, others].map(|json| json.as_deref().map(redact::to_store))
    }
}

/// The inside of the string in `{"delta": "…"}`, or of a payload that is only a string.
fn delta(payload: &str) -> Option<&str> {
    let usual = payload.strip_prefix(r#"{"delta":""#).and_then(|rest| rest.strip_suffix("\"}"));
    if let Some(text) = usual.filter(|text| !text.contains('"')) {
        return Some(text);
    }
    let value: &RawValue = serde_json::from_str(payload).ok()?;
    let fields = Fields::of(Some(value));
    let text = fields.get("delta").filter(|_| fields.len() == 1).unwrap_or(value);
    text.get().strip_prefix('"')?.strip_suffix('"')
}
