use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use pillion_wire::{Code, Error, Text};
use tokio::sync::watch;

use crate::Target;
use crate::call::Handler;
use crate::crowd::Crowd;

/// Keeps a handler or a subscription in place. Dropping it takes that away; calls under way finish.
#[must_use = "dropping a registration stops serving"]
pub struct Registration {
    _held: Box<dyn Send + Sync>,
}

impl Registration {
    pub(crate) fn new(held: impl Send + Sync + 'static) -> Self {
        Self { _held: Box::new(held) }
    }
}

/// The targets served in this process, by tenant and name.
#[derive(Default)]
pub(crate) struct Routes {
    tenants: RwLock<HashMap<Text, HashMap<Text, Route>>>,
    pub changes: watch::Sender<()>,
}

#[derive(Default)]
struct Route {
    served: Vec<Arc<Served>>,
    turn: AtomicUsize,
}

/// One handler of a target.
pub(crate) struct Served {
    pub target: Arc<Target>,
    pub handler: Handler,
    running: AtomicUsize,
    crowd: Mutex<Crowd>,
}

/// One of a handler's places for a running call, and the caller that it counts against.
pub(crate) struct Slot(Arc<Served>, Option<Text>);

/// Removes its handler from the routes when it is dropped.
pub(crate) struct Routed {
    routes: Arc<Routes>,
    tenant: Text,
    pub served: Arc<Served>,
}

impl Routes {
    pub fn add(self: &Arc<Self>, tenant: &str, target: Target, handler: Handler) -> Routed {
        let name = target.name.text().clone();
        let (running, crowd) = Default::default();
        let served = Arc::new(Served { target: Arc::new(target), handler, running, crowd });
        let tenant = Text::from(tenant);
        let mut tenants = self.tenants.write();
        tenants
            .entry(tenant.clone())
            .or_default()
            .entry(name)
            .or_default()
            .served
            .push(served.clone());
        self.changes.send_replace(());
        Routed { routes: self.clone(), tenant, served }
    }

    /// The handler whose turn it is.
    pub fn pick(&self, tenant: &str, name: &str) -> Option<Arc<Served>> {
        let tenants = self.tenants.read();
        let route = tenants.get(tenant)?.get(name)?;
        let turn = match route.served.len() {
            1 => 0,
            count => route.turn.fetch_add(1, Ordering::Relaxed) % count,
        };
        Some(route.served[turn].clone())
    }

    pub fn target(&self, tenant: &str, name: &str) -> Option<Arc<Target>> {
        Some(self.tenants.read().get(tenant)?.get(name)?.served[0].target.clone())
    }

    pub fn targets(&self, tenant: &str) -> Vec<Arc<Target>> {
        let tenants = self.tenants.read();
        let routes = tenants.get(tenant).into_iter().flat_map(HashMap::values);
        let mut targets: Vec<_> = routes.map(|route| route.served[0].target.clone()).collect();
        targets.sort_by(|a, b| a.name.cmp(&b.name));
        targets
    }
}

impl Served {
    /// Whether the nodes that serve the target take turns, so that any of them will do.
    pub fn is_shared(&self) -> bool {
        self.target.queue_group.as_ref() == Some(&self.target.name)
    }

    pub fn slot(self: &Arc<Self>, actor: Option<&Text>) -> Result<Slot, Error> {
        let running = self.running.fetch_add(1, Ordering::Relaxed);
        let mut slot = Slot(self.clone(), None);
        let Target { name, concurrency, .. } = &*self.target;
        // Callers are counted only once the target is half full.
        if running < *concurrency / 2 {
            return Ok(slot);
        }
        let actor = actor.cloned().unwrap_or_default();
        if !self.crowd.lock().admit(&actor, concurrency.saturating_sub(running)) {
            let message = format!("{name} is at its limit of {concurrency} calls at once");
            return Err(Error::new(Code::BackpressureDrop, message));
        }
        slot.1 = Some(actor);
        Ok(slot)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if let Some(actor) = &self.1 {
            self.0.crowd.lock().leave(actor);
        }
        self.0.running.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Drop for Routed {
    fn drop(&mut self) {
        let mut tenants = self.routes.tenants.write();
        let name = self.served.target.name.text();
        let Some(routes) = tenants.get_mut(&self.tenant) else { return };
        let Some(route) = routes.get_mut(name) else { return };
        route.served.retain(|served| !Arc::ptr_eq(served, &self.served));
        if route.served.is_empty() {
            routes.remove(name);
        }
        if routes.is_empty() {
            tenants.remove(&self.tenant);
        }
        self.routes.changes.send_replace(());
    }
}
