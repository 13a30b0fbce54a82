//! A homeserver in memory. A token is a place in its one list of events.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, put};
use axum::{Json, Router};
use parking_lot::Mutex;
use serde_json::{Value, json};

pub const BOT: &str = "@bot:test";

/// How many events a timeline or a page has.
const PAGE: usize = 3;

#[derive(Clone)]
pub struct Homeserver {
    pub url: String,
    pub state: Arc<Mutex<Rooms>>,
}

#[derive(Default)]
pub struct Rooms {
    events: Vec<Value>,
    /// The transaction id of every attempt to send.
    pub attempts: Vec<String>,
    pub transactions: Vec<String>,
    /// What the next syncs and sends fail with.
    pub sync_faults: VecDeque<(u16, Value)>,
    pub send_faults: VecDeque<(u16, Value)>,
    /// The room whose pages all fail.
    pub broken: Option<&'static str>,
    /// Every third request for a page gets a 429.
    pages: usize,
    /// A send is stored, but never acknowledged.
    pub swallow_replies: bool,
}

type Params = Query<HashMap<String, String>>;

impl Homeserver {
    pub async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/base/", listener.local_addr().unwrap());
        let server = Self { url, state: Arc::default() };
        let api = Router::new()
            .route("/sync", get(sync))
            .route("/rooms/{room}/messages", get(messages))
            .route("/rooms/{room}/event/{id}", get(event))
            .route("/rooms/{room}/send/m.room.message/{transaction}", put(send));
        let app = Router::new().nest("/base/_matrix/client/v3", api).with_state(server.clone());
        tokio::spawn(async { axum::serve(listener, app).await });
        server
    }

    pub fn say(&self, room: &str, text: &str) -> String {
        self.add(room, json!({"content": {"msgtype": "m.text", "body": text}}))
    }

    /// Adds an event, by default a message from Ann, and gives its id.
    pub fn add(&self, room: &str, fields: Value) -> String {
        let events = &mut self.state.lock().events;
        let id = format!("$e/{}", events.len());
        let mut event = json!({
            "type": "m.room.message", "sender": "@ann:test", "event_id": id, "room_id": room,
            "origin_server_ts": 7,
        });
        event.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        events.push(event);
        id
    }

    /// The content of the bot's messages in `room`, once there are at least `count`.
    pub async fn sent(&self, room: &str, count: usize) -> Vec<Value> {
        crate::until(|| {
            let state = self.state.lock();
            let own = state.events.iter().filter(|e| e["room_id"] == room && e["sender"] == BOT);
            let own: Vec<_> = own.map(|event| event["content"].clone()).collect();
            (own.len() >= count).then_some(own)
        })
        .await
    }

    pub async fn bodies(&self, room: &str, count: usize) -> Vec<String> {
        let sent = self.sent(room, count).await;
        sent.iter().filter_map(|content| content["body"].as_str().map(String::from)).collect()
    }

    fn within(&self, room: &str, from: usize, to: usize) -> Vec<(usize, Value)> {
        let events = self.state.lock().events.clone().into_iter().enumerate();
        events.filter(|(at, event)| (from..to).contains(at) && event["room_id"] == room).collect()
    }
}

fn fault((status, body): (u16, Value)) -> Response {
    (StatusCode::from_u16(status).unwrap(), Json(body)).into_response()
}

async fn sync(State(server): State<Homeserver>, Query(query): Params) -> Response {
    let since = query.get("since").map(|since| since.parse().unwrap());
    let now = loop {
        let (failure, now) = {
            let mut state = server.state.lock();
            (state.sync_faults.pop_front(), state.events.len())
        };
        match failure {
            Some(failure) => return fault(failure),
            None if since != Some(now) => break now,
            None => tokio::time::sleep(Duration::from_millis(2)).await,
        }
    };
    let rooms = ["!a:test", "!b", "!other"].map(|room| {
        let mut events = server.within(room, since.unwrap_or(0), now);
        let limited = events.drain(..events.len().saturating_sub(PAGE)).count() > 0;
        let prev_batch = events.first().map(|(at, _)| at.to_string());
        let events: Value = events.into_iter().map(|(_, event)| event).collect();
        (
            room,
            json!({"timeline": {"events": events, "limited": limited, "prev_batch": prev_batch}}),
        )
    });
    let join = Value::from_iter(rooms);
    Json(json!({"next_batch": now.to_string(), "rooms": {"join": join}})).into_response()
}

async fn messages(server: State<Homeserver>, room: Path<String>, query: Params) -> Response {
    if server.state.lock().broken == Some(room.as_str()) {
        return fault((500, json!({})));
    }
    server.state.lock().pages += 1;
    if server.state.lock().pages.is_multiple_of(3) {
        return fault((429, json!({"retry_after_ms": 1})));
    }
    let (end, chunk): (_, Vec<_>) = if query["dir"] == "b" {
        (None, server.within(&room, 0, usize::MAX).into_iter().rev().collect())
    } else {
        let [from, to] = ["from", "to"].map(|key| query[key].parse().unwrap());
        let page: Vec<_> = server.within(&room, from, to).into_iter().take(PAGE).collect();
        (page.last().map(|(at, _)| (at + 1).to_string()), page)
    };
    let chunk: Value = chunk.into_iter().map(|(_, event)| event).collect();
    Json(json!({"chunk": chunk, "end": end})).into_response()
}

async fn event(server: State<Homeserver>, Path((_, id)): Path<(String, String)>) -> Json<Value> {
    Json(server.state.lock().events.iter().find(|event| event["event_id"] == id).unwrap().clone())
}

async fn send(
    State(server): State<Homeserver>,
    Path((room, transaction)): Path<(String, String)>,
    Json(content): Json<Value>,
) -> Response {
    let (is_new, swallow) = {
        let mut state = server.state.lock();
        state.attempts.push(transaction.clone());
        if let Some(failure) = state.send_faults.pop_front() {
            return fault(failure);
        }
        let is_new = !state.transactions.contains(&transaction);
        state.transactions.push(transaction);
        (is_new, state.swallow_replies)
    };
    if content.to_string().len() > 65_000 {
        return fault((413, json!({"errcode": "M_TOO_LARGE"})));
    }
    if is_new {
        server.add(&room, json!({"sender": BOT, "content": content}));
    }
    if swallow {
        std::future::pending::<()>().await;
    }
    Json(json!({"event_id": "$sent"})).into_response()
}
