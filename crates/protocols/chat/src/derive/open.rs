//! The conversations that wait for tool results, and which of them a call continues. Nothing here
//! does I/O or reads a clock.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, Hash};
use std::sync::LazyLock;
use std::time::Duration;

use foldhash::HashMap;
use foldhash::quality::RandomState;
use pillion_bus::Ticket;
use pillion_journal::derive::{Signature, Thread, ToolCall, result_text};
use pillion_wire::{Payload, RunId};
use tokio::time::Instant;

use super::history::{History, Round};

/// How long a conversation is remembered. A tool may wait for a person.
pub const REMEMBERED: Duration = Duration::from_secs(3600);

/// How long a conversation that waits for its tools holds up a shutdown.
pub const HELD: Duration = Duration::from_secs(5);

/// How long it stays open at the gate. The record then calls its run idle.
pub const OPEN: Duration = Duration::from_secs(600);

/// About the most memory that open conversations take. Beyond it the oldest are forgotten.
const MAX_BYTES: usize = 32 << 20;

/// The tools with which harnesses start a sub-agent.
const DELEGATES: &[&str] = &["Agent", "Task", "spawn_agent", "task"];

#[derive(Default)]
pub struct Table {
    /// By a number that rises with time.
    open: BTreeMap<u64, Open>,
    index: BTreeSet<(u64, u64)>,
    serial: u64,
    /// The conversations before this one hold no ticket.
    released: u64,
    /// Those before this serial number have been silent for [`HELD`].
    dozing: u64,
    bytes: usize,
}

/// A conversation whose last reply asked for tools.
pub struct Open {
    pub run: RunId,
    pub thread: Thread,
    /// The hash of all that the run has said and been told. Where two agree, either run tells the
    /// same story, so it does not matter which of them a call continues.
    pub lineage: u64,
    pub outline: Outline,
    pub reply_id: u64,
    pub text: u64,
    pub asks: Vec<Ask>,
    /// The history of a request that continued it, and failed.
    pub tried: Option<u64>,
    pub since: Instant,
    pub ticket: Option<Ticket>,
}

/// What is kept of a request.
#[derive(Clone, Copy)]
pub struct Outline {
    /// The token's subject.
    pub actor: u64,
    /// That, and the session that the caller named.
    pub caller: u64,
    pub length: usize,
    pub whole: u64,
    pub last: u64,
    pub task: Option<u64>,
}

pub struct Ask {
    call: ToolCall,
    signature: Signature,
    /// Whether a call on the bus, or a sub-agent, has been taken for it.
    claimed: bool,
    /// The hash of what that gave back.
    result: Option<u64>,
}

/// For each entry of a history, its hash and that of everything up to it.
pub fn marks(history: &History<'_>) -> Vec<(u64, u64)> {
    let setting = ["model", "system", "instructions", "previous_response_id", "user", "metadata"];
    let mut whole = hash(setting.map(|key| history.get(key)));
    let marks = history.entries.iter().map(|entry| {
        let own = hash(entry);
        whole = hash((whole, own));
        (own, whole)
    });
    marks.collect()
}

pub fn hash(value: impl Hash) -> u64 {
    static KEYS: LazyLock<RandomState> = LazyLock::new(RandomState::default);
    KEYS.hash_one(value)
}

/// The hash of a tool's result, whether it is wrapped for MCP or for a model.
pub fn result_hash(result: &Payload) -> u64 {
    hash(result.decode().ok().and_then(result_text).as_deref().unwrap_or(result.as_str()))
}

impl Ask {
    pub fn new(call: ToolCall) -> Self {
        let signature = Signature::new(&call.name, &call.arguments);
        Self { call, signature, claimed: false, result: None }
    }
}

impl Table {
    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub fn insert(&mut self, open: Open) {
        self.serial += 1;
        self.bytes += open.size();
        self.index.extend(open.keys().map(|key| (key, self.serial)));
        self.open.insert(self.serial, open);
        while self.bytes > MAX_BYTES && self.open.len() > 1 {
            self.remove_oldest();
        }
    }

    /// Takes out the conversation that a request continues, unless that is in doubt. `within` is
    /// its run, if that is known.
    pub fn take(&mut self, request: &Continuation<'_>, within: Option<&RunId>) -> Option<Open> {
        let last = &request.round.results.last()?.call;
        let key = match &*last.name {
            "" => hash((request.outline.actor, "id", &last.id)),
            name => name_key(request.outline.actor, name),
        };
        // A thousand conversations may wait for one tool, but few of them have the same task.
        let serials = match request.outline.task {
            Some(task) => self.under([task_key(Some(task)), task_key(None), request.before().0]),
            None => self.under([key]),
        };
        let candidates = serials.into_iter().filter(|serial| self.index.contains(&(key, *serial)));
        let candidates = candidates.map(|serial| (serial, &self.open[&serial]));
        let candidates = candidates.filter(|(_, open)| within.is_none_or(|run| open.run == *run));
        let fits: Vec<_> = candidates
            .filter_map(|(serial, open)| Some((open.fit(request)?, serial, open)))
            .collect();
        let best = fits.iter().map(|(fit, ..)| fit).max()?;
        let best = fits.iter().filter(|(fit, ..)| fit == best);
        let serial = undoubted(best.map(|(_, serial, open)| (*serial, *open)), true)?;
        self.remove(serial)
    }

