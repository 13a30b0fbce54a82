use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use pillion_journal::Scope;
use pillion_wire::Text;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::Failure;
use crate::server::INGEST_SHARE;

/// Who sent a request, as their token or certificate says.
#[derive(Debug)]
pub struct Caller {
    /// The name under which their calls are recorded.
    pub subject: Text,
    /// What they may do.
    pub role: Role,
    /// Where they may do it.
    pub projects: Projects,
    /// Whether they may only send work, on routes with [`Access::Work`](crate::server::Access).
    pub guest: bool,
    pub(crate) revoked: CancellationToken,
    /// One permit for each byte that they may have on its way into the record.
    pub(crate) ingest: Arc<Semaphore>,
}

impl Caller {
    pub(crate) fn new(subject: &str, role: Role, projects: Projects) -> Self {
        let (revoked, ingest) = (CancellationToken::new(), Semaphore::new(INGEST_SHARE).into());
        Self { subject: subject.into(), role, projects, guest: false, revoked, ingest }
    }

    /// Whether this is the caller of an open route, whom nothing has vouched for.
    pub fn is_anonymous(&self) -> bool {
        self.projects.names().is_some_and(<[_]>::is_empty)
    }

    /// The part of the journal that the caller may touch.
    pub fn scope(&self) -> Scope {
        self.projects.names().map_or(Scope::All, |names| Scope::Projects(names.to_vec()))
    }

    /// Refuses with 403 unless the caller has `role` or a higher one.
    pub(crate) fn require_role(&self, role: Role) -> Result<(), Failure> {
        if self.role >= role {
            return Ok(());
        }
        Err(Failure::forbidden(format!("this needs the role {role}; the token has {}", self.role)))
    }

    /// Refuses with 403 unless `project` is one of the caller's.
    pub fn require_project(&self, project: &str) -> Result<(), Failure> {
        if self.projects.contains(project) {
            return Ok(());
        }
        Err(Failure::forbidden(format!("the token has no access to the project {project:?}")))
    }
}

/// What a token may do. Each role includes those before it.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase", try_from = "String")]
#[schemars(!try_from)]
pub enum Role {
    /// Reads the record.
    Reader,
    /// Makes calls and reports events.
    Writer,
    /// Curates knowledge and controls agents.
    Operator,
    /// Manages tokens.
    Admin,
}

impl FromStr for Role {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().to_ascii_lowercase().as_str() {
            "reader" | "viewer" => Ok(Self::Reader),
            "writer" => Ok(Self::Writer),
            "operator" => Ok(Self::Operator),
            "admin" => Ok(Self::Admin),
            _ => Err("the role must be reader, writer, operator or admin"),
        }
    }
}

impl TryFrom<String> for Role {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Reader => "reader",
            Self::Writer => "writer",
            Self::Operator => "operator",
            Self::Admin => "admin",
        })
    }
}

/// The projects that a token opens: `*` or a comma list as text, and a list in JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Vec<String>", into = "Vec<String>")]
#[schemars(description = "The names of projects, or `*` alone for all.")]
pub enum Projects {
    /// Every project, present and future.
    All,
    /// These alone.
    Only(Vec<String>),
}

impl Projects {
    /// Whether `project` is among them.
    pub fn contains(&self, project: &str) -> bool {
        self.names().is_none_or(|names| names.iter().any(|name| name == project))
    }

    /// Whether all of `other` is among them.
    pub fn covers(&self, other: &Self) -> bool {
        match other {
            Self::All => *self == Self::All,
            Self::Only(names) => names.iter().all(|name| self.contains(name)),
        }
    }

    /// Their names, or `None` for all.
    fn names(&self) -> Option<&[String]> {
        match self {
            Self::All => None,
            Self::Only(names) => Some(names),
        }
    }
}

impl TryFrom<Vec<String>> for Projects {
    type Error = &'static str;

    fn try_from(names: Vec<String>) -> Result<Self, Self::Error> {
        let names = names.iter().flat_map(|name| name.split(',')).map(str::trim);
        let names: Vec<_> = names.filter(|name| !name.is_empty()).map(String::from).collect();
        match &names[..] {
            [] => Err("name at least one project, or `*` for all"),
            [only] if only == "*" => Ok(Self::All),
            _ if names.iter().any(|name| name.contains('*')) => {
                Err("`*` stands alone, for all projects")
            }
            _ => Ok(Self::Only(names)),
        }
    }
}

impl From<Projects> for Vec<String> {
    fn from(projects: Projects) -> Self {
        match projects {
            Projects::All => vec!["*".into()],
            Projects::Only(names) => names,
        }
    }
}

impl FromStr for Projects {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        vec![text.to_owned()].try_into()
    }
}

impl fmt::Display for Projects {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.names().map_or_else(|| "*".into(), |names| names.join(",")))
    }
}
