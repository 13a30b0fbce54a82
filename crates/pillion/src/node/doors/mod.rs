//! The way in: each door turns a protocol into calls on the bus, or into reads of the journal.

mod removal;

use pillion_console::Console;
use pillion_edge::auth::Auth;
use pillion_edge::server::Routes;
use pillion_eval::evidence::Tier;
use pillion_eval::target;

use crate::Node;

/// What the doors on all of a node's ports share.
pub struct Doors {
    auth: Auth,
    pub console: Console,
    target: target::Door,
}

impl Doors {
    pub fn new(node: &Node, auth: Auth) -> Self {
        let Node { config, bus, journal, .. } = node;
        let (agent, mut settings) = (config.agent.clone(), config.target.clone());
        // All that the built-in agent does crosses the bus, so no first run has to show that.
        if config.record && config.built_in_agents().any(|name| Some(name) == agent.as_ref()) {
            settings.evidence.get_or_insert(Tier::L2);
        }
        Self {
            console: Console::new(&config.project, &auth, bus, &node.metrics),
            target: target::Door::new(
                bus.clone(),
                journal.clone(),
                &config.project,
                agent,
                settings,
            ),
            auth,
        }
    }

    pub fn routes(&self, node: &Node, tls: bool) -> Routes {
        let mut routes = Routes::default();
        let http = pillion_http::Door {
            bus: node.bus.clone(),
            journal: node.journal.clone(),
            auth: self.auth.clone(),
            bridges: node.bridges.clone(),
            metrics: node.metrics.clone(),
        };
        let target = self.target.clone();
        target.mount(&mut routes);
        http.mount_with_health(&mut routes, move |health| target.health(health));
        pillion_telemetry::Receiver::new(node.journal.clone(), &node.config.project)
            .mount(&mut routes);
        self.console.mount(&mut routes);
        pillion_eval::routes::mount(&node.journal, &mut routes);
        node.experience.mount(&mut routes);
        removal::mount(&node.experience, &mut routes);
        node.extraction.extractor.mount(&mut routes);
        node.a2a.mount(&mut routes, tls);
        let others = pillion_edge::rpc::Dispatcher::default().with(node.a2a.clone());
        let others = others.with(node.verbs());
        let mcp = pillion_mcp::Server::new(node.bus.clone(), pillion_mcp::Offer::All);
        let resources = node.instance.iter().map(|instance| instance.resources(node.bus.gate()));
        let mcp = resources.fold(mcp, pillion_mcp::Server::resources);
        mcp.beside(others).mount(&mut routes);
        let models = pillion_chat::door::Door::new(node.bus.clone());
        if node.config.record { models.hook(node.linker.clone()) } else { models }
            .mount(&mut routes);
        routes.serve_description();
        routes
    }
}
