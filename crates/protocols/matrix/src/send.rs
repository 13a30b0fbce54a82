//! Events on the bus that ask for a message to be sent.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use pillion_bus::{Bus, Call, Registration, Topic};
use pillion_wire::{Code, Envelope, Error, Name};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::client::{Client, is_refusal};
use crate::config::Sessions;
use crate::digest;
use crate::message::HTML;

/// How long after its event arrived a send is still tried again.
const PATIENCE: Duration = Duration::from_secs(300);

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

        let mut content =
            json!({"msgtype": settings.msgtype(replied.is_some()), "body": message.text});
        if let Some(html) = first([message.html.as_deref()]) {
            content["format"] = HTML.into();
            content["formatted_body"] = html.into();
        }
        if let Some(id) = replied {
            content["m.relates_to"] = json!({"m.in_reply_to": {"event_id": id}});
        }
        // A publisher may reuse an envelope's id for other words, and that is no retry.
        let cause = ["send", &event.event_id, &content.to_string()];
        let arrived = Instant::now();
        let again = |error: &Error| {
            !is_refusal(error) && error.code != Code::AuthFailure && arrived.elapsed() < PATIENCE
        };
        let _turn = turn.lock().await;
        client.persist(again, || client.send(room, &cause, &content)).await
    }
}

fn first<const N: usize>(choices: [Option<&str>; N]) -> Option<&str> {
    choices.into_iter().flatten().find(|choice| !choice.is_empty())
}
