//! A bridge whose steps are taken in Python.

use std::sync::Arc;

use pillion::bridge::{Bridge, ConfigError, Context, Spec};
use pillion::{Error, Payload};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use tokio::runtime::Handle;
use tokio::sync::Notify;

use crate::bus::Bus;
use crate::convert::Json;
use crate::inbox::Callback;
use crate::runtime::Held;

pub struct PythonBridge {
    callback: Callback,
    spec: Payload,
    successes: Arc<Notify>,
}

/// What a bridge is to do next.
#[pyclass(frozen, module = "pillion._native")]
pub struct Step {
    #[pyo3(get)]
    action: &'static str,
    spec: Payload,
    bus: Option<Held<pillion::Bus>>,
    successes: Arc<Notify>,
}

#[pymethods]
impl Step {
    #[getter]
    fn spec(&self) -> Json {
        Json(self.spec.clone())
    }

    fn bus(&self) -> PyResult<Bus> {
        self.bus
            .as_deref()
            .map(Bus::of)
            .ok_or_else(|| PyValueError::new_err("only a start has a bus"))
    }

    fn succeeded(&self) {
        self.successes.notify_one();
    }
}

impl PythonBridge {
    /// Has Python make the bridge, so that a wrong config is found before anything starts.
    pub fn new(callback: &Callback, spec: &Spec) -> Result<Self, ConfigError> {
        let wrong = |error: Error| ConfigError::new("config", error.message);
        let spec = Payload::encode(spec).map_err(wrong)?;
        let bridge = Self { callback: callback.clone(), spec, successes: Arc::default() };
        let made = || Handle::current().block_on(bridge.step("create", None));
        tokio::task::block_in_place(made).map_err(wrong)?;
        Ok(bridge)
    }

    async fn step(&self, action: &'static str, context: Option<&Context>) -> Result<(), Error> {
        let (spec, successes) = (self.spec.clone(), self.successes.clone());
        let bus = context.map(|context| Held::new(context.bus().clone()));
        self.callback.clone().ask(Step { action, spec, bus, successes }).await.map(drop)
    }
}

impl Bridge for PythonBridge {
    async fn start(&mut self, context: &Context) -> Result<(), Error> {
        self.step("start", Some(context)).await
    }

    async fn run(&mut self, context: &Context) -> Result<(), Error> {
        let mut run = std::pin::pin!(self.step("run", None));
        loop {
            tokio::select! {
                biased;
                () = self.successes.notified() => context.succeeded(),
                ended = &mut run => return ended,
            }
        }
    }

    async fn stop(&mut self) {
        if let Err(error) = self.step("stop", None).await {
            tracing::warn!("a Python bridge did not stop cleanly: {}", error.message);
        }
    }
}
