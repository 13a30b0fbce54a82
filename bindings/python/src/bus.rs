//! Calls, streams and events.

use futures_util::TryFutureExt;
use futures_util::future::Either;
use pillion::{Envelope, Error, Kind, Name, Request, RunId, Target, Tenant, Topic, event_type};
use pyo3::prelude::*;
use serde::Deserialize;
use serde_json::Value;

use crate::convert::{Json, duration, encode, raise, read};
use crate::inbox::Inbox;
use crate::message::Message;
use crate::operation::Operation;
use crate::runtime::{Held, apart};

/// How many events of a subscription may wait in Python, which takes them in order. With one, each
/// event would cost a wake-up of the loop.
const EVENTS_AHEAD: usize = 256;

#[pyclass(frozen, module = "pillion._native")]
pub struct Bus(Held<pillion::Bus>);

impl Bus {
    pub fn of(bus: &pillion::Bus) -> Self {
        Self(Held::new(bus.clone()))
    }
}

#[pyfunction]
pub fn connect(
    nats: Option<String>,
    agent_id: String,
    tenant: Option<String>,
    prefix: Option<String>,
) -> Operation {
    Operation::new(apart(async move {
        let tenant = tenant.map(Tenant::new).transpose()?;
        let prefix = prefix.map(Name::new).transpose()?;
        let bus = pillion::Bus::builder().agent_id(agent_id);
        let bus = prefix.into_iter().fold(bus, pillion::Builder::prefix);
        let bus = match nats {
            Some(url) => bus.nats(&url).await?,
            None => bus.memory(),
        };
        Ok(Bus::of(&tenant.into_iter().fold(bus, |bus, tenant| bus.for_tenant(tenant))))
    }))
}

#[pymethods]
impl Bus {
    fn invoke(
        &self,
        target: String,
        message: &Message,
        parent: Option<&Call>,
        run: Option<&str>,
        timeout: Option<f64>,
    ) -> PyResult<Operation> {
        let request = request(message, run, timeout, None).map_err(raise)?;
        let bus = self.0.clone();
        Ok(Operation::new(within(parent, async move {
            let call = bus.call(&target, request).await?;
            // A call over NATS must go on showing that its caller is alive while Python is busy.
            let last =
                if call.info().local { call.invoke().await } else { apart(call.invoke()).await };
            Ok(Json(last?.payload))
        })))
    }

    fn stream(
        &self,
        target: String,
        message: &Message,
        parent: Option<&Call>,
        run: Option<&str>,
        timeout: Option<f64>,
        idle_timeout: Option<f64>,
    ) -> PyResult<Operation> {
        let request = request(message, run, timeout, idle_timeout).map_err(raise)?;
        let bus = self.0.clone();
        let call = within(parent, async move { bus.stream(&target, request).await });
        Ok(Operation::new(call.map_ok(Operation::batches)))
    }

    fn publish(&self, message: &Message, parent: Option<&Call>) -> Operation {
        let (bus, event) = (self.0.clone(), message.0.clone());
        Operation::new(within(parent, async move { bus.publish(event).await }))
    }

    fn events(&self, pattern: String, queue_group: Option<String>) -> Operation {
        let bus = self.0.clone();
        Operation::new(async move {
            bus.events(topic(pattern, queue_group)?).await.map(Operation::batches)
        })
    }

    fn serve(
        &self,
        target: &Bound<'_, PyAny>,
        inbox: &Inbox,
        function: Py<PyAny>,
    ) -> PyResult<Operation> {
        let target = read::<Served>(target)?.target().map_err(raise)?;
        let (bus, callback) = (self.0.clone(), inbox.callback(function));
        let handler = move |call| callback.clone().ask(Call(Held::new(call)));
        Ok(Operation::new(async move { bus.serve(target, handler).await.map(Registration::of) }))
    }

