//! A node inside the Python process.

use std::collections::HashMap;
use std::path::PathBuf;

use parking_lot::Mutex;
use pillion::{Config, Error, NodeError};
use pyo3::prelude::*;

use crate::bridge::PythonBridge;
use crate::bus::{Bus, Call};
use crate::convert::{Json, duration, raise};
use crate::evidence::Report;
use crate::inbox::Inbox;
use crate::operation::Operation;
use crate::record::Record;
use crate::runtime::{self, Held, apart};

#[pyclass(frozen, module = "pillion._native")]
pub struct Node {
    running: Mutex<Option<Held<pillion::Node>>>,
    // What follows stays usable while the node drains.
    bus: Held<pillion::Bus>,
    bridges: Held<pillion::bridge::Runner>,
    experience: Held<pillion_experience::Experience>,
    project: String,
    #[pyo3(get)]
    agent: Option<String>,
    #[pyo3(get)]
    url: Option<String>,
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Settings {
    /// The config as JSON, unless it is in `file`.
    config: String,
    file: Option<PathBuf>,
    agent: Option<String>,
    data: Option<PathBuf>,
    listen: Option<String>,
    no_auth: bool,
    drain_timeout: f64,
}

#[pyfunction]
pub fn start(settings: Settings, inbox: &Inbox, types: HashMap<String, Py<PyAny>>) -> Operation {
    let types = Vec::from_iter(types.into_iter().map(|(kind, f)| (kind, inbox.callback(f))));
    Operation::new(apart(async move {
        let config = match settings.file {
            Some(file) => Config::load(file),
            None => Config::parse("the config", &settings.config),
        };
        let mut config = config.map_err(failure)?;
        config.agent = settings.agent.map(pillion::Name::new).transpose()?.or(config.agent);
        let mut node = pillion::Node::builder(config)
            .no_auth(settings.no_auth)
            .drain_timeout(duration(settings.drain_timeout)?);
        if let Some(data) = settings.data {
            node = node.data(data);
        }
        if let Some(address) = settings.listen {
            let found = tokio::net::lookup_host(address).await.ok().and_then(Iterator::min);
            let wrong = || Error::invalid("listen: expected HOST:PORT, such as 127.0.0.1:7700");
            node = node.listen(found.ok_or_else(wrong)?);
        }
        for (kind, callback) in types {
            node = node.bridge_type(&kind, move |spec| PythonBridge::new(&callback, spec));
        }
        let node = node.start().await.map_err(failure)?;
        Ok(Node {
            bus: Held::new(node.bus().clone()),
            bridges: Held::new(node.bridges().clone()),
            experience: Held::new(node.experience().clone()),
            project: node.config().project.clone(),
            agent: node.config().agent.as_ref().map(ToString::to_string),
            url: node.url(),
            running: Mutex::new(Some(Held::new(node))),
        })
    }))
}

#[pymethods]
impl Node {
    fn bus(&self) -> Bus {
        Bus::of(&self.bus)
    }

    fn record(&self) -> Record {
        Record::embedded(self.experience.clone(), self.project.clone())
    }

    fn bridges(&self) -> PyResult<Json> {
        Json::of(&self.bridges.reports()).map_err(raise)
    }

    /// Begins the evidence that the handler of `call` gives of itself.
    fn report(&self, call: &Call) -> PyResult<Report> {
        let _runtime = runtime::enter()?;
        let call = call.0.info();
        // Calls of one run may overlap, and then need a source each.
        let source = format!("python/{}", call.id);
        Ok(Report::start(pillion::Collector::new(
            self.experience.journal(),
            &self.project,
            &call.run,
            &source,
        )))
    }

    /// The shutdown goes on if this operation is cancelled.
    fn close(&self) -> Operation {
        let running = self.running.lock().take();
        Operation::new(async move {
            let Some(node) = running else { return Ok(()) };
            let stopped = tokio::spawn(node.into_inner().shutdown()).await;
            stopped.map_err(|error| Error::unavailable(error.to_string()))?.map_err(failure)
        })
    }
}

fn failure(error: NodeError) -> Error {
    match error {
        NodeError::Config(why) => Error::invalid(why),
        other => Error::unavailable(other.to_string()),
    }
}
