//! Files spans under their runs so that each call is counted once, however they are batched.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use futures_util::future::try_join_all;
use futures_util::{StreamExt, stream};
use pillion_journal::{
    Batch, Error, Event, EventQuery, Journal, RECORDER_SOURCE, RunQuery, SPAN_SOURCE, Scope,
    StepKind,
};
use pillion_wire::RunId;
use tokio::sync::{Mutex, OnceCell};

use super::events::{self, Writer};
use super::known::Known;
use super::recorded::{self, Calls, SKEW};
use super::span::Span;

/// How many roots are kept in case GenAI spans follow.
const EARLY_ROOTS: usize = 4096;

/// How many traces of a request ask the journal at once.
const AT_ONCE: usize = 16;

/// Who sent a request, and the run that it names.
pub struct Sender {
    pub project: String,
    pub actor: String,
    pub run: Option<String>,
}

pub struct Traces {
    journal: Journal,
    /// The roots of traces that have shown no GenAI span yet, each with its project. What a span
    /// becomes depends on those before it, so this also makes requests take turns.
    early: Mutex<VecDeque<(String, Span)>>,
}

/// What the traces of one request share.
struct Filing<'a> {
    journal: &'a Journal,
    sender: &'a Sender,
    around: Calls,
    /// The project's latest runs, by the trace id that each hands its agent.
    latest: OnceCell<HashMap<u128, RunId>>,
}

enum Filed {
    /// The events of each new span.
    Events(Vec<Vec<Event>>),
    /// The root of a trace that has shown no GenAI span.
    Early(Option<Span>),
}

impl Traces {
    pub fn new(journal: Journal) -> Self {
        Self { journal, early: Mutex::default() }
    }

    /// Returns once the spans' events are durable. A span that is stored already is left alone.
    pub async fn file(&self, sender: &Sender, spans: Vec<Span>) -> Result<(), Error> {
        let spans = self.without_own(spans).await?;
        let around = Calls::around(&self.journal, &sender.project, &spans).await?;
        let mut traces = BTreeMap::<u128, Vec<Span>>::new();
        spans.into_iter().for_each(|span| traces.entry(span.trace).or_default().push(span));

        let filing = Filing { journal: &self.journal, sender, around, latest: OnceCell::new() };
        let mut early = self.early.lock().await;
        for (&trace, spans) in traces.iter_mut().filter(|(_, spans)| has_calls(spans)) {
            let waiting = early.iter().position(|it| it.1.trace == trace && it.0 == sender.project);
            spans.extend(waiting.and_then(|at| early.remove(at)).map(|(_, root)| root));
        }
        let filed: Vec<_> = traces.into_values().map(|spans| filing.trace(spans)).collect();
        let (mut filed, mut batches) = (stream::iter(filed).buffered(AT_ONCE), vec![Vec::new()]);
        while let Some(trace) = filed.next().await {
            match trace? {
                Filed::Early(root) => early.extend(root.map(|root| (sender.project.clone(), root))),
                // A span's events go in one batch, which is stored whole or not at all.
                Filed::Events(spans) => {
                    spans.into_iter().for_each(|events| match batches.last_mut() {
                        Some(last) if last.len() + events.len() <= Batch::MAX_EVENTS => {
                            last.extend(events)
                        }
                        _ => batches.push(events),
                    })
                }
            }
            if early.len() > EARLY_ROOTS {
                early.pop_front();
            }
        }
        let batches = batches.into_iter().filter(|batch| !batch.is_empty());
        let stored =
            try_join_all(batches.map(|batch| self.journal.ingest(batch, &Scope::All))).await?;
        let lost =
            stored.into_iter().flat_map(|stored| stored.results).find_map(|result| result.error);
        lost.map_or(Ok(()), |why| Err(Error::Store(why)))
    }

    /// Leaves out the spans that were exported from this very journal.
    async fn without_own(&self, spans: Vec<Span>) -> Result<Vec<Span>, Error> {
        let foreign = async |span: Span| {
            let Some((call, _)) = span.call.as_ref().and_then(|call| call.exported.as_ref()) else {
                return Ok(Some(span));
            };
            let id = format!("{call}/started");
            let own = self.journal.event(&id, None, Some(RECORDER_SOURCE), &Scope::All).await?;
            Ok::<_, Error>(own.is_none().then_some(span))
        };
        Ok(try_join_all(spans.into_iter().map(foreign)).await?.into_iter().flatten().collect())
    }
}

