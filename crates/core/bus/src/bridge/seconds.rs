use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

/// A time in a config: seconds above 0, and at most a year. It may be text, as `${VAR}` gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "Value")]
#[schemars(!try_from, with = "serde_json::Value", extend("type" = ["number", "string"], "exclusiveMinimum" = 0))]
pub struct Seconds(pub Duration);

impl Seconds {
    /// Whole seconds, for a default.
    pub const fn of(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl TryFrom<Value> for Seconds {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let seconds = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
        let seconds = seconds.filter(|&seconds| seconds > 0.0 && seconds <= 366.0 * 86_400.0);
        let time = seconds.map(|seconds| Self(Duration::from_secs_f64(seconds)));
        time.ok_or("expected seconds above 0, and at most a year")
    }
}