    /// The run, conversation and ask that a call on the bus carries out. Its result must be told to
    /// [`Self::answer`].
    pub fn claim(
        &mut self,
        actor: u64,
        (target, arguments): (&str, &Payload),
    ) -> Option<(RunId, (u64, usize))> {
        let keys = [target, &pillion_wire::alias(target)].map(|name| name_key(actor, name));
        let serials = self.under(keys);
        let made = (!serials.is_empty()).then(|| Signature::new(target, arguments.as_str()))?;
        self.claim_among(serials, true, |ask| ask.signature.is_carried_out_by(&made))
    }

    /// The run that has asked for a sub-agent with this prompt.
    pub fn delegator(&mut self, actor: u64, prompt: &str) -> Option<RunId> {
        let serials = self.under(DELEGATES.iter().map(|name| name_key(actor, name)));
        let delegates = |ask: &Ask| {
            let arguments = pillion_journal::derive::Fields::parse(&ask.call.arguments);
            let mut said = ["prompt", "message", "description"]
                .into_iter()
                .filter_map(|key| arguments.text(key));
            DELEGATES.contains(&&*ask.call.name) && said.any(|text| text.trim() == prompt)
        };
        self.claim_among(serials, false, delegates).map(|(run, _)| run)
    }

    pub fn answer(&mut self, (serial, ask): (u64, usize), result: u64) {
        if let Some(open) = self.open.get_mut(&serial) {
            open.asks[ask].result = Some(result);
        }
    }

    pub fn has_run(&self, run: &RunId) -> bool {
        !self.under([hash(run)]).is_empty()
    }

    /// Lets go of what has waited too long by `now`.
    pub fn sweep(&mut self, now: Instant) {
        let idle =
            self.open.range_mut(self.dozing..).take_while(|(_, open)| open.since + HELD <= now);
        for (serial, open) in idle {
            open.ticket.iter_mut().for_each(Ticket::doze);
            self.dozing = *serial;
        }
        let gone =
            self.open.range_mut(self.released..).take_while(|(_, open)| open.since + OPEN <= now);
        for (serial, open) in gone {
            (open.ticket, self.released) = (None, *serial);
        }
        while self.open.values().next().is_some_and(|open| open.since + REMEMBERED <= now) {
            self.remove_oldest();
        }
    }

    /// Lets go of every ticket.
    pub fn release(&mut self) {
        self.open.values_mut().for_each(|open| open.ticket = None);
    }

    /// The runs that wait, apart from those that stand as failed.
    pub fn runs(&self) -> Vec<RunId> {
        let tasks =
            self.open.values().filter(|open| open.thread == Thread::Task && open.tried.is_none());
        let runs: std::collections::HashSet<_> = tasks.map(|open| open.run.clone()).collect();
        runs.into_iter().collect()
    }

    /// Only a claim that will be answered can choose between conversations that are alike.
    fn claim_among(
        &mut self,
        serials: BTreeSet<u64>,
        will_answer: bool,
        wanted: impl Fn(&Ask) -> bool,
    ) -> Option<(RunId, (u64, usize))> {
        let place = |open: &Open| open.asks.iter().position(|ask| !ask.claimed && wanted(ask));
        let candidates = serials.into_iter().map(|serial| (serial, &self.open[&serial]));
        let serial = undoubted(candidates.filter(|(_, open)| place(open).is_some()), will_answer)?;
        let open = self.open.get_mut(&serial)?;
        let ask = place(open)?;
        open.asks[ask].claimed = true;
        if !will_answer {
            // What the run has been told is unknown from here on, so it is like no other.
            open.lineage = hash((open.lineage, serial));
        }
        Some((open.run.clone(), (serial, ask)))
    }

    fn under(&self, keys: impl IntoIterator<Item = u64>) -> BTreeSet<u64> {
        let found = keys.into_iter().flat_map(|key| self.index.range((key, 0)..=(key, u64::MAX)));
        found.map(|(_, serial)| *serial).collect()
    }

    fn remove_oldest(&mut self) {
        self.open.keys().next().copied().and_then(|oldest| self.remove(oldest));
    }

    fn remove(&mut self, serial: u64) -> Option<Open> {
        let open = self.open.remove(&serial)?;
        self.bytes -= open.size();
        open.keys().for_each(|key| _ = self.index.remove(&(key, serial)));
        Some(open)
    }
}

/// The oldest of `candidates`, if they are all of one run, or with `alike` all tell the same story.
fn undoubted<'a>(
    mut candidates: impl Iterator<Item = (u64, &'a Open)>,
    alike: bool,
) -> Option<u64> {
    let (serial, first) = candidates.next()?;
    let same = |other: &Open| other.run == first.run || (alike && other.story() == first.story());
    candidates.all(|(_, other)| same(other)).then_some(serial)
}

