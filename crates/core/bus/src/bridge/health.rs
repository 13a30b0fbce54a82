use pillion_wire::{Error, Name, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How a bridge is doing, from best known to worst.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Health {
    /// It has not started, or has stopped.
    Unknown,
    /// It is running.
    Healthy,
    /// It has failed, and will be tried again.
    Degraded,
    /// It keeps failing, or has been given up.
    Unhealthy,
}

impl Health {
    /// The health in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Unknown => "unknown",
            Self::Healthy => "healthy",
            Self::Degraded => "degraded",
            Self::Unhealthy => "unhealthy",
        }
    }
}

/// A snapshot of one bridge.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
#[schemars(rename = "BridgeHealth")]
pub struct Report {
    /// Its name in the config.
    pub name: Name,
    /// Its type in the config.
    #[serde(rename = "type")]
    pub kind: String,
    /// How it is doing.
    pub health: Health,
    /// What it is doing, for a person.
    pub message: String,
    /// Its latest failure, even if it has since recovered.
    pub last_error: Option<String>,
    /// Failures since it last worked.
    pub consecutive_failures: u32,
    /// Restarts within the supervisor's window, as of the latest one.
    pub restarts_in_window: usize,
    /// When it last started, or said that it had worked.
    #[schemars(with = "Option<pillion_wire::Rfc3339>")]
    pub last_success_at: Option<Timestamp>,
    /// Whether it will not be tried again.
    #[serde(skip)]
    pub given_up: bool,
}

impl Report {
    pub(super) fn new(name: Name, kind: String) -> Self {
        Self {
            name,
            kind,
            health: Health::Unknown,
            message: "not started".into(),
            last_error: None,
            consecutive_failures: 0,
            restarts_in_window: 0,
            last_success_at: None,
            given_up: false,
        }
    }

    pub(super) fn started(&mut self) {
        self.health = Health::Healthy;
        self.message = "running".into();
        self.last_success_at = Some(Timestamp::now());
    }

    pub(super) fn succeeded(&mut self) {
        self.started();
        self.consecutive_failures = 0;
    }

    pub(super) fn failed(&mut self, error: &Error, threshold: u32) {
        self.consecutive_failures += 1;
        let often = self.consecutive_failures >= threshold;
        self.health = if often { Health::Unhealthy } else { Health::Degraded };
        self.last_error = Some(error.message.clone());
    }
}
