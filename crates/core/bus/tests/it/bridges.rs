//! The clock is paused in these tests, so waiting takes no time.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use pillion_bus::bridge::{Bridge, Built, ConfigError, Context, Health, Registry, Runner, Spec};
use pillion_bus::{Bus, Extensions, Request, Target};
use pillion_wire::{Code, Error};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::support::{echo, empty};

/// What goes wrong in each life, in order. Later lives go well.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Script {
    faults: Vec<String>,
    #[serde(rename = "reconnect_delay")]
    _reconnect_delay: Option<Value>,
}

struct Scripted {
    name: String,
    faults: std::vec::IntoIter<String>,
    fault: String,
    steps: Arc<Mutex<Vec<String>>>,
}

impl Bridge for Scripted {
    async fn start(&mut self, context: &Context) -> Result<(), Error> {
        self.steps.lock().push(format!("+{}", self.name));
        self.fault = self.faults.next().unwrap_or_default();
        if self.fault.starts_with("slow") {
            sleep(Duration::from_secs(20)).await;
        }
        context.serve(Target::agent(&*self.name)?, echo).await?;
        match &*self.fault {
            "down" => Err(Error::unavailable("connection refused")),
            "busy" => Err(Error::transport("busy").with_cause("retry_after_ms", 7000)),
            "refused" | "slow to refuse" => Err(Error::new(Code::AuthFailure, "bad token")),
            "hangs in start" => pending().await,
            _ => Ok(()),
        }
    }

    async fn run(&mut self, _: &Context) -> Result<(), Error> {
        match &*self.fault {
            "panics" => panic!("broken"),
            "ends" => Ok(()),
            _ => pending().await,
        }
    }

    async fn stop(&mut self) {
        self.steps.lock().push(format!("-{}", self.name));
        if self.fault == "hangs in stop" {
            pending::<()>().await;
        }
    }
}

struct Node {
    bus: Bus,
    runner: Runner,
    steps: Arc<Mutex<Vec<String>>>,
}

impl Node {
    fn new() -> Self {
        Self { bus: Bus::memory(), runner: Runner::default(), steps: Arc::default() }
    }

    fn build(&self, spec: Value) -> Result<Built, ConfigError> {
        let (mut registry, steps) = (Registry::default(), self.steps.clone());
        registry.register("scripted", move |spec: &Spec| {
            let (name, faults) = (spec.name.to_string(), spec.config::<Script>()?.faults);
            let (faults, fault) = (faults.into_iter(), String::new());
            Ok(Scripted { name, faults, fault, steps: steps.clone() })
        });
        registry.build(serde_json::from_value(spec).unwrap())
    }

    /// Starts a bridge for each script, named `a`, `b` and so on.
    async fn start(&self, scripts: &[&[&str]], max_restarts: Option<u8>) -> Result<(), Error> {
        let supervision = json!({"jitter_enabled": false, "max_restarts": max_restarts});
        let bridges = scripts.iter().zip('a'..).map(|(faults, name)| {
            let config = json!({"faults": faults, "supervision": supervision});
            self.build(json!({"name": name, "type": "scripted", "config": config})).unwrap()
        });
        self.runner.start(&self.bus, bridges.collect(), Extensions::new()).await
    }

    fn steps(&self) -> String {
        self.steps.lock().join(" ")
    }

    /// The first bridge's health and failures in a row, `seconds` from now.
    async fn after(&self, seconds: f64) -> (Health, u32) {
        sleep(Duration::from_secs_f64(seconds)).await;
        let report = &self.runner.reports()[0];
        (report.health, report.consecutive_failures)
    }
}

