//! Check 15: a planted secret appears nowhere.

use serde_json::json;

use super::Part;
use crate::conform::operator::{self, work};
use crate::conform::peers::Play;
use crate::conform::running::Ended;
use crate::conform::stage::{Launch, Stage};
use crate::conform::{Finding, Halt};

pub const PARTS: &[Part] = parts! { stage;
    "none is in a run's output, log or report" => bounded(stage, Play::Tool),
    "none is there when the model's error quotes it" => bounded(stage, Play::Deny),
    "none is in the manifest or a usage error" => one_shots(stage),
    "none is in a resource, a task or a metric" => served(stage),
};

/// Where each is planted, and its value. None looks like a key, so no pattern can hide it.
const SECRETS: [(&str, &str); 6] = [
    ("INTELLIGENCE_TOKEN", "plantedmodelquokka"),
    ("AGENT_MCP_DESK_TOKEN", "planteddeskwombat"),
    ("AGENTCTL_API_TOKEN", "plantedplanenumbat"),
    ("CONFORM_REFERENCE", "plantedheaderbilby"),
    FILE,
    LITERAL,
];
const FILE: (&str, &str) = ("a {{secret-file}}", "plantedfiledunnart");
const LITERAL: (&str, &str) = ("a refused config", "plantedliteralpotoroo");

fn planted<'a>(stage: &Stage, launch: Launch<'a>) -> Finding<Launch<'a>> {
    let file = stage.write("secret", FILE.1)?;
    let headers = json!({
        "X-Desk-Key": "{{secret:CONFORM_REFERENCE}}",
        "X-Desk-Seal": format!("{{{{secret-file:{}}}}}", file.display()),
    });
    let servers = json!([{"name": "desk", "endpoint": stage.mcp.url(), "headers": headers}]);
    let launch = launch.config(&json!({"log_level": "trace", "mcp_servers": servers}))?;
    Ok(SECRETS[..4].iter().fold(launch, |launch, (name, value)| launch.env(name, value)))
}

fn clean(place: &str, text: &str) -> Finding {
    let leaked = SECRETS.iter().find(|(_, value)| text.contains(value));
    leaked
        .map_or(Ok(()), |(name, _)| Err(Halt::Fail(format!("the secret of {name} is in {place}"))))
}

fn clean_output(ended: &Ended) -> Finding {
    clean("stdout", &ended.stdout)?;
    clean("stderr", &ended.stderr.text())
}

async fn bounded(stage: &Stage, play: Play) -> Finding {
    if play == Play::Deny {
        stage.needs_model()?;
    }
    let report = stage.path("report.json");
    let ended = planted(stage, stage.once(play))?.file("--report-file", &report).end().await?;
    clean_output(&ended)?;
    require!(ended.code() != 2, "it exited 2, so no run could show a leak");
    clean("the report", &std::fs::read_to_string(report).unwrap_or_default())
}

async fn one_shots(stage: &Stage) -> Finding {
    let launch = planted(stage, stage.once(Play::Answer))?;
    for flag in ["--capabilities", "--validate-config", "--config-schema", "--help", "--no-such"] {
        clean_output(&launch.clone().switch(flag).end().await?).map_err(|h| h.during(flag))?;
    }
    let headers = json!({"Authorization": format!("Bearer {}", LITERAL.1)});
    let literal = stage.once(Play::Answer).config(&json!({"intelligence_headers": headers}))?;
    clean_output(&literal.end().await?)
}

async fn served(stage: &Stage) -> Finding {
    stage.needs(&["management"])?;
    let agent = planted(stage, stage.launch("reactive"))?.serve().await?;
    let operator = agent.operator()?;
    if stage.needs_methods(&["SendMessage"]).is_ok() {
        for play in [Play::Tool, Play::Deny] {
            clean("a task", &operator.ask("SendMessage", work(play, true)).await?.to_string())?;
        }
        clean("ListTasks", &operator.ask("ListTasks", json!({})).await?.to_string())?;
    }
    for uri in super::resources::uris(stage, operator).await? {
        clean(&uri, &operator.ask("resources/read", json!({"uri": uri})).await?.to_string())?;
    }
    if let Some(probes) = &agent.probes {
        for path in ["/metrics", "/readyz", "/healthz"] {
            clean(path, &operator::text(probes.get(path).await?).await?)?;
        }
    }
    clean_output(&agent.process.terminate().await?)
}
