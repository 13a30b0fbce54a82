//! The doors that a node serves on its port.

use pillion_edge::auth::Auth;
use pillion_edge::server::Routes;

use crate::Node;

pub fn routes(node: &Node, auth: &Auth, tls: bool) -> Routes {
    let mut routes = Routes::default();
    let http = pillion_http::Door {
        bus: node.bus.clone(),
        journal: node.journal.clone(),
        auth: auth.clone(),
        bridges: node.bridges.clone(),
        metrics: node.metrics.clone(),
    };
    let target = node.target.clone();
    target.mount(&mut routes);
    http.mount_with_health(&mut routes, move |health| target.health(health));
    pillion_telemetry::Receiver::new(node.journal.clone(), &node.config.project).mount(&mut routes);
    node.console.mount(&mut routes);
    pillion_eval::routes::mount(&node.journal, &mut routes);
    node.experience.mount(&mut routes);
    crate::node::upkeep::mount(&node.experience, &mut routes);
    node.extraction.extractor.mount(&mut routes);
    node.a2a.mount(&mut routes, tls);
    let others = pillion_edge::rpc::Dispatcher::default().with(node.a2a.clone());
    let others = others.with(node.verbs());
    let mcp = pillion_mcp::Server::new(node.bus.clone(), pillion_mcp::Offer::All);
    let resources = node.instance.iter().map(|instance| instance.resources(node.bus.gate()));
    let mcp = resources.fold(mcp, pillion_mcp::Server::resources);
    mcp.beside(others).mount(&mut routes);
    let models = pillion_chat::door::Door::new(node.bus.clone());
    if node.config.record { models.hook(node.linker.clone()) } else { models }.mount(&mut routes);
    routes.serve_description();
    routes
}
