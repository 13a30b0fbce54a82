//! Conversations on a recorded bus, with a model that says what each test tells it to.

mod content;
mod linking;
mod replies;
mod runs;
mod tools;

use std::sync::Arc;

use http::StatusCode;
use pillion_bus::{Bus, Call, Registration, Request, Target};
use pillion_chat::call::{Api, ModelCall};
use pillion_chat::derive::{Conversations, Deriver, Linker};
use pillion_chat::door::Hook;
use pillion_chat::reply::{self, Head};
use pillion_journal::{Journal, Provenance, RunDetail, RunStatus, Scope, StepKind, StepStatus};
use pillion_wire::{Error, RunId};
use serde_json::{Value, json};

struct Desk {
    journal: Journal,
    bus: Bus,
    linker: Arc<Linker>,
    _served: [Registration; 2],
}

/// The status and chunks that the model is to reply with.
#[derive(Clone)]
struct Script(u16, Vec<String>);

impl Desk {
    async fn new() -> Self {
        Self::on(Journal::in_memory().await.unwrap(), "shop").await
    }

    /// Serves the model `gpt`, and the tool `shop.find`, which answers with its call's session.
    async fn on(journal: Journal, project: &str) -> Self {
        let open = Arc::new(Conversations::default());
        let bus = Bus::builder().recorder(journal.recorder_with(project, Deriver));
        let bus = bus.observer(open.clone()).memory();
        let model = bus.serve(Target::model("gpt").unwrap(), |call: Call| async move {
            let Script(status, chunks) = call.info().extensions.get().unwrap();
            let head = Head::new(StatusCode::from_u16(*status).unwrap(), "text/plain");
            reply::send_head(&call, &head).await?;
            for chunk in chunks {
                reply::send_bytes(&call, chunk.as_bytes()).await?;
            }
            Ok(())
        });
        let tool = bus.serve(Target::tool("shop.find").unwrap(), |call: Call| async move {
            Ok::<_, Error>(json!({"text": call.request().session_id.as_deref()}))
        });
        let _served = [model.await.unwrap(), tool.await.unwrap()];
        Self { linker: Linker::new(&bus, &open).service(), journal, bus, _served }
    }

    async fn send(&self, mut request: Request, script: Script) -> Result<RunId, Error> {
        request.extensions.insert(script);
        self.linker.prepare("gpt", &mut request).await;
        let call = self.bus.call("gpt", request).await?;
        let run = call.run().unwrap().clone();
        call.invoke().await.map(|_| run)
    }

    async fn exchange(&self, api: Api, body: Value, reply: Value) -> RunId {
        self.send(ModelCall::new(api, body).into(), whole(&reply)).await.unwrap()
    }

    /// The model answers `messages` with `reply`.
    async fn chat(&self, messages: &[Value], reply: &Value) -> RunId {
        self.send(request(messages), completion(reply)).await.unwrap()
    }

    async fn find(&self, arguments: Value, result: &str) -> RunId {
        let mut request = Request::new(arguments).session(result);
        request.actor = Some("wren".into());
        let call = self.bus.call("shop.find", request).await.unwrap();
        let run = call.run().unwrap().clone();
        call.invoke().await.map(|_| run).unwrap()
    }

    async fn run(&self, id: &RunId) -> RunDetail {
        self.journal.run(None, id, &Scope::All).await.unwrap().unwrap()
    }

    /// Each tool call of a run, as `name arguments -> result`.
    async fn tools(&self, id: &RunId) -> Vec<String> {
        let RunDetail { run, steps, .. } = self.run(id).await;
        let tools = steps.iter().filter(|step| step.kind == StepKind::Tool).map(|step| {
            let failure = step.error.as_ref().map(|error| format!("failed: {error}").into());
            let result = failure.or(step.result_text()).unwrap_or("?".into());
            format!("{} {} -> {result}", step.name, step.arguments.as_ref().unwrap())
        });
        let tools: Vec<_> = tools.collect();
        assert_eq!(run.tool_calls, tools.len() as u64);
        tools
    }
}

fn request(messages: &[Value]) -> Request {
    let body = json!({"model": "gpt", "tools": [{"type": "function"}], "messages": messages});
    let mut request = Request::from(ModelCall::new(Api::Chat, body));
    request.actor = Some("wren".into());
    request
}

fn whole(reply: &Value) -> Script {
    Script(200, vec![reply.to_string()])
}

fn completion(message: &Value) -> Script {
    let usage = json!({"prompt_tokens": 10, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 4}});
    whole(&json!({"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}))
}

fn user(text: &str) -> Value {
    json!({"role": "user", "content": text})
}

fn says(text: &str) -> Value {
    json!({"role": "assistant", "content": text})
}

/// Every call has the same id.
fn asks(name: &str, arguments: Value) -> Value {
    let function = json!({"name": name, "arguments": arguments.to_string()});
    json!({"role": "assistant", "tool_calls": [{"id": "call_1", "function": function}]})
}

fn result(text: &str) -> Value {
    json!({"role": "tool", "tool_call_id": "call_1", "content": text})
}
