use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::{Stream, stream};
use pillion_wire::{Envelope, Error, Name, RunId, Tenant, Text, Uuid, ordered_id};
use tokio::time::Instant;
use tokio_util::task::TaskTracker;

use crate::bridge::Absences;
use crate::call::{self, Handler};
use crate::events::Subscribers;
use crate::exchange::{Admitted, Exchange};
use crate::nats::durable::Logs;
use crate::nats::{self, Fleets, Nats};
use crate::routes::{Routes, Served, Slot};
use crate::{
    Builder, Call, CallInfo, Frames, Gate, Kind, Link, Outgoing, Registration, Reply, Request,
    Target, middleware,
};

/// How deep calls may nest. Agents that call each other without end stop here.
const MAX_DEPTH: u8 = 16;

/// Stands for no tenant in the routes. It is no valid tenant, and compares much faster than `""`.
const NO_TENANT: &str = ".";

/// A handle to a bus. Clones share it.
#[derive(Clone)]
pub struct Bus {
    pub(crate) shared: Arc<Shared>,
    tenant: Option<Tenant>,
}

/// A handle that does not keep its bus alive.
#[derive(Clone)]
pub(crate) struct WeakBus(Weak<Shared>, Option<Tenant>);

pub(crate) struct Shared {
    pub settings: Builder,
    pub nats: Option<Arc<Nats>>,
    pub subscribers: Arc<Subscribers>,
    /// The tasks that take requests from the broker and answer them.
    pub responders: TaskTracker,
    /// The tasks that hand events to handlers.
    pub consumers: TaskTracker,
    pub absences: Absences,
    pub fleets: Fleets,
    pub logs: Logs,
    pub routes: Arc<Routes>,
    gate: Gate,
}

/// Where a call stands among the others, before it is admitted.
#[derive(Default)]
pub(crate) struct Lineage {
    /// Set when another node met the call first.
    pub id: Option<Uuid>,
    pub parent: Option<Uuid>,
    pub depth: u8,
    /// Another node has recorded the call.
    pub recorded: bool,
    /// It stands for work that this node has already taken: a request or an event.
    pub accepted: bool,
    /// Its place with the handler, if that is already taken.
    pub slot: Option<Slot>,
}

impl Bus {
    /// A bus within this process, with default settings.
    pub fn memory() -> Self {
        Self::builder().memory()
    }

    /// Starts from the default settings.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// The same bus as a tenant sees it: it serves, calls and hears within that tenant. A message
    /// that names a tenant of its own goes to that one.
    #[must_use]
    pub fn for_tenant(&self, tenant: Tenant) -> Self {
        Self { shared: self.shared.clone(), tenant: Some(tenant) }
    }

    /// Calls `target` and waits for its last frame. An error frame becomes the `Err`.
    pub async fn invoke(
        &self,
        target: &str,
        request: impl Into<Request>,
    ) -> Result<Envelope, Error> {
        self.call(target, request).await?.invoke().await
    }

    /// Calls `target` and gives every frame of its reply.
    pub async fn stream(&self, target: &str, request: impl Into<Request>) -> Result<Frames, Error> {
        Ok(self.call(target, request).await?.stream())
    }

    /// Has a call admitted, for a caller that needs its run before its reply. An error here means
    /// that the call never began and is not recorded.
    ///
    /// Made within a handler, the call takes on that call's run, session and trace. A target that
    /// this bus serves is called in memory, also when there is a broker. One whose bridge is
    /// starting for the first time is waited for.
    #[doc(hidden)]
    pub async fn call(&self, target: &str, request: impl Into<Request>) -> Result<Outgoing, Error> {
        let mut request = request.into();
        let mut lineage = Lineage::default();
        if let Some(parent) = Call::current() {
            request.envelope.inherit(parent.request());
            let above = parent.info();
            lineage.depth = above.depth + 1;
            lineage.accepted = parent.exchange.is_event;
            // Work that an event sets off outlives its publisher, so it is a run of its own.
            if !parent.exchange.is_event && request.run.is_none() {
                request.run = Some((above.run.clone(), Link::Nested));
                request.actor = request.actor.or_else(|| above.actor.clone());
                lineage.parent = Some(above.id);
            }
        }
        let envelope = &mut request.envelope;
        // The handler gets the bus of the call's tenant, so that what it does stays there.
        let named = envelope.tenant_id.take().filter(|tenant| !tenant.is_empty());
        let named = named.map(Tenant::new).transpose()?.map(|tenant| self.for_tenant(tenant));
        let bus = named.as_ref().unwrap_or(self);
        envelope.tenant_id = bus.tenant().map(|tenant| tenant.text().clone());
        let mut served = self.shared.routes.pick(bus.tenant_key(), target);
        let target = match &served {
            Some(served) => served.target.name.clone(),
            None => Name::new(target)?,
        };
        if served.is_none() {
            if bus.absent_bridge(&target).is_some() {
                let began = Instant::now();
                Box::pin(bus.wait_for_bridges(&target, request.timeout)).await;
                request.timeout = request.timeout.map(|left| left.saturating_sub(began.elapsed()));
            }
            // Also without a wait: the bridge may have started between the two looks.
            served = self.shared.routes.pick(bus.tenant_key(), &target);
        }
        envelope.from.get_or_insert_with(|| self.agent_id().clone());
        envelope.to.get_or_insert_with(|| target.text().clone());
        envelope.metadata = envelope.metadata.without_runtime_keys();
        bus.admit(target, served, request, lineage).await
    }

