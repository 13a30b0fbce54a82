//! Programs on the library for the benchmarks and interop suites, and bare-Rust ceilings. A command
//! that measures prints one line of figures; one that serves runs until it is killed.

mod bare;
mod bus;
mod embed;
mod fleet;
mod ingest;
mod load;
mod peer;

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;

use crate::load::Load;

// The allocator of the `pillion` binary.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
enum Command {
    /// Serve `echo`, `frames` and `received` with the library
    Serve { nats: String },
    /// Call those targets with the library
    Call(Load),
    /// Serve the same targets with nothing but a NATS client and serde
    BareServe { nats: String },
    /// Call them in the same way
    BareCall(Load),
    /// Publish durable events with the library
    Durable(Load),
    /// Publish them with nothing but a JetStream client
    BareDurable(Load),
    /// Have a group handle a backlog of durable events, as many at once as there are callers
    Group(Load),
    /// Do that with nothing but a JetStream client, which also confirms each acknowledgement
    BareGroup(Load),
    /// Serve `limited`, a slow target that takes only so many calls at once
    LimitedServe { nats: String, concurrency: usize },
    /// Call it
    LimitedCall(Load),
    /// Echo JSON over HTTP with nothing but hyper and serde
    BareHttp { port: u16 },
    /// Add events that carry `data` to a journal, in a file or at a PostgreSQL URL
    Ingest { store: String, data: String, events: usize },
    /// Only write and sync that data
    BareIngest { file: PathBuf, data: String, events: usize },
    /// Embed texts, one at a time
    Embed { seconds: u64, texts: Vec<String> },
    /// Serve what the interop suites call
    Peer { nats: String },
}

// One thread for each process, as the Python peer has.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    match Command::parse() {
        Command::Serve { nats } => bus::serve(&nats).await,
        Command::Call(load) => bus::call(load).await,
        Command::BareServe { nats } => bare::serve(&nats).await,
        Command::BareCall(load) => bare::call(load).await,
        Command::Durable(load) => fleet::publish(load).await,
        Command::BareDurable(load) => fleet::publish_bare(load).await,
        Command::Group(load) => fleet::group(load).await,
        Command::BareGroup(load) => fleet::group_bare(load).await,
        Command::LimitedServe { nats, concurrency } => {
            fleet::serve_limited(&nats, concurrency).await
        }
        Command::LimitedCall(load) => fleet::call_limited(load).await,
        Command::BareHttp { port } => bare::http(port).await,
        Command::Ingest { store, data, events } => ingest::measure(&store, data, events).await,
        Command::BareIngest { file, data, events } => bare::sync(&file, &data, events),
        Command::Embed { seconds, texts } => embed::measure(seconds, &texts).await,
        Command::Peer { nats } => peer::serve(&nats).await,
    }
}
