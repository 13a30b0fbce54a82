//! An MCP server with one tool and one resource that can be subscribed to.
//!
//! `/mcp` speaks both generations of the protocol. `/handshake` speaks only the older one, as the
//! control plane's work queue does.

use std::io;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use futures_util::{StreamExt, stream};
use http::{HeaderMap, StatusCode, Uri};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::{Host, event_stream, header};

pub const INBOX: &str = "desk://inbox";
pub const TOOL_RESULT: &str = "The desk found swatch 4471.";

const STATELESS: &str = "2026-07-28";
const HANDSHAKE: [&str; 3] = ["2025-11-25", "2025-06-18", "2025-03-26"];

#[derive(Default)]
struct Desk {
    /// The params of each tool call.
    calls: Vec<Value>,
    authorization: String,
    inbox: String,
    reads: usize,
    subscribed: bool,
    /// Each open stream, with the id of its `subscriptions/listen` if it came from one.
    streams: Vec<(mpsc::UnboundedSender<String>, Option<Value>)>,
}

type Shared = Arc<Mutex<Desk>>;

pub struct Mcp {
    pub host: Host,
    desk: Shared,
}

impl Mcp {
    pub async fn start() -> io::Result<Self> {
        let desk = Arc::new(Mutex::new(Desk { inbox: "No letters.".into(), ..Desk::default() }));
        let endpoint = post(answer).get(notifications);
        let routes = Router::new().route("/mcp", endpoint.clone()).route("/handshake", endpoint);
        Ok(Self { host: Host::start(routes.with_state(Arc::clone(&desk))).await?, desk })
    }

    pub fn url(&self) -> String {
        format!("{}/mcp", self.host.origin)
    }

    pub fn handshake_url(&self) -> String {
        format!("{}/handshake", self.host.origin)
    }

    pub fn calls(&self) -> Vec<Value> {
        self.desk.lock().calls.clone()
    }

    /// That header of the last request.
    pub fn authorization(&self) -> String {
        self.desk.lock().authorization.clone()
    }

    /// How often the inbox has been read.
    pub fn reads(&self) -> usize {
        self.desk.lock().reads
    }

    /// Whether a change would reach the agent.
    pub fn has_subscriber(&self) -> bool {
        let desk = self.desk.lock();
        desk.subscribed && desk.streams.iter().any(|(stream, _)| !stream.is_closed())
    }

    /// Changes the inbox, and announces that `times` in one write.
    pub fn change(&self, text: &str, times: usize) {
        let mut desk = self.desk.lock();
        desk.inbox = text.into();
        for (stream, id) in &desk.streams {
            let updated = block("resources/updated", json!({"uri": INBOX}), id.as_ref());
            let _ = stream.send(updated.repeat(times));
        }
    }
}

fn block(method: &str, mut params: Value, subscription: Option<&Value>) -> String {
    if let Some(id) = subscription {
        params["_meta"] = json!({"io.modelcontextprotocol/subscriptionId": id});
    }
    let method = format!("notifications/{method}");
    format!("data: {}\n\n", json!({"jsonrpc": "2.0", "method": method, "params": params}))
}

fn open(desk: &mut Desk, first: String, subscription: Option<Value>) -> Response {
    let (sender, mut receiver) = mpsc::unbounded_channel();
    desk.streams.push((sender, subscription));
    event_stream(stream::iter([first]).chain(stream::poll_fn(move |cx| receiver.poll_recv(cx))))
}

async fn notifications(State(desk): State<Shared>) -> Response {
    open(&mut desk.lock(), ": open\n\n".into(), None)
}

async fn answer(State(desk): State<Shared>, uri: Uri, headers: HeaderMap, body: Bytes) -> Response {
    let request: Value = serde_json::from_slice(&body).unwrap_or_default();
    let (id, params) = (&request["id"], &request["params"]);
    let Some(method) = request["method"].as_str().filter(|_| !id.is_null()) else {
        return StatusCode::ACCEPTED.into_response();
    };
    let fault = |status: StatusCode, code: i32, message: &str| {
        let error = json!({"code": code, "message": message});
        (status, Json(json!({"jsonrpc": "2.0", "id": id, "error": error}))).into_response()
    };
    let stateless = header(&headers, "mcp-protocol-version") == STATELESS;
    if stateless && uri.path() == "/handshake" {
        return fault(StatusCode::BAD_REQUEST, -32600, "send initialize first");
    }
    let mut desk = desk.lock();
    desk.authorization = header(&headers, "authorization");
    let capabilities = json!({"tools": {}, "resources": {"subscribe": true}});
    let about = json!({"name": "conformance-desk", "version": "1"});
    let mut result = match (method, stateless) {
        ("server/discover", true) => json!({
            "supportedVersions": [STATELESS],
            "capabilities": capabilities,
            "_meta": {"io.modelcontextprotocol/serverInfo": about},
        }),
        ("initialize", _) => {
            let asked = HANDSHAKE.into_iter().find(|known| params["protocolVersion"] == *known);
            let version = asked.unwrap_or(HANDSHAKE[0]);
            json!({"protocolVersion": version, "capabilities": capabilities, "serverInfo": about})
        }
        ("tools/list", _) => {
            let input = json!({"type": "object", "properties": {"query": {"type": "string"}}});
            let description = "Looks a colour up.";
            json!({"tools": [{"name": "lookup", "description": description, "inputSchema": input}]})
        }
        ("tools/call", _) => {
            desk.calls.push(params.clone());
            let text = format!("{TOOL_RESULT} This is lookup {}.", desk.calls.len());
            json!({"content": [{"type": "text", "text": text}], "isError": false})
        }
        ("resources/list", _) => json!({"resources": [{"uri": INBOX, "name": "inbox"}]}),
        ("resources/templates/list", _) => json!({"resourceTemplates": []}),
        ("resources/read" | "resources/subscribe", _) if params["uri"] != INBOX => {
            return fault(StatusCode::OK, if stateless { -32602 } else { -32002 }, "no such URI");
        }
        ("resources/read", _) => {
            desk.reads += 1;
            json!({"contents": [{"uri": INBOX, "mimeType": "text/plain", "text": desk.inbox}]})
        }
        ("resources/subscribe", false) => {
            desk.subscribed = true;
            json!({})
        }
        ("resources/unsubscribe" | "ping", false) => json!({}),
        ("subscriptions/listen", true) => {
            let wanted = params["notifications"]["resourceSubscriptions"].as_array();
            let inbox = wanted.is_some_and(|uris| uris.iter().any(|uri| uri == INBOX));
            let granted = if inbox { json!({"resourceSubscriptions": [INBOX]}) } else { json!({}) };
            let granted = json!({"notifications": granted});
            let first = block("subscriptions/acknowledged", granted, Some(id));
            if !inbox {
                return event_stream(stream::iter([first]).chain(stream::pending()));
            }
            desk.subscribed = true;
            return open(&mut desk, first, Some(id.clone()));
        }
        (_, true) => return fault(StatusCode::NOT_FOUND, -32601, "no such method"),
        (_, false) => return fault(StatusCode::OK, -32601, "no such method"),
    };
    if stateless {
        result["resultType"] = "complete".into();
        if method != "tools/call" {
            (result["ttlMs"], result["cacheScope"]) = (0.into(), "private".into());
        }
    }
    Json(json!({"jsonrpc": "2.0", "id": id, "result": result})).into_response()
}