    /// Serves `target` until the registration is dropped. When this returns, callers on other
    /// connections can reach it. Calls overlap, and handlers of one name take turns.
    pub async fn serve<F, Fut, R>(&self, target: Target, handler: F) -> Result<Registration, Error>
    where
        F: Fn(Call) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<R, Error>> + Send + 'static,
        R: Into<Reply> + 'static,
    {
        let Shared { settings, routes, nats, .. } = &*self.shared;
        let exposed = target.kind != Kind::Model
            || settings.exposed.iter().any(|pattern| pattern.matches(&target.name));
        let routed = routes.add(self.tenant_key(), target, self.wrap(call::erase(handler)));
        let listener = match nats {
            Some(nats) if exposed => Some(nats::listen(nats, self, routed.served.clone()).await?),
            _ => None,
        };
        Ok(Registration::new((routed, listener)))
    }

    /// The targets that this bus serves and, on NATS, those of the other Pillion nodes, by name.
    /// See [`Self::discover`].
    pub fn targets(&self) -> Vec<Arc<Target>> {
        let mut targets = self.local_targets();
        if let Some(nats) = &self.shared.nats {
            targets.extend(self.fleet(nats).targets());
            targets.sort_by(|a, b| a.name.cmp(&b.name));
            targets.dedup_by(|a, b| a.name == b.name);
        }
        targets
    }

    /// The targets that this bus itself serves, by name.
    pub fn local_targets(&self) -> Vec<Arc<Target>> {
        self.shared.routes.targets(self.tenant_key())
    }

    /// Yields whenever a target has come or gone since it was last asked.
    #[doc(hidden)]
    pub fn target_changes(&self) -> impl Stream<Item = ()> + Send + use<> {
        stream::unfold(self.shared.routes.changes.subscribe(), |mut changes| async {
            changes.changed().await.ok().map(|()| ((), changes))
        })
    }

    /// The target of this name, if this bus or another Pillion node serves it.
    pub fn target(&self, name: &str) -> Option<Arc<Target>> {
        let elsewhere = || self.fleet(self.shared.nats.as_ref()?).target(name);
        self.shared.routes.target(self.tenant_key(), name).or_else(elsewhere)
    }

    /// The gate that every call passes.
    pub fn gate(&self) -> &Gate {
        &self.shared.gate
    }

    /// The `from` of this bus's requests and replies.
    pub fn agent_id(&self) -> &Text {
        &self.shared.settings.agent_id
    }

    /// The tenant that this handle speaks for.
    pub fn tenant(&self) -> Option<&Tenant> {
        self.tenant.as_ref()
    }

    /// Whether the broker, if there is one, is connected.
    pub fn is_connected(&self) -> bool {
        self.shared.nats.as_ref().is_none_or(|nats| nats.connected().is_ok())
    }

    /// Drains: refuses new runs, waits up to `grace` for open ones, ends what is left with an error,
    /// and sees everything sent to the broker. It returns whether all runs finished by themselves.
    /// An earlier deadline from [`Gate::drain_within`] stands.
    pub async fn close(&self, grace: Duration) -> bool {
        let gate = self.gate();
        gate.drain();
        gate.drain_within(grace);
        let finished = tokio::select! {
            biased;
            idle = tokio::time::timeout(grace, self.idle()) => idle.is_ok(),
            () = gate.overdue() => false,
        };
        gate.close();
        // Ended calls need a moment to say so; a ticket that is only held may never come back.
        tokio::time::timeout(Duration::from_secs(1), self.idle()).await.ok();
        self.flush().await;
        finished
    }

    /// Resolves once a draining bus has nothing left to do.
    async fn idle(&self) {
        for tasks in [&self.shared.responders, &self.shared.consumers] {
            tasks.close();
            tasks.wait().await;
        }
        self.gate().drained().await;
    }

    async fn flush(&self) {
        let Some(nats) = &self.shared.nats else { return };
        self.shared.fleets.leave().await;
        nats.parcels_fetched().await;
        if let Err(error) = nats.round_trip().await {
            tracing::warn!("the last messages may not have reached the broker: {error}");
        }
    }

    pub(crate) fn assemble(settings: Builder, nats: Option<Arc<Nats>>) -> Self {
        let (subscribers, responders, consumers, absences, routes, gate) = Default::default();
        let (fleets, logs) = Default::default();
        let shared = Shared {
            settings,
            nats,
            subscribers,
            responders,
            consumers,
            absences,
            fleets,
            logs,
            routes,
            gate,
        };
        Self { shared: Arc::new(shared), tenant: None }
    }

