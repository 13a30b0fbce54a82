//! A program on the library, for the interop suites to meet over NATS.

use anyhow::Result;
use pillion::{Bus, Call, Envelope, Error, Name, Payload, Target, Topic};
use serde_json::json;

pub async fn serve(nats: &str) -> Result<()> {
    let bus = Bus::builder().agent_id("library").nats(nats).await?;
    let jobs = Topic::new("job.ready")?.queue_group(Name::new("workers")?);
    let _served = [
        bus.serve(Target::agent("spell")?, spell).await?,
        bus.serve(Target::agent("stumble")?, stumble).await?,
        bus.serve(Target::agent("relay")?, relay).await?,
        bus.subscribe(jobs, work).await?,
    ];
    let mut originals = bus.events(Topic::new("original")?).await?;
    println!("ready");
    // Shows what the decoder made of a message, by publishing it encoded again.
    while let Some(original) = originals.next().await {
        bus.publish(Envelope::new("copy", Payload::parse(original.encode())?)).await?;
    }
    Ok(())
}

/// Streams a string letter by letter.
async fn spell(call: Call) -> Result<Payload, Error> {
    let word: String = call.payload().decode()?;
    call.started(json!({"meta": {}})).await?;
    for letter in word.chars() {
        call.delta(json!({"delta": letter})).await?;
    }
    Ok(json!({"text": word}).into())
}

/// Fails after one delta.
async fn stumble(call: Call) -> Result<Payload, Error> {
    call.delta(json!({"delta": "so far"})).await?;
    Err(Error::invalid("lost my place"))
}

/// Calls the target named by the payload, and answers with its reply.
async fn relay(call: Call) -> Result<Payload, Error> {
    let target: String = call.payload().decode()?;
    Ok(call.bus().invoke(&target, Payload::default()).await?.payload)
}

/// Reports each job that reaches this member of the queue group.
async fn work(job: Call) -> Result<Payload, Error> {
    job.bus().publish(Envelope::new("job.done", job.payload().clone())).await?;
    Ok(Payload::default())
}
