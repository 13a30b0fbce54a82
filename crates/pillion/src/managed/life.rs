//! From the start of the node to the exit code.

use std::convert::Infallible;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use pillion_bus::Gate;
use pillion_control::{Ending, Level, Monitor, Reactions, Work};
use pillion_edge::aauth;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{sleep, timeout};

use super::plan::Plan;
use super::ports::Ports;
use super::wiring::Wiring;
use crate::cli::signals::Stop;
use crate::{Node, NodeBuilder, NodeError};

/// The most of a drain's time that is kept for ending runs, writing the report and exiting.
const EXIT_TIME: Duration = Duration::from_secs(1);

/// How often the MCP servers' health is looked at.
const LOOK: Duration = Duration::from_secs(1);

/// After this many looks, secrets in files are read again.
const LOOKS_PER_ROTATION: u32 = 10;

/// An `Err` is a wrong setting.
pub async fn live(plan: Plan, monitor: &Arc<Monitor>) -> Result<u8, String> {
    let Plan { node, wiring, reactions, tls, aauth } = plan;
    let fail = |ending, why: &str| {
        monitor.events.say(Level::Error, "proc.fail", why);
        monitor.conclude(ending)
    };
    let (mut stop, hangup) = match catch() {
        Ok(signals) => signals,
        Err(error) => return Ok(fail(Ending::CRASHED, &error.to_string())),
    };
    monitor.starting();
    let started = tokio::select! {
        started = start(node, aauth, monitor) => started,
        _ = stop.next() => return Ok(monitor.conclude(Ending::DRAINED)),
    };
    let node = match started {
        Ok(node) => node,
        Err(NodeError::Config(why)) => return Err(why),
        Err(error) => return Ok(fail(Ending::of_start(&error.to_string()), &error.to_string())),
    };
    monitor.started(node.bridges());

    let code = match Ports::open(&node, monitor, Arc::clone(&reactions), tls).await {
        Ok(ports) => {
            let work = Work {
                monitor: Arc::clone(monitor),
                bus: node.bus.clone(),
                journal: node.journal.clone(),
                project: node.config.project.clone(),
                reactions: Arc::clone(&reactions),
            };
            let ending = tokio::select! {
                ending = until_drained(&work, &mut stop) => ending,
                never = keep_up(&node, monitor, &reactions, wiring, hangup) => match never {},
            };
            let is_lost = ending.code == 0 && monitor.has_lost_a_server();
            let code = monitor.conclude(if is_lost { Ending::SERVER_DOWN } else { ending });
            ports.close().await;
            code
        }
        Err(error) => fail(Ending::CRASHED, &error.to_string()),
    };
    node.bus.gate().drain_within(Duration::ZERO);
    if let Err(error) = node.shutdown().await {
        monitor.events.say(Level::Error, "log", &error.to_string());
    }
    Ok(code)
}

fn catch() -> io::Result<(Stop, Signal)> {
    Ok((Stop::catch()?, signal(SignalKind::hangup())?))
}

async fn start(
    node: NodeBuilder,
    enrolment: Option<aauth::Settings>,
    monitor: &Monitor,
) -> Result<Node, NodeError> {
    if let Some(settings) = enrolment {
        let agent = aauth::Agent::enrol(settings).await;
        let agent = agent.map_err(|error| NodeError::Start(error.message))?;
        monitor.enrolled(agent.identity());
        agent.install();
    }
    node.start().await
}

/// Does the work, and lets all runs finish. Those that outlast a drain are cancelled.
async fn until_drained(work: &Work, stop: &mut Stop) -> Ending {
    let (monitor, gate) = (&work.monitor, work.bus.gate());
    let mut finished = pin!(async {
        let ending = work.run().await;
        gate.drain_within(monitor.settings().flags.drain_timeout);
        gate.drained().await;
        ending
    });
    let forced = tokio::select! {
        biased;
        forced = out_of_patience(monitor, gate, stop) => forced,
        ending = &mut finished => {
            monitor.drain("completed");
            return ending;
        }
    };
    monitor.drain("forced");
    gate.cancel_all("the agent is shutting down");
    let ending = timeout(EXIT_TIME / 2, finished).await.unwrap_or(Ending::DRAINED);
    if forced { Ending::FORCED } else { ending }
}

/// Has a signal start a drain, and resolves when a drain's time is up: with `true` if a second
/// signal has cut it short. An orchestrator may send Drain and then SIGTERM, and mean one thing.
async fn out_of_patience(monitor: &Monitor, gate: &Gate, stop: &mut Stop) -> bool {
    let signals = async {
        stop.next().await;
        gate.drain();
        stop.next().await;
    };
    let time = async {
        gate.draining().await;
        monitor.drain("started");
        let budget = monitor.settings().flags.drain_timeout;
        gate.drain_within(budget);
        timeout(budget - EXIT_TIME.min(budget / 5), gate.overdue()).await.ok();
    };
    tokio::select! {
        biased;
        () = signals => true,
        () = time => false,
    }
}

/// Reloads at each SIGHUP, and follows secrets that are renewed in their files.
async fn keep_up(
    node: &Node,
    monitor: &Monitor,
    reactions: &Reactions,
    mut wiring: Wiring,
    mut hangup: Signal,
) -> Infallible {
    let mut looks = 0;
    loop {
        tokio::select! {
            _ = hangup.recv() => {
                let settings = match monitor.settings().reload() {
                    Ok(new) => wiring.apply(node, &new).await.map(|()| new),
                    Err(why) => Err(why),
                };
                monitor.reloaded(settings);
                reactions.reconcile();
            }
            () = sleep(LOOK) => {
                looks = (looks + 1) % LOOKS_PER_ROTATION;
                if looks == 0 && let Err(why) = wiring.apply(node, &monitor.settings()).await {
                    tracing::warn!("the earlier secrets stay in use: {why}");
                }
            }
        }
        monitor.look_at_servers();
        // No run can succeed any more, and a restart may bring a new token.
        if monitor.has_lost_a_server() {
            node.bus.gate().drain();
        }
    }
}
