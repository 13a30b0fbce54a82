//! An extractor on a rig, and short ways to report runs to it.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use pillion_bus::{Bus, Call, Registration};
use pillion_chat::call::Dialect;
use pillion_experience::{ExtractionSettings, Extractor};
use pillion_journal::{Event, EventQuery, Journal, Scope};
use pillion_wire::Payload;
use serde_json::{Value, json};

use crate::rig::{Rig, at, event};

pub const PATIENCE: Duration = Duration::from_secs(60);

pub struct Learner {
    pub rig: Rig,
    pub bus: Bus,
    pub extractor: Extractor,
}

impl Learner {
    pub async fn new() -> Self {
        Self::on(Journal::in_memory().await.unwrap(), json!({}))
    }

    pub fn on(journal: Journal, settings: Value) -> Self {
        let settings: ExtractionSettings = serde_json::from_value(settings).unwrap();
        let bus = Bus::builder().recorder(journal.recorder("shop")).memory();
        let rig = Rig::on(journal);
        Self { extractor: Extractor::new(rig.0.clone(), &bus, &settings), rig, bus }
    }

    /// Serves the model `gpt`, which gives `replies` in turn, and keeps what it is asked.
    pub async fn model(&self, replies: Vec<String>) -> (Registration, Arc<Mutex<Vec<Value>>>) {
        let asked = Arc::new(Mutex::new(Vec::new()));
        let log = Arc::clone(&asked);
        let answer = move |call: Call| {
            let mut log = log.lock();
            let message = json!({"role": "assistant", "content": replies[log.len()]});
            log.push(serde_json::to_value(call.payload()).unwrap());
            let reply =
                json!({"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]});
            std::future::ready(Ok(Payload::from(reply)))
        };
        (self.bus.serve(Dialect::OpenAi.target("gpt").unwrap(), answer).await.unwrap(), asked)
    }

    /// Reports `events`, and applies the rules to whatever is due.
    pub async fn learn(&self, events: Vec<Event>) {
        self.rig.report(events).await;
        self.extractor.drain(PATIENCE).await.unwrap();
    }

    pub async fn texts(&self) -> Vec<String> {
        self.rig.all("shop").await.into_iter().map(|lesson| lesson.proposition).collect()
    }

    /// The data of the run's events of this type.
    pub async fn data(&self, run: &str, kind: &str) -> Vec<Value> {
        let query = EventQuery {
            run: Some(run.into()),
            r#type: Some(kind.into()),
            ..EventQuery::default()
        };
        let events = self.rig.0.journal().events(query, &Scope::All).await.unwrap().events;
        events
            .iter()
            .map(|e| serde_json::from_str(e.data.as_ref().unwrap().get()).unwrap())
            .collect()
    }

    /// Waits for the run's first `knowledge.extraction.VERB`, and gives its data.
    pub async fn until(&self, run: &str, verb: &str) -> Value {
        let wait = async {
            loop {
                match self.data(run, &format!("knowledge.extraction.{verb}")).await.pop() {
                    Some(data) => return data,
                    None => tokio::time::sleep(Duration::from_millis(20)).await,
                }
            }
        };
        tokio::time::timeout(PATIENCE, wait).await.unwrap()
    }
}

/// A tool, its arguments, and its error unless it worked.
pub type Step<'a> = (&'a str, Value, Option<&'a str>);

/// A finished run whose events all share one second, with the ids `RUN/0`, `RUN/1` and so on.
pub fn run(id: &str, task: &str, steps: &[Step<'_>]) -> Vec<Event> {
    let mut events = vec![event("run.started", json!({"prompt": task}))];
    for (n, (tool, arguments, error)) in steps.iter().enumerate() {
        let operation = n.to_string();
        events.push(event(
            "tool.started",
            json!({"operation_id": operation, "tool": tool, "arguments": arguments}),
        ));
        let kind = if error.is_some() { "tool.failed" } else { "tool.completed" };
        events.push(event(
            kind,
            json!({"operation_id": operation, "tool": tool, "detail": error, "output": "ok"}),
        ));
    }
    events.push(event("run.completed", json!({})));
    let place = |(n, event)| at(0, Event { event_id: format!("{id}/{n}"), ..of(id, event) });
    events.into_iter().enumerate().map(place).collect()
}

pub fn of(run: &str, mut event: Event) -> Event {
    event.context.run = run.into();
    event
}

pub fn verdict(run: &str, success: bool) -> Event {
    of(run, event("run.outcome", json!({"success": success})))
}

/// A run in which a refund works once the order's number has its prefix.
pub fn refund(id: &str, task: &str, order: u32) -> Vec<Event> {
    let error = format!("order_id {order} is not valid");
    let wrong = ("refund_order", json!({"order_id": order.to_string()}), Some(&*error));
    run(id, task, &[wrong, ("refund_order", json!({"order_id": format!("ORD-{order}")}), None)])
}
