//! What a node does for its knowledge while it runs.

use pillion_bus::Registration;
use pillion_experience::Experience;
use tokio_util::task::AbortOnDropHandle;

use super::{Node, NodeError};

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
