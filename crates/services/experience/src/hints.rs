//! Hands back the few lessons that fit a task, and records that it did.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use pillion_bus::CallInfo;
use pillion_journal::{Actor, Event, Evidence, View};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::error::{given, required};
use crate::model::Encoder;
use crate::neighbors::check_vector;
use crate::report::own_event;
use crate::search::Query;
use crate::search::vectors::Direction;
use crate::view::rows::Stored;
use crate::view::{self, Belief};
use crate::{Error, Experience, HistoryEntry, Result, State, blocking};

/// What to find hints for. It needs a project, and some text, entities or topics.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(extend("required" = ["project"]))]
pub struct HintRequest {
    /// Whose lessons to search.
    pub project: String,
    /// The task, in up to 4096 characters.
    pub query: String,
    /// A tool's name, which is searched with the query.
    pub tool: String,
    /// What the tool said, in up to 8192 characters, which is searched too.
    pub tool_result: String,
    /// A lesson that names one of these is always a candidate.
    pub entities: Vec<String>,
    /// So is a lesson about one of these.
    pub topics: Vec<String>,
    /// The most hints, up to 20. 0 means 8.
    pub limit: i64,
    /// The run that the hints are for. It is only recorded.
    pub run: String,
    /// The task's id. It is only recorded.
    pub task: String,
    /// Who asks. It is only recorded.
    pub actor: Actor,
    /// Up to 64 lessons to leave out.
    pub issued_knowledge_ids: Vec<String>,
    /// Up to 16 things that the agent has been told. Lessons that repeat them rank lower.
    pub active_skills: Vec<Skill>,
    /// The client's own vector of the query, for comparing with those that it has uploaded.
    pub embedding: Vec<f32>,
    /// The model that made `embedding`.
    pub embedding_model: String,
    /// Lessons from this run, or from runs named `ROOT/…`, are always candidates.
    pub team_root: String,
    /// `task.priming` (the default), `tool.failed` or `mcp.first_call`.
    pub trigger: String,
    /// The id under which the request is recorded, in place of a fresh one.
    pub activation_id: String,
    /// What caused the request. It is only recorded.
    pub activation_source_id: String,
    /// The MCP server of `tool`. It is only recorded.
    pub mcp_server: String,
    /// The kind of error in `tool_result`. It is only recorded.
    pub error_class: String,
    /// The most seconds to wait for the model and for new lessons' vectors, up to 600. Without it,
    /// the wait is at most 5 seconds, and none once a download or a backlog has lasted that long.
    pub wait: Option<f64>,
    /// Of the lessons that fit, give only this one. It cannot be set over HTTP.
    #[serde(skip)]
    pub only: Option<String>,
}

/// An instruction that an agent already has.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Skill {
    /// Its name.
    pub id: String,
    /// What it says.
    pub summary: String,
}

/// The answer to a [`HintRequest`].
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Hints {
    /// The id of the `hint.query` event.
    pub activation_id: String,
    /// `bm25-embedding.v1`, or `bm25.v1` if no vector was used.
    pub matcher: String,
    /// The same as `matcher`.
    pub algorithm_version: String,
    /// How many hints there are.
    pub count: usize,
    /// The hints, best first.
    pub hints: Vec<Hint>,
    /// The hints again, ready to be put in a prompt.
    pub context_block: ContextBlock,
    /// How many lessons and keys are not yet embedded, and so were matched on words alone.
    pub pending: usize,
    /// Why the model was not used, if it would have been.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notice: Option<String>,
}

/// Hints as one block of context.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ContextBlock {
    /// Always `temporality.memory`.
    pub r#type: String,
    /// The id of the `hint.query` event.
    pub activation_id: String,
    /// The hints.
    pub items: Vec<Hint>,
}

/// A lesson that has been offered.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Hint {
    /// What feedback refers to.
    pub hint_id: String,
    /// The id of the `hint.offered` event, which is the same.
    pub offer_event_id: String,
    /// The lesson, and why it fits.
    #[serde(flatten)]
    pub lesson: Match,
    /// The lesson's last five events.
    pub history: Vec<HistoryEntry>,
}

/// A lesson that fits a request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Match {
    /// The lesson's id.
    pub knowledge_id: String,
    /// What it says.
    pub proposition: String,
    /// How far it is trusted.
    pub state: State,
    /// How well it fits. Scores of one reply can be compared.
    pub score: f32,
    /// Up to eight reasons, such as `term:lint` and `semantic:0.61`.
    pub matched_by: Vec<String>,
    /// Why to take care with it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caution: Option<String>,
    /// The last eight things that support it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub evidence: Vec<Evidence>,
}

