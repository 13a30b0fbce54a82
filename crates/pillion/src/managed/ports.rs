//! The listener for operators and work, and the metrics port.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use pillion_control::{Instance, Level, Monitor, Probes, Reactions, url};
use pillion_edge::auth::{Auth, StaticTokens};
use pillion_edge::rpc::Dispatcher;
use pillion_edge::server::{Routes, Server, Serving, Tls};
use pillion_mcp::Offer;
use serde_json::json;

use crate::Node;

/// How long the last replies may take to leave.
const REPLY_WAIT: Duration = Duration::from_secs(2);

pub struct Ports(Vec<Serving>);

impl Ports {
    /// Opens the ports that the settings ask for, and logs that the agent is ready.
    pub async fn open(
        node: &Node,
        monitor: &Arc<Monitor>,
        reactions: Arc<Reactions>,
        tls: Option<Tls>,
    ) -> anyhow::Result<Self> {
        let (settings, project) = (monitor.settings(), &node.config.project);
        let by_certificate = || Auth::new(project, StaticTokens::default(), node.journal.clone());
        let (mut ports, mut ready) = (Vec::new(), json!({"node": node.url()}));
        if let Some(listener) = settings.listener {
            let auth = match listener.mutual_tls {
                true => by_certificate().await?,
                false => Auth::disabled(project, node.journal.clone()),
            };
            let server = Server::bind(listener.address, auth, tls)?;
            ready["management"] = url(server.address(), listener.mutual_tls).into();
            ports.push(server.serve(management(node, monitor, listener.mutual_tls)));
        }
        if let Some(address) = settings.flags.metrics_addr {
            let server = Server::bind(address, by_certificate().await?, None)?;
            ready["metrics"] = server.address().to_string().into();
            let (monitor, gate) = (Arc::clone(monitor), node.bus.gate().clone());
            ports.push(server.serve(Probes { monitor, gate, reactions }.routes()));
        }
        monitor.events.emit(Level::Info, "proc.ready", ready);
        Ok(Self(ports))
    }

    pub async fn close(self) {
        let closed = join_all(self.0.into_iter().map(Serving::shutdown));
        tokio::time::timeout(REPLY_WAIT, closed).await.ok();
    }
}

/// The agent is the only tool here: its own tools and its model are not for callers to use.
fn management(node: &Node, monitor: &Arc<Monitor>, tls: bool) -> Routes {
    let mut routes = Routes::default();
    node.a2a.mount(&mut routes, tls);
    pillion_mcp::Server::new(node.bus.clone(), Offer::One(monitor.agent().clone()))
        .resources(Instance::Managed(Arc::clone(monitor)).resources(node.bus.gate()))
        .beside(Dispatcher::default().with(node.a2a.clone()).with(node.verbs()))
        .mount(&mut routes);
    routes
}
