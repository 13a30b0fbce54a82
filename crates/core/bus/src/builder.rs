use std::sync::Arc;
use std::time::Duration;

use pillion_wire::{Error, Name, Pattern, Text};

use crate::middleware::Middleware;
use crate::nats::Nats;
use crate::{Bus, NatsSettings, Observer};

/// The settings of a [`Bus`].
#[must_use]
pub struct Builder {
    pub(crate) agent_id: Text,
    pub(crate) project: Text,
    pub(crate) prefix: Name,
    pub(crate) timeout: Duration,
    pub(crate) middleware: Vec<Arc<dyn Middleware>>,
    pub(crate) recorder: Option<Arc<dyn Observer>>,
    pub(crate) observers: Vec<Arc<dyn Observer>>,
    pub(crate) exposed: Vec<Pattern>,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            agent_id: "pillion".into(),
            project: "default".into(),
            prefix: Name::new("acp.v1").expect("a valid name"),
            timeout: Duration::from_secs(30),
            middleware: Vec::new(),
            recorder: None,
            observers: Vec::new(),
            exposed: Vec::new(),
        }
    }
}

impl Builder {
    /// The `from` of requests and replies. The default is `pillion`.
    pub fn agent_id(self, agent_id: impl Into<Text>) -> Self {
        Self { agent_id: agent_id.into(), ..self }
    }

    /// Whose runs these are. A cancel reaches the nodes of one project. The default is `default`.
    pub fn project(self, project: impl Into<Text>) -> Self {
        Self { project: project.into(), ..self }
    }

    /// The start of every subject. The default is `acp.v1`.
    pub fn prefix(self, prefix: Name) -> Self {
        Self { prefix, ..self }
    }

    /// The deadline of calls for which neither request nor target sets one. The default is 30 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Wraps every handler, of calls and of events. The first one added is the outermost.
    pub fn middleware(mut self, middleware: impl Middleware) -> Self {
        self.middleware.push(Arc::new(middleware));
        self
    }

    /// The observer that keeps the record. It does not see a call that another node has recorded.
    #[doc(hidden)]
    pub fn recorder(self, recorder: Arc<dyn Observer>) -> Self {
        Self { recorder: Some(recorder), ..self }
    }

    /// Adds an observer of every call that this node makes or serves.
    #[doc(hidden)]
    pub fn observer(mut self, observer: Arc<dyn Observer>) -> Self {
        self.observers.push(observer);
        self
    }

    /// Serves the models that match on NATS too. They spend money, so by default they are not.
    pub fn expose(mut self, models: Pattern) -> Self {
        self.exposed.push(models);
        self
    }

    /// A bus within this process.
    pub fn memory(self) -> Bus {
        Bus::assemble(self, None)
    }

    /// A bus on NATS. A URL will do, and may hold a user and password, or a token.
    pub async fn nats(self, settings: impl Into<NatsSettings>) -> Result<Bus, Error> {
        let nats = Nats::connect(settings.into(), &self.agent_id).await?;
        Ok(Bus::assemble(self, Some(nats)))
    }
}
