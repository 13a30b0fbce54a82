//! Adds hints to what a model is sent.
//!
//! It happens between the bus and the model's bridge. By then the call has found its run, and the
//! record has the request as the agent wrote it, so neither depends on which lessons there were.

mod notes;

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use hashlink::LruCache;
use notes::Notes;
use parking_lot::Mutex;
use pillion_bus::middleware::{Middleware, Next};
use pillion_bus::{BoxFuture, Call, CallInfo, Kind, Reply};
use pillion_chat::call::Api;
use pillion_chat::derive::Task;
use pillion_chat::door;
use pillion_journal::derive::Thread;
use pillion_wire::{Error, Payload, Uuid};
use serde_json::json;
use tokio::sync::OnceCell;

use crate::report::own_event;
use crate::{Experience, HintRequest};

/// The most hints for one task.
const LIMIT: i64 = 5;

/// How many tasks keep their notes.
const REMEMBERED: usize = 8192;

/// How long a call may wait for its hints before it goes without.
const PATIENCE: Duration = Duration::from_secs(15);

/// Puts the hints that fit a task in front of it, on every turn and always in the same words.
///
/// It is middleware for the bus, and acts on the model calls that come through a door. Pillion's
/// own, such as a judge's, are left alone.
#[derive(Clone)]
pub struct Injector(Arc<Shared>);

struct Shared {
    experience: Experience,
    project: String,
    only: Option<String>,
    agents: HashSet<String>,
    /// The calls of `agents` that are under way.
    working: Mutex<HashSet<Uuid>>,
    /// What each task has in each run. Calls that overlap wait for one search.
    in_runs: Mutex<LruCache<u64, Arc<OnceCell<Option<Notes>>>>>,
    /// What each task had last, for when its conversation goes on in another run.
    in_conversations: Mutex<LruCache<u64, Option<Notes>>>,
    keys: RandomState,
}

impl Injector {
    /// Hints come from `project`. The targets named in `agents` get them too.
    pub fn new(
        experience: Experience,
        project: &str,
        agents: impl IntoIterator<Item = String>,
    ) -> Self {
        Self::giving(None, experience, project, agents)
    }

    /// Like [`Self::new`], but if `only` names a lesson, no other is given.
    pub fn giving(
        only: Option<String>,
        experience: Experience,
        project: &str,
        agents: impl IntoIterator<Item = String>,
    ) -> Self {
        Self(Arc::new(Shared {
            only,
            experience,
            project: project.into(),
            agents: agents.into_iter().collect(),
            working: Mutex::default(),
            in_runs: LruCache::new(REMEMBERED).into(),
            in_conversations: LruCache::new(REMEMBERED).into(),
            keys: RandomState::new(),
        }))
    }
}

impl Middleware for Injector {
    fn handle(&self, mut call: Call, next: Next) -> BoxFuture<'static, Result<Reply, Error>> {
        let (shared, info) = (self.0.clone(), call.info());
        if shared.agents.contains(&*info.target) {
            shared.working.lock().insert(info.id);
            let working = Working(shared, info.id);
            return Box::pin(next.run(call).inspect(move |_| drop(working)));
        }
        let by_agent = || info.parent.is_some_and(|parent| shared.working.lock().contains(&parent));
        if info.kind != Kind::Model || !(door::came_through(info) || by_agent()) {
            return next.run(call);
        }
        Box::pin(async move {
            if let Ok(Some(payload)) = AssertUnwindSafe(shared.hinted(&call)).catch_unwind().await {
                call.request_mut().payload = payload;
            }
            next.run(call).await
        })
    }
}

struct Working(Arc<Shared>, Uuid);

impl Drop for Working {
    fn drop(&mut self) {
        self.0.working.lock().remove(&self.1);
    }
}

