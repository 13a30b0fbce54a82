//! Finding the answer in a reply: JSON, plain text or server-sent events.

use std::fmt;

use futures_util::{StreamExt, TryStreamExt};
use http::header::CONTENT_TYPE;
use mime::Mime;
use pillion_bus::Call;
use pillion_edge::agent::{ANSWER_LIMIT, Answer};
use pillion_edge::client::{Response, network_error, read_body};
use pillion_edge::sse;
use pillion_wire::{Error, Payload};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

/// How much of a service's error is quoted.
const QUOTED_CHARS: usize = 500;

pub struct Reader {
    /// Where the whole answer is.
    pub answer: Option<Place>,
    /// Where an event has a piece of it.
    pub delta: Option<Place>,
    /// The name of the events that count.
    pub event: Option<String>,
}

impl Reader {
    pub async fn read(&self, response: Response, call: &Call) -> Result<Value, Error> {
        let kind = response.headers().get(CONTENT_TYPE);
        let kind = kind.and_then(|kind| kind.to_str().ok()?.parse::<Mime>().ok());
        let kind = kind.unwrap_or(mime::TEXT_PLAIN);
        let is_json = kind.subtype() == mime::JSON || kind.suffix() == Some(mime::JSON);
        let mut answer = Answer::new(call);
        if kind.subtype() == mime::EVENT_STREAM {
            self.read_events(response, &mut answer).await?;
        } else if is_json || self.answer.is_some() || self.delta.is_some() {
            let body = Payload::parse(read_body(response, ANSWER_LIMIT).await?);
            let not_json = |_| Error::unavailable(format!("the reply ({kind}) is not JSON"));
            let body = body.and_then(|body| body.decode()).map_err(not_json)?;
            answer.push(&self.whole(&body).ok_or_else(|| self.no_answer(&body))?).await?;
        } else {
            let charset = kind.get_param(mime::CHARSET);
            let chunks = response.bytes_stream().map_err(|error| network_error(&error));
            answer.push_bytes(charset.map(|charset| charset.as_str()), chunks).await?;
        }
        Ok(answer.finish())
    }

    async fn read_events(&self, response: Response, answer: &mut Answer<'_>) -> Result<(), Error> {
        let mut events = sse::read(response, ANSWER_LIMIT);
        let (mut whole, mut wholes, mut last) = (None, 0, Value::Null);
        while let Some(event) = events.next().await.transpose()? {
            let Some(data) = event.data else { continue };
            if data.trim() == "[DONE]" {
                sse::finish(events);
                break;
            }
            let name = event.event.as_deref().unwrap_or("message");
            // A piece such as `42` is text that happens to be JSON.
            let value = serde_json::from_str(&data).ok();
            let value = value.filter(|v: &Value| v.is_object() || v.is_array() || v.is_string());
            let value = value.unwrap_or(Value::String(data));
            if name == "error" || reported(&value).is_some() {
                return Err(failure(reported(&value).unwrap_or(&value)));
            }
            if self.event.as_ref().is_some_and(|wanted| wanted != name) {
                continue;
            }
            let piece = match (&self.delta, &value) {
                (Some(place), _) => place.find(&value).and_then(Value::as_str),
                // Named events with bare text are usually pings and notes of progress.
                (None, Value::String(text)) => (self.answer.is_none()
                    && (name == "message" || self.event.is_some()))
                .then_some(&**text),
                (None, _) => value["delta"].as_str(),
            };
            match piece {
                Some(piece) => answer.push(piece).await?,
                None if value.is_string() => {}
                None => {
                    if let Some(found) = self.whole(&value) {
                        (whole, wholes) = (Some(found), wholes + 1);
                    }
                    last = value;
                }
            }
        }
        match whole {
            _ if !answer.is_empty() => Ok(()),
            Some(_) if wholes > 1 && self.answer.is_none() => Err(Error::unavailable(
                "several events have a `text`; set `delta: text` if they are pieces, \
                 or `answer: text` if the last one is the answer",
            )),
            Some(whole) => answer.push(&whole).await,
            None => Err(self.no_answer(&last)),
        }
    }

    fn whole(&self, body: &Value) -> Option<String> {
        let found = match (&self.answer, body) {
            (Some(place), _) => place.find(body)?,
            (None, Value::String(_)) => body,
            (None, _) => &body["text"],
        };
        match found {
            Value::Null => None,
            Value::String(text) => Some(text.clone()),
            other => Some(other.to_string()),
        }
    }

    fn no_answer(&self, body: &Value) -> Error {
        if let Some(error) = reported(body) {
            return failure(error);
        }
        let place = self.answer.as_ref().or(self.delta.as_ref());
        let place = place.map_or("text".into(), Place::to_string);
        let fields: Vec<_> = body.as_object().into_iter().flat_map(|o| o.keys().take(20)).collect();
        Error::unavailable(format!(
            "the reply has nothing at `{place}`, and its fields are {fields:?}; \
             set `answer`, or `delta` for a stream"
        ))
    }
}

fn reported(body: &Value) -> Option<&Value> {
    body.get("error").filter(|error| !error.is_null() && *error != false && *error != "")
}

fn failure(error: &Value) -> Error {
    let said = error.get("message").unwrap_or(error);
    let said = said.as_str().map_or_else(|| said.to_string(), String::from);
    let said = pillion_journal::secrets::scrub(&said);
    Error::unavailable(format!("the service failed: {said:.QUOTED_CHARS$}"))
}

/// A way into JSON, such as `choices[0].text` or `messages.-1.content`.
#[derive(Deserialize, JsonSchema)]
#[serde(from = "String")]
#[schemars(inline)]
pub struct Place(Vec<String>);

impl From<String> for Place {
    fn from(path: String) -> Self {
        let steps = path.trim().trim_start_matches('$').split(['.', '[', ']']);
        Self(steps.filter(|step| !step.is_empty()).map(String::from).collect())
    }
}

impl Place {
    fn find<'a>(&self, root: &'a Value) -> Option<&'a Value> {
        self.0.iter().try_fold(root, |value, step| match value {
            Value::Array(items) => match step.parse::<isize>().ok()? {
                at @ 0.. => items.get(at.unsigned_abs()),
                at => items.get(items.len().checked_add_signed(at)?),
            },
            _ => value.get(step),
        })
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("."))
    }
}
