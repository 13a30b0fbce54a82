//! Bridges put something outside the bus on it, by serving targets or passing events.
//!
//! A [`Registry`] turns each [`Spec`] of a config file into a [`Bridge`] without side effects, so a
//! wrong config is found before anything starts. A [`Runner`] then starts, supervises and stops them.

mod absence;
mod form;
mod health;
mod registry;
mod runner;
mod seconds;
mod supervisor;

use std::sync::Arc;

use http::Extensions;
use parking_lot::Mutex;
use pillion_wire::{Error, Name};

pub(crate) use absence::Absences;
pub use form::Form;
pub use health::{Health, Report};
pub use registry::{Built, ConfigError, Registry, Spec};
pub use runner::Runner;
pub use seconds::Seconds;

use crate::{Bus, Call, Registration, Reply, Target, Topic};

/// One life of a bridge is `start`, `run`, `stop`. After a failure it gets another, with backoff,
/// unless the error is `INVALID_REQUEST` or `AUTH_FAILURE`, which trying again cannot mend.
pub trait Bridge: Send + 'static {
    /// Connects and registers handlers. When it returns, the bridge's targets can be called.
    fn start(&mut self, context: &Context) -> impl Future<Output = Result<(), Error>> + Send;

    /// Does the bridge's own work, or watches its connection. Returning means that this life is
    /// over. It is dropped when the runner stops.
    fn run(&mut self, _context: &Context) -> impl Future<Output = Result<(), Error>> + Send {
        std::future::pending()
    }

    /// Lets go of what `start` took, also after a `start` that failed or was dropped halfway.
    fn stop(&mut self) -> impl Future<Output = ()> + Send {
        async {}
    }
}

/// A bridge's place on the node.
pub struct Context {
    name: Name,
    bus: Bus,
    extensions: Extensions,
    registrations: Mutex<Vec<Registration>>,
    report: Arc<Mutex<Report>>,
}

impl Context {
    /// The bridge's name in the config.
    pub fn name(&self) -> &Name {
        &self.name
    }

    /// The bus.
    pub fn bus(&self) -> &Bus {
        &self.bus
    }

    /// What the node offers its bridges beside the bus, by type.
    #[doc(hidden)]
    pub fn extensions(&self) -> &Extensions {
        &self.extensions
    }

    /// Like [`Bus::serve`], until this life of the bridge ends.
    pub async fn serve<F, Fut, R>(&self, target: Target, handler: F) -> Result<(), Error>
    where
        F: Fn(Call) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<R, Error>> + Send + 'static,
        R: Into<Reply> + 'static,
    {
        let registration = self.bus.serve(target, handler).await?;
        self.registrations.lock().push(registration);
        Ok(())
    }

    /// Like [`Bus::subscribe`], until this life of the bridge ends.
    pub async fn subscribe<F, Fut>(&self, topic: Topic, handler: F) -> Result<(), Error>
    where
        F: Fn(Call) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<(), Error>> + Send + 'static,
    {
        let registration = self.bus.subscribe(topic, handler).await?;
        self.registrations.lock().push(registration);
        Ok(())
    }

    /// Says that the bridge has just done its work, which clears its failures and its backoff.
    pub fn succeeded(&self) {
        self.report.lock().succeeded();
    }
}
