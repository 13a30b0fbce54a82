//! The documents under `agent://`.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use pillion_bus::{Gate, LiveRun, Observer};
use pillion_edge::client::Url;
use pillion_wire::Timestamp;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::events::Events;
use super::manifest::{self, extend};
use super::narrator::Narrator;
use super::report::ANSWER;
use crate::{Calls, Level, Monitor, VERSION, millis};

const CAPABILITIES: &str = "agent://capabilities";
pub const STATUS: &str = "agent://status";
pub const INVENTORY: &str = "agent://inventory";
const EVENTS: &str = "agent://events";
const CONFIG: &str = "agent://config/effective";
const INTELLIGENCE: &str = "agent://intelligence";
const CAPACITY: &str = "agent://capacity";

/// The shortest time between two notifications about one resource.
const SETTLE: Duration = Duration::from_millis(50);

/// What an operator is told about.
#[derive(Clone)]
pub enum Instance {
    /// A node that was started from `pillion.yaml`, with its manifest.
    Node(Arc<Events>, Arc<Value>),
    /// A managed agent.
    Managed(Arc<Monitor>),
}

impl Instance {
    /// A node that listens at `url`.
    pub fn node(url: &str, has_agent: bool) -> Self {
        let events = Events::new(None, 1024, false);
        events.emit(Level::Info, "proc.start", json!({"mode": "serve", "version": VERSION}));
        let manifest = manifest::common(&events, Some(url), has_agent);
        Self::Node(events.into(), manifest.into())
    }

    /// A process that keeps no events, and whose manifest is only its `mode`.
    pub(crate) fn unlisted(mode: &str) -> Self {
        Self::Node(Events::new(None, 1, false).into(), json!({"mode": mode}).into())
    }

    /// What the bus must be given, for calls to become events.
    pub fn observer(&self) -> Arc<dyn Observer> {
        match self {
            Self::Node(events, _) => Arc::new(Narrator::new(Arc::clone(events))),
            Self::Managed(monitor) => Arc::new(Calls(Arc::clone(monitor))),
        }
    }

    /// Its resources, where `gate` is that of its bus.
    pub fn resources(&self, gate: &Gate) -> impl pillion_mcp::Resources + use<> {
        Resources { instance: self.clone(), gate: gate.clone() }
    }

    /// Logs each move that `gate` makes from now on, for ever.
    pub fn narrate(&self, gate: &Gate) -> impl Future<Output = ()> + use<> {
        let instance = self.clone();
        gate.changes().for_each(move |now| {
            let fields =
                json!({"ready": now.ready(), "paused": now.paused, "draining": now.draining});
            instance.events().emit(Level::Info, "proc.intake", fields);
            std::future::ready(())
        })
    }

    fn events(&self) -> &Events {
        match self {
            Self::Node(events, _) => events,
            Self::Managed(monitor) => &monitor.events,
        }
    }
}

struct Resources {
    instance: Instance,
    gate: Gate,
}

impl pillion_mcp::Resources for Resources {
    fn list(&self) -> Vec<(String, &'static str)> {
        let mut listed = vec![
            (CAPABILITIES.into(), "The manifest"),
            (STATUS.into(), "Who this is, and whether it is ready"),
            (INVENTORY.into(), "The runs under way"),
            (EVENTS.into(), "The latest events; takes ?after=SEQ&level=LEVEL&event=PREFIX,PREFIX"),
        ];
        if let Instance::Managed(monitor) = &self.instance {
            listed.extend([
                (CONFIG.into(), "The settings that a reload can change"),
                (INTELLIGENCE.into(), "Whether each model endpoint works"),
                (CAPACITY.into(), "The shard, and how busy the agent is"),
                (run_uri(monitor), "Usage so far, and at the end the report"),
            ]);
        }
        listed
    }

    fn read(&self, uri: &str) -> Option<Value> {
        let events = self.instance.events();
        Some(match (uri.split('?').next()?, &self.instance) {
            (CAPABILITIES, Instance::Node(_, manifest)) => Value::clone(manifest),
            (CAPABILITIES, Instance::Managed(monitor)) => monitor.manifest(),
            (STATUS, _) => self.status(),
            (INVENTORY, _) => self.inventory(),
            (EVENTS, _) => events.read(&Url::parse(uri).ok()?),
            (uri, Instance::Managed(monitor)) => return self.read_managed(uri, monitor),
            _ => return None,
        })
    }

    fn changes(&self) -> BoxStream<'static, String> {
        let each = |uris: &[&str]| uris.iter().map(|&uri| uri.to_owned()).collect::<Vec<_>>();
        let events = settled(self.instance.events().changed.subscribe());
        let mut sources = vec![(self.gate.changes().map(drop).boxed(), each(&[STATUS, INVENTORY]))];
        match &self.instance {
            Instance::Node(..) => {
                sources.push((events.boxed(), each(&[EVENTS, STATUS, INVENTORY])))
            }
            Instance::Managed(monitor) => {
                let active = each(&[STATUS, INVENTORY, INTELLIGENCE, CAPACITY, &run_uri(monitor)]);
                sources.extend([
                    (events.boxed(), each(&[EVENTS])),
                    (settled(monitor.activity.subscribe()).boxed(), active),
                    (settled(monitor.settings.subscribe()).boxed(), each(&[CAPABILITIES, CONFIG])),
                ]);
            }
        }
        let named = sources
            .into_iter()
            .map(|(changes, uris)| changes.flat_map(move |()| stream::iter(uris.clone())));
        stream::select_all(named).boxed()
    }
}

