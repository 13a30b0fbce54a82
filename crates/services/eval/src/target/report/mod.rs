//! What an agent says of its own run, turned into reported events of the journal.
//!
//! A report is a numbered list of items from one source. After the events of each delivery comes a
//! receipt for its items, so any process can take the report up where it stands.

mod codex;
mod item;
mod langgraph;
mod memory;
mod stored;

use jiff::{SignedDuration, Timestamp};
use pillion_journal::{
    Batch, Context, Event, EventQuery, IngestStatus, Journal, Scope, Source, redact,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use self::item::Item;
pub(super) use self::item::Reported;
use self::memory::Memory;
use self::stored::{INTEGRATION, RECEIPT, Receipt};
pub(super) use self::stored::{attributes, command, note, reports};
use crate::evidence::Body;
use crate::invocation::fingerprint;

/// How many bytes of deltas may wait for the rest of their message.
const HELD_BYTES: usize = 256 << 10;

/// Adds an agent's own account of a run to the journal.
///
/// Each method returns once its events are on disk, apart from deltas, which are stored joined
/// with the next other event. Until [`Collector::finish`], the run's tool use counts as unknown.
///
/// ```
/// use pillion_eval::evidence::Body;
/// use pillion_eval::target::Collector;
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let journal = pillion_journal::Journal::in_memory().await?;
/// let mut collector = Collector::new(&journal, "default", "run-1", "shop");
/// let (call_id, name) = ("c1".into(), "lookup_order".into());
/// collector.add(Body::ToolCall { call_id, name, arguments: Default::default() }).await?;
/// collector.finish().await?;
/// # Ok(()) }
/// ```
pub struct Collector {
    journal: Journal,
    context: Context,
    source: Source,
    /// What the journal holds of the report, unless that has to be read again.
    memory: Option<Memory>,
    /// Deltas that wait, so that a secret is found even if it is split between them.
    held: Vec<Item>,
    /// How many items the report had when `held` was last right.
    held_after: usize,
}

/// What the items of a report are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    /// Events of the evidence protocol: `type`, `data` and optionally `occurred_at`.
    Events,
    /// Chunks of a LangGraph `updates` stream.
    LangGraph,
    /// Notifications of the Codex app server.
    Codex,
}

/// Why a delivery was not taken.
#[derive(Debug, thiserror::Error)]
pub enum ReportError {
    /// An item cannot be read. Nothing of the delivery is stored.
    #[error("{0}")]
    Invalid(String),
    /// It does not go on where the report stands. Nothing of it is stored.
    #[error("{0}")]
    Conflict(String),
    /// The journal did not take it. Sending it again is safe.
    #[error(transparent)]
    Journal(#[from] pillion_journal::Error),
}

impl Collector {
    /// Starts or continues the report of `source` on a run. Within a handler, the run is
    /// `call.info().run`. Parts of an agent that report at the same time need a source each.
    pub fn new(journal: &Journal, project: &str, run: &str, source: &str) -> Self {
        Self {
            journal: journal.clone(),
            context: Context { project: project.into(), run: run.into(), ..Context::default() },
            source: Source { id: source.into(), integration: INTEGRATION.into(), ..<_>::default() },
            memory: None,
            held: Vec::new(),
            held_after: 0,
        }
    }

    /// Reports one event.
    pub async fn add(&mut self, body: Body) -> Result<(), ReportError> {
        self.add_with(body, Map::new()).await
    }

    /// Reports one event with attributes.
    pub async fn add_with(
        &mut self,
        body: Body,
        attributes: Map<String, Value>,
    ) -> Result<(), ReportError> {
        let mut event = json!(body);
        event["data"]["attributes"] = attributes.into();
        self.append(Format::Events, event).await
    }

    /// Reports the next item, such as a LangGraph chunk or a Codex notification.
    pub async fn append(&mut self, format: Format, item: Value) -> Result<(), ReportError> {
        self.extend(format, &[item]).await
    }

    /// Reports the next items, which is quicker than one by one.
    pub async fn extend(&mut self, format: Format, items: &[Value]) -> Result<(), ReportError> {
        self.deliver(format, None, items, true).await.map(drop)
    }

    /// Says that the report is whole: the agent used no tool that it does not show.
    pub async fn finish(mut self) -> Result<(), ReportError> {
        self.deliver(Format::Events, None, &[], false).await.map(drop)
    }

    /// Takes `items`, the first of which has the number `offset`, or else the next one. Those that
    /// it already has are skipped. It gives the number of items that the report now has.
    pub(super) async fn deliver(
        &mut self,
        format: Format,
        offset: Option<usize>,
        items: &[Value],
        more: bool,
    ) -> Result<usize, ReportError> {
        // Whatever fails below, or is cancelled, leaves the memory to be read again.
        let mut memory = match self.memory.take() {
            Some(memory) if self.latest().await? == Some(memory.last) => memory,
            _ => self.recall().await?,
        };
        let offset = offset.unwrap_or(memory.marks.len());
        let marks: Vec<_> = items.iter().map(mark).collect();
        let known = memory.overlap(offset, &marks)?;
        let next = memory.marks.len();
        let changes = known < items.len() || (offset + known == next && !more && !memory.finished);
        if changes {
            let project = |(index, item)| {
                let items = format.project(item);
                items.map_err(|why| ReportError::Invalid(format!("items[{index}]: {why}")))
            };
            let fresh = items.iter().enumerate().skip(known).map(project);
            let fresh = fresh.collect::<Result<Vec<_>, _>>()?;
            let marks = marks[known..].to_vec();
            let receipt = Receipt { format, offset: next, marks, more, holds_deltas: false };
            self.store(&mut memory, fresh, receipt).await?;
        }
        Ok(self.memory.insert(memory).marks.len())
    }