impl Shared {
    /// The request with its notes, if it has any. The agent does not know of them, so those of
    /// earlier tasks are put back too.
    async fn hinted(&self, call: &Call) -> Option<Payload> {
        let (info, request) = (call.info(), call.request());
        let body = request.payload.as_str();
        let tasks = Task::all(Api::of(request), &request.payload);
        let aside = info.extensions.get::<Thread>() == Some(&Thread::Aside);
        let caller = (info.actor.as_deref(), &request.session_id, &request.conversation_id);
        // Notes from before an erasure may quote what it removed.
        let erased = *self.experience.0.erased.lock();
        let mut conversation = self.keys.hash_one((caller, erased));
        let (mut repeats, mut issued) = (HashMap::<&str, usize>::new(), Vec::new());
        let (mut hinted, mut copied) = (String::new(), 0);

        for (place, task) in tasks.iter().enumerate() {
            conversation = self.keys.hash_one((conversation, &task.text));
            let repeat = repeats.entry(&task.text).and_modify(|count| *count += 1).or_default();
            let key = self.keys.hash_one((&*info.run, &task.text, *repeat, erased));
            // A node that this one stands behind may have added notes already.
            let current = place + 1 == tasks.len() && !aside && !notes::within(&task.text);
            let earlier = self.in_conversations.lock().get(&conversation).cloned();
            let earlier = earlier.filter(|_| task.begun || !current);
            let cell = {
                let mut in_runs = self.in_runs.lock();
                if !in_runs.contains_key(&key) && (current || matches!(earlier, Some(Some(_)))) {
                    in_runs.insert(key, Arc::default());
                }
                in_runs.get(&key).cloned()
            };
            let Some(cell) = cell else { continue };
            let find = async {
                match earlier {
                    Some(notes) => self.record(info, notes?, true).await,
                    None if current => {
                        self.record(info, self.search(info, task, &issued).await?, false).await
                    }
                    None => None,
                }
            };
            let patiently = async || {
                let late =
                    |_| tracing::warn!("a task goes without hints: none came in {PATIENCE:?}");
                tokio::time::timeout(PATIENCE, find).await.map_err(late).ok()?
            };
            let notes = cell.get_or_init(patiently).await;
            if current || notes.is_some() {
                self.in_conversations.lock().insert(conversation, notes.clone());
            }
            if let Some(notes) = notes {
                issued.extend(notes.knowledge_ids.iter().cloned());
                hinted.extend([&body[copied..task.offset], &notes.escaped()]);
                copied = task.offset;
            }
        }
        (copied > 0).then(|| Payload::parse(hinted + &body[copied..]).ok())?
    }

    async fn search(&self, call: &CallInfo, task: &Task, issued: &[String]) -> Option<Notes> {
        let request = HintRequest {
            query: task.text.chars().take(4096).collect(),
            limit: LIMIT,
            only: self.only.clone(),
            issued_knowledge_ids: issued[issued.len().saturating_sub(64)..].to_vec(),
            ..HintRequest::of(call, &self.project)
        };
        let found = self.experience.hints(request).await;
        Notes::of(
            &found.inspect_err(|error| tracing::warn!(%error, "a task goes without hints")).ok()?,
        )
    }

    /// Gives `notes` back once the record has them, since no model may see any that it lacks.
    async fn record(&self, call: &CallInfo, notes: Notes, carried: bool) -> Option<Notes> {
        let data = json!({
            "activation_id": *notes.activation_id,
            "hint_ids": *notes.hint_ids,
            "knowledge_ids": *notes.knowledge_ids,
            "operation_id": call.id.simple().to_string(),
            "text": *notes.text,
            "carried": carried.then_some(true),
        });
        let mut event = own_event("pillion-injector", &self.project, "hint.injected", data);
        let HintRequest { run, actor, .. } = HintRequest::of(call, &self.project);
        (event.context.run, event.context.actor) = (run, actor);
        let lost =
            |error| tracing::warn!(%error, "a task goes without hints: they cannot be recorded");
        self.experience.report(&[event]).await.map(|()| notes).map_err(lost).ok()
    }
}
