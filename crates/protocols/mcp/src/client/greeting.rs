//! Finding the revision that a server speaks.

use std::time::Duration;

use pillion_edge::rpc;
use pillion_wire::{Code, Error};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{Client, Link, Outbound, Server};
use crate::protocol::{self, HANDSHAKE, Meta, STATELESS};

/// How long a child may leave a stateless greeting unanswered before it is offered a handshake.
const PROBE: Duration = Duration::from_secs(5);

impl Client {
    /// Tries the stateless revision, and then a handshake. `server` is what this was opened with.
    pub async fn greet(&mut self, server: &Server) -> Result<(), Error> {
        let greeting = match server {
            Server::Stdio(_) => self.greet_child(server).await?,
            Server::Http(_) => self.greet_endpoint().await?,
        };
        self.announces_changes = greeting["capabilities"]["tools"]["listChanged"] == true;
        let offers = |what: &str| greeting["capabilities"][what].is_object();
        self.only_resources = offers("resources") && !offers("tools");
        Ok(())
    }

    /// Older servers refuse a first message that they do not know, ignore it, or die of it.
    async fn greet_child(&mut self, server: &Server) -> Result<Value, Error> {
        let silent = match timeout(PROBE, self.greet_as(true)).await {
            Ok(Ok(found)) => return Ok(found),
            probe => probe.is_err(),
        };
        match self.greet_as(false).await {
            Err(_) if self.signals.lost.initialized() => {
                *self = Self::open(server)?;
                self.handshake().await
            }
            // It was only slow to start.
            Err(_) if silent => self.greet_as(true).await,
            outcome => outcome,
        }
    }

    async fn greet_endpoint(&mut self) -> Result<Value, Error> {
        match self.greet_as(true).await {
            Err(error) if error.code != Code::AuthFailure && !self.signals.lost.initialized() => {
                self.greet_as(false).await
            }
            outcome => outcome,
        }
    }

    async fn greet_as(&mut self, stateless: bool) -> Result<Value, Error> {
        if !stateless {
            self.meta = Meta::default();
            return self.handshake().await;
        }
        self.meta = Meta {
            version: Some(STATELESS.into()),
            capabilities: Some(json!({}).into()),
            client: Some(protocol::implementation().into()),
            ..Meta::default()
        };
        if let Link::Http(http) = &self.link {
            http.speak(STATELESS);
        }
        let found: Value =
            self.request("server/discover", &self.params(json!({}))).await?.decode()?;
        match &found["supportedVersions"] {
            Value::Array(versions) if versions.iter().any(|v| v == STATELESS) => Ok(found),
            versions => Err(unknown_revision(versions)),
        }
    }

    pub(super) async fn handshake(&self) -> Result<Value, Error> {
        let hello = json!({
            "protocolVersion": HANDSHAKE[0],
            "capabilities": {},
            "clientInfo": protocol::implementation(),
        });
        let request = Outbound::new(self.next_id(), "initialize", &hello);
        let done = rpc::notification(protocol::INITIALIZED, &json!({}));
        match &self.link {
            Link::Stdio(stdio) => {
                let greeting = stdio.request(request, None).await?.decode()?;
                agreed_revision(&greeting)?;
                stdio.send(done).await;
                Ok(greeting)
            }
            Link::Http(http) => http.handshake(request, done).await,
        }
    }
}

pub fn agreed_revision(greeting: &Value) -> Result<&'static str, Error> {
    let named = &greeting["protocolVersion"];
    HANDSHAKE.into_iter().find(|known| named == known).ok_or_else(|| unknown_revision(named))
}

fn unknown_revision(named: &Value) -> Error {
    Error::unavailable(format!("the server speaks no known revision of MCP, only {named}"))
}