    fn query(&self, limit: usize) -> EventQuery {
        EventQuery {
            project: Some(self.context.project.clone()),
            run: Some(self.context.run.clone()),
            source_id: Some(self.source.id.clone()),
            limit: Some(limit),
            ..EventQuery::default()
        }
    }

    /// The time of the report's last event, which another process may have stored.
    async fn latest(&self) -> Result<Option<Timestamp>, ReportError> {
        let query = EventQuery { order: Some("desc".into()), ..self.query(1) };
        let page = self.journal.events(query, &Scope::All).await?;
        Ok(page.events.first().map(|event| event.occurred_at))
    }

    async fn recall(&mut self) -> Result<Memory, ReportError> {
        let (mut query, mut events) = (self.query(500), Vec::new());
        while query.cursor.as_deref() != Some("") {
            let page = self.journal.events(query.clone(), &Scope::All).await?;
            events.extend(page.events);
            query.cursor = Some(page.next_cursor);
        }
        let memory = Memory::of(&events);
        if memory.marks.len() != self.held_after {
            let body = Body::Lifecycle { name: "deltas.lost".into(), status: None };
            let name = format!("{}.lost", memory.marks.len());
            let lost = memory.holds_deltas.then(|| Item { name, ..Item::new(body, Map::new()) });
            self.held = Vec::from_iter(lost);
        }
        Ok(memory)
    }

    async fn store(
        &mut self,
        memory: &mut Memory,
        fresh: Vec<Vec<Item>>,
        mut receipt: Receipt,
    ) -> Result<(), ReportError> {
        let (mut held, mut ready) = (self.held.clone(), Vec::new());
        for (number, items) in (receipt.offset..).zip(fresh) {
            for (part, mut item) in items.into_iter().enumerate() {
                item.name = format!("{number}.{part}");
                if item.delta().is_none() {
                    ready.extend(held.drain(..).chain([item]));
                } else if !held.iter_mut().any(|first| first.extend(&item)) {
                    held.push(item);
                }
                if held.len() > 64 || held.iter().filter_map(Item::delta).any(too_long) {
                    ready.append(&mut held);
                }
            }
        }
        if !receipt.more {
            ready.append(&mut held);
        }
        receipt.holds_deltas = !held.is_empty();

        let mut events = Vec::new();
        for item in ready {
            let mut event = self.event(&item.name, item.at, memory);
            if memory.fill(item, &mut event) {
                events.push(event);
            }
        }
        let name = format!("{}+{}.{}", receipt.offset, receipt.marks.len(), receipt.more);
        let data = serde_json::value::to_raw_value(&receipt).ok();
        let last = Event { r#type: RECEIPT.into(), data, ..self.event(&name, None, memory) };
        events.retain(|event| !memory.strays.contains(&event.event_id));
        // The receipt is stored after all that it vouches for.
        events.push(last);
        for batch in events.chunks(Batch::MAX_EVENTS) {
            let results = self.journal.ingest(batch.to_vec(), &Scope::All).await?.results;
            if let Some(lost) = results.into_iter().find(|r| r.status == IngestStatus::Rejected) {
                return Err(pillion_journal::Error::Store(lost.error.unwrap_or_default()).into());
            }
        }
        memory.take_receipt(receipt);
        (self.held, self.held_after) = (held, memory.marks.len());
        Ok(())
    }

    /// A blank event. Its time never lies before the last one's, since the journal sorts by time.
    fn event(&self, name: &str, at: Option<Timestamp>, memory: &mut Memory) -> Event {
        let now = Timestamp::now();
        let earliest = memory.last.checked_add(SignedDuration::from_micros(1)).unwrap_or(now);
        memory.last = at.map_or(now, |at| at.min(now)).max(earliest);
        let Context { project, run, .. } = &self.context;
        Event {
            event_id: format!("{project}/{run}/{name}"),
            occurred_at: memory.last,
            context: self.context.clone(),
            ..Event::new(self.source.clone(), "")
        }
    }
}

impl Format {
    /// The source of a report that names none.
    pub(super) fn source(self) -> &'static str {
        match self {
            Self::Events => "collector",
            Self::LangGraph => "langgraph",
            Self::Codex => "codex-app-server",
        }
    }

    fn project(self, item: &Value) -> Result<Vec<Item>, String> {
        match self {
            Self::Events => item::read(item),
            Self::LangGraph => langgraph::project(item),
            Self::Codex => codex::project(item),
        }
    }
}

fn too_long(delta: &str) -> bool {
    delta.len() > HELD_BYTES
}

/// Tells an item that is sent again from another under the same number. It is too short to confirm
/// a guess at the item's text.
fn mark(item: &Value) -> String {
    fingerprint(&redact::json(&item.to_string()))[..6].to_owned()
}
