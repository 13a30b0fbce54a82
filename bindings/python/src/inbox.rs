//! All that Rust has for one event loop: operations to poll again, and jobs to do or to give up.

use std::io::{Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Wake, Waker};

use parking_lot::Mutex;
use pillion::{Error, Payload};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use tokio::sync::oneshot;

use crate::convert::{encode, error_of};
use crate::runtime::Held;

/// A socket that becomes readable when the first item of a batch arrives.
#[pyclass(frozen, module = "pillion._native")]
pub struct Inbox(Held<Arc<Queue>>);

struct Queue {
    items: Mutex<Vec<Item>>,
    bell: UnixStream,
    ear: UnixStream,
}

enum Item {
    Woken(u64),
    Job(Callback, Job, Argument),
    Abandoned(u64),
}

type Argument = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;
type Batch = (Vec<u64>, Vec<(Py<PyAny>, Job, Py<PyAny>)>, Vec<u64>);

#[pymethods]
impl Inbox {
    #[new]
    fn new() -> PyResult<Self> {
        let (bell, ear) = UnixStream::pair()?;
        bell.set_nonblocking(true)?;
        ear.set_nonblocking(true)?;
        Ok(Self(Held::new(Arc::new(Queue { items: Mutex::default(), bell, ear }))))
    }

    fn fileno(&self) -> RawFd {
        self.0.ear.as_raw_fd()
    }

    /// The ids of woken operations, the new jobs, and the ids of abandoned jobs.
    fn take(&self, py: Python<'_>) -> PyResult<Batch> {
        // Read first, so that an item which misses this batch rings again.
        let _rings = (&self.0.ear).read(&mut [0; 64]);
        let items = std::mem::take(&mut *self.0.items.lock());
        let (mut woken, mut jobs, mut abandoned) = Batch::default();
        for item in items {
            match item {
                Item::Woken(id) => woken.push(id),
                Item::Job(to, job, with) => {
                    jobs.push((to.0.function.clone_ref(py), job, with(py)?))
                }
                Item::Abandoned(id) => abandoned.push(id),
            }
        }
        Ok((woken, jobs, abandoned))
    }
}

impl Inbox {
    pub fn waker(&self, operation: u64) -> Waker {
        Arc::new(Alarm(self.0.clone(), operation)).into()
    }

    /// `function` is called on the loop, with a [`Job`] and an argument.
    pub fn callback(&self, function: Py<PyAny>) -> Callback {
        Callback(Arc::new(Callee { queue: self.0.clone(), function }))
    }
}

impl Queue {
    fn push(&self, item: Item) {
        let mut items = self.items.lock();
        items.push(item);
        let first = items.len() == 1;
        drop(items);
        if first {
            // This fails only if the socket is full, and then the loop is woken anyway.
            let _rung = (&self.bell).write(&[0]);
        }
    }
}

struct Alarm(Arc<Queue>, u64);

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.0.push(Item::Woken(self.1));
    }
}

/// A Python function that any thread can give work to.
#[derive(Clone)]
pub struct Callback(Arc<Callee>);

struct Callee {
    queue: Arc<Queue>,
    function: Py<PyAny>,
}

impl Callback {
    /// Waits for the function's answer. Dropping this future abandons the job.
    pub async fn ask<T>(self, argument: T) -> Result<Payload, Error>
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let id = NEXT.fetch_add(1, Ordering::Relaxed);
        let (answer, answered) = oneshot::channel();
        let argument: Argument = Box::new(|py| argument.into_py_any(py));
        self.0.queue.push(Item::Job(
            self.clone(),
            Job { id, answer: Some(Held::new(answer)) },
            argument,
        ));
        let mut waiting = Waiting { queue: &self.0.queue, id, answered: Some(answered) };
        let answer = waiting.answered.as_mut().expect("it has just been set").await;
        waiting.answered = None;
        answer.unwrap_or_else(|_| Err(Error::unavailable("the Python handler was cancelled")))
    }
}

struct Waiting<'a> {
    queue: &'a Queue,
    id: u64,
    answered: Option<oneshot::Receiver<Result<Payload, Error>>>,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        if self.answered.take().is_some() {
            self.queue.push(Item::Abandoned(self.id));
        }
    }
}

/// One answer that Rust is waiting for.
#[pyclass(module = "pillion._native")]
pub struct Job {
    #[pyo3(get)]
    id: u64,
    answer: Option<Held<oneshot::Sender<Result<Payload, Error>>>>,
}

#[pymethods]
impl Job {
    /// Whether anybody still waits.
    #[getter]
    fn wanted(&self) -> bool {
        self.answer.as_ref().is_some_and(|answer| !answer.is_closed())
    }

    fn finish(&mut self, value: &Bound<'_, PyAny>) -> PyResult<()> {
        self.send(Ok(encode(value)?));
        Ok(())
    }

    fn fail(&mut self, error: &Bound<'_, PyAny>) {
        let unreadable =
            |why| Error::unavailable(format!("the handler's error is malformed: {why}"));
        self.send(Err(error_of(error).unwrap_or_else(unreadable)));
    }
}

impl Job {
    fn send(&mut self, result: Result<Payload, Error>) {
        self.answer.take().and_then(|answer| answer.into_inner().send(result).ok());
    }
}
