//! Check 11: resources, subscriptions and the event ring.

use futures_util::StreamExt;
use serde_json::{Value, json};

use super::Part;
use crate::conform::operator::{Operator, frames};
use crate::conform::peers::Play;
use crate::conform::stage::{Served, Stage};
use crate::conform::verdict::quote;
use crate::conform::{Finding, Halt, shapes};

pub const PARTS: &[Part] = parts! { stage;
    "resources can be read" => readable(stage),
    "a subscriber hears of a change" => notified(stage),
    "events are valid, in order, and on stderr too" => events(stage),
    "events can be filtered" => filtered(stage),
    "a full ring counts what it drops" => overflow(stage),
};

/// Every resource that this agent must have.
pub async fn uris(stage: &Stage, operator: &Operator) -> Finding<Vec<String>> {
    let manifest = operator.read("agent://capabilities").await?;
    let run = format!("run/{}", manifest["identity"]["run_id"].as_str().unwrap_or_default());
    let mut names = vec!["capabilities", "status", "inventory", &run];
    for (surface, name) in [
        ("events", "events"),
        ("intelligence", "intelligence"),
        ("config_effective", "config/effective"),
    ] {
        names.extend(stage.declares(surface).then_some(name));
    }
    Ok(names.into_iter().map(|name| format!("agent://{name}")).collect())
}

async fn readable(stage: &Stage) -> Finding {
    stage.needs(&["management"])?;
    let agent = stage.worker().serve().await?;
    let operator = agent.operator()?;
    for uri in uris(stage, operator).await? {
        operator.read(&uri).await?;
    }
    operator.refuses("resources/read", json!({"uri": "agent://no-such-resource"}), -32002).await
}

async fn notified(stage: &Stage) -> Finding {
    const URI: &str = "agent://inventory";
    stage.needs_verbs(&["a2a.Pause", "a2a.Resume"])?;
    let agent = stage.worker().serve().await?;
    let operator = agent.operator()?;
    let params = json!({
        "notifications": {"resourceSubscriptions": [URI]},
        "_meta": {
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {},
        },
    });
    let request = operator
        .request("subscriptions/listen", params)
        .header("accept", "application/json, text/event-stream")
        .header("mcp-protocol-version", "2026-07-28")
        .header("mcp-method", "subscriptions/listen");
    let mut stream = frames(request).await.map_err(|halt| halt.during("subscriptions/listen"))?;
    let heard = async {
        while let Some(frame) = stream.next().await {
            let frame = frame.map_err(|halt| halt.during(format!("waiting for news of {URI}")))?;
            if frame["method"] == "notifications/resources/updated" {
                let mut keys = frame["params"].as_object().into_iter().flat_map(|p| p.keys());
                let bare =
                    frame["params"]["uri"] == URI && keys.all(|k| k == "uri" || k == "_meta");
                require!(bare, "the notification is due to hold only {URI}: {}", quote(&frame));
                return Ok(());
            }
        }
        Err(Halt::Fail(format!("the stream closed without news of {URI}")))
    };
    // Nothing says when a subscription is in force, so the change is made again and again.
    let changes = agent.process.until("news of agent://inventory", || async {
        operator.verb("a2a.Pause").await?;
        operator.verb("a2a.Resume").await?;
        Ok(None)
    });
    tokio::select! { found = heard => found, found = changes => found }
}

/// An agent that has been through a run, and goes on running if `interval` is short.
async fn active(stage: &Stage, interval: &str, ring: usize) -> Finding<Served> {
    stage.needs(&["management", "events"])?;
    stage.needs_answers()?;
    let launch = stage.launch("loop").tools().instruction(Play::Tool).flag("--interval", interval);
    let agent = launch.env("AGENT_EVENTS_RING", ring).serve().await?;
    super::modes::runs(stage, &agent, 1).await?;
    Ok(agent)
}

