//! The process's one Tokio runtime.

use std::ops::{Deref, DerefMut};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use pillion::Error;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use tokio::runtime::{EnterGuard, Runtime};
use tokio_util::task::AbortOnDropHandle;

static RUNTIME: OnceLock<Result<Runtime, String>> = OnceLock::new();
static FORKED: AtomicBool = AtomicBool::new(false);

/// Lets this thread use the runtime's timers, sockets and tasks. The first call starts it.
pub fn enter() -> PyResult<EnterGuard<'static>> {
    if FORKED.load(Ordering::Relaxed) {
        return Err(PyRuntimeError::new_err(
            "Pillion's threads do not survive a fork: first use it after the fork, or start the \
             process with the method `spawn`",
        ));
    }
    let runtime = RUNTIME.get_or_init(start).as_ref();
    runtime.map(Runtime::enter).map_err(|why| PyRuntimeError::new_err(why.clone()))
}

fn start() -> Result<Runtime, String> {
    pillion::cli::start_log().map_err(|error| error.to_string())?;
    pillion::cli::runtime().map_err(|error| error.to_string())
}

/// Is called in the child of a fork.
#[pyfunction]
pub fn forked() {
    FORKED.store(RUNTIME.get().is_some(), Ordering::Relaxed);
}

/// Runs `work` on the runtime's threads, where it neither blocks Python nor waits for it.
pub async fn apart<T: Send + 'static>(
    work: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> Result<T, Error> {
    let task = AbortOnDropHandle::new(tokio::spawn(work));
    task.await.map_err(|error| Error::unavailable(error.to_string()))?
}

/// A value that a Python object owns, and so may drop on any thread or in the child of a fork.
pub struct Held<T>(Option<T>);

impl<T> Held<T> {
    pub fn new(value: T) -> Self {
        Self(Some(value))
    }

    pub fn into_inner(mut self) -> T {
        self.0.take().expect(PRESENT)
    }
}

const PRESENT: &str = "it is taken only with its holder";

impl<T> Deref for Held<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect(PRESENT)
    }
}

impl<T> DerefMut for Held<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.0.as_mut().expect(PRESENT)
    }
}

impl<T> Drop for Held<T> {
    fn drop(&mut self) {
        let value = self.0.take();
        if FORKED.load(Ordering::Relaxed) {
            // Its locks may be held by threads that are gone, and its children are the parent's.
            return std::mem::forget(value);
        }
        // Some values spawn a task as they go.
        let _runtime = RUNTIME.get().and_then(|runtime| runtime.as_ref().ok()).map(Runtime::enter);
        drop(value);
    }
}
