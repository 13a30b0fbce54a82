//! Everything that the journal asks of a database. No SQL lies outside this module, and no meaning
//! within it: records, filters and the fold of a run come from above.

mod jobs;
mod sqlite;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::mpsc;

use jiff::Timestamp;
use pillion_wire::Text;
use tokio::sync::oneshot;

use self::sqlite::Database;
use crate::content::{Hash, Node};
use crate::error::{Error, Result};
use crate::event::nanos;
use crate::list::{Filter, Page, Position};
use crate::record::Entry;
use crate::runs::RunFilter;
use crate::{Event, IngestStatus, Run, TokenRow};

/// A handle on the thread that owns the database. A job that has been sent is done even if its
/// future is dropped.
#[derive(Clone)]
pub(crate) struct Store(mpsc::Sender<Job>);

impl Store {
    /// Opens or creates the file at `path`, or without one a store in memory.
    pub async fn open(path: Option<PathBuf>) -> Result<Self> {
        let (jobs, queue) = mpsc::channel();
        let (reply, opened) = oneshot::channel();
        let thread = move || match Database::open(path.as_deref()) {
            Ok(database) => {
                let _ = reply.send(Ok(()));
                serve(database, &queue);
            }
            Err(error) => drop(reply.send(Err(error))),
        };
        std::thread::Builder::new().name("journal".into()).spawn(thread).map_err(Error::store)?;
        opened.await.map_err(Error::store)?.map(|()| Self(jobs))
    }

    /// Adds the entries that are new, and folds them into their runs, in one durable transaction.
    pub async fn append(&self, entries: Vec<Entry>) -> Result<Vec<IngestStatus>> {
        self.ask(|reply| Job::Append(entries, reply)).await
    }

    pub async fn events(&self, filter: Filter, page: Page) -> Result<Vec<(Position, Event)>> {
        self.run(move |database| database.events(&filter, page)).await
    }

    /// Those of these nodes that are stored.
    pub async fn content(&self, hashes: Vec<Hash>) -> Result<Vec<Node>> {
        self.run(move |database| database.content(&hashes)).await
    }

    /// Runs, newest first.
    pub async fn runs(&self, filter: RunFilter, page: Page) -> Result<Vec<(Position, Run)>> {
        self.run(move |database| database.runs(&filter, page)).await
    }

    /// The run with this id in each project that has one.
    pub async fn runs_named(&self, id: String) -> Result<Vec<Run>> {
        self.run(move |database| database.runs_named(&id)).await
    }

    /// Notes that this process still holds a call of each of these runs, given by project and id.
    pub async fn vouch(&self, runs: Vec<(Text, Text)>) -> Result<()> {
        self.run(move |database| database.vouch(&runs, nanos(Timestamp::now()))).await
    }

    /// Settles each run that was due by `now`.
    pub async fn expire_runs(&self, now: Timestamp) -> Result<()> {
        self.run(move |database| database.expire_runs(nanos(now))).await
    }

    pub async fn view<T: Send + 'static>(
        &self,
        access: crate::ViewAccess,
        work: impl FnOnce(&dyn crate::View) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run(move |database| database.view(access, work)).await
    }

    pub async fn add_token(&self, token: TokenRow) -> Result<()> {
        self.run(move |database| database.add_token(&token)).await
    }

    pub async fn tokens(&self) -> Result<Vec<TokenRow>> {
        self.run(|database| database.tokens()).await
    }

    pub async fn revoke_token(&self, id: String, now: Timestamp) -> Result<bool> {
        self.run(move |database| database.revoke_token(&id, nanos(now))).await
    }

    pub async fn state(&self, space: String) -> Result<BTreeMap<String, String>> {
        self.run(move |database| database.state(&space)).await
    }

    pub async fn set_state(
        &self,
        space: String,
        rows: Vec<(String, Option<String>)>,
    ) -> Result<()> {
        self.run(move |database| database.set_state(&space, &rows)).await
    }

    /// Finishes the jobs sent so far and closes the database. Later jobs fail.
    pub async fn close(&self) {
        let _ = self.ask(Job::Close).await;
    }

    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Database) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.ask(|reply| Job::Run(Box::new(move |database| drop(reply.send(work(database)))))).await
    }

    async fn ask<T>(&self, job: impl FnOnce(Reply<T>) -> Job) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        let _ = self.0.send(job(reply));
        answer.await.unwrap_or_else(|_| Err(Error::store("it is closed")))
    }
}

type Reply<T> = oneshot::Sender<Result<T>>;

enum Job {
    Append(Vec<Entry>, Reply<Vec<IngestStatus>>),
    Run(Box<dyn FnOnce(&mut Database) + Send>),
    Close(Reply<()>),
}

/// Appends that wait together share a commit, up to about this many entries.
const GROUP: usize = 8192;

fn serve(mut database: Database, queue: &mpsc::Receiver<Job>) {
    let mut next = None;
    let closer = loop {
        match next.take().or_else(|| queue.recv().ok()) {
            Some(Job::Append(mut entries, reply)) => {
                let mut replies = vec![(entries.len(), reply)];
                while entries.len() < GROUP && next.is_none() {
                    match queue.try_recv() {
                        Ok(Job::Append(more, reply)) => {
                            replies.push((more.len(), reply));
                            entries.extend(more);
                        }
                        Ok(other) => next = Some(other),
                        Err(_) => break,
                    }
                }
                let mut stored = database.append(&entries).map(Vec::into_iter);
                for (count, reply) in replies {
                    let own = stored.as_mut().map(|all| all.take(count).collect());
                    let _ = reply.send(own.map_err(|error| error.clone()));
                }
                if stored.is_ok() {
                    database.tidy();
                }
            }
            Some(Job::Run(work)) => work(&mut database),
            Some(Job::Close(reply)) => break Some(reply),
            None => break None,
        }
    };
    database.close();
    if let Some(reply) = closer {
        let _ = reply.send(Ok(()));
    }
}
