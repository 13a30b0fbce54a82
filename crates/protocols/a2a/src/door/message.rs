//! Checks a caller's message, and finds the text in it.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use pillion_edge::rpc::Fault;
use pillion_wire::Uuid;

use crate::dialect::Dialect;
use crate::faults::{CONTENT_TYPE, invalid};
use crate::types::{Content, Message, Part, Role, given};

/// Every frame of a reply repeats the ids, so they are kept short.
const ID_LIMIT: usize = 256;

/// Gives the `text` for the agent. A file that is neither text nor of a type among `files` is
/// refused, since the agent would answer as if it had not been sent.
pub fn check(message: &mut Message, dialect: Dialect, files: &[String]) -> Result<String, Fault> {
    message.context_id = given(message.context_id.take());
    message.task_id = given(message.task_id.take());
    let ids = message.context_id.iter().chain(&message.task_id).chain([&message.message_id]);
    if ids.into_iter().any(|id| id.len() > ID_LIMIT || id.contains(char::is_control)) {
        return Err(invalid(format!("an id has at most {ID_LIMIT} bytes, on one line")));
    }
    if dialect == Dialect::Contract {
        if message.message_id.is_empty() {
            message.message_id = Uuid::now_v7().to_string().into();
        }
        message.parts.retain(|part| !part.is_blank());
        let lines: Vec<_> = message.parts.iter().filter_map(Part::as_text).collect();
        if lines.iter().all(|line| line.trim().is_empty()) {
            return Err(invalid("the message needs a part with text"));
        }
        return Ok(lines.join("\n"));
    }
    if message.message_id.is_empty() {
        return Err(invalid("the message needs a `messageId`"));
    }
    if message.role != Some(Role::User) {
        return Err(invalid("the message needs the `role` of a user"));
    }
    if message.parts.is_empty() || message.parts.iter().any(Part::is_blank) {
        return Err(invalid("the message needs `parts`, each with text, a file or data"));
    }
    let lines = message.parts.iter().filter_map(|part| line(part, files).transpose());
    Ok(lines.collect::<Result<Vec<_>, _>>()?.join("\n"))
}

fn line<'a>(part: &'a Part, files: &[String]) -> Result<Option<Cow<'a, str>>, Fault> {
    let raw = match &part.content {
        Content::Text(text) => return Ok(Some(text.into())),
        Content::Data(data) => return Ok(Some(data.to_string().into())),
        Content::Raw(raw) => Some(raw),
        Content::Url(_) => None,
    };
    let kind = part.media_type.as_deref().unwrap_or("application/octet-stream");
    let kind = kind.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
    if let Some(raw) = raw {
        // Protocol buffers allow either alphabet, with or without padding.
        let raw = raw.trim_end_matches('=').replace('-', "+").replace('_', "/");
        let bytes = BASE64_STANDARD_NO_PAD.decode(raw);
        let bytes = bytes.map_err(|error| invalid(format!("a file is not base64: {error}")))?;
        if (kind.starts_with("text/") || kind == "application/json")
            && let Ok(text) = String::from_utf8(bytes)
        {
            return Ok(Some(text.trim_start_matches('\u{feff}').to_owned().into()));
        }
    }
    let fits = |accepted: &String| match accepted.to_ascii_lowercase().strip_suffix('*') {
        Some(start) => start == "*/" || kind.starts_with(start),
        None => accepted.eq_ignore_ascii_case(&kind),
    };
    if files.iter().any(fits) {
        return Ok(None);
    }
    let how = if raw.is_some() { "a file" } else { "a link to a file" };
    Err(Fault::new(CONTENT_TYPE, format!("this agent cannot read {how} of type {kind:.100}")))
}