async fn window(agent: &Served, query: &str) -> Finding<(Value, Vec<Value>)> {
    let uri = format!("agent://events{query}");
    let mut window = agent.operator()?.read(&uri).await?;
    shapes::EVENTS.check(&uri, &window)?;
    let lines = window["events"].as_array_mut().map(std::mem::take).unwrap_or_default();
    Ok((window, lines))
}

fn seq(line: &Value) -> u64 {
    line["seq"].as_u64().unwrap_or_default()
}

async fn events(stage: &Stage) -> Finding {
    let agent = active(stage, "1h", 1024).await?;
    let (window, lines) = window(&agent, "").await?;
    let seqs: Vec<_> = lines.iter().map(seq).collect();
    let (Some(first), Some(last)) = (seqs.first(), seqs.last()) else {
        return Err(Halt::Fail("agent://events is empty after a run".into()));
    };
    require!(seqs.is_sorted_by(|a, b| a < b), "seq does not rise: {}", quote(format!("{seqs:?}")));
    let within = window["oldest_seq"].as_u64() <= Some(*first)
        && window["newest_seq"].as_u64() >= Some(*last);
    require!(within, "events {first} to {last} lie outside {}", quote(window));
    require!(window["dropped"] == 0, "dropped is {} in a ring with room", window["dropped"]);
    let logged = || {
        let written = agent.process.stderr.events();
        let same = |a: &Value, b: &Value| a["ts"] == b["ts"] && a["event"] == b["event"];
        lines.iter().all(|line| written.iter().any(|other| same(line, other)))
    };
    agent.process.sees("each event to be on stderr too", logged).await
}

type Filter<'a> = &'a (dyn Fn(&Value) -> bool + Sync);

async fn filtered(stage: &Stage) -> Finding {
    let agent = active(stage, "1h", 1024).await?;
    let (_, all) = window(&agent, "").await?;
    let (Some(first), Some(last)) = (all.first(), all.last()) else {
        return Err(Halt::Fail("agent://events is empty after a run".into()));
    };
    let prefix = |line: &Value| {
        let name = line["event"].as_str().unwrap_or_default();
        name.split_inclusive('.').next().unwrap_or(name).to_owned()
    };
    let (middle, prefixes) = (seq(&all[all.len() / 2]), [prefix(first), prefix(last)]);
    let named = |line: &Value| {
        prefixes.iter().any(|prefix| line["event"].as_str().is_some_and(|e| e.starts_with(prefix)))
    };
    // Whether a level means itself or all from it upwards, the contract does not say. The highest
    // means the same either way.
    let filters: [(String, Filter); 4] = [
        (format!("?after={middle}"), &|line| seq(line) > middle),
        (format!("?event={}", prefixes.join(",")), &named),
        ("?level=error".into(), &|line| line["level"] == "error"),
        ("?after=soon&colour=teal".into(), &|_| true),
    ];
    for (query, keeps) in filters {
        let due: Vec<_> = all.iter().filter(|line| keeps(line)).map(seq).collect();
        let (_, lines) = window(&agent, &query).await?;
        let found: Vec<_> = lines.iter().map(seq).filter(|found| *found <= seq(last)).collect();
        require!(found == due, "agent://events{query} gave the events {found:?}, not {due:?}");
    }
    Ok(())
}

async fn overflow(stage: &Stage) -> Finding {
    let agent = active(stage, "50ms", 8).await?;
    let overflowed = || async {
        let (window, lines) = window(&agent, "").await?;
        require!(lines.len() <= 8, "AGENT_EVENTS_RING=8, and the ring holds {}", lines.len());
        Ok((window["oldest_seq"].as_u64() > Some(8)).then_some(window))
    };
    let window = agent.process.until("a ring of 8 to overflow", overflowed).await?;
    require!(
        window["dropped"] != 0,
        "dropped is 0, yet the oldest seq is {}",
        window["oldest_seq"]
    );
    Ok(())
}
