//! The loop itself.

use std::collections::HashSet;
use std::time::Duration;

use pillion_bus::{Bus, Call};
use pillion_chat::assemble::Completion;
use pillion_chat::client::{Model, Prompt, is_swap};
use pillion_wire::{Code, Error, Name};
use serde_json::json;

use crate::progress::Progress;
use crate::tools::Toolbox;
use crate::{Agent, Outcome, Report, Usage};

/// The waits before a model that is busy or down is asked again, unless it names its own. Giving up
/// would waste every step so far, and the caller's own retry would run the tools again.
const RETRIES: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(2)];

/// The longest wait that a provider may ask for, as in its own clients.
const LONGEST_WAIT: Duration = Duration::from_secs(120);

pub struct Conversation<'a> {
    agent: &'a Agent,
    bus: &'a Bus,
    listener: Option<&'a Call>,
    prompt: Prompt,
    /// The model's latest text.
    said: String,
    usage: Usage,
    /// Tokens of the calls for which the provider reported none.
    estimated: u64,
    call_ids: HashSet<String>,
    /// The one that answered last comes first.
    models: Vec<&'a Name>,
}

impl<'a> Conversation<'a> {
    pub fn new(agent: &'a Agent, bus: &'a Bus, task: &str, listener: Option<&'a Call>) -> Self {
        let mut prompt = Prompt::user(task);
        // A task that opens with the instruction needs it only once.
        prompt.system = agent.instruction.clone().filter(|text| !task.starts_with(text));
        prompt.options.clone_from(&agent.options);
        let (said, usage, call_ids) = Default::default();
        let models = [&agent.model].into_iter().chain(&agent.fallbacks).collect();
        Self { agent, bus, listener, prompt, said, usage, estimated: 0, call_ids, models }
    }

    pub async fn run(&mut self) -> Outcome {
        for pattern in &self.agent.tools {
            self.bus.wait_for_bridges(pattern, None).await;
        }
        // The offer stays the same throughout, which keeps the provider's prompt cache useful.
        let Some(toolbox) = Toolbox::gather(self.agent, self.bus) else { return Outcome::NoTools };
        self.prompt.tools = toolbox.offer();
        let (mut progress, patience) = (Progress::default(), self.agent.budget.futile_steps);
        loop {
            let Usage { steps, input_tokens, output_tokens, .. } = self.usage;
            if steps >= self.agent.budget.steps {
                return Outcome::ExhaustedSteps;
            }
            let tokens = input_tokens.saturating_add(output_tokens).saturating_add(self.estimated);
            if tokens >= self.agent.budget.tokens {
                return Outcome::ExhaustedTokens;
            }
            let mut reply = match self.ask().await {
                Ok(reply) => reply,
                Err(error) => return Outcome::ModelFailed(error),
            };
            if let Some(outcome) = ending(&reply) {
                let idle = steps == 0 && reply.text.trim().is_empty() && patience.is_some();
                self.said = reply.text;
                return if idle && outcome == Outcome::Completed {
                    Outcome::Stalled
                } else {
                    outcome
                };
            }
            // Some servers leave ids out or repeat them, and others refuse such a history.
            for call in &mut reply.tool_calls {
                self.usage.tool_calls += 1;
                if call.id.is_empty() || !self.call_ids.insert(call.id.clone()) {
                    call.id = format!("pillion_{}", self.usage.tool_calls);
                }
            }
            let results = toolbox.run(&mut reply.tool_calls).await;
            // A turn that the provider has paused has no calls, and is not futile for that.
            let patience = patience.filter(|_| !results.is_empty());
            let futile = patience.and_then(|most| progress.step(&reply.tool_calls, &results, most));
            if let Some(outcome) = futile {
                return outcome;
            }
            self.prompt.messages.push(reply.into());
            self.prompt.messages.extend(results);
        }
    }

    pub fn report(self, outcome: Outcome) -> Report {
        Report { outcome, text: self.said, usage: self.usage }
    }

