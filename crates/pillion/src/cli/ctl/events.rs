//! `pillion ctl events`.

use std::time::Duration;

use clap::Args;
use pillion_control::ctl::Client;
use serde_json::Value;

use super::{explain, list, plain};
use crate::cli::output;

/// How often a follower asks. Not every agent announces its events.
const POLL: Duration = Duration::from_millis(250);

/// The fields that are on every line.
const COMMON: [&str; 8] = ["seq", "ts", "level", "event", "agent_id", "agent_path", "comp", "pid"];

#[derive(Args)]
pub struct Events {
    /// Keep printing new events
    #[arg(long, short)]
    follow: bool,
    /// Only those after this sequence number
    #[arg(long, value_name = "SEQ", default_value_t = 0)]
    after: u64,
    /// Only those of this level
    #[arg(long, value_parser = ["trace", "debug", "info", "warn", "error"])]
    level: Option<String>,
    /// Only those whose name begins so, such as `run.,tool.`
    #[arg(long, value_name = "PREFIXES", value_parser = prefixes)]
    event: Option<String>,
}

impl Events {
    pub async fn run(self, client: &Client, json: bool) -> anyhow::Result<()> {
        let filters = [("level", &self.level), ("event", &self.event)].into_iter();
        let filters =
            filters.filter_map(|(name, value)| Some(format!("&{name}={}", value.as_ref()?)));
        let (filters, mut after) = (filters.collect::<String>(), self.after);
        let mut end = None;
        loop {
            let uri = format!("agent://events?after={after}{filters}");
            let window = client.read(&uri).await.map_err(explain)?;
            let [oldest, newest] =
                ["oldest_seq", "newest_seq"].map(|key| window[key].as_u64().unwrap_or(0));
            if after > 0 && oldest > after.saturating_add(1) {
                tracing::warn!("the agent no longer has events {} to {}", after + 1, oldest - 1);
            }
            let before = after;
            for event in list(&window["events"]) {
                after = after.max(event["seq"].as_u64().unwrap_or(0));
                if json { output::raw(&event.to_string())? } else { output::line(line(event))? }
            }
            let caught_up = after == before;
            if !self.follow && (caught_up || after >= *end.get_or_insert(newest)) {
                return Ok(());
            }
            if caught_up {
                // The agent's numbers start again when it restarts.
                after = if newest < after && end.is_some() { 0 } else { after.max(newest) };
                end = Some(newest);
                tokio::time::sleep(POLL).await;
            }
        }
    }
}

fn line(event: &Value) -> String {
    let fields = event
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(name, _)| !COMMON.contains(&name.as_str()));
    let fields =
        fields.map(|(name, value)| format!(" {name}={}", output::brief(&plain(value), 200)));
    let [time, level, name] = ["ts", "level", "event"].map(|key| plain(&event[key]));
    format!("{time} {level:5} {name}{}", fields.collect::<String>())
}

fn prefixes(text: &str) -> Result<String, &'static str> {
    let text = text.replace(' ', "");
    let plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "._-,".contains(c));
    plain.then_some(text).ok_or("expected the starts of event names, split by commas")
}
