//! Takes an agent's report over HTTP, in one delivery or in several.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::StatusCode;
use parking_lot::Mutex;
use pillion_edge::Failure;
use pillion_edge::server::{About, Operation, Request, Response};
use pillion_wire::RunId;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::request::{self, bad};
use super::{Shared, reply};
use crate::target::report::Reported;
use crate::target::{Collector, Format, ReportError};

const BODY_LIMIT: usize = 16 << 20;

/// How many open reports are kept in memory, and for how long. Others are read from the journal.
const KEPT: usize = 1024;
const KEPT_FOR: Duration = Duration::from_secs(600);

/// The open reports by run and source, each with the time of its last delivery.
pub type Collectors = Mutex<HashMap<(RunId, String), (Instant, Kept)>>;
type Kept = Arc<tokio::sync::Mutex<Collector>>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object with `items`")]
#[schemars(inline)]
struct Delivery<Item> {
    items: Vec<Item>,
    #[serde(default)]
    offset: usize,
    #[serde(default)]
    more: bool,
    source: Option<String>,
}

pub fn about(format: Format) -> About {
    fn of<Item: JsonSchema>(op: &mut Operation) -> &mut Operation {
        op.takes::<Delivery<Item>>().gives_under::<usize>("next_offset")
    }
    match format {
        Format::Events => |op| of::<Reported>(op).is("reportEvidence", "Report what an agent did"),
        Format::LangGraph => |op| of::<Value>(op).is("reportLangGraph", "Report a graph's updates"),
        Format::Codex => |op| of::<Value>(op).is("reportCodex", "Report Codex's notifications"),
    }
}

pub async fn take(
    door: Arc<Shared>,
    format: Format,
    mut request: Request,
) -> Result<Response, Failure> {
    let run = RunId::new(&*request.param()?).map_err(|why| bad("invalid_run_id", why.message))?;
    let Delivery::<Value> { items, offset, more, source } =
        serde_json::from_value(request::json(&mut request, BODY_LIMIT).await?)
            .map_err(|why| bad("invalid_request_schema", why.to_string()))?;
    let source = source.unwrap_or_else(|| format.source().into());
    if source.trim().is_empty() || source.chars().count() > 160 {
        return Err(bad("invalid_request_schema", "source must have from 1 to 160 characters"));
    }

    let key = (run, source);
    let collector = door.collector(&key);
    let taken = collector.lock().await.deliver(format, Some(offset), &items, more).await;
    if taken.is_ok() && !more {
        door.collectors.lock().remove(&key);
    }
    match taken {
        Ok(next) => Ok(reply::json(&json!({"next_offset": next}))),
        Err(
            ReportError::Invalid(why) | ReportError::Journal(pillion_journal::Error::Invalid(why)),
        ) => Err(bad("invalid_report", why)),
        Err(ReportError::Conflict(why)) => {
            Err(reply::refusal(StatusCode::CONFLICT, "report_conflict", why))
        }
        Err(ReportError::Journal(why)) => Err(reply::internal(why)),
    }
}

impl Shared {
    fn collector(&self, key: &(RunId, String)) -> Kept {
        let mut open = self.collectors.lock();
        let kept = open.remove(key).map(|(_, kept)| kept).unwrap_or_else(|| {
            open.retain(|_, (used, _)| used.elapsed() < KEPT_FOR);
            Arc::new(Collector::new(&self.journal, &self.project, &key.0, &key.1).into())
        });
        if open.len() < KEPT {
            open.insert(key.clone(), (Instant::now(), kept.clone()));
        }
        kept
    }
}
