use std::fmt;
use std::ops::Deref;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{Error, Text, trace};

/// The most bytes in any checked name.
const MAX_LEN: usize = 256;

macro_rules! checked {
    ($(#[$doc:meta])* $name:ident, $what:literal, $check:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[derive(schemars::JsonSchema)]
        #[serde(try_from = "Text")]
        #[schemars(inline, description = "")]
        pub struct $name(Text);

        impl $name {
            /// Checks `text`. The error says which rule it breaks.
            pub fn new(text: impl Into<Text>) -> Result<Self, Error> {
                let text = text.into();
                if text.len() > MAX_LEN {
                    let message = format!("{} has at most {MAX_LEN} bytes", $what);
                    return Err(Error::invalid(message));
                }
                match $check(&text) {
                    Ok(()) => Ok(Self(text)),
                    Err(rule) => Err(Error::invalid(format!("{text:?} is not {}: {rule}", $what))),
                }
            }

            /// The name as shared text.
            pub fn text(&self) -> &Text {
                &self.0
            }
        }

        impl TryFrom<Text> for $name {
            type Error = String;

            fn try_from(text: Text) -> Result<Self, String> {
                Self::new(text).map_err(|error| error.message)
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self, Error> {
                Self::new(text)
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

checked!(
    /// A target or an event type: words joined by dots, safe to put in a broker subject.
    Name, "a valid name", check_name
);
checked!(
    /// A [`Name`] in which `*` stands for one word and a last `>` for one or more.
    Pattern, "a valid pattern", check_pattern
);
checked!(
    /// A tenant: one word of a subject.
    Tenant, "a valid tenant", check_tenant
);
checked!(
    /// A run's id within its project: printable text, so that it fits in a header.
    RunId, "a valid run id", check_run
);

impl Pattern {
    /// Whether `name` is one of the names that this pattern stands for.
    pub fn matches(&self, name: &str) -> bool {
        let mut words = name.split('.');
        for expected in self.split('.') {
            match words.next() {
                Some(_) if expected == ">" => return true,
                Some(word) if expected == "*" || expected == word => {}
                _ => return false,
            }
        }
        words.next().is_none()
    }
}

impl RunId {
    /// The run that a trace id, or the id of a root call, names: 32 hex digits. Since the two
    /// agree, whatever passes on W3C trace context also passes on the run.
    #[doc(hidden)]
    pub fn from_trace(trace_id: u128) -> Self {
        let mut buffer = Uuid::encode_buffer();
        Self(Text::from(&*Uuid::from_u128(trace_id).simple().encode_lower(&mut buffer)))
    }

    /// The trace id of this run where no caller chose one: the id itself if it has that form, and
    /// otherwise its FNV-1a hash.
    #[doc(hidden)]
    pub fn trace_id(&self) -> u128 {
        const BASIS: u128 = 0x6c62272e_07bb0142_62b82175_6295c58d;
        const PRIME: u128 = (1 << 88) + 0x13b;
        trace::hex(self, 32).filter(|&id| id != 0).unwrap_or_else(|| {
            self.bytes().fold(BASIS, |hash, byte| (hash ^ u128::from(byte)).wrapping_mul(PRIME))
        })
    }
}

type Checked = Result<(), &'static str>;

fn check_pattern(text: &str) -> Checked {
    if text.contains(|c: char| c.is_whitespace() || c.is_control()) {
        return Err("it holds white space or a control character");
    }
    if text.split('.').any(str::is_empty) {
        return Err("it is empty, or has an empty word between dots");
    }
    if text.rsplit('.').skip(1).any(|word| word == ">") {
        return Err("`>` can only be the last word");
    }
    Ok(())
}

fn check_name(text: &str) -> Checked {
    check_pattern(text)?;
    if text.split('.').any(|word| word == "*" || word == ">") {
        return Err("it holds a wildcard");
    }
    Ok(())
}

fn check_tenant(text: &str) -> Checked {
    check_name(text)?;
    if text.contains('.') {
        return Err("it holds a dot");
    }
    // Such a tenant's subjects would be those of a bus with no tenant.
    if matches!(text, "events" | "invoke" | "dlq" | "_fleet" | "_durable" | "_dead") {
        return Err("the bus uses that word in its subjects");
    }
    Ok(())
}

fn check_run(text: &str) -> Checked {
    if text.is_empty() || text.trim() != text || text.contains(char::is_control) {
        return Err("it is blank, has white space around it, or holds a control character");
    }
    Ok(())
}
