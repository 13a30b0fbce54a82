//! What a node does for its knowledge while it runs.

use pillion_bus::{Builder, Registration};
use pillion_experience::{Experience, Injector};
use tokio_util::task::AbortOnDropHandle;

use super::{Node, NodeError};
use crate::Config;

/// `bus`, with hints added to its prompts if the config says so.
pub(super) fn injecting(bus: Builder, config: &Config, experience: &Experience) -> Builder {
    if !config.knowledge.inject {
        return bus;
    }
    let agents = config.bridges.iter().filter(|bridge| bridge.kind == "agent");
    let agents = agents.map(|bridge| bridge.name.to_string());
    bus.middleware(Injector::new(experience.clone(), &config.project, agents))
}

/// Dropping it stops both.
pub(super) struct Knowledge {
    _tool: Option<Registration>,
    _follower: Option<AbortOnDropHandle<()>>,
}

impl Knowledge {
    /// A node that lives for one command has no use for a follower.
    pub async fn start(node: &Node, follow: bool) -> Result<Self, NodeError> {
        let mut tool = None;
        if node.config.knowledge.tool {
            let served = node.experience.serve_tool(&node.bus, &node.config.project).await;
            let named = |error| NodeError::Start(format!("{}: {error}", Experience::TOOL));
            tool = Some(served.map_err(named)?);
        }
        let follower = follow.then(|| tokio::spawn(node.experience.clone().follow()));
        Ok(Self { _tool: tool, _follower: follower.map(AbortOnDropHandle::new) })
    }
}