    fn subscribe(
        &self,
        pattern: String,
        queue_group: Option<String>,
        concurrency: usize,
        inbox: &Inbox,
        function: Py<PyAny>,
    ) -> Operation {
        let (bus, callback) = (self.0.clone(), inbox.callback(function));
        let handler = move |call| callback.clone().ask(Call(Held::new(call)));
        Operation::new(async move {
            let topic = topic(pattern, queue_group)?.concurrency(concurrency.max(EVENTS_AHEAD));
            bus.subscribe(topic, handler).await.map(Registration::of)
        })
    }

    fn targets(&self) -> PyResult<Json> {
        Json::of(&self.0.targets()).map_err(raise)
    }

    fn close(&self, grace: f64) -> Operation {
        let bus = self.0.clone();
        Operation::new(apart(async move { Ok(bus.close(duration(grace)?).await) }))
    }
}

fn request(
    message: &Message,
    run: Option<&str>,
    timeout: Option<f64>,
    idle_timeout: Option<f64>,
) -> Result<Request, Error> {
    let mut request = Request::from(message.0.clone());
    request.timeout = timeout.map(duration).transpose()?;
    request.idle_timeout = idle_timeout.map(duration).transpose()?;
    Ok(run.map(RunId::new).transpose()?.into_iter().fold(request, Request::run))
}

/// `work` as a part of the call `parent`, whose run, session and trace it then takes on.
fn within<F: Future>(parent: Option<&Call>, work: F) -> impl Future<Output = F::Output> + use<F> {
    match parent {
        Some(parent) => Either::Left(parent.0.scope(work)),
        None => Either::Right(work),
    }
}

fn topic(pattern: String, queue_group: Option<String>) -> Result<Topic, Error> {
    let group = queue_group.map(Name::new).transpose()?;
    Ok(group.into_iter().fold(Topic::new(pattern)?, Topic::queue_group))
}

/// The arguments of `Bus.serve`.
#[derive(Deserialize)]
struct Served {
    name: String,
    kind: Kind,
    description: String,
    input_schema: Option<Value>,
    timeout: Option<f64>,
    concurrency: Option<usize>,
}

impl Served {
    fn target(self) -> Result<Target, Error> {
        let mut target = Target::new(self.kind, self.name)?.description(self.description);
        target.input_schema = self.input_schema;
        target.timeout = self.timeout.map(duration).transpose()?;
        Ok(target.concurrency(self.concurrency.unwrap_or(Target::CONCURRENCY)))
    }
}

#[pyclass(module = "pillion._native")]
pub struct Registration(Option<Held<pillion::Registration>>);

impl Registration {
    fn of(registration: pillion::Registration) -> Self {
        Self(Some(Held::new(registration)))
    }
}

#[pymethods]
impl Registration {
    fn close(&mut self) {
        self.0 = None;
    }
}

/// A handler's side of one call, or of one event.
#[pyclass(frozen, module = "pillion._native")]
pub struct Call(pub Held<pillion::Call>);

#[pymethods]
impl Call {
    #[getter]
    fn payload(&self) -> Json {
        Json(self.0.payload().clone())
    }

    /// The task of a call to an agent.
    #[getter]
    fn text(&self) -> PyResult<String> {
        pillion_edge::agent::text(self.0.payload()).map_err(raise)
    }

    #[getter]
    fn message(&self) -> Message {
        Message(self.0.request().clone())
    }

    #[getter]
    fn run(&self) -> &str {
        &self.0.info().run
    }

    fn started(&self, payload: &Bound<'_, PyAny>) -> PyResult<Operation> {
        let (call, payload) = (self.0.clone(), encode(payload)?);
        Ok(Operation::new(async move { call.started(payload).await }))
    }

    /// With no type, the frame is a delta.
    fn send(&self, kind: Option<&str>, payload: &Bound<'_, PyAny>) -> PyResult<Operation> {
        let frame = Envelope::new(kind.map_or(event_type::DELTA, Into::into), encode(payload)?);
        let call = self.0.clone();
        Ok(Operation::new(async move { call.send(frame).await }))
    }
}