    /// Files a call under a run, passes it through the gate and shows it to the observers.
    pub(crate) async fn admit(
        &self,
        target: Name,
        served: Option<Arc<Served>>,
        request: Request,
        mut lineage: Lineage,
    ) -> Result<Outgoing, Error> {
        // A handler that never waits would otherwise let a loop of calls hold its thread.
        tokio::task::coop::consume_budget().await;
        if lineage.depth >= MAX_DEPTH {
            let message = format!("the call to {target} is nested more than {MAX_DEPTH} deep");
            return Err(Error::invalid(message));
        }
        let Shared { settings, gate, .. } = &*self.shared;
        let recorder = settings.recorder.as_ref().filter(|_| !lineage.recorded);
        let observers = || recorder.into_iter().chain(&settings.observers);
        for observer in observers() {
            if let Some(backlog) = observer.backlog() {
                backlog.await;
            }
        }

        let Request { mut timeout, idle_timeout, .. } = request;
        let kind = served.as_ref().map(|served| served.target.kind);
        let chosen = request.run.is_some();
        let mut info = self.describe(target, kind, request, &lineage);
        if let (None, Some(nats)) = (kind, &self.shared.nats) {
            info.kind = self.fleet(nats).target(&info.target).map_or(Kind::Agent, |it| it.kind);
        }
        let own_run = chosen && info.link == Link::Root;
        if matches!(info.link, Link::Root | Link::Trace) && !lineage.recorded && !own_run {
            observers().for_each(|observer| observer.place(&mut info));
        }
        let info = Arc::new(info);
        let named_otherwise = chosen || !matches!(info.link, Link::Root | Link::Trace);
        let trace = named_otherwise.then(|| info.span().trace_id);
        let ticket = loop {
            match gate.enter(&info, trace, lineage.accepted)? {
                Some(ticket) => break ticket,
                None => Box::pin(gate.wait_out_pause(&info, &mut timeout)).await?,
            }
        };

        let watches = observers().filter_map(|observer| observer.begin(&info)).collect();
        let recorded = recorder.is_some();
        let (handler, slot, timeout) = match (served, &self.shared.nats) {
            (Some(served), _) => {
                let timeout = timeout.or(served.target.timeout).or(Some(settings.timeout));
                match lineage.slot.take().map_or_else(|| served.slot(info.actor.as_ref()), Ok) {
                    Ok(slot) => (Ok(served.handler.clone()), Some(slot), timeout),
                    Err(error) => (Err(error), None, None),
                }
            }
            (None, Some(nats)) => (Ok(nats::remote(nats, timeout, recorded)), None, timeout),
            (None, None) => (Err(self.no_handler(&info.target)), None, None),
        };
        let exchange = Arc::new(Exchange::new(self.clone(), info, watches));
        let admitted = Admitted { exchange, handler, timeout, _slot: slot, _ticket: ticket };
        Ok(Outgoing { admitted, recorded, idle_timeout })
    }

    /// Gives a call its id and its run. `kind` is that of a target served here.
    pub(crate) fn describe(
        &self,
        target: Name,
        kind: Option<Kind>,
        request: Request,
        lineage: &Lineage,
    ) -> CallInfo {
        let Request { envelope, run, actor, extensions, .. } = request;
        let (fresh, started) = ordered_id();
        let id = lineage.id.unwrap_or(fresh);
        let (run, link) = run.unwrap_or_else(|| match envelope.trace() {
            Some(trace) => (self.gate().run_of(trace.trace_id), Link::Trace),
            None => (RunId::from_trace(id.as_u128()), Link::Root),
        });
        CallInfo {
            id,
            parent: lineage.parent,
            run,
            link,
            depth: lineage.depth,
            target,
            kind: kind.unwrap_or(Kind::Agent),
            local: kind.is_some(),
            actor: actor.or_else(|| envelope.from.clone()),
            started,
            request: envelope,
            extensions,
        }
    }

    pub(crate) fn wrap(&self, handler: Handler) -> Handler {
        middleware::stack(&self.shared.settings.middleware, handler)
    }

    /// `{prefix}[.{tenant}].{section}.{name}`, in the given tenant or else this handle's.
    pub(crate) fn subject(
        &self,
        tenant: Option<&Text>,
        section: &str,
        name: &str,
    ) -> Result<String, Error> {
        let prefix: &str = &self.shared.settings.prefix;
        let tenant =
            tenant.filter(|tenant| !tenant.is_empty()).cloned().map(Tenant::new).transpose()?;
        Ok(match tenant.as_ref().or(self.tenant()) {
            Some(tenant) => [prefix, tenant, section, name].join("."),
            None => [prefix, section, name].join("."),
        })
    }

    pub(crate) fn downgrade(&self) -> WeakBus {
        WeakBus(Arc::downgrade(&self.shared), self.tenant.clone())
    }

    pub(crate) fn tenant_key(&self) -> &str {
        self.tenant.as_deref().unwrap_or(NO_TENANT)
    }
}

impl WeakBus {
    pub fn upgrade(&self) -> Option<Bus> {
        Some(Bus { shared: self.0.upgrade()?, tenant: self.1.clone() })
    }
}
