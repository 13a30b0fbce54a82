//! Serving one client over a pair of pipes.

use std::io;
use std::pin::pin;

use futures_util::StreamExt;
use pillion_bus::Request;
use pillion_edge::rpc::{self, Fault, Message};
use pillion_wire::Payload;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc::Sender;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::running::Running;
use super::{Asked, Body, Server};
use crate::lines::{self, Line};
use crate::{MAX_MESSAGE, protocol};

/// How many requests may be open before we stop reading more.
const MAX_OPEN: usize = 8192;

impl Server {
    /// Serves the client at the other end of two pipes, until it closes `input` and has had its
    /// answers. Every call starts from what `context` gives, which may name a run and an actor.
    pub async fn serve_pipes(
        &self,
        input: impl AsyncRead + Unpin,
        output: impl AsyncWrite + Unpin,
        context: impl Fn() -> Request,
    ) -> io::Result<()> {
        let (outbox, writing) = lines::writer(output);
        tokio::try_join!(self.read(input, outbox, context), writing).map(drop)
    }

    async fn read(
        &self,
        input: impl AsyncRead + Unpin,
        outbox: Sender<Vec<u8>>,
        context: impl Fn() -> Request,
    ) -> io::Result<()> {
        let (mut lines, mut open) = (lines::Reader::new(input), JoinSet::new());
        let (running, closed, mut greeted) = (Running::default(), CancellationToken::new(), false);
        while let Some(line) = lines.next().await? {
            while open.try_join_next().is_some() {}
            if open.len() >= MAX_OPEN {
                open.join_next().await;
            }
            let message = match line {
                Line::Whole(line) => Message::parse(line),
                Line::TooLong(_) => {
                    let why = format!("the message is over {MAX_MESSAGE} bytes");
                    Err(Fault::new(Fault::INVALID_REQUEST, why))
                }
            };
            let peer = || Peer { outbox: outbox.clone(), closed: closed.clone() };
            match message {
                Ok(Message::Request(request)) => {
                    let cancelled = running.cancelled("", &request.id);
                    let answering = peer().answer(self.clone(), request, context());
                    open.spawn(async {
                        tokio::select! {
                            biased;
                            () = cancelled => {}
                            () = answering => {}
                        }
                    });
                }
                Ok(Message::Notification { method, params }) if method == protocol::CANCELLED => {
                    running.cancel("", &params);
                }
                Ok(Message::Notification { method, .. })
                    if method == protocol::INITIALIZED && !greeted =>
                {
                    greeted = true;
                    let changes = Body::Endless(self.changes(json!({})).boxed(), None);
                    open.spawn(peer().send(Payload::default(), changes));
                }
                Ok(_) => {}
                Err(fault) => {
                    drop(open.spawn(peer().send(Payload::default(), Body::Whole(Err(fault)))))
                }
            }
        }
        closed.cancel();
        while open.join_next().await.is_some() {}
        Ok(())
    }
}

struct Peer {
    outbox: Sender<Vec<u8>>,
    closed: CancellationToken,
}

impl Peer {
    async fn answer(self, server: Server, request: rpc::Request, context: Request) {
        let id = request.id.clone();
        let body = match Asked::read(request) {
            Ok(asked) => server.answer(asked, context).await.body,
            Err(fault) => Body::Whole(Err(fault)),
        };
        self.send(id, body).await;
    }

    /// A failure to write ends the whole server, so none is handled here.
    async fn send(self, id: Payload, body: Body) {
        let messages = match body {
            Body::Whole(outcome) => {
                return drop(self.outbox.send(rpc::response(&id, &outcome)).await);
            }
            Body::Stream(messages) => messages.left_stream(),
            Body::Endless(messages, _) => {
                messages.take_until(self.closed.cancelled()).right_stream()
            }
        };
        let mut messages = pin!(messages);
        while let Some(message) = messages.next().await {
            let _ = self.outbox.send(message).await;
        }
    }
}
