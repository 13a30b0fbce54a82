//! Turns finished runs into lessons.
//!
//! A run is read as a [`trajectory`]. The rules ([`recovery`], [`procedure`]) and the [`model`] find
//! candidates in it, [`memory`] decides what each means for what is already believed, and a
//! [`pass`] writes that as events. The [`worker`] takes the jobs that the journal keeps.

mod changes;
pub(crate) mod memory;
mod model;
mod pass;
mod procedure;
mod recovery;
mod request;
pub(crate) mod text;
mod trajectory;
pub(crate) mod upkeep;
mod worker;

use std::sync::Arc;

use pillion_bus::Bus;
use pillion_chat::client::Model;
use pillion_wire::Name;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::Notify;

pub use self::request::Requested;
pub use self::worker::Working;
use crate::{Experience, Kind};

/// The source of the events that extraction writes.
const SOURCE: &str = "pillion-extractor";

/// Part of an extraction's id. It is Temporality's, whose clients may work the id out.
const VERSION: &str = "knowledge-extractor.v4";

/// The most characters in a lesson.
const LONGEST: usize = 600;

/// The `extraction` section of the configuration.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ExtractionSettings {
    /// The model target that reads each run after the rules have. Without one, no model is called.
    pub model: Option<Name>,
    /// The most tokens for one extraction: prompts and replies, over all attempts.
    pub token_budget: u64,
}

impl Default for ExtractionSettings {
    fn default() -> Self {
        Self { model: None, token_budget: 16_000 }
    }
}

/// One process's part in extracting the runs of a journal. Clones share it.
#[derive(Clone)]
pub struct Extractor {
    experience: Experience,
    reader: Option<model::Reader>,
    /// The name that its leases are held under.
    worker: Arc<str>,
    /// For each line of jobs, tells its worker not to wait for the next look.
    wake: Arc<[Notify; 2]>,
}

impl Extractor {
    /// Starts nothing: see [`Self::start`] and [`Self::drain`]. The model is called on `bus`.
    pub fn new(experience: Experience, bus: &Bus, settings: &ExtractionSettings) -> Self {
        let reader = settings.model.as_ref().map(|name| model::Reader {
            model: Model::new(bus, name.text()),
            name: name.to_string(),
            budget: settings.token_budget,
        });
        let worker = uuid::Uuid::now_v7().to_string().into();
        Self { experience, reader, worker, wake: Arc::default() }
    }
}

/// Something that a run seems to teach.
#[derive(Clone, Debug)]
struct Candidate {
    proposition: String,
    kind: Kind,
    /// Ids of the run's events.
    evidence: Vec<String>,
    topics: Vec<String>,
    entities: Vec<String>,
    confidence: Option<f64>,
    origin: Origin,
}

/// What found a candidate, which decides how it is recognised among the known lessons. A signature
/// is a hash of what stays the same when the same thing happens again.
#[derive(Clone, Debug)]
enum Origin {
    /// Any shared signature makes two the same. `fixes` are the exact changes, and `undoes` their
    /// opposites.
    Recovery { signatures: Vec<String>, fixes: Vec<String>, undoes: Vec<String> },
    /// The signatures of its task and of its set of steps.
    Procedure { task: String, steps: Vec<String> },
    /// The known lessons that the model says it repeats and contradicts.
    Model { repeats: Option<String>, contradicts: Option<String> },
}

impl Candidate {
    /// What a rule has observed of these `tools`.
    fn by_rule(
        proposition: String,
        evidence: Vec<String>,
        tools: Vec<String>,
        origin: Origin,
    ) -> Self {
        let (kind, topics) = (Kind::Observation, Vec::new());
        Self { proposition, kind, evidence, topics, entities: tools, confidence: None, origin }
    }
}
