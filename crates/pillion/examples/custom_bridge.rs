//! A bridge type of your own, using only the `pillion` crate:
//! `cargo run --example custom_bridge`.

use pillion::bridge::{Bridge, ConfigError, Context, Spec};
use pillion::journal::Scope;
use pillion::{Call, Config, Error, Node, Target};
use serde::Deserialize;
use serde_json::json;

const CONFIG: &str = "
bridges:
  - {name: french, type: greeter, config: {greeting: Bonjour}}
";

/// Greets whoever it is given, a word at a time.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Greeter {
    greeting: String,
}

#[derive(Deserialize)]
struct Input {
    text: String,
}

impl Greeter {
    /// The factory only reads settings, so that a wrong config is found before anything starts.
    fn new(spec: &Spec) -> Result<Self, ConfigError> {
        spec.config()
    }
}

impl Bridge for Greeter {
    async fn start(&mut self, context: &Context) -> Result<(), Error> {
        let target = Target::agent(context.name().to_string())?.description("Says hello.");
        let greeting = self.greeting.clone();
        context.serve(target, move |call| greet(call, greeting.clone())).await
    }
}

async fn greet(call: Call, greeting: String) -> Result<serde_json::Value, Error> {
    let Input { text: name } = call.payload().decode()?;
    let text = format!("{greeting}, {name}!");
    for word in text.split_inclusive(' ') {
        call.delta(json!({"delta": word})).await?;
    }
    Ok(json!({"text": text}))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let config = Config::parse("the example's config", CONFIG)?;
    let node = Node::builder(config).bridge_type("greeter", Greeter::new).start().await?;

    let mut frames = node.bus().stream("french", json!({"text": "Ada"})).await?;
    while let Some(frame) = frames.next().await {
        println!("{} {}", frame.event_type, frame.payload.as_str());
    }
    let run = node.journal().run(None, "last", &Scope::All).await?.ok_or("nothing was recorded")?;
    println!("run {} is {}", run.run.id, run.run.status.as_str());
    Ok(node.shutdown().await?)
}

#[test]
fn runs() {
    main().expect("the example works");
}