    async fn ask(&mut self) -> Result<Completion, Error> {
        let mut waits = RETRIES.into_iter();
        loop {
            let mut has_spoken = false;
            let error = match self.ask_each(&mut has_spoken).await {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            // Text that has been passed on cannot be taken back.
            let worth_it = error.retryable && error.code != Code::AgentTimeout && !has_spoken;
            let wait = waits.next().map(|usual| retry_after(&error).unwrap_or(usual));
            match wait.filter(|wait| worth_it && *wait <= LONGEST_WAIT) {
                Some(wait) => tokio::time::sleep(wait).await,
                None => return Err(error),
            }
        }
    }

    /// Asks the models in turn. Of their errors it gives the one that allows the soonest retry.
    async fn ask_each(&mut self, has_spoken: &mut bool) -> Result<Completion, Error> {
        let mut answer = self.ask_once(has_spoken).await;
        for _ in 0..self.agent.fallbacks.len() {
            let error = match answer {
                Err(error) if !*has_spoken => error,
                _ => return answer,
            };
            self.models.rotate_left(1);
            let next = self.ask_once(has_spoken).await;
            answer = next.map_err(|next| {
                let is_sooner = next.retryable && retry_after(&next) < retry_after(&error);
                if error.retryable && !is_sooner { error } else { next }
            });
        }
        answer
    }

    /// A reply whose model is replaced meanwhile is asked for anew, however far it had come.
    async fn ask_once(&mut self, has_spoken: &mut bool) -> Result<Completion, Error> {
        loop {
            match self.listen(has_spoken).await {
                Err(error) if is_swap(&error) => *has_spoken = false,
                reply => return reply,
            }
        }
    }

    async fn listen(&mut self, has_spoken: &mut bool) -> Result<Completion, Error> {
        let mut answer = Model::new(self.bus, self.models[0]).stream(&self.prompt).await?;
        while let Some(piece) = answer.text().await {
            let is_first = !std::mem::replace(has_spoken, true);
            let gap = if is_first && !self.said.is_empty() { "\n\n" } else { "" };
            if is_first {
                self.said.clear();
            }
            self.said += &piece;
            if let Some(listener) = self.listener {
                listener.delta(json!({"delta": format!("{gap}{piece}")})).await?;
            }
        }
        let asked = answer.asked();
        let reply = answer.finish().await?;
        self.count(asked, &reply);
        Ok(reply)
    }

    fn count(&mut self, asked: usize, reply: &Completion) {
        let usage = &mut self.usage;
        usage.steps += 1;
        if let Some(reported) = reply.usage {
            usage.input_tokens = usage.input_tokens.saturating_add(reported.input_tokens);
            usage.output_tokens = usage.output_tokens.saturating_add(reported.output_tokens);
        } else {
            let calls: usize = reply.tool_calls.iter().map(|call| call.arguments.len()).sum();
            self.estimated += (asked + reply.text.len() + calls) as u64 / 4;
        }
    }
}

/// The wait that the provider has asked for.
fn retry_after(error: &Error) -> Option<Duration> {
    error.cause.as_ref()?.get("retry_after_ms")?.as_u64().map(Duration::from_millis)
}

/// How the task ends with this reply, if it does. The calls of a reply that was cut off or has been
/// withdrawn are not run: their arguments may be only a part of what the model meant.
fn ending(reply: &Completion) -> Option<Outcome> {
    match reply.finish_reason.as_deref() {
        _ if reply.is_refusal() => Some(Outcome::Refused),
        Some("length" | "max_tokens" | "model_context_window_exceeded" | "server_timeout") => {
            Some(Outcome::Truncated)
        }
        Some("schema_enforcement_failed") => {
            Some(Outcome::ModelFailed(Error::unavailable("its reply does not fit the schema")))
        }
        Some("pause_turn" | "compaction") => None,
        _ => reply.tool_calls.is_empty().then_some(Outcome::Completed),
    }
}
