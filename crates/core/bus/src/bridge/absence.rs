//! The bridges that serve nothing at the moment, for the callers of their targets.

use std::time::Duration;

use pillion_wire::{Code, Error, Name, Tenant};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::Bus;

impl Bus {
    /// Waits for the first start of each bridge that may serve `targets`, a name or a pattern. It
    /// gives up after `limit`, or else after the bus's default deadline.
    #[doc(hidden)]
    pub async fn wait_for_bridges(&self, targets: &str, limit: Option<Duration>) {
        let mut absences = self.shared.absences.0.subscribe();
        let awaited = |absence: &Absence| absence.error.is_none() && absence.hides(self, targets);
        let started = absences.wait_for(|all| !all.iter().any(awaited));
        timeout(limit.unwrap_or(self.shared.settings.timeout), started).await.ok();
    }

    /// If a bridge that may serve `target` is not running, a sentence that says which and why.
    #[doc(hidden)]
    pub fn absent_bridge(&self, target: &str) -> Option<String> {
        let absences = self.shared.absences.0.borrow();
        let hiding = absences.iter().filter(|absence| absence.hides(self, target));
        let Absence { bridge, error, .. } = hiding.max_by_key(|absence| absence.prefix.len())?;
        Some(match error {
            Some(error) => format!("bridge {bridge} is down: {error}"),
            None => format!("bridge {bridge} is still starting"),
        })
    }

    pub(crate) fn no_handler(&self, target: &str) -> Error {
        let why = self.absent_bridge(target).map(|why| format!("; {why}")).unwrap_or_default();
        Error::new(Code::NoHandler, format!("nobody serves {target}{why}"))
    }
}

#[derive(Default)]
pub(crate) struct Absences(watch::Sender<Vec<Absence>>);

struct Absence {
    tenant: Option<Tenant>,
    bridge: Name,
    prefix: Name,
    /// There is none during the first start.
    error: Option<String>,
}

impl Absence {
    fn hides(&self, bus: &Bus, targets: &str) -> bool {
        let rest = targets.strip_prefix(&*self.prefix);
        let beneath = rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
        self.tenant.as_ref() == bus.tenant() && (beneath || targets.starts_with(['*', '>']))
    }
}

/// Tells the bus whether one bridge is there. Dropping it withdraws what it has said.
pub(super) struct Attendance {
    bus: Bus,
    bridge: Name,
    prefix: Name,
}

impl Attendance {
    /// For a bridge that is about to start, and whose targets are `prefix` or lie beneath it.
    pub fn starting(bus: Bus, bridge: Name, prefix: Name) -> Self {
        let attendance = Self { bus, bridge, prefix };
        attendance.replace(Some(attendance.absence(None)));
        attendance
    }

    pub fn running(&self) {
        self.replace(None);
    }

    pub fn failed(&self, error: &Error) {
        self.replace(Some(self.absence(Some(error.message.clone()))));
    }

    fn absence(&self, error: Option<String>) -> Absence {
        let (bridge, prefix) = (self.bridge.clone(), self.prefix.clone());
        Absence { tenant: self.bus.tenant().cloned(), bridge, prefix, error }
    }

    fn replace(&self, absence: Option<Absence>) {
        self.bus.shared.absences.0.send_modify(|all| {
            all.retain(|old| old.bridge != self.bridge || old.tenant.as_ref() != self.bus.tenant());
            all.extend(absence);
        });
    }
}

impl Drop for Attendance {
    fn drop(&mut self) {
        self.replace(None);
    }
}
