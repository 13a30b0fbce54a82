//! Puts a remote task together from a peer's results, in any dialect, and passes its text on.

use foldhash::HashMap;
use pillion_bus::Call;
use pillion_edge::agent::ANSWER_LIMIT;
use pillion_wire::{Error, Payload, Text};
use serde::Deserialize;
use serde_json::json;

use crate::turn::Answered;
use crate::types::{Artifact, Message, Part, State, Status, given, text_of};

/// What stands between the texts of two artifacts.
const BETWEEN: &str = "\n\n";

#[derive(Default)]
pub struct Progress {
    pub task: Option<Text>,
    pub context: Option<Text>,
    pub state: State,
    /// Whether a stream may open with the task as it was before our follow-up.
    stale: bool,
    /// What the latest status, or a lone message, says.
    said: Vec<Part>,
    direct: bool,
    artifacts: Vec<Artifact>,
    /// The place of the last artifact with each id.
    places: HashMap<Text, usize>,
    /// The text that has gone out as deltas, and whether it is all of the artifacts' text.
    sent: String,
    in_step: bool,
    bytes: usize,
}

/// A task, a message or an update, bare or in the wrapper of 1.0.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Heard {
    #[serde(alias = "message", alias = "statusUpdate", alias = "artifactUpdate")]
    task: Option<Box<Heard>>,
    id: Option<Text>,
    task_id: Option<Text>,
    context_id: Option<Text>,
    status: Option<Status>,
    artifacts: Option<Vec<Artifact>>,
    artifact: Option<Artifact>,
    append: Option<bool>,
    parts: Option<Vec<Part>>,
}

impl Progress {
    /// The progress of a new task, or of the follow-up to `task`.
    pub fn new(task: Option<Text>) -> Self {
        Self { stale: task.is_some(), task, in_step: true, ..Self::default() }
    }

    pub fn is_at_rest(&self) -> bool {
        self.state.is_at_rest()
    }

    /// Takes a result that is no frame of a stream, and so is the whole task as it stands now.
    pub async fn handle_whole(&mut self, result: &Payload, call: &Call) -> Result<(), Error> {
        (self.stale, self.bytes) = (false, 0);
        self.handle(result, call).await
    }

    pub async fn handle(&mut self, result: &Payload, call: &Call) -> Result<(), Error> {
        let mut heard: Heard = result.decode().map_err(|error| {
            Error::unavailable(format!("the peer's reply is not A2A: {:.300}", error.message))
        })?;
        if let Some(inner) = heard.task.take() {
            heard = *inner;
        }
        let whole = heard.id.is_some();
        self.task = self.task.take().or(given(heard.id)).or(given(heard.task_id));
        self.context = given(heard.context_id).or(self.context.take());
        if let Some(parts) = heard.parts {
            self.said = parts;
            // Within a task, a message is a remark and not the end.
            if self.state == State::Unknown {
                (self.state, self.direct) = (State::Completed, true);
            }
        }
        if let Some(Status { state, message, .. }) = heard.status {
            let stale = std::mem::take(&mut self.stale) && whole && state.is_waiting();
            self.state = if stale || state == State::Unknown { State::Working } else { state };
            self.said = message.map(|message: Box<Message>| message.parts).unwrap_or_default();
        }
        if let Some(artifacts) = heard.artifacts.filter(|all| !all.is_empty()) {
            self.places = artifacts.iter().map(|it| it.artifact_id.clone()).zip(0..).collect();
            self.artifacts = artifacts;
            self.catch_up(&self.text(), call).await?;
        }
        if let Some(artifact) = heard.artifact {
            self.bytes += artifact.parts.iter().map(size).sum::<usize>();
            if self.bytes > ANSWER_LIMIT {
                return Err(Error::unavailable(format!("the answer is over {ANSWER_LIMIT} bytes")));
            }
            self.add(artifact, heard.append == Some(true), call).await?;
        }
        Ok(())
    }

    /// The last frame, once the task is at rest.
    pub async fn finish(&mut self, call: &Call) -> Result<Payload, Error> {
        let why = match text_of(self.said.iter()) {
            why if why.is_empty() => why,
            why => format!(": {why:.2000}"),
        };
        let error = |what: &str| Error::unavailable(format!("the peer {what} the task{why}"));
        match self.state {
            State::Failed => return Err(error("failed")),
            State::Rejected => return Err(error("rejected").with_cause("outcome", "refused")),
            State::Canceled => return Err(error("cancelled").with_cause("outcome", "cancelled")),
            _ => {}
        }
        let (mut text, mut parts) = (self.text(), std::mem::take(&mut self.said));
        if self.state.is_waiting() || self.artifacts.is_empty() {
            text = text_of(parts.iter());
        } else {
            parts = self.artifacts.drain(..).flat_map(|artifact| artifact.parts).collect();
            if text.is_empty() {
                text = text_of(parts.iter());
            }
        }
        self.catch_up(&text, call).await?;
        if parts.iter().all(Part::is_plain) {
            parts.clear();
        }
        let (status, direct) = (Answered::status_of(self.state), self.direct);
        let text = Some(text);
        Payload::encode(&Answered { text, parts, status, direct, artifacts: Vec::new() })
    }

    async fn add(&mut self, piece: Artifact, append: bool, call: &Call) -> Result<(), Error> {
        let text: String = piece.parts.iter().filter_map(Part::as_text).collect();
        let place = self.places.get(&piece.artifact_id).copied();
        let place = place.filter(|_| append || !piece.artifact_id.is_empty());
        // The usual cases, in which text is added at the end, cost only the length of the piece.
        match place {
            Some(place) if append => {
                let parts = &mut self.artifacts[place].parts;
                let had_text =
                    parts.iter().any(|part| part.as_text().is_some_and(|t| !t.is_empty()));
                parts.extend(piece.parts);
                if self.in_step && had_text && place + 1 == self.artifacts.len() {
                    return self.send(&text, call).await;
                }
            }
            Some(place) => self.artifacts[place] = piece,
            None => {
                self.places.insert(piece.artifact_id.clone(), self.artifacts.len());
                self.artifacts.push(piece);
                let gap = if self.sent.is_empty() || text.is_empty() { "" } else { BETWEEN };
                return if self.in_step {
                    self.send(&[gap, &text].concat(), call).await
                } else {
                    Ok(())
                };
            }
        }
        if self.in_step { self.catch_up(&self.text(), call).await } else { Ok(()) }
    }

    /// Sends what `text` adds to the deltas so far. Where the peer has taken back what it said, the
    /// deltas stop, and only the last frame has the answer.
    async fn catch_up(&mut self, text: &str, call: &Call) -> Result<(), Error> {
        let rest = text.strip_prefix(&self.sent);
        self.in_step = rest.is_some();
        self.send(rest.unwrap_or_default(), call).await
    }

    async fn send(&mut self, piece: &str, call: &Call) -> Result<(), Error> {
        self.sent += piece;
        if piece.is_empty() { Ok(()) } else { call.delta(json!({"delta": piece})).await }
    }

    fn text(&self) -> String {
        let text = |of: &Artifact| of.parts.iter().filter_map(Part::as_text).collect::<String>();
        let texts = self.artifacts.iter().map(text).filter(|text| !text.is_empty());
        texts.collect::<Vec<_>>().join(BETWEEN)
    }
}

fn size(part: &Part) -> usize {
    match part.as_text().filter(|_| part.is_plain()) {
        Some(text) => text.len() + r#"{"text":""}"#.len(),
        None => Payload::encode(part).map_or(0, |part| part.len()),
    }
}