impl Filing<'_> {
    async fn trace(&self, mut spans: Vec<Span>) -> Result<Filed, Error> {
        let Self { journal, sender, .. } = *self;
        if !has_calls(&spans) && spans.iter().all(|span| span.parent.is_some()) {
            return Ok(Filed::Early(None));
        }
        skip_plain_parents(&mut spans);
        // Children first, since they are the calls and their parents only sum them up.
        spans.sort_by_key(|span| (span.end, std::cmp::Reverse(span.start)));
        let since = spans.iter().map(|span| span.start).min().unwrap_or_default();
        let until = spans.last().map_or(since, |span| span.end);

        let (stored, mut known) = (reported(sender, spans[0].trace), Known::default());
        let first = EventQuery { limit: Some(1), ..stored.clone() };
        let run = match journal.events(first, &Scope::All).await?.events.pop() {
            Some(first) => {
                let near = EventQuery { since: Some(since - SKEW), ..stored };
                recorded::read(journal, near, |_| false).await?.iter().for_each(|it| known.add(it));
                first.context.run
            }
            None if has_calls(&spans) => self.run_of(&spans).await?,
            None => return Ok(Filed::Early(spans.into_iter().find(|span| span.parent.is_none()))),
        };
        let of_run = Calls::of_run(journal, &sender.project, &run, (since, until)).await?;
        Ok(Filed::Events(self.events(&run, &spans, known, &of_run)))
    }

    /// The run that a new trace leads to.
    async fn run_of(&self, spans: &[Span]) -> Result<String, Error> {
        let (Self { journal, sender, around, .. }, trace) = (self, spans[0].trace);
        let exported =
            || spans.iter().find_map(|span| Some(span.call.as_ref()?.exported.clone()?.1));
        let recorded = || {
            let matched =
                || spans.iter().find_map(|span| around.same_as(span, false, &HashSet::new()));
            around.in_trace(trace).or_else(matched).map(|call| call.run.clone())
        };
        if let Some(run) = sender.run.clone().or_else(exported).or_else(recorded) {
            return Ok(run);
        }
        // A named run hands its agent a trace id that is made from its name.
        let latest = || async {
            let query = RunQuery { project: Some(sender.project.clone()), ..RunQuery::default() };
            let runs = journal.runs(query, &Scope::All).await?.runs.into_iter();
            let ids = runs.filter_map(|run| RunId::new(run.id).ok()).rev();
            Ok::<_, Error>(ids.map(|id| (id.trace_id(), id)).collect())
        };
        let named = match spans.iter().all(|span| span.parent.is_some()) {
            true => self.latest.get_or_try_init(latest).await?.get(&trace).cloned(),
            false => None,
        };
        Ok(named.unwrap_or_else(|| RunId::from_trace(trace)).to_string())
    }

    /// The events of each span of one trace that is not `known` yet.
    fn events(
        &self,
        run: &str,
        spans: &[Span],
        mut known: Known,
        of_run: &Calls,
    ) -> Vec<Vec<Event>> {
        let (Self { sender, around, .. }, trace) =
            (self, RunId::from_trace(spans[0].trace).to_string());
        let writer = Writer {
            project: &sender.project,
            run,
            actor: &sender.actor,
            trace: &trace,
            recorded: !of_run.is_empty(),
        };

        let mut written = Vec::new();
        for span in spans {
            let mut events = Vec::new();
            if let Some(call) =
                span.call.as_deref().filter(|_| !known.ids.contains(&writer.id(span.id, "ended")))
            {
                let caller = span.parent.and_then(|parent| of_run.with_span_id(parent));
                let recorded = || {
                    // The agent that Pillion called may report that same call from its own side.
                    let served = caller
                        .filter(|caller| caller.kind == call.kind && call.kind == StepKind::Agent);
                    let same = of_run.same_as(span, true, &known.taken);
                    let same = same.or_else(|| around.same_as(span, false, &known.taken));
                    same.or(served).or_else(|| of_run.asking_for(span)).map(|same| same.id.clone())
                };
                match known.counted(span, call).or_else(recorded) {
                    Some(same_as) => events.push(writer.merged(span, call, same_as)),
                    None => {
                        let parent = span.parent.map(|parent| writer.id(parent, "started"));
                        let parent = caller.map(|caller| caller.id.clone()).or(parent);
                        events.extend(writer.call(span, call, parent.unwrap_or_default()));
                    }
                }
                events.iter().for_each(|event| known.add(event));
            }
            // A run that has another name may hold many traces, so none of them ends it.
            if span.parent.is_none()
                && run == trace
                && known.ids.insert(writer.id(span.id, "run.ended"))
            {
                let call = span.call.as_deref();
                let task =
                    call.and_then(events::prompt).or(known.task.as_ref().map(|(_, task)| &**task));
                let answer = call.and_then(events::answer).or(known.answer.1.as_deref());
                let mut whole = writer.run(span, task, answer);
                whole.splice(1..1, events);
                events = whole;
            }
            written.push(events);
        }
        written
    }
}

fn has_calls(spans: &[Span]) -> bool {
    spans.iter().any(|span| span.call.is_some())
}

/// Hangs each span from the nearest GenAI span above it, as far as this batch shows.
fn skip_plain_parents(spans: &mut [Span]) {
    let plain = spans.iter().filter(|span| span.call.is_none());
    let plain: HashMap<_, _> = plain.filter_map(|span| Some((span.id, span.parent?))).collect();
    for span in spans.iter_mut().filter(|span| span.call.is_some()) {
        // The bound is for spans that are each other's parents.
        span.parent =
            std::iter::successors(span.parent, |id| plain.get(id).copied()).take(64).last();
    }
}

fn reported(sender: &Sender, trace: u128) -> EventQuery {
    EventQuery {
        project: Some(sender.project.clone()),
        source_id: Some(SPAN_SOURCE.into()),
        task: Some(RunId::from_trace(trace).to_string()),
        ..EventQuery::default()
    }
}
