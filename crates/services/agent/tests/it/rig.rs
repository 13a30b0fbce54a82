//! A bus with a scripted model and a few tools.

use std::sync::Arc;

use http::HeaderName;
use parking_lot::Mutex;
use pillion_agent::AgentBridge;
use pillion_bus::bridge::{Registry, Runner};
use pillion_bus::{Bus, Call, Extensions, Registration, Reply, Target};
use pillion_chat::call::Dialect;
use pillion_chat::reply::{Head, respond};
use pillion_edge::agent;
use pillion_wire::Error;
use serde_json::{Value, json};

pub struct Rig {
    pub bus: Bus,
    /// Each request to the model.
    pub asked: Arc<Mutex<Vec<Value>>>,
    /// The run of each request.
    pub runs: Arc<Mutex<Vec<String>>>,
    runner: Runner,
    served: Vec<Registration>,
}

impl Rig {
    /// The model gives `replies` in turn, and then the last again. A number is an HTTP error, and
    /// so is a list of a number, a header's name and its value.
    pub async fn new(replies: Vec<Value>) -> Self {
        let (asked, runs, runner, served) = Default::default();
        let mut rig = Self { bus: Bus::memory(), asked, runs, runner, served };
        let (asked, runs) = (rig.asked.clone(), rig.runs.clone());
        let model = move |call: Call| {
            let mut asked = asked.lock();
            let reply = replies[asked.len().min(replies.len() - 1)].clone();
            asked.push(call.payload().decode().unwrap());
            runs.lock().push(call.info().run.to_string());
            async move {
                let status = reply.as_u64().or(reply[0].as_u64()).unwrap_or(200);
                let mut head = Head::from_json(&json!({"status": status}));
                if let (Some(name), Some(value)) = (reply[1].as_str(), reply[2].as_str()) {
                    head.headers
                        .insert(name.parse::<HeaderName>().unwrap(), value.parse().unwrap());
                }
                respond(&call, &head, reply.to_string().into()).await
            }
        };
        rig.serve(Dialect::OpenAi.target("m").unwrap(), model).await;
        let echo = |call: Call| async move { Ok(call.payload().clone()) };
        rig.serve(Target::tool("t.echo").unwrap(), echo).await;
        rig
    }

    pub async fn serve<F, R>(
        &mut self,
        target: Target,
        handler: impl Fn(Call) -> F + Send + Sync + 'static,
    ) where
        F: Future<Output = Result<R, Error>> + Send + 'static,
        R: Into<Reply> + 'static,
    {
        self.served.push(self.bus.serve(target, handler).await.unwrap());
    }

    /// Serves an agent, by default with the tools `t.*`.
    pub async fn agent(&self, name: &str, mut config: Value) {
        config["model"] = "m".into();
        config.as_object_mut().unwrap().entry("tools").or_insert(json!(["t.*"]));
        let spec = serde_json::from_value(json!({"name": name, "type": "agent", "config": config}));
        let built = Registry::default().register("agent", AgentBridge::new).build(spec.unwrap());
        self.runner.start(&self.bus, vec![built.unwrap()], Extensions::new()).await.unwrap();
    }

    /// What an agent with this config answers.
    pub async fn ask(&self, config: Value) -> Result<String, Error> {
        self.agent("a", config).await;
        agent::text(&self.bus.invoke("a", json!({"text": "task"})).await?.payload)
    }

    /// The tool results in the latest request.
    pub fn results(&self) -> Vec<String> {
        let asked = self.asked.lock();
        let messages = asked.last().unwrap()["messages"].as_array().unwrap().iter();
        let results = messages.filter(|message| message["role"] == "tool");
        results.map(|message| message["content"].as_str().unwrap().into()).collect()
    }

    /// The names of the tools on offer in a request.
    pub fn offered(&self, request: usize) -> Vec<String> {
        let tools = self.asked.lock()[request]["tools"].as_array().cloned().unwrap_or_default();
        tools.iter().map(|tool| tool["function"]["name"].as_str().unwrap().into()).collect()
    }
}

/// A reply that costs 110 tokens. Every call in it has the same id.
pub fn reply(text: &str, calls: &[(&str, &str)], finish_reason: &str) -> Value {
    let calls = calls.iter().map(|(name, arguments)| {
        json!({"id": "c", "type": "function", "function": {"name": name, "arguments": arguments}})
    });
    let message =
        json!({"role": "assistant", "content": text, "tool_calls": calls.collect::<Value>()});
    json!({
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
        "usage": {"prompt_tokens": 100, "completion_tokens": 10},
    })
}

pub fn says(text: &str) -> Value {
    reply(text, &[], "stop")
}

pub fn calls(calls: &[(&str, &str)]) -> Value {
    reply("", calls, "tool_calls")
}
