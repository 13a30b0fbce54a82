//! The settings of a `matrix_event` bridge.

use std::collections::BTreeSet;
use std::time::Duration;

use http::HeaderValue;
use pillion_bus::bridge::{ConfigError, Form, Spec};
use pillion_edge::client::{Url, parse_url};
use pillion_edge::settings::{Seconds, bearer, wrong};
use pillion_wire::Name;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub struct Settings {
    pub name: Name,
    pub homeserver: Url,
    pub authorization: HeaderValue,
    pub user: String,
    pub rooms: BTreeSet<String>,
    pub sync_timeout: Duration,
    pub retry_delay: Duration,
    pub first_sync: FirstSync,
    pub agent: Option<Name>,
    pub inbound: Name,
    pub outbound: Name,
    pub sessions: Sessions,
    msgtype: Option<MsgType>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum FirstSync {
    #[default]
    Skip,
    Replay,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Sessions {
    #[default]
    Room,
    RoomSender,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub enum MsgType {
    #[serde(rename = "m.text")]
    Text,
    #[serde(rename = "m.notice")]
    Notice,
}

impl Settings {
    pub fn read(spec: &Spec) -> Result<Self, ConfigError> {
        let (config, mappings): (Config, Mappings) = (spec.config()?, spec.mappings()?);
        let homeserver =
            parse_url(&config.homeserver_url).map_err(|e| wrong("homeserver_url", e.message))?;
        if config.access_token.trim().is_empty() {
            return Err(wrong("access_token", "it is empty"));
        }
        let user = config.user_id.trim();
        let parts = user.strip_prefix('@').and_then(|rest| rest.split_once(':'));
        if parts.is_none_or(|(name, server)| name.is_empty() || server.is_empty()) {
            return Err(wrong("user_id", "a user id looks like \"@name:server\""));
        }
        let rooms: Vec<_> = config.room_ids.iter().map(|room| room.trim().to_owned()).collect();
        if rooms.is_empty() {
            return Err(wrong("room_ids", "name at least one room"));
        }
        // Since room version 12 an id has no `:server` part.
        if let Some(at) = rooms.iter().position(|room| room.len() < 2 || !room.starts_with('!')) {
            let rule = "a room id begins with `!`, so YAML needs it quoted; an alias will not do";
            return Err(wrong(&format!("room_ids[{at}]"), rule));
        }
        let named = |name: Option<Name>, default| {
            name.unwrap_or_else(|| Name::new(default).expect("the default is a valid name"))
        };
        let inbound = named(mappings.inbound_message_event, "matrix.message.received");
        let outbound = named(mappings.outbound_message_event, "matrix.message.send");
        if inbound == outbound {
            let why = "it is also the inbound event, so every message would be sent back";
            return Err(ConfigError::new("mappings.outbound_message_event", why));
        }
        Ok(Self {
            name: spec.name.clone(),
            homeserver,
            authorization: bearer("access_token", &config.access_token)?,
            user: user.to_owned(),
            rooms: rooms.into_iter().collect(),
            sync_timeout: config.sync_timeout.unwrap_or(Seconds::of(30)).0,
            retry_delay: config.reconnect_delay.unwrap_or(Seconds::of(2)).0,
            first_sync: config.initial_sync_behavior,
            agent: config.agent,
            inbound,
            outbound,
            sessions: mappings.session_strategy,
            msgtype: config.outbound_msgtype,
        })
    }

    /// Bots do not answer notices, so two that reply with them cannot keep each other going.
    pub fn msgtype(&self, is_reply: bool) -> MsgType {
        self.msgtype.unwrap_or(if is_reply { MsgType::Notice } else { MsgType::Text })
    }
}

pub const FORM: Form = Form::of::<Config, Mappings>();

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Config {
    homeserver_url: String,
    access_token: String,
    user_id: String,
    room_ids: Vec<String>,
    sync_timeout: Option<Seconds>,
    reconnect_delay: Option<Seconds>,
    #[serde(default)]
    initial_sync_behavior: FirstSync,
    outbound_msgtype: Option<MsgType>,
    agent: Option<Name>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[allow(dead_code, reason = "the last five are part of the file format, and mean nothing here")]
struct Mappings {
    inbound_message_event: Option<Name>,
    outbound_message_event: Option<Name>,
    session_strategy: Sessions,
    event_prefix: serde_json::Value,
    text_field: serde_json::Value,
    session_field: serde_json::Value,
    metadata_prefix: serde_json::Value,
    tool: serde_json::Value,
}
