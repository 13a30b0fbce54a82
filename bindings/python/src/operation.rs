//! A Rust future or stream that Python polls.

use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, Waker};

use futures_util::{Stream, StreamExt};
use parking_lot::Mutex;
use pillion::{Envelope, Error};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use crate::convert::raise;
use crate::inbox::Inbox;
use crate::message::Message;
use crate::runtime::{self, Held};

/// The most messages of a stream that Python takes at once.
const BATCH: usize = 32;

type Source = Box<dyn FnMut(Python<'_>, &mut Context<'_>) -> Poll<PyResult<Py<PyAny>>> + Send>;

/// Work that goes on while it is polled. Closing or dropping it cancels the work.
#[pyclass(generic, module = "pillion._native")]
pub struct Operation {
    #[pyo3(get)]
    id: u64,
    /// What the last successful poll gave.
    #[pyo3(get)]
    result: Option<Py<PyAny>>,
    /// The mutex only makes it `Sync`, and is never locked.
    source: Mutex<Option<Held<Source>>>,
    waker: Option<Waker>,
}

impl Operation {
    /// Gives one result.
    pub fn new<T>(work: impl Future<Output = Result<T, Error>> + Send + 'static) -> Self
    where
        T: for<'py> IntoPyObject<'py>,
    {
        let mut work = Box::pin(work);
        Self::of(Box::new(move |py, cx| {
            work.as_mut().poll(cx).map(|done| done.map_err(raise)?.into_py_any(py))
        }))
    }

    /// Gives lists of the messages that have arrived, and an empty one at the end.
    pub fn batches(messages: impl Stream<Item = Envelope> + Send + 'static) -> Self {
        let mut batches = Box::pin(messages.map(Message).ready_chunks(BATCH));
        Self::of(Box::new(move |py, cx| {
            batches.poll_next_unpin(cx).map(|batch| batch.unwrap_or_default().into_py_any(py))
        }))
    }

    fn of(source: Source) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let id = NEXT.fetch_add(1, Ordering::Relaxed);
        Self { id, result: None, source: Mutex::new(Some(Held::new(source))), waker: None }
    }
}

#[pymethods]
impl Operation {
    /// Whether there is a new result. If not, `inbox` is told when to poll again. Once closed,
    /// it gives `None`.
    fn poll(&mut self, py: Python<'_>, inbox: Option<&Inbox>) -> PyResult<bool> {
        let _runtime = runtime::enter()?;
        let Some(source) = self.source.get_mut() else {
            self.result = None;
            return Ok(true);
        };
        let waker = match inbox {
            Some(inbox) => self.waker.get_or_insert_with(|| inbox.waker(self.id)),
            None => Waker::noop(),
        };
        let Poll::Ready(result) = source(py, &mut Context::from_waker(waker)) else {
            return Ok(false);
        };
        self.result = Some(result?);
        Ok(true)
    }

    fn close(&mut self) {
        *self.source.get_mut() = None;
    }
}
