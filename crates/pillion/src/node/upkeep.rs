//! Keeps the journal from growing for ever: retention, and the routes that prune and erase.

use std::str::FromStr;
use std::time::Duration;

use pillion_edge::auth::Role;
use pillion_edge::server::{About, Access, Json, Request, Routes};
use pillion_edge::{Dialect, Failure};
use pillion_experience::Experience;
use pillion_journal::{Journal, Prune, Removed, Scope};
use pillion_wire::{Timestamp, Uuid};
use reqwest::Method;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::store::Store;

/// The most bytes that a journal in memory keeps, and how often that is checked.
const IN_MEMORY: (u64, Duration) = (128 << 20, Duration::from_secs(1));

const HOUR: Duration = Duration::from_secs(3600);

const BODY_LIMIT: usize = 64 << 10;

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
    pub(crate) fn retention<'de, D: serde::Deserializer<'de>>(
        from: D,
    ) -> Result<Option<Self>, D::Error> {
        match Option::deserialize(from)? {
            Some(Self(Duration::ZERO)) => Err(serde::de::Error::custom(
                "a retention of 0 would keep no run; to keep every run, leave it out",
            )),
            age => Ok(age),
        }
    }

    fn began(self) -> Timestamp {
        Timestamp::now().checked_sub(self.0).unwrap_or(Timestamp::MIN)
    }
}

/// Dropping the tasks stops them.
pub(super) fn start(journal: &Journal, store: &Store, retention: Option<Age>) -> JoinSet<()> {
    let mut tasks = JoinSet::new();
    if let Some(age) = retention {
        tasks.spawn(retain(journal.clone(), age));
    }
    if let Store::Memory = store {
        tasks.spawn(bound(journal.clone()));
    }
    tasks
}

/// The lease is never given back, so that all the nodes of a store make one pass in each period.
async fn retain(journal: Journal, age: Age) {
    let (period, holder) = ((age.0 / 10).clamp(Duration::from_secs(1), HOUR), Uuid::now_v7());
    loop {
        let pass = async {
            if !journal.hold_lease("retention", &holder.to_string(), period).await? {
                return Ok(Removed::default());
            }
            journal.prune(Prune { before: age.began(), ..Prune::default() }, &Scope::All).await
        };
        report(pass.await, "retention");
        sleep(period).await;
    }
}

async fn bound(journal: Journal) {
    loop {
        sleep(IN_MEMORY.1).await;
        report(journal.prune_to_size(IN_MEMORY.0).await, "the journal in memory is full");
    }
}

fn report(pass: Result<Removed, pillion_journal::Error>, cause: &str) {
    match pass {
        Ok(Removed { events: 0, .. }) => {}
        Ok(Removed { runs, events }) => tracing::info!(runs, events, "{cause}: pruned"),
        Err(error) => tracing::warn!(%error, "{cause}: cannot prune"),
    }
}

pub fn mount(experience: &Experience, routes: &mut Routes) {
    let admin = Access::AnyProject(Role::Admin);
    routes
        .group(Dialect::BUS, experience.clone())
        .route(Method::POST, "/v1/journal/prune", admin, prune)
        .about(PRUNE)
        .route(Method::POST, "/v1/journal/erase", admin, erase)
        .about(ERASE);
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Pruning {
    older_than: Age,
    project: Option<String>,
    #[serde(default)]
    dry_run: bool,
}

const PRUNE: About =
    |op| op.is("prune", "Remove old finished runs").takes::<Pruning>().gives::<Removed>();

async fn prune(experience: Experience, mut request: Request) -> Result<Json<Removed>, Failure> {
    let Pruning { older_than, project, dry_run } = request.json(BODY_LIMIT).await?;
    let prune = Prune { before: older_than.began(), project, dry_run };
    Ok(Json(experience.journal().prune(prune, &request.caller.scope()).await?))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Erasure {
    project: String,
    run: Option<String>,
    #[serde(default)]
    all: bool,
}

const ERASE: About =
    |op| op.is("erase", "Erase a run or a project for good").takes::<Erasure>().gives::<Removed>();

async fn erase(experience: Experience, mut request: Request) -> Result<Json<Removed>, Failure> {
    let Erasure { project, run, all } = request.json(BODY_LIMIT).await?;
    if run.is_some() == all {
        return Err(Failure::bad_request(
            "give either `run`, or `all: true` for the whole project",
        ));
    }
    // A client that goes away must not leave it half done.
    let erasing = tokio::spawn(async move {
        let (journal, caller) = (experience.journal(), request.caller);
        let removed = journal.erase(&project, run.as_deref(), &caller.scope()).await?;
        experience.forget(&project, all).await?;
        journal.scrub().await?;
        let (by, Removed { runs, events }) = (&*caller.subject, removed);
        tracing::info!(by, project, run, runs, events, "erased");
        Ok(Json(removed))
    });
    erasing.await.map_err(|error| pillion_journal::Error::Store(error.to_string()))?
}
