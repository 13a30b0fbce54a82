//! Lists tasks, the latest to change first.

use std::collections::HashMap;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use pillion_edge::auth::Caller;
use pillion_edge::rpc::Fault;
use pillion_journal::{Error, EventQuery};
use pillion_wire::{Text, Timestamp};
use serde::{Deserialize, Serialize};

use super::record::{Entry, Record};
use super::{Task, Tasks, only_of};
use crate::faults::{internal, invalid};
use crate::types::State;

/// The most pages of events that one request reads: those of about 5,000 calls.
const PAGES: usize = 20;

/// After this many bytes of messages and answers, it reads no further page.
const BYTES: usize = 64 << 20;

pub struct Query {
    pub context: Option<Text>,
    pub state: Option<State>,
    pub since: Option<Timestamp>,
    pub size: usize,
    pub token: Option<Text>,
    /// Whether to read on beyond a first page, for its `total`.
    pub counts: bool,
}

pub struct Page {
    pub tasks: Vec<Task>,
    /// Blank at the end.
    pub next: String,
    /// How many tasks match, as far as the record has been read.
    pub total: usize,
}

/// A task's place in the list: when it last changed, and its id.
type Place = (Timestamp, Text);

#[derive(Serialize, Deserialize)]
struct Token {
    after: Place,
    /// How many tasks the earlier pages held.
    listed: usize,
    /// How many tasks they knew of.
    total: usize,
}

/// What a stretch of the record shows of a task.
struct Glimpse {
    task: Task,
    /// Whether the stretch held all of the task.
    whole: bool,
}

impl Tasks {
    pub async fn list(&self, caller: &Caller, query: &Query) -> Result<Page, Fault> {
        let token = query.token.as_deref().map(Token::read).transpose()?;
        let (after, listed, total) =
            token.map_or((None, 0, 0), |token| (Some(token.after), token.listed, token.total));
        let owner = only_of(caller);
        let (mut found, horizon) = match &self.record {
            Some(record) => {
                let until = after.as_ref().map(|after| after.0);
                glimpses(record, owner, query, until).await.map_err(internal)?
            }
            None => (HashMap::new(), None),
        };
        // A turn that a pause holds at the gate is not in the record yet.
        let held = self.recent.lock().all();
        for task in held.iter().map(|task| task.borrow()) {
            if (self.record.is_none() || task.here) && owner.is_none_or(|it| *it == task.owner) {
                found.insert(task.id.clone(), Glimpse { task: task.clone(), whole: true });
            }
        }
        let in_stretch = |Glimpse { task, .. }: &Glimpse| {
            after.as_ref().is_none_or(|after| place(task) < *after)
                && horizon.is_none_or(|horizon| task.status.timestamp >= horizon)
        };
        let mut found: Vec<_> = found.into_values().filter(in_stretch).collect();
        if let Some(record) = &self.record {
            for Glimpse { task, .. } in found.iter_mut().filter(|found| !found.task.here) {
                // A glimpse of only a turn's end does not show the context.
                if task.context.is_empty() {
                    task.context = query.context.clone().unwrap_or_default();
                }
                record.check_alive(task).await.map_err(internal)?;
            }
        }
        found.retain(|found| query.matches(&found.task));
        found.sort_by_cached_key(|found| std::cmp::Reverse(place(&found.task)));

        let (mut tasks, mut last, mut rest) = (Vec::new(), None, found.into_iter());
        while tasks.len() < query.size
            && let Some(glimpse) = rest.next()
        {
            last = Some(place(&glimpse.task));
            let task = self.complete(glimpse).await.map_err(internal)?;
            tasks.extend(task.filter(|task| query.matches(task)));
        }
        let listed = listed + tasks.len();
        let after = if rest.len() > 0 { last } else { horizon.map(|at| (at, Text::default())) };
        let total = match (total, &after) {
            (_, None) => listed,
            (0, _) => listed + rest.len(),
            (counted, _) => counted.max(listed + rest.len().min(1)),
        };
        let next = after.map(|after| Token { after, listed, total }.write()).unwrap_or_default();
        Ok(Page { tasks, next, total })
    }

