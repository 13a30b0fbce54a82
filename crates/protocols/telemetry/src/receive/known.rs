//! What the events of a trace say so far.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use pillion_journal::{Event, StepKind};
use serde::Deserialize;

use super::events::MERGED;
use super::span::{Call, Span};

#[derive(Default)]
pub struct Known {
    pub ids: HashSet<String>,
    /// The first events of the calls that a span has been merged into.
    pub taken: HashSet<String>,
    /// The model and tool spans whose calls are counted, by their id and by their parent's.
    by_id: HashMap<String, Counted>,
    by_parent: HashMap<String, Vec<Counted>>,
    /// The earliest prompt and the latest reply of a model.
    pub task: Option<(Timestamp, String)>,
    pub answer: (Timestamp, Option<String>),
}

#[derive(Clone)]
struct Counted {
    /// The first event of the call.
    event: String,
    /// `None` for a model, whose name differs from one library to the next.
    tool: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Data {
    operation_id: String,
    parent_span_id: Option<String>,
    model: Option<String>,
    tool: Option<String>,
    same_as: Option<String>,
    prompt: Option<String>,
    content: Option<String>,
    tool_call_count: usize,
}

impl Known {
    pub fn add(&mut self, event: &Event) {
        self.ids.insert(event.event_id.clone());
        let data = event.data.as_ref().and_then(|data| serde_json::from_str(data.get()).ok());
        let (data, at): (Data, _) = (data.unwrap_or_default(), event.occurred_at);
        if event.r#type == "model.started"
            && self.task.as_ref().is_none_or(|(first, _)| at < *first)
        {
            self.task = data.prompt.map(|prompt| (at, prompt)).or(self.task.take());
        }
        if event.r#type == "model.completed" && at >= self.answer.0 {
            self.answer = (at, data.content.filter(|_| data.tool_call_count == 0));
        }
        self.taken.extend(data.same_as);
        if event.r#type.ends_with(".started") || (data.model.is_none() && data.tool.is_none()) {
            return;
        }
        let counted = Counted { event: event.context.parent_event_id.clone(), tool: data.tool };
        // A parent that was merged into one child does not stand for its other children.
        let mut children = self.by_parent.get(&data.operation_id).into_iter().flatten();
        if event.r#type != MERGED || children.all(|child| child.event != counted.event) {
            self.by_id.insert(data.operation_id, counted.clone());
        }
        if let Some(parent) = data.parent_span_id {
            self.by_parent.entry(parent).or_default().push(counted);
        }
    }

    /// The call that another library has reported, in a span just above or below this one.
    pub fn counted(&self, span: &Span, call: &Call) -> Option<String> {
        let tool = match call.kind {
            StepKind::Agent => return None,
            StepKind::Tool => Some(&call.name),
            StepKind::Model => None,
        };
        let children = self.by_parent.get(&format!("{:016x}", span.id)).into_iter().flatten();
        let parent = span.parent.and_then(|parent| self.by_id.get(&format!("{parent:016x}")));
        let mut near = children.chain(parent);
        near.find(|other| other.tool.as_ref() == tool).map(|other| other.event.clone())
    }
}
