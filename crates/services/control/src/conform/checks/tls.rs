//! Check 5: who may reach the listener, and renewed certificates.

use serde_json::json;

use super::Part;
use crate::conform::Finding;
use crate::conform::operator::Operator;
use crate::conform::stage::Stage;

pub const PARTS: &[Part] = parts! { stage;
    "no certificate, a foreign one and plaintext are refused" => strangers(stage),
    "plaintext cannot be served off loopback" => plaintext_listener(stage),
    "a renewed certificate is served" => renewal(stage),
};

const STATUS: &str = "agent://status";

async fn strangers(stage: &Stage) -> Finding {
    stage.needs(&["management"])?;
    let agent = stage.worker().serve().await?;
    let operator = agent.operator()?;
    stage.issue("foreign")?;
    let showing = |issuer| Operator::new(stage, operator.port, "ca", issuer);
    for (who, stranger) in [
        ("without a certificate", showing(None)?),
        ("with a certificate of another CA", showing(Some("foreign"))?),
        ("in plaintext", operator.in_plaintext()),
    ] {
        for uri in ["agent://capabilities", STATUS] {
            let read = stranger.call("resources/read", json!({"uri": uri})).await;
            require!(read.is_err(), "a caller {who} could read {uri}");
        }
        require!(stranger.verb("a2a.Resume").await.is_err(), "a caller {who} could call a verb");
    }
    operator.read(STATUS).await.map(drop).map_err(|halt| halt.during("with a good certificate"))
}

/// Only validation is asked for, so that an agent with this fault still opens no such port.
async fn plaintext_listener(stage: &Stage) -> Finding {
    stage.needs(&["management", "config_validate"])?;
    let launch = stage.worker().flag("--serve-mcp", "http://0.0.0.0:8443");
    launch.switch("--validate-config").end().await?.exited(&[2])
}

/// The new certificate is of a new CA, so a client that trusts only that one can tell them apart.
async fn renewal(stage: &Stage) -> Finding {
    stage.needs(&["management"])?;
    let agent = stage.worker().serve().await?;
    let before = agent.operator()?;
    before.read(STATUS).await?;
    stage.issue("next")?;
    for ending in ["key", "crt"] {
        let file = |ca| stage.path(&format!("{ca}-server.{ending}"));
        std::fs::rename(file("next"), file("ca"))?;
    }
    let after = Operator::new(stage, before.port, "next", Some("ca"))?;
    let served = || async { Ok(after.read(STATUS).await.ok()) };
    agent.process.until("the renewed certificate to be served", served).await.map(drop)
}
