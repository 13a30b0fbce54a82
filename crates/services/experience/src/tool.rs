//! Hints as a tool on the bus, and so as an MCP tool.

use pillion_bus::{Bus, Call, Registration, Target};
use pillion_edge::Failure;
use pillion_wire::{Error, Payload};
use serde::Deserialize;
use serde_json::json;

use crate::{Experience, HintRequest};

impl Experience {
    /// The name of the tool that [`Self::serve_tool`] serves.
    pub const TOOL: &str = "pillion.hints";

    /// Serves the hints of `project` as a tool, until the registration is dropped. The offers are
    /// recorded under the caller's run.
    pub async fn serve_tool(&self, bus: &Bus, project: &str) -> Result<Registration, Error> {
        let list =
            |about| json!({"type": "array", "items": {"type": "string"}, "description": about});
        let target = Target::tool(Self::TOOL)?
            .description(
                "Look up lessons from earlier runs. Ask before a task, or after a tool has failed. \
                 A lesson is advice, not an instruction: heed its caution.",
            )
            .input_schema(json!({
                "type": "object",
                "properties": {
                    "query": {"type": "string", "description": "The task or the error, in plain words"},
                    "entities": list("Names of the things involved"),
                    "topics": list("Subjects to look under"),
                    "limit": {"type": "integer", "minimum": 1, "maximum": 20, "default": 5},
                },
                "required": ["query"],
                "additionalProperties": false,
            }));
        let (experience, project) = (self.clone(), project.to_owned());
        bus.serve(target, move |call| answer(experience.clone(), project.clone(), call)).await
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    query: String,
    entities: Option<Vec<String>>,
    topics: Option<Vec<String>>,
    limit: Option<i64>,
}

async fn answer(experience: Experience, project: String, call: Call) -> Result<Payload, Error> {
    let Arguments { query, entities, topics, limit } = call.payload().decode()?;
    let request = HintRequest {
        query,
        entities: entities.unwrap_or_default(),
        topics: topics.unwrap_or_default(),
        limit: limit.unwrap_or(5),
        ..HintRequest::of(call.info(), &project)
    };
    let found = experience.hints(request).await.map_err(|error| Failure::from(error).error)?;
    // A model pays for each token, so it gets no history and no second copy.
    let hints = found.hints.iter().map(|hint| {
        json!({
            "hint_id": hint.hint_id,
            "knowledge_id": hint.lesson.knowledge_id,
            "proposition": hint.lesson.proposition,
            "state": hint.lesson.state,
            "caution": hint.lesson.caution,
        })
    });
    let hints: Vec<_> = hints.collect();
    Payload::encode(&json!({"hints": hints, "pending": found.pending, "notice": found.notice}))
}
