//! The thread that owns a connection, on which appends that wait together share a commit.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};

use tokio::sync::oneshot;

use crate::IngestStatus;
use crate::error::{Error, Result};
use crate::record::Entry;

/// Appends share a commit up to about this many entries.
const GROUP: usize = 8192;

pub(crate) trait Writer: Sized + 'static {
    /// Stores `entries`, and notes in `sweeps` how often the store has been swept.
    fn append(&mut self, entries: &[Entry], sweeps: &AtomicI64) -> Result<Vec<IngestStatus>>;

    /// Does the work that no caller has to wait for.
    fn tidy(&mut self) {}

    fn close(self) {}
}

pub(crate) struct Thread<D> {
    jobs: mpsc::Sender<Job<D>>,
    sweeps: Arc<AtomicI64>,
}

impl<D> Clone for Thread<D> {
    fn clone(&self) -> Self {
        Self { jobs: self.jobs.clone(), sweeps: self.sweeps.clone() }
    }
}

impl<D: Writer> Thread<D> {
    pub async fn start(open: impl FnOnce() -> Result<D> + Send + 'static) -> Result<Self> {
        let (jobs, queue) = mpsc::channel();
        let (reply, opened) = oneshot::channel();
        let this = Self { jobs, sweeps: Arc::default() };
        let sweeps = this.sweeps.clone();
        let thread = move || match open() {
            Ok(database) => {
                let _ = reply.send(Ok(()));
                serve(database, &queue, &sweeps);
            }
            Err(error) => drop(reply.send(Err(error))),
        };
        std::thread::Builder::new().name("journal".into()).spawn(thread).map_err(Error::store)?;
        opened.await.map_err(Error::store)?.map(|()| this)
    }

    pub async fn append(&self, entries: Vec<Entry>) -> Result<Vec<IngestStatus>> {
        self.ask(|reply| Job::Append(entries, reply)).await
    }

    pub fn sweeps(&self) -> i64 {
        self.sweeps.load(Relaxed)
    }

    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut D) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.ask(|reply| Job::Run(Box::new(move |database| drop(reply.send(work(database)))))).await
    }

    pub async fn close(&self) {
        let _ = self.ask(Job::Close).await;
    }

    async fn ask<T>(&self, job: impl FnOnce(Reply<T>) -> Job<D>) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        let _ = self.jobs.send(job(reply));
        answer.await.unwrap_or_else(|_| Err(Error::store("it is closed")))
    }
}

type Reply<T> = oneshot::Sender<Result<T>>;

enum Job<D> {
    Append(Vec<Entry>, Reply<Vec<IngestStatus>>),
    Run(Box<dyn FnOnce(&mut D) + Send>),
    Close(Reply<()>),
}

fn serve<D: Writer>(mut database: D, queue: &mpsc::Receiver<Job<D>>, sweeps: &AtomicI64) {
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
                let mut stored = database.append(&entries, sweeps).map(Vec::into_iter);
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
