//! Streams, which must read the same however they are cut.

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use pillion::{Bus, Request};
use pillion_chat::assemble::Assembler;
use pillion_chat::call::Api;
use pillion_chat::reply::Head;
use pillion_edge::rpc::Message;
use pillion_mcp::{Offer, Server};

use crate::{block_on, pieces};

/// A model's reply, in each API.
pub fn assemble(input: &[u8]) {
    for api in Api::ALL {
        let read = |pieces: Vec<Bytes>| {
            let mut assembler = Assembler::new(api, &Head::default());
            let said: String = pieces.into_iter().map(|piece| assembler.push(piece)).collect();
            (said, assembler.finish())
        };
        assert_eq!(read(vec![input.to_vec().into()]), read(pieces(input)));
    }
}

/// Server-sent events.
pub fn sse(input: &[u8]) {
    let read = |pieces: Vec<Bytes>| {
        let body = reqwest::Body::wrap_stream(stream::iter(pieces).map(Ok::<_, Infallible>));
        let events = pillion_edge::sse::read(http::Response::new(body).into(), 1 << 16);
        block_on(events.map(|it| it.ok().map(|it| (it.event, it.data, it.id))).collect::<Vec<_>>())
    };
    assert_eq!(read(vec![input.to_vec().into()]), read(pieces(input)));
}

/// Whatever an MCP client writes to a pipe, only JSON-RPC comes back.
pub fn mcp_lines(input: &[u8]) {
    let mut output = Vec::new();
    block_on(async {
        let server = Server::new(Bus::memory(), Offer::All);
        let context = || Request::new(pillion::Payload::default());
        server.serve_pipes(input, &mut output, context).await.unwrap();
    });
    for line in str::from_utf8(&output).unwrap().lines() {
        Message::parse(line.to_owned()).unwrap();
    }
}
