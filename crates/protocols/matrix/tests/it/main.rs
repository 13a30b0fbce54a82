//! Tests of the Matrix bridge, against a homeserver in memory.

mod answers;
mod events;
mod homeserver;

use std::time::Duration;

use homeserver::{BOT, Homeserver};
use pillion_bus::bridge::{Built, ConfigError, Registry, Runner};
use pillion_bus::{Bus, Extensions};
use pillion_journal::Journal;
use pillion_matrix::MatrixEvent;
use serde_json::{Value, json};

const A: &str = "!a:test";
const B: &str = "!b";

struct Rig {
    server: Homeserver,
    journal: Journal,
    bus: Bus,
    runner: Runner,
}

impl Rig {
    async fn new() -> Self {
        let (server, journal) = (Homeserver::start().await, Journal::in_memory().await.unwrap());
        Self { server, journal, bus: Bus::memory(), runner: Runner::default() }
    }

    async fn start(&self, config: Value) {
        self.start_with(config, json!({})).await;
    }

    async fn start_with(&self, config: Value, mappings: Value) {
        let mut extensions = Extensions::new();
        extensions.insert(self.journal.clone());
        let built = build(&self.server.url, config, mappings).unwrap();
        self.runner.start(&self.bus, vec![built], extensions).await.unwrap();
    }
}

fn build(url: &str, more: Value, mappings: Value) -> Result<Built, ConfigError> {
    let mut config = json!({
        "homeserver_url": url, "access_token": "token-of-the-bot", "user_id": BOT,
        "room_ids": [A, B], "reconnect_delay": 0.01,
    });
    config.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    let spec =
        json!({"name": "mx", "type": "matrix_event", "config": config, "mappings": mappings});
    let mut registry = Registry::default();
    registry
        .register(MatrixEvent::TYPE, MatrixEvent::new)
        .build(serde_json::from_value(spec).unwrap())
}

async fn until<T>(probe: impl Fn() -> Option<T>) -> T {
    for _ in 0..12_000 {
        if let Some(found) = probe() {
            return found;
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    panic!("it never happened");
}