    /// All of a task, unless it has changed since the glimpse, and so belongs on an earlier page.
    async fn complete(&self, Glimpse { task, whole }: Glimpse) -> Result<Option<Task>, Error> {
        let mut task = task;
        if let Some(record) = self.record.as_ref().filter(|_| !whole) {
            let all = record.task(&task.id).await?;
            let Some(all) = all.filter(|all| place(all) == place(&task)) else { return Ok(None) };
            task = all;
            record.check_alive(&mut task).await?;
        }
        // The copy in memory has not been through redaction.
        let kept = self.recent.lock().get(&task.id).map(|kept| kept.borrow().clone());
        let same = |kept: &Task| (kept.turns, kept.state()) == (task.turns, task.state());
        Ok(Some(kept.filter(same).unwrap_or(task)))
    }
}

/// The tasks in the latest stretch of the record up to `until`, and where that stretch begins if
/// there is more before it.
async fn glimpses(
    record: &Record,
    owner: Option<&Text>,
    asked: &Query,
    until: Option<Timestamp>,
) -> Result<(HashMap<Text, Glimpse>, Option<Timestamp>), Error> {
    let (actor, order) = (owner.map(Text::to_string), Some("desc".into()));
    let mut query = EventQuery { actor, order, since: asked.since, until, ..EventQuery::default() };
    let (mut pending, mut horizon) = (HashMap::<String, Vec<Entry>>::new(), None);
    let (mut found, mut matching, mut bytes) = (HashMap::new(), 0, 0);
    let glimpse = |entries: Vec<Entry>, opens: bool| {
        let mut task = None;
        entries.into_iter().rev().for_each(|entry| entry.apply(&mut task));
        // A task that is not over may have gone on after `until`.
        let whole = opens && (until.is_none() || task.as_ref()?.state().is_over());
        task.map(|task| (task.id.clone(), Glimpse { task, whole }))
    };
    let counts = asked.counts && until.is_none();
    for _ in 0..PAGES {
        let (entries, next) = record.page(&query).await?;
        for entry in entries {
            bytes += entry.size();
            let (id, opens) = (entry.event.context.task.clone(), entry.opens());
            pending.entry(id.clone()).or_default().push(entry);
            if opens
                && let Some((id, mut seen)) = pending.remove(&id).and_then(|all| glimpse(all, true))
            {
                let matches = asked.matches(&seen.task);
                // What is only counted need not be held.
                if !matches || matching > 2 * asked.size {
                    (seen.task.history, seen.task.artifacts, seen.whole) = Default::default();
                }
                matching += usize::from(matches);
                found.insert(id, seen);
            }
        }
        horizon = next.as_ref().map(|next| next.at);
        // The last task of the page before is among them, and one more shows that a page follows.
        let goes_on = bytes < BYTES && (counts || matching < asked.size + 2);
        let Some(next) = next.filter(|_| goes_on) else { break };
        query.cursor = Some(next.cursor);
    }
    found.extend(pending.into_values().filter_map(|entries| glimpse(entries, false)));
    Ok((found, horizon))
}

impl Query {
    fn matches(&self, task: &Task) -> bool {
        self.context.as_ref().is_none_or(|context| *context == task.context)
            && self.state.is_none_or(|state| state == task.state())
            && self.since.is_none_or(|since| task.status.timestamp >= since)
    }
}

impl Token {
    fn read(text: &str) -> Result<Self, Fault> {
        let json = BASE64_URL_SAFE_NO_PAD.decode(text).unwrap_or_default();
        let token = serde_json::from_slice(&json).ok();
        let token = token.filter(|token: &Self| u32::try_from(token.listed).is_ok());
        token.ok_or_else(|| invalid("`pageToken` must be the `nextPageToken` of a page"))
    }

    fn write(&self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(serde_json::json!(self).to_string())
    }
}

fn place(task: &Task) -> Place {
    (task.status.timestamp, task.id.clone())
}
