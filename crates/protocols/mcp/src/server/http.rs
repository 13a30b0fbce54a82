//! The door: serving any number of clients over Streamable HTTP.

use futures_util::{StreamExt, stream};
use http::header::{ACCEPT, ORIGIN};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use pillion_edge::auth::Role;
use pillion_edge::client::{is_loopback, parse_url};
use pillion_edge::rpc::{self, Fault, Message, events, whole};
use pillion_edge::server::{About, Access, IntoResponse, Request, Response, Routes};
use pillion_edge::{Failure, context};
use pillion_wire::{Envelope, Payload, Uuid, event_type};
use serde_json::json;

use super::{Answer, Asked, Body, Server, check_revision};
use crate::protocol::{
    self, METHOD_HEADER, NAME_HEADER, SESSION_HEADER, STATELESS, VERSION_HEADER,
};

/// The most bytes in a request's body.
const BODY_LIMIT: usize = 8 << 20;

/// The code with which the Language Server Protocol answers a cancelled request. MCP has none,
/// but an HTTP request cannot go unanswered.
const CANCELLED: i64 = -32800;

impl Server {
    /// The methods that a route of this door takes.
    pub const METHODS: [Method; 3] = [Method::POST, Method::GET, Method::DELETE];

    /// Adds `/mcp` and `/mcp/`, for tokens that may make calls.
    pub fn mount(self, routes: &mut Routes) {
        let mut group = routes.group(rpc::DIALECT, self);
        for path in ["/mcp", "/mcp/"] {
            for (method, about) in Self::METHODS.into_iter().zip(ROUTES) {
                group
                    .route(method, path, Access::Work, async |server: Self, request| {
                        let envelope = Envelope::new(event_type::REQUEST, Payload::default());
                        let context = context::read(&request, envelope)?;
                        server.respond(request, context).await
                    })
                    .about(if path == "/mcp" { about } else { |op| op.unlisted() });
            }
        }
    }

    /// Answers a request that a route has admitted. A tool call starts from `context`, and a run
    /// that is named there stands whatever the client says.
    pub async fn respond(
        &self,
        mut request: Request,
        context: pillion_bus::Request,
    ) -> Result<Response, Failure> {
        check_origin(&request.head.headers)?;
        match request.head.method {
            Method::POST => {}
            Method::GET if takes_streams(&request.head.headers) && !request.caller.guest => {
                let session = self.shelf.clone().zip(client(&request));
                let updates = stream::iter(session.map(|(shelf, client)| shelf.follow(client)));
                let changes = stream::select(self.changes(json!({})), updates.flatten());
                return Ok(events(changes.take_until(request.endless())));
            }
            // The little that is kept for a session is forgotten by itself.
            Method::DELETE => return Ok(StatusCode::NO_CONTENT.into_response()),
            _ => {
                let why = "send JSON-RPC by POST, or accept text/event-stream";
                return Err(Failure::new(StatusCode::METHOD_NOT_ALLOWED, why));
            }
        }
        Ok(match Message::parse(request.bytes(BODY_LIMIT).await?) {
            Ok(Message::Request(asked)) => match self.others.find(&asked) {
                Some(protocol) => protocol.answer(asked, &request).await,
                None if request.caller.guest => {
                    whole(StatusCode::OK, &asked.id, &Err(Fault::no_method(&asked.method)))
                }
                None => self.respond_to(asked, &request, context).await,
            },
            Ok(Message::Notification { method, params }) if method == protocol::CANCELLED => {
                if let Some(client) = client(&request) {
                    self.running.cancel(&client, &params);
                }
                StatusCode::ACCEPTED.into_response()
            }
            Ok(_) => StatusCode::ACCEPTED.into_response(),
            Err(fault) => whole(StatusCode::BAD_REQUEST, &Payload::default(), &Err(fault)),
        })
    }

