//! Events on the bus that ask for a message to be sent.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use pillion_bus::{Bus, Call, Registration, Topic};
use pillion_wire::{Code, Envelope, Error, Name};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Mutex;

use crate::client::{Client, cause, is_refusal};
use crate::config::Sessions;
use crate::digest;
use crate::message::{HTML, split};

/// How long the server may answer a send with 500. It may be this very message that it fails on.
const PATIENCE: Duration = Duration::from_secs(300);

/// The most bytes of content that go as one event. The server adds its own fields, up to 65,536.
const WHOLE: usize = 62_000;

/// How many sends may wait for their rooms.
const WAITING: usize = 4096;

pub async fn subscribe(bus: &Bus, client: Arc<Client>) -> Result<Registration, Error> {
    let settings = client.settings.clone();
    // Replicas share the events. Bridges that differ in any way each get them all.
    let mut identity = vec![&*settings.name, &settings.user];
    identity.extend(settings.rooms.iter().map(String::as_str));
    let group = Name::new(format!("matrix.{}", digest(&identity)))?;
    let topic = Topic::new(settings.outbound.text().clone())?;
    let turns = settings.rooms.iter().map(|room| (room.clone(), Mutex::new(()))).collect();
    let sender = Arc::new(Sender { client, turns });
    let handler = move |call: Call| {
        let sender = sender.clone();
        async move { sender.send(call.request()).await }
    };
    bus.subscribe(topic.queue_group(group).concurrency(WAITING), handler).await
}

struct Sender {
    client: Arc<Client>,
    /// The lock is fair, so a room's messages keep their order while other rooms go on.
    turns: HashMap<String, Mutex<()>>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with `text`")]
struct Outbound {
    text: String,
    html: Option<String>,
    room_id: Option<String>,
    reply_to_event_id: Option<String>,
}

impl Sender {
    async fn send(&self, event: &Envelope) -> Result<(), Error> {
        let (client, settings) = (&self.client, &self.client.settings);
        let message: Outbound = event.payload.decode()?;
        if message.text.is_empty() {
            return Err(Error::invalid("`text` is empty"));
        }
        let session = event.session_id.as_deref().map(|session| match settings.sessions {
            Sessions::Room => session,
            Sessions::RoomSender => session.rsplit_once(":@").map_or(session, |(room, _)| room),
        });
        let Some(room) =
            first([message.room_id.as_deref(), event.metadata.text("matrix.room_id"), session])
        else {
            return Err(Error::invalid("give a `room_id`, or the session of a room"));
        };
        let Some(turn) = self.turns.get(room) else {
            let name = &settings.name;
            return Err(Error::invalid(format!("{room:?} is not in the `room_ids` of {name}")));
        };
        let replied = event.metadata.text("matrix.reply_to_event_id");
        let replied = first([message.reply_to_event_id.as_deref(), replied]);

        let plain = |text: &str| {
            let mut content = json!({"msgtype": settings.msgtype(replied.is_some()), "body": text});
            if let Some(id) = replied {
                content["m.relates_to"] = json!({"m.in_reply_to": {"event_id": id}});
            }
            content
        };
        let mut whole = plain(&message.text);
        if let Some(html) = first([message.html.as_deref()]) {
            (whole["format"], whole["formatted_body"]) = (HTML.into(), html.into());
        }
        let parts = match whole.to_string().len() {
            ..=WHOLE => vec![whole],
            _ => split(&message.text).into_iter().map(plain).collect(),
        };
        let (_turn, mut patience) = (turn.lock().await, Patience::default());
        for (at, content) in parts.iter().enumerate() {
            // A publisher may reuse an envelope's id for other words, and that is no retry.
            let cause = ["send", &event.event_id, &at.to_string(), &content.to_string()];
            let again = |error: &Error| patience.bears(error, Instant::now());
            client.persist(again, || client.send(room, &cause, content)).await?;
        }
        Ok(())
    }
}

/// Counts only the time from one status 500 to the next, so that an outage uses none of it up.
#[derive(Default)]
struct Patience {
    spent: Duration,
    last_500: Option<Instant>,
}

impl Patience {
    /// Whether to try again after `error`.
    fn bears(&mut self, error: &Error, now: Instant) -> bool {
        let last = self.last_500.take();
        if cause(error, "status") != Some(500) {
            return !is_refusal(error) && error.code != Code::AuthFailure;
        }
        self.spent += now - last.unwrap_or(now);
        self.last_500 = Some(now);
        self.spent < PATIENCE
    }
}

fn first<const N: usize>(choices: [Option<&str>; N]) -> Option<&str> {
    choices.into_iter().flatten().find(|choice| !choice.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_five_minutes_of_status_500_end_a_send() {
        let (began, mut patience) = (Instant::now(), Patience::default());
        let mut bears = |status: u16, minute: u64| {
            let error = Error::transport("").with_cause("status", status);
            patience.bears(&error, began + Duration::from_secs(60 * minute))
        };
        // A server often says 500 as it goes down, and again as it comes up.
        assert!(bears(500, 0) && bears(500, 2) && bears(502, 3) && bears(502, 60));
        assert!(bears(500, 61) && bears(500, 63));
        assert!(!bears(500, 64));
    }
}
