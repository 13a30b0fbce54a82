use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use pillion_bus::{
    Builder, Bus, Call, CallInfo, Observer, Outcome, Registration, Reply, Request, Target, Watch,
};
use pillion_wire::{Envelope, Error, Payload};
use serde_json::json;

use crate::broker::Broker;

/// Longer than any test, so that a fault which only a deadline would end fails it.
pub const NEVER: Duration = Duration::from_secs(3600);

pub enum Net {
    Memory,
    Nats(Box<Broker>),
}

impl Net {
    /// A caller and a server. In memory they are one bus.
    pub async fn pair(&self) -> (Bus, Bus) {
        self.pair_with(Bus::builder()).await
    }

    pub async fn pair_with(&self, server: Builder) -> (Bus, Bus) {
        let server = server.agent_id("server").timeout(NEVER);
        match self {
            Self::Memory => {
                let bus = server.memory();
                (bus.clone(), bus)
            }
            Self::Nats(broker) => {
                (connect(&broker.address).await, server.nats(&broker.address).await.unwrap())
            }
        }
    }
}

pub async fn connect(url: &str) -> Bus {
    Bus::builder().timeout(NEVER).nats(url).await.unwrap()
}

/// Fails a test that hangs.
pub async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(120), work).await.expect("the test hung")
}

pub async fn until(holds: impl Fn() -> bool) {
    soon(async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    })
    .await;
}

pub fn empty() -> Request {
    Payload::default().into()
}

/// A JSON string of about `bytes` bytes.
pub fn filler(bytes: usize) -> Payload {
    json!("x".repeat(bytes)).into()
}

pub async fn serve<F, Fut, R>(bus: &Bus, name: &str, handler: F) -> Registration
where
    F: Fn(Call) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<R, Error>> + Send + 'static,
    R: Into<Reply> + 'static,
{
    bus.serve(Target::agent(name).unwrap(), handler).await.unwrap()
}

pub async fn echo(call: Call) -> Result<Payload, Error> {
    Ok(call.payload().clone())
}

/// Invokes on a task of its own.
pub fn begin(bus: &Bus, target: &'static str) -> tokio::task::JoinHandle<Result<Envelope, Error>> {
    let bus = bus.clone();
    tokio::spawn(async move { bus.invoke(target, empty()).await })
}

#[derive(Clone, Default)]
pub struct Count(Arc<AtomicUsize>);

impl Count {
    /// Adds one, and gives the new count.
    pub fn add(&self) -> usize {
        self.0.fetch_add(1, Ordering::SeqCst) + 1
    }

    pub fn get(&self) -> usize {
        self.0.load(Ordering::SeqCst)
    }

    pub async fn reaches(&self, count: usize) {
        until(|| self.get() == count).await;
    }
}

/// A target `stuck`, whose calls never end by themselves.
pub struct Stuck {
    /// How many of its calls are running.
    pub running: Count,
    _served: Registration,
}

impl Stuck {
    pub async fn on(bus: &Bus) -> Self {
        Self::with(bus, |target| target).await
    }

    pub async fn with(bus: &Bus, settings: impl FnOnce(Target) -> Target) -> Self {
        struct Running(Count);

        impl Drop for Running {
            fn drop(&mut self) {
                self.0.0.fetch_sub(1, Ordering::SeqCst);
            }
        }

        let running = Count::default();
        let count = running.clone();
        let handler = move |_| {
            count.add();
            let running = Running(count.clone());
            async move {
                let _running = running;
                std::future::pending::<Result<(), Error>>().await
            }
        };
        let target = settings(Target::agent("stuck").unwrap());
        Self { running, _served: bus.serve(target, handler).await.unwrap() }
    }
}

/// An observer that keeps each call that has ended, with its outcome and its number of frames.
#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Vec<Ended>>>);

pub type Ended = (Arc<CallInfo>, Outcome, u64);

impl Log {
    pub fn ended(&self) -> Vec<Ended> {
        self.0.lock().clone()
    }
}

impl Observer for Log {
    fn begin(&self, call: &Arc<CallInfo>) -> Option<Box<dyn Watch>> {
        Some(Box::new(Entry(self.clone(), call.clone(), 0)))
    }
}

struct Entry(Log, Arc<CallInfo>, u64);

impl Watch for Entry {
    fn frame(&mut self, _: &Envelope) {
        self.2 += 1;
    }

    fn end(self: Box<Self>, outcome: Outcome, _: &Envelope) {
        self.0.0.lock().push((self.1, outcome, self.2));
    }
}
