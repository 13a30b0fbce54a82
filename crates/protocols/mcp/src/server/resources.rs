//! Resources that operators read and subscribe to.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use parking_lot::Mutex;
use pillion_edge::rpc::{self, Fault};
use serde_json::{Value, json};

use super::Asked;
use crate::protocol::RESOURCE_UPDATED;

/// What the revisions with a handshake answer to an unknown URI.
const NOT_FOUND: i64 = -32002;

/// How many sessions may hold subscriptions. Clients rarely end one, so the oldest is forgotten.
const MAX_SESSIONS: usize = 1024;

/// JSON documents under URIs. A [`Server`](super::Server) shows them to operators only.
pub trait Resources: Send + Sync + 'static {
    /// Each URI, and what it holds.
    fn list(&self) -> Vec<(String, &'static str)>;

    /// The document at `uri`, which may have a query.
    fn read(&self, uri: &str) -> Option<Value>;

    /// The listed URI of each resource that changes after this call.
    fn changes(&self) -> BoxStream<'static, String>;
}

pub struct Shelf {
    resources: Box<dyn Resources>,
    /// The subscriptions of clients that made a handshake.
    sessions: Mutex<VecDeque<(String, BTreeSet<String>)>>,
}

impl Shelf {
    pub fn new(resources: impl Resources) -> Self {
        Self { resources: Box::new(resources), sessions: Mutex::default() }
    }

    /// Answers a method under `resources/`.
    pub fn answer(&self, asked: &Asked) -> Result<Value, Fault> {
        let uri = || {
            let missing = || Fault::new(Fault::INVALID_PARAMS, "`uri` must name a resource");
            asked.uri.as_deref().ok_or_else(missing)
        };
        let unknown = |uri: &str| {
            let code = if asked.is_stateless() { Fault::INVALID_PARAMS } else { NOT_FOUND };
            Fault::new(code, "there is no such resource").with_data(json!({"uri": uri}))
        };
        match &*asked.method {
            "resources/list" => {
                let listed = self.resources.list().into_iter().map(|(uri, description)| {
                    let name = uri.split_once("://").map_or(&*uri, |(_, name)| name);
                    json!({"uri": uri, "name": name, "description": description, "mimeType": JSON})
                });
                Ok(json!({"resources": listed.collect::<Value>()}))
            }
            "resources/templates/list" => Ok(json!({"resourceTemplates": []})),
            "resources/read" => {
                let uri = uri()?;
                let text = self.resources.read(uri).ok_or_else(|| unknown(uri))?.to_string();
                Ok(json!({"contents": [{"uri": uri, "mimeType": JSON, "text": text}]}))
            }
            method @ ("resources/subscribe" | "resources/unsubscribe") if !asked.is_stateless() => {
                let uri = uri()?;
                let listed = self.listed(uri).ok_or_else(|| unknown(uri))?;
                let client = asked.client.as_deref().ok_or_else(|| {
                    let why = "a subscription needs the Mcp-Session-Id that `initialize` gives; \
                               without a session, use `subscriptions/listen`";
                    Fault::new(Fault::INVALID_REQUEST, why)
                })?;
                self.keep(client, listed, method == "resources/subscribe");
                Ok(json!({}))
            }
            other => Err(Fault::no_method(other)),
        }
    }

    /// Those of `wanted` that exist, and a notification with `tag` for each change of one.
    pub fn listen(
        &self,
        wanted: &Value,
        tag: Value,
    ) -> (BTreeSet<String>, BoxStream<'static, Vec<u8>>) {
        let wanted = wanted.as_array().into_iter().flatten().filter_map(Value::as_str);
        let granted: BTreeSet<_> = wanted.filter_map(|uri| self.listed(uri)).collect();
        if granted.is_empty() {
            return (granted, stream::empty().boxed());
        }
        let uris = granted.clone();
        (granted, self.updates(tag, move |uri| uris.contains(uri)).boxed())
    }

    /// A notification for each change of what `client` has subscribed to by then.
    pub fn follow(self: Arc<Self>, client: String) -> BoxStream<'static, Vec<u8>> {
        let shelf = Arc::clone(&self);
        let subscribed = move |uri: &str| {
            shelf.sessions.lock().iter().any(|(whose, uris)| *whose == client && uris.contains(uri))
        };
        self.updates(json!({}), subscribed).boxed()
    }

    fn updates<F: Fn(&str) -> bool>(
        &self,
        mut params: Value,
        wanted: F,
    ) -> impl Stream<Item = Vec<u8>> + use<F> {
        let changes = self.resources.changes().filter(move |uri| std::future::ready(wanted(uri)));
        changes.map(move |uri| {
            params["uri"] = uri.into();
            rpc::notification(RESOURCE_UPDATED, &params)
        })
    }

    fn listed(&self, uri: &str) -> Option<String> {
        let bare = uri.split('?').next()?;
        self.resources.list().into_iter().map(|(uri, _)| uri).find(|listed| listed == bare)
    }

    fn keep(&self, client: &str, uri: String, subscribed: bool) {
        let mut sessions = self.sessions.lock();
        let known = sessions.iter().position(|(whose, _)| whose == client);
        let (client, mut uris) =
            known.and_then(|at| sessions.remove(at)).unwrap_or((client.into(), BTreeSet::new()));
        let _ = if subscribed { uris.insert(uri) } else { uris.remove(&uri) };
        if !uris.is_empty() {
            sessions.push_front((client, uris));
            sessions.truncate(MAX_SESSIONS);
        }
    }
}

const JSON: &str = "application/json";