/// A request that holds tool results, read before the table is locked.
pub struct Continuation<'a> {
    outline: Outline,
    marks: &'a [(u64, u64)],
    round: &'a Round,
    text: u64,
    /// For each result, the hashes of its call and of its output.
    results: Vec<(u64, u64)>,
}

impl<'a> Continuation<'a> {
    pub fn new(outline: Outline, marks: &'a [(u64, u64)], round: &'a Round) -> Self {
        let results = round.results.iter().map(|result| {
            let ToolCall { name, arguments, .. } = &result.call;
            (hash(Signature::new(name, arguments)), result_hash(&result.output))
        });
        Self { outline, marks, round, text: hash(round.text.trim()), results: results.collect() }
    }

    /// The mark of the entry before its last round.
    fn before(&self) -> (u64, u64) {
        self.marks[..self.round.start].last().copied().unwrap_or_default()
    }
}

impl Open {
    /// Its lineage, with what the tools on the bus have given back since.
    pub fn story(&self) -> u64 {
        self.asks
            .iter()
            .filter_map(|ask| ask.result)
            .fold(self.lineage, |all, one| hash((all, one)))
    }

    /// How well `request` continues it, best first in each place; `None` if it does not.
    fn fit(&self, request: &Continuation<'_>) -> Option<[usize; 11]> {
        let Continuation { outline, marks, round, text, results } = request;
        let (before, own) = (&marks[..round.start], &self.outline);
        // Some clients put each call of one reply next to its result.
        let between = round.start.checked_sub(own.length);
        let follows = between.is_some_and(|between| {
            between <= 2 * (self.asks.len() - 1) + 2 * usize::from(self.asks.len() > 1)
        });
        let whole = follows && before[..own.length].last().is_some_and(|mark| mark.1 == own.whole);
        let same_last = request.before().0 == own.last;
        let same_task = whole || same_last || outline.task.is_none() || outline.task == own.task;
        if !same_task || outline.caller != own.caller {
            return None;
        }
        // Each ask under its call, its name or neither, with and without its id.
        let asks = self.asks.iter().flat_map(|ask| {
            let (call, name, id) =
                (hash(&ask.signature), hash(&ask.call.name), Some(&*ask.call.id));
            [(call, id), (call, None), (name, id), (0, id), (0, None)].map(|key| (key, ask))
        });
        let asks: HashMap<_, _> = asks.collect();
        let [mut same_ids, mut same_calls, mut same_results, mut answered] = [0; 4];
        for (result, (call, output)) in round.results.iter().zip(results) {
            let ToolCall { id, name, .. } = &result.call;
            let named = !name.is_empty();
            if !named && result.reply_id.as_ref().is_some_and(|id| hash(id) != self.reply_id) {
                return None;
            }
            let (call, name) = if named { (*call, hash(name)) } else { (0, 0) };
            let likely = [(call, true, true), (call, true, false), (name, false, true)];
            let found = likely.into_iter().find_map(|(key, same_call, same_id)| {
                Some((asks.get(&(key, same_id.then_some(&**id)))?, same_call, same_id))
            });
            let Some((ask, same_call, same_id)) = found else { continue };
            // An id alone proves nothing, so it takes two of these three.
            if [same_call, same_id, whole].into_iter().filter(|same| *same).count() >= 2 {
                same_ids += usize::from(same_id);
                same_calls += usize::from(same_call);
                same_results += usize::from(ask.result == Some(*output));
                answered += usize::from(ask.result.is_some());
            }
        }
        let retried = self.tried.map_or(1, |tried| 2 * usize::from(tried == outline.whole));
        let [whole, same_last, same_text] = [whole, same_last, self.text == *text].map(usize::from);
        // Two replies to one history may differ only in a further call, or in how one is written.
        let all_answered = usize::from(self.asks.len() == results.len());
        let verbatim = round.results.iter().map(|r| &r.call).eq(self.asks.iter().map(|a| &a.call));
        (same_ids + same_calls > 0).then_some([
            same_calls,
            same_ids,
            whole,
            usize::from(outline.task == own.task),
            same_last,
            same_text,
            all_answered,
            usize::from(verbatim),
            retried,
            same_results,
            answered,
        ])
    }

    fn keys(&self) -> impl Iterator<Item = u64> {
        let actor = self.outline.actor;
        let asks = self.asks.iter().map(|ask| &ask.call);
        let asks =
            asks.flat_map(move |call| [name_key(actor, &call.name), hash((actor, "id", &call.id))]);
        asks.chain([hash(&self.run), task_key(self.outline.task), self.outline.last])
    }

    fn size(&self) -> usize {
        let text = |call: &ToolCall| call.id.len() + call.name.len() + call.arguments.len();
        1024 + self.asks.iter().map(|ask| 512 + 4 * text(&ask.call)).sum::<usize>()
    }
}

fn task_key(task: Option<u64>) -> u64 {
    hash(("task", task))
}

/// Only a name's last word is the same under every prefix.
fn name_key(actor: u64, name: &str) -> u64 {
    hash((actor, name.rsplit(|c: char| !c.is_ascii_alphanumeric()).next()))
}
