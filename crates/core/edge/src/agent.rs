//! The shape of an agent's calls: `{"text"}` in, `{"delta"}` frames and a final `{"text"}` out.

use encoding_rs::{Encoding, UTF_8};
use futures_util::{Stream, StreamExt};
use pillion_bus::{Call, Target};
use pillion_wire::{Error, Name, Payload};
use serde::Deserialize;
use serde_json::{Value, json};

/// The most bytes in an agent's answer.
pub const ANSWER_LIMIT: usize = 16 << 20;

/// An agent target that takes a `text`.
pub fn target(name: &Name, description: &str) -> Result<Target, Error> {
    Ok(Target::agent(name.text().clone())?.description(description).input_schema(schema()))
}

/// The JSON Schema of an agent's payload.
pub fn schema() -> Value {
    let text =
        json!({"type": "string", "description": "The task, with all that is needed for it."});
    json!({"type": "object", "properties": {"text": text}, "required": ["text"]})
}

/// The `text` of a request or of a final frame. A bare string is taken as it.
pub fn text(payload: &Payload) -> Result<String, Error> {
    #[derive(Deserialize)]
    struct Said {
        text: String,
    }
    let text = match payload.as_str().as_bytes().first() {
        Some(b'{') => payload.decode().map(|said: Said| said.text),
        _ => payload.decode(),
    };
    text.map_err(|_| Error::invalid(r#"an agent takes {"text": "..."}"#))
}

/// An answer on its way to the caller. Its deltas add up to its final text.
pub struct Answer<'a> {
    call: &'a Call,
    text: String,
}

impl<'a> Answer<'a> {
    /// Starts to answer `call`.
    pub fn new(call: &'a Call) -> Self {
        Self { call, text: String::new() }
    }

    /// Sends a piece. It fails if the answer would grow beyond [`ANSWER_LIMIT`].
    pub async fn push(&mut self, piece: &str) -> Result<(), Error> {
        if self.text.len() + piece.len() > ANSWER_LIMIT {
            return Err(Error::unavailable(format!("the answer is over {ANSWER_LIMIT} bytes")));
        }
        self.text += piece;
        if piece.is_empty() { Ok(()) } else { self.call.delta(json!({"delta": piece})).await }
    }

    /// Sends text as its bytes arrive, however they are split. It is UTF-8 unless `charset` or a
    /// byte order mark says otherwise. Line breaks at its very end are left out.
    pub async fn push_bytes<B: AsRef<[u8]>>(
        &mut self,
        charset: Option<&str>,
        chunks: impl Stream<Item = Result<B, Error>>,
    ) -> Result<(), Error> {
        let encoding = charset.and_then(|label| Encoding::for_label(label.as_bytes()));
        let mut decoder = encoding.unwrap_or(UTF_8).new_decoder();
        let mut chunks = std::pin::pin!(chunks);
        let mut held = String::new();
        loop {
            let chunk = chunks.next().await.transpose()?;
            let bytes = chunk.as_ref().map_or(&[][..], B::as_ref);
            held.reserve(decoder.max_utf8_buffer_length(bytes.len()).unwrap_or_default());
            let _ = decoder.decode_to_string(bytes, &mut held, chunk.is_none());
            let ready = match held.trim_end_matches(['\r', '\n']).len() {
                ready if held.len() - ready > HELD_BREAKS => held.len() - HELD_BREAKS,
                ready => ready,
            };
            self.push(&held[..ready]).await?;
            held.drain(..ready);
            if chunk.is_none() {
                return Ok(());
            }
        }
    }

    /// Whether nothing has been said yet.
    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    /// The payload of the final frame.
    pub fn finish(self) -> Value {
        Value::from_iter([("text", self.text)])
    }
}

/// How many line breaks are held back in case they end the text.
const HELD_BREAKS: usize = 256;