#[tokio::test(start_paused = true)]
async fn bridges_start_in_order_and_stop_in_reverse_each_within_its_time() {
    let node = Node::new();
    node.start(&[&[], &["hangs in stop"], &[]], None).await.unwrap();
    assert_eq!((node.runner.health(), node.bus.targets().len()), (Health::Healthy, 3));
    let began = Instant::now();
    node.runner.stop().await;
    node.runner.stop().await;
    assert_eq!((&*node.steps(), began.elapsed().as_secs()), ("+a +b +c -c -b -a", 10));
    assert_eq!((node.runner.health(), node.bus.targets().len()), (Health::Unknown, 0));
}

#[tokio::test(start_paused = true)]
async fn a_start_that_will_not_be_tried_again_rolls_back() {
    for (fault, max_restarts) in [("refused", None), ("down", Some(0))] {
        let node = Node::new();
        let error = node.start(&[&[], &[], &[fault], &[]], max_restarts).await.unwrap_err();
        assert!(error.message.starts_with("bridge c cannot start: "), "{error}");
        assert_eq!((&*node.steps(), node.bus.targets().len()), ("+a +b +c -c -b -a", 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_peer_that_is_down_for_a_while_is_reported_and_waited_for() {
    let node = Node::new();
    node.start(&[&["down"; 3], &[]], None).await.unwrap();
    let [down, sibling] = &node.runner.reports()[..] else { panic!("expected two bridges") };
    assert_eq!((down.health, sibling.health), (Health::Degraded, Health::Healthy));
    assert_eq!(down.last_error.as_deref(), Some("connection refused"));
    assert_eq!((&*down.message, down.last_success_at), ("waiting to restart", None));
    assert_eq!(node.bus.invoke("a", empty()).await.unwrap_err().code, Code::NoHandler);

    assert_eq!(node.after(2.5).await, (Health::Degraded, 2));
    assert_eq!(node.after(4.0).await, (Health::Unhealthy, 3));
    assert_eq!(node.runner.health(), Health::Unhealthy);
    assert_eq!(node.after(8.0).await, (Health::Healthy, 3));
    node.bus.invoke("a", empty()).await.unwrap();
    assert_eq!(node.after(30.0).await, (Health::Healthy, 0));
}

#[tokio::test(start_paused = true)]
async fn a_bridge_that_panics_or_ends_is_restarted() {
    let node = Node::new();
    node.start(&[&["panics", "ends"]], None).await.unwrap();
    assert_eq!(node.after(7.0).await, (Health::Healthy, 2));
    assert_eq!((&*node.steps(), node.bus.targets().len()), ("+a -a +a -a +a", 1));
}

#[tokio::test(start_paused = true)]
async fn a_spent_budget_or_a_refusal_stops_a_bridge_for_good() {
    for (faults, max_restarts) in [(["ends", "ends"], Some(1)), (["ends", "refused"], None)] {
        let node = Node::new();
        node.start(&[&faults], max_restarts).await.unwrap();
        assert_eq!(node.after(1000.0).await, (Health::Unhealthy, 2));
        assert_eq!(node.steps(), "+a -a +a -a");
    }
}

#[tokio::test(start_paused = true)]
async fn a_peer_may_set_the_delay() {
    let node = Node::new();
    node.start(&[&["busy"]], None).await.unwrap();
    assert_eq!(node.after(6.5).await.0, Health::Degraded);
    assert_eq!(node.after(1.0).await.0, Health::Healthy);
}

#[tokio::test(start_paused = true)]
async fn a_start_that_hangs_is_cut_and_does_not_hold_the_others() {
    let node = Node::new();
    node.start(&[&["hangs in start"], &[]], None).await.unwrap();
    assert_eq!((&*node.steps(), node.runner.health()), ("+a +b -a", Health::Degraded));
}

#[tokio::test(start_paused = true)]
async fn a_late_refusal_rolls_back_the_bridges_that_overtook_it() {
    let node = Node::new();
    let error = node.start(&[&[], &["slow to refuse"], &[]], None).await.unwrap_err();
    assert_eq!(error.message, "bridge b cannot start: bad token");
    assert_eq!(node.steps(), "+a +b +c -b -c -a");
}

#[tokio::test(start_paused = true)]
async fn a_call_waits_for_a_bridge_that_was_left_to_start() {
    let (node, began, second) = (Node::new(), Instant::now(), Duration::from_secs(1));
    let bridges = [("a", "slow"), ("b", "")].map(|(name, fault)| {
        node.build(json!({"name": name, "type": "scripted", "config": {"faults": [fault]}}))
            .unwrap()
    });
    let patience = 5 * second;
    node.runner.start_within(&node.bus, bridges.into(), Extensions::new(), patience).await.unwrap();
    node.bus.invoke("b", empty()).await.unwrap();
    assert_eq!(node.bus.invoke("ab", empty()).await.unwrap_err().message, "nobody serves ab");
    assert_eq!(began.elapsed().as_secs(), 5);

    let hasty = node.bus.invoke("a", Request::new(json!(1)).timeout(second)).await.unwrap_err();
    assert_eq!(hasty.message, "nobody serves a; bridge a is still starting");
    node.bus.invoke("a", empty()).await.unwrap();
    assert_eq!(began.elapsed().as_secs(), 20);
}

#[tokio::test(start_paused = true)]
async fn with_little_patience_slow_bridges_start_side_by_side() {
    let (node, began, patience) = (Node::new(), Instant::now(), Duration::from_millis(10));
    let slow = |name| json!({"name": name, "type": "scripted", "config": {"faults": ["slow"]}});
    let bridges = ["a", "b", "c"].map(|name| node.build(slow(name)).unwrap());
    node.runner.start_within(&node.bus, bridges.into(), Extensions::new(), patience).await.unwrap();
    assert_eq!((&*node.steps(), began.elapsed().as_secs()), ("+a +b +c", 0));
}

#[tokio::test(start_paused = true)]
async fn a_call_names_the_bridge_that_is_down() {
    let node = Node::new();
    let (config, mappings) =
        (json!({"faults": ["down", "refused"]}), json!({"target_prefix": "p"}));
    let spec = json!({"name": "a", "type": "scripted", "config": config, "mappings": mappings});
    node.runner.start(&node.bus, vec![node.build(spec).unwrap()], Extensions::new()).await.unwrap();
    let said = async || node.bus.invoke("p.read", empty()).await.unwrap_err().message;
    assert_eq!(said().await, "nobody serves p.read; bridge a is down: connection refused");
    node.after(100.0).await;
    assert_eq!(said().await, "nobody serves p.read; bridge a is down: bad token");
    node.runner.stop().await;
    assert_eq!(said().await, "nobody serves p.read");
}

#[tokio::test(start_paused = true)]
async fn reconnect_delay_is_the_default_base_delay() {
    for (base, delay) in [(json!(null), 9.0), (json!("5"), 5.0)] {
        let node = Node::new();
        let supervision = json!({"jitter_enabled": false, "base_delay_seconds": base});
        let config = json!({"faults": ["down"], "reconnect_delay": 9, "supervision": supervision});
        let built = node.build(json!({"name": "a", "type": "scripted", "config": config})).unwrap();
        node.runner.start(&node.bus, vec![built], Extensions::new()).await.unwrap();
        assert_eq!(node.after(delay - 0.5).await.0, Health::Degraded);
        assert_eq!(node.after(1.0).await.0, Health::Healthy);
    }
}

#[test]
fn a_wrong_setting_is_named() {
    let cases = [
        ("other", json!({}), "type"),
        ("scripted", json!(null), "config"),
        ("scripted", json!({"faults": ["down", 7]}), "config.faults[1]"),
        ("scripted", json!({"faults": [], "falts": 1}), "config.falts"),
        (
            "scripted",
            json!({"supervision": {"base_delay_seconds": -1}}),
            "config.supervision.base_delay_seconds",
        ),
    ];
    for (kind, config, key) in cases {
        let built = Node::new().build(json!({"name": "a", "type": kind, "config": config}));
        assert_eq!(built.err().unwrap().key, key);
    }
}
