//! The process's one Tokio runtime.

use std::num::NonZero;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use pillion::Error;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use tokio::runtime::{Builder, EnterGuard, Runtime};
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
    let mut runtime = Builder::new_multi_thread();
    if std::env::var_os("TOKIO_WORKER_THREADS").is_none() {
        // One core is left to Python.
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        runtime.worker_threads((cores - 1).max(1));
    }
    runtime.thread_name("pillion").enable_all().build().map_err(|error| error.to_string())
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

/// A value that needs the runtime when it is dropped, which Python may do on any thread.
pub struct Held<T>(pub Option<T>);

impl<T> Held<T> {
    pub fn release(&mut self) {
        let Some(value) = self.0.take() else { return };
        match enter() {
            Ok(_runtime) => drop(value),
            // Its sockets and child processes are still those of the parent of this fork.
            Err(_) => std::mem::forget(value),
        }
    }
}

impl<T> Drop for Held<T> {
    fn drop(&mut self) {
        self.release();
    }
}