impl Resources {
    fn status(&self) -> Value {
        let (events, gate) = (self.instance.events(), self.gate.status());
        let mut status = self.named(json!({
            "version": VERSION,
            "pid": std::process::id(),
            "uptime_ms": millis(events.started.1.elapsed()),
            "identity": manifest::identity(events),
            "ready": gate.ready(),
            "paused": gate.paused,
            "draining": gate.draining,
            "inflight_spawns": self.gate.open_runs(),
            "exit_disposition": null,
        }));
        if let Instance::Managed(monitor) = &self.instance {
            status["ready"] = monitor.is_ready(&self.gate).into();
            status["total_spawns"] = monitor.counters.get("runs_started", "").into();
            status["exit_disposition"] = monitor.state.lock().exit_code.into();
        }
        status
    }

    /// A run's id is its handle.
    fn inventory(&self) -> Value {
        let (status, runs, now) = (self.gate.status(), self.gate.runs(), Timestamp::now());
        let ago = |at: Timestamp| (now.as_millisecond() - at.as_millisecond()).max(0);
        let node = |run: &LiveRun| {
            json!({
                "handle": run.id,
                "kind": "run",
                "target": run.target,
                "depth": run.depth,
                "status": if run.cancelled { "cancelled" } else { "running" },
                "paused": status.paused,
                "calls": run.calls,
                "held_calls": run.held,
                "started_at": run.started,
                "last_event_ms": run.last_call.map(ago),
            })
        };
        let depth = runs.iter().map(|run| run.depth).max().unwrap_or(0);
        let mut inventory = self.named(json!({
            "draining": status.draining,
            "paused": status.paused,
            "ready": status.ready(),
            "totals": {"active": runs.len(), "depth": depth},
        }));
        inventory["nodes"] = runs.iter().map(node).collect();
        if let Instance::Managed(monitor) = &self.instance {
            inventory["totals"]["total_spawned"] = monitor.counters.get("runs_started", "").into();
        }
        inventory
    }

    fn read_managed(&self, uri: &str, monitor: &Monitor) -> Option<Value> {
        let settings = monitor.settings();
        Some(match uri {
            CONFIG => {
                let mut config = settings.effective();
                config["generation"] = monitor.generation().into();
                config
            }
            INTELLIGENCE => {
                let endpoints = settings.endpoints.iter().enumerate().map(|(index, url)| {
                    let healthy =
                        monitor.endpoint_is_up(index).map_or("unknown".into(), Value::from);
                    json!({"index": index, "transport": url.scheme(), "healthy": healthy})
                });
                let all_down = monitor.model_is_up() == Some(false);
                json!({"model": settings.model, "all_down": all_down, "endpoints": endpoints.collect::<Value>()})
            }
            CAPACITY => self.named(json!({
                "shard": settings.shard.to_string(),
                "active": self.gate.open_runs(),
                "saturation": monitor.saturation(),
            })),
            ANSWER => json!({"text": monitor.state.lock().answer.as_ref()?}),
            _ if uri == run_uri(monitor) => {
                let mut run =
                    self.named(json!({"root": "0", "status": "running", "usage": monitor.usage()}));
                if let Some(report) = monitor.state.lock().report.clone() {
                    extend(&mut run, json!({"status": report["status"], "report": report}));
                }
                run
            }
            _ => {
                let handle = uri.strip_prefix("agent://subagent/")?;
                let is_open = self.gate.has(&handle.parse().ok()?);
                let state = monitor.state.lock();
                let ended = state.ended.iter().find(|(run, _)| **run == *handle);
                let status = ended.map(|(_, ending)| ending.status);
                json!({"handle": handle, "status": is_open.then_some("running").or(status)?})
            }
        })
    }

    /// `fields`, after the instance's id and mode.
    fn named(&self, fields: Value) -> Value {
        let mode = match &self.instance {
            Instance::Node(_, manifest) => manifest["mode"].clone(),
            Instance::Managed(monitor) => json!(monitor.settings().mode),
        };
        let mut named = json!({"run_id": self.instance.events().run_id, "mode": mode});
        extend(&mut named, fields);
        named
    }
}

fn run_uri(monitor: &Monitor) -> String {
    format!("agent://run/{}", monitor.events.run_id)
}

/// Yields at once for a first change, and for further ones together.
fn settled<T: Send + Sync>(changes: watch::Receiver<T>) -> impl Stream<Item = ()> {
    stream::unfold((changes, Duration::ZERO), |(mut changes, pause)| async move {
        tokio::time::sleep(pause).await;
        changes.changed().await.ok().map(|()| ((), (changes, SETTLE)))
    })
}
