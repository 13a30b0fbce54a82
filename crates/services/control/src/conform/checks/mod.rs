//! The fifteen checks, each a list of parts.

/// A list of parts, each a sentence that should hold and a call that tests it.
macro_rules! parts {
    ($stage:ident; $($name:literal => $test:expr,)+) => {
        &[$($crate::conform::checks::Part { name: $name, run: |$stage| Box::pin($test) }),+]
    };
}

mod a2a;
mod drain;
mod exits;
mod lame_duck;
mod manifest;
mod metrics;
mod modes;
mod pause;
mod reload;
mod report;
mod requests;
mod resources;
mod secrets;
mod tls;
mod usage;

use std::str::FromStr;

use futures_util::future::BoxFuture;

use super::{Finding, Stage};

pub(super) struct Part {
    pub name: &'static str,
    pub run: for<'a> fn(&'a Stage) -> BoxFuture<'a, Finding>,
}

const CHECKS: [(&str, &[Part]); 15] = [
    ("manifest", manifest::PARTS),
    ("usage", usage::PARTS),
    ("exits", exits::PARTS),
    ("report", report::PARTS),
    ("tls", tls::PARTS),
    ("requests", requests::PARTS),
    ("drain", drain::PARTS),
    ("lame-duck", lame_duck::PARTS),
    ("pause", pause::PARTS),
    ("a2a", a2a::PARTS),
    ("resources", resources::PARTS),
    ("metrics", metrics::PARTS),
    ("reload", reload::PARTS),
    ("modes", modes::PARTS),
    ("secrets", secrets::PARTS),
];

/// The operator verbs, in their frozen order.
const VERBS: [&str; 5] = ["a2a.Drain", "a2a.LameDuck", "a2a.Pause", "a2a.Resume", "a2a.Cancel"];

/// One of the fifteen checks. It parses from its number or its name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Check(usize);

impl Check {
    /// Every check, in order.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..CHECKS.len()).map(Self)
    }

    /// From 1 to 15.
    pub fn number(self) -> usize {
        self.0 + 1
    }

    /// One word, such as `drain`.
    pub fn name(self) -> &'static str {
        CHECKS[self.0].0
    }

    pub(super) fn parts(self) -> &'static [Part] {
        CHECKS[self.0].1
    }
}

impl FromStr for Check {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let named = |check: &Self| {
            text.parse() == Ok(check.number()) || text.eq_ignore_ascii_case(check.name())
        };
        Self::all().find(named).ok_or_else(|| {
            let names: Vec<_> = Self::all().map(Self::name).collect();
            format!("give a number from 1 to {}, or one of {}", names.len(), names.join(", "))
        })
    }
}