impl Experience {
    /// Finds hints, and records the request and each offer. If they cannot be recorded, that is
    /// logged and the hints are still given.
    pub async fn hints(&self, request: HintRequest) -> Result<Hints> {
        let Ranking { mut matches, semantic, pending, notice } = self.rank(&request).await?;
        matches
            .retain(|(found, _)| request.only.as_ref().is_none_or(|id| *id == found.knowledge_id));
        let with_history = move |view: &dyn View| {
            let hints = matches.into_iter().map(|(lesson, belief)| {
                let history = belief.history(view::latest_marks(view, &belief.name, 5)?);
                let hint_id = uuid::Uuid::now_v7().to_string();
                Ok(Hint { offer_event_id: hint_id.clone(), hint_id, lesson, history })
            });
            hints.collect::<Stored<Vec<_>>>()
        };
        let hints = self.read(with_history).await?;
        let activation_id = given(&request.activation_id)
            .map_or_else(|| uuid::Uuid::now_v7().to_string(), Into::into);
        let matcher = if semantic { "bm25-embedding.v1" } else { "bm25.v1" };
        if let Err(error) = self.report(&request.events(&activation_id, matcher, &hints)).await {
            tracing::warn!(%error, activation_id, "cannot record a request for hints");
        }
        Ok(Hints {
            context_block: ContextBlock {
                r#type: "temporality.memory".into(),
                activation_id: activation_id.clone(),
                items: hints.clone(),
            },
            activation_id,
            matcher: matcher.into(),
            algorithm_version: matcher.into(),
            count: hints.len(),
            hints,
            pending,
            notice,
        })
    }

    /// The lessons that [`Self::hints`] would offer. Nothing is recorded.
    pub async fn search(&self, request: &HintRequest) -> Result<Vec<Match>> {
        Ok(self.rank(request).await?.matches.into_iter().map(|(found, _)| found).collect())
    }

    async fn rank(&self, request: &HintRequest) -> Result<Ranking> {
        let mut query = request.query()?;
        let embedder = &self.0.embedder;
        let lessons = async {
            let shelf = self.shelf(&request.project).await?;
            self.embed_lessons(&shelf, request.wait.map(Duration::from_secs_f64)).await;
            if let Some((model, _)) = &query.uploaded {
                self.load_uploads(&shelf, model).await?;
            }
            Result::Ok(shelf)
        };
        let (direction, shelf) = tokio::join!(embed(embedder.loaded(), &query.text), lessons);
        query.direction = match direction {
            Some(direction) => Some(direction),
            None => embed(embedder.loaded(), &query.text).await,
        };
        query.min_similarity = self.0.settings.min_similarity;

        let index = shelf?.read().await;
        let pending = embedder.name().map_or(0, |_| index.unembedded.values().sum());
        let why = match (embedder.name(), embedder.failure()) {
            (None, _) => Some("the embedding model is switched off".into()),
            (Some(name), Some(why)) => Some(format!("cannot load {name}: {why}")),
            (Some(name), None) if pending > 0 && embedder.loaded().is_none() => {
                Some(format!("{name} is still being fetched or loaded"))
            }
            (Some(name), None) if embedder.loaded().is_some_and(|it| !it.reads(&query.text)) => {
                Some(format!("{name} reads only the Latin script; see knowledge.embedding_model"))
            }
            _ => None,
        };
        let uploaded = query.uploaded.as_ref().is_some_and(|(m, _)| index.uploaded.contains_key(m));
        let semantic = query.direction.is_some() || uploaded;
        let notice = why.filter(|_| !semantic).map(|why| format!("matched on words alone: {why}"));
        let search = move || {
            let found = index.search(&query, Timestamp::now()).into_iter().map(|found| {
                let belief = Arc::clone(&index.catalog.all()[found.slot].belief);
                let lesson = Match {
                    knowledge_id: belief.name.id.clone(),
                    proposition: belief.proposal.proposition.clone(),
                    state: belief.state(),
                    score: (found.score * 1000.0).round() / 1000.0,
                    matched_by: found.matched_by,
                    caution: found.caution,
                    evidence: belief.evidence[belief.evidence.len().saturating_sub(8)..].to_vec(),
                };
                (lesson, belief)
            });
            found.collect()
        };
        Ok(Ranking { matches: blocking(search).await, semantic, pending, notice })
    }
}

struct Ranking {
    matches: Vec<(Match, Arc<Belief>)>,
    semantic: bool,
    pending: usize,
    notice: Option<String>,
}

async fn embed(encoder: Option<Arc<Encoder>>, text: &str) -> Option<Direction> {
    let (encoder, text) = (encoder.filter(|it| it.reads(text))?, given(text)?.to_owned());
    blocking(move || encoder.embed(&text)).await
}

