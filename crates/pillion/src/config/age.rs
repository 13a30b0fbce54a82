//! Ages, as a config and the command line write them.

use std::str::FromStr;
use std::time::Duration;

use pillion_wire::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;

/// How old something is, written as `90s`, `12h`, `30d` or `8w`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "serde_json::Value")]
#[schemars(!try_from, with = "String")]
pub struct Age(pub Duration);

impl FromStr for Age {
    type Err = &'static str;

    /// There is no `m`: someone who meant months would lose all but minutes.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_ascii_lowercase();
        let units = [('s', 1), ('h', 3600), ('d', 86_400), ('w', 604_800)];
        let seconds = units.into_iter().find_map(|(unit, seconds)| {
            Some(u64::from(text.strip_suffix(unit)?.trim_end().parse::<u32>().ok()?) * seconds)
        });
        let why = "expected a whole number with s, h, d or w, such as 30d";
        seconds.map(|seconds| Self(Duration::from_secs(seconds))).ok_or(why)
    }
}

impl TryFrom<serde_json::Value> for Age {
    type Error = &'static str;

    fn try_from(value: serde_json::Value) -> Result<Self, Self::Error> {
        value.as_str().unwrap_or_default().parse()
    }
}

impl Age {
    /// Elsewhere a retention of 0 often means "for ever", and here it would remove everything.
    pub(super) fn retention<'de, D: serde::Deserializer<'de>>(
        from: D,
    ) -> Result<Option<Self>, D::Error> {
        match Option::deserialize(from)? {
            Some(Self(Duration::ZERO)) => Err(serde::de::Error::custom(
                "a retention of 0 would keep no run; to keep every run, leave it out",
            )),
            age => Ok(age),
        }
    }

    /// When something of this age began.
    pub(crate) fn began(self) -> Timestamp {
        Timestamp::now().checked_sub(self.0).unwrap_or(Timestamp::MIN)
    }
}