    async fn respond_to(
        &self,
        asked: rpc::Request,
        request: &Request,
        context: pillion_bus::Request,
    ) -> Response {
        let (id, headers) = (asked.id.clone(), &request.head.headers);
        let mut asked = match Asked::read(asked).and_then(|asked| check_headers(asked, headers)) {
            Ok(asked) => asked,
            Err(fault) => return whole(StatusCode::BAD_REQUEST, &id, &Err(fault)),
        };
        asked.meta.progress_token.take_if(|_| !takes_streams(headers));
        let (stateless, method) = (asked.is_stateless(), asked.method.clone());

        (asked.client, asked.from_operator) =
            (client(request), request.caller.role >= Role::Operator);

        let notice = asked.client.as_ref().map(|client| self.running.cancelled(client, &id));
        let mut cancelled = Box::pin(async {
            match notice {
                Some(notice) => notice.await,
                None => std::future::pending().await,
            }
        });
        let Answer { run, body } = tokio::select! {
            biased;
            answer = self.answer(asked, context) => answer,
            () = &mut cancelled => Answer::now(Err(Fault::new(CANCELLED, "the call was cancelled"))),
        };
        let mut response = match body {
            Body::Whole(outcome) => {
                let unknown = outcome.as_ref().is_err_and(|fault| fault.code == Fault::NO_METHOD);
                let not_found = stateless && unknown && method != "tools/call";
                whole(if not_found { StatusCode::NOT_FOUND } else { StatusCode::OK }, &id, &outcome)
            }
            Body::Stream(messages) => events(messages.take_until(cancelled)),
            Body::Endless(messages, end) => {
                events(messages.take_until(request.endless()).chain(stream::iter(end)))
            }
        };
        if method == "initialize" {
            // Its only use is to keep one client's request ids apart from another's.
            let session = HeaderValue::try_from(Uuid::now_v7().to_string()).expect("it is ASCII");
            response.headers_mut().insert(SESSION_HEADER, session);
        }
        context::name_run(response, run.as_ref())
    }
}

/// Whose request ids these are. A client without a session cancels by disconnecting.
fn client(request: &Request) -> Option<String> {
    let session = request.head.headers.get(SESSION_HEADER)?.to_str().ok()?;
    Some([session, &request.caller.subject].join("\n"))
}

/// MCP wants web pages kept out even when they hold a token.
fn check_origin(headers: &HeaderMap) -> Result<(), Failure> {
    let Some(origin) = headers.get(ORIGIN) else { return Ok(()) };
    // The node's own console. A browser says this only over TLS or to loopback, where no other
    // site can have pointed its name at the node.
    if headers.get("sec-fetch-site").is_some_and(|site| site == "same-origin") {
        return Ok(());
    }
    let origin = origin.to_str().ok().and_then(|origin| parse_url(origin).ok());
    match origin.as_ref().and_then(|origin| origin.host_str()) {
        Some(host) if is_loopback(host) => Ok(()),
        _ => Err(Failure::forbidden("requests from other origins are refused")),
    }
}

/// A stateless request repeats its parts in headers, and a proxy may have acted on those.
fn check_headers(asked: Asked, headers: &HeaderMap) -> Result<Asked, Fault> {
    let header = |name: &HeaderName| headers.get(name).and_then(protocol::decode_header);
    let version = header(&VERSION_HEADER);
    // A handshake agrees on a revision by itself, whatever the client proposes.
    if let Some(version) = version.as_deref().filter(|_| asked.method != "initialize") {
        check_revision(version)?;
        if version == STATELESS && asked.meta.version.is_none() {
            let why = "`_meta` must hold `io.modelcontextprotocol/protocolVersion`";
            return Err(Fault::new(Fault::INVALID_PARAMS, why));
        }
    }
    if !asked.is_stateless() {
        return Ok(asked);
    }
    let name = match &*asked.method {
        "tools/call" => asked.name.as_deref(),
        "resources/read" => asked.uri.as_deref(),
        _ => None,
    };
    let repeated = [
        (VERSION_HEADER, Some(STATELESS)),
        (METHOD_HEADER, Some(&asked.method)),
        (NAME_HEADER, name),
    ];
    match repeated.iter().find(|(name, part)| part.is_some() && header(name).as_deref() != *part) {
        None => Ok(asked),
        Some((name, _)) => {
            let why = format!("the header {name} is missing or differs from the body");
            Err(Fault::new(protocol::HEADER_MISMATCH, why))
        }
    }
}

fn takes_streams(headers: &HeaderMap) -> bool {
    let mut accepted = headers.get_all(ACCEPT).iter().filter_map(|value| value.to_str().ok());
    accepted.any(|kinds| kinds.contains("text/event-stream"))
}

/// The routes of [`Server::METHODS`].
const ROUTES: [About; 3] = [
    |op| {
        use serde_json::Value;
        op.is("callMcp", "Send a message of MCP or of the control contract").follows(SPECIFICATION);
        context::described(op)
            .takes::<Value>()
            .gives::<Value>()
            .streams::<Value>()
            .answers_empty(202)
    },
    |op| {
        op.is("followMcp", "Follow an MCP session's notifications").follows(SPECIFICATION);
        op.streams::<serde_json::Value>()
    },
    |op| op.is("endMcp", "End an MCP session").follows(SPECIFICATION).answers_empty(204),
];
const SPECIFICATION: &str = "https://modelcontextprotocol.io/specification";