impl HintRequest {
    /// A request that is recorded under the run and the caller of `call`.
    pub(crate) fn of(call: &CallInfo, project: &str) -> Self {
        let id = call.actor.as_deref().unwrap_or_default().into();
        let actor = Actor { id, ..Actor::default() };
        Self { project: project.into(), run: call.run.to_string(), actor, ..Self::default() }
    }

    /// Checks the request.
    fn query(&self) -> Result<Query> {
        required("project", &self.project)?;
        let skills: Vec<_> = self.active_skills.iter().map(|skill| &*skill.summary).collect();
        let length = |text: &str| text.chars().count();
        for (name, size, limit, unit) in [
            ("query", length(&self.query), 4096, "characters"),
            ("tool", length(&self.tool), 8192, "characters"),
            ("tool_result", length(&self.tool_result), 8192, "characters"),
            ("team_root", length(&self.team_root), 256, "characters"),
            ("activation_id", length(&self.activation_id), 256, "characters"),
            ("activation_source_id", length(&self.activation_source_id), 512, "characters"),
            ("mcp_server", length(&self.mcp_server), 256, "characters"),
            ("error_class", length(&self.error_class), 128, "characters"),
            ("entities", self.entities.len(), 1024, "items"),
            ("topics", self.topics.len(), 1024, "items"),
            ("issued_knowledge_ids", self.issued_knowledge_ids.len(), 64, "items"),
            ("active_skills", skills.len(), 16, "items"),
            ("active_skills", skills.iter().copied().map(length).sum(), 8192, "characters"),
        ] {
            if size > limit {
                return Err(Error::invalid(format!("{name} may have {limit} {unit}, not {size}")));
            }
        }
        let text = self.text();
        let labels = self.entities.iter().chain(&self.topics);
        let broken = if text.is_empty() && labels.filter_map(|label| given(label)).count() == 0 {
            "give a query, tool, tool_result, entities or topics"
        } else if !(0..=20).contains(&self.limit) {
            "limit must be from 0 to 20"
        } else if !["task.priming", "tool.failed", "mcp.first_call"].contains(&self.trigger()) {
            "trigger must be task.priming, tool.failed or mcp.first_call"
        } else if self.wait.is_some_and(|wait| !(0.0..=600.0).contains(&wait)) {
            "wait must be from 0 to 600 seconds"
        } else {
            ""
        };
        if !broken.is_empty() {
            return Err(Error::invalid(broken));
        }
        let model = given(&self.embedding_model).filter(|_| !self.embedding.is_empty());
        model.map(|_| check_vector("embedding", &self.embedding)).transpose()?;
        Ok(Query {
            text,
            uploaded: model.map(|model| (model.into(), self.embedding.clone())),
            entities: self.entities.clone(),
            topics: self.topics.clone(),
            team_root: given(&self.team_root).map(Into::into),
            excluded: self.issued_knowledge_ids.clone(),
            skills: skills.join("\n"),
            limit: if self.limit == 0 { 8 } else { self.limit as usize },
            ..Query::default()
        })
    }

    fn text(&self) -> String {
        let parts = [&self.query, &self.tool, &self.tool_result];
        parts.into_iter().filter_map(|part| given(part)).collect::<Vec<_>>().join(" ")
    }

    fn trigger(&self) -> &str {
        given(&self.trigger).unwrap_or("task.priming")
    }

    fn events(&self, activation_id: &str, matcher: &str, hints: &[Hint]) -> Vec<Event> {
        let now = Timestamp::now();
        let event = |kind, id: &str, parent: &str, data| {
            let mut event = own_event("temporality-activation", &self.project, kind, data);
            let context = &mut event.context;
            (context.run, context.task) = (self.run.clone(), self.task.clone());
            (context.actor, context.parent_event_id) = (self.actor.clone(), parent.into());
            Event { event_id: id.into(), occurred_at: now, ..event }
        };
        let asked = json!({
            "activation_id": activation_id,
            "candidate_count": hints.len(),
            "trigger": self.trigger(),
            "matcher": matcher,
            "query": given(&self.text()),
            "tool": given(&self.tool),
            "activation_source_id": given(&self.activation_source_id),
            "mcp_server": given(&self.mcp_server),
            "error_class": given(&self.error_class),
        });
        let offers = hints.iter().map(|Hint { hint_id, lesson, .. }| {
            let data = json!({
                "hint_id": hint_id,
                "activation_id": activation_id,
                "knowledge_id": lesson.knowledge_id,
                "state": lesson.state,
                "matched_by": lesson.matched_by,
                "proposition": lesson.proposition,
            });
            event("hint.offered", hint_id, activation_id, data)
        });
        [event("hint.query", activation_id, "", asked)].into_iter().chain(offers).collect()
    }
}
