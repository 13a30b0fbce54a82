//! The way into a node's web console.

use crate::Node;

impl Node {
    /// A link that signs one browser in to the console, as an operator of every project. It works
    /// once, within an hour. Show it to the person who started the node, and keep it out of logs.
    pub fn console_link(&self) -> Option<String> {
        Some(self.console.owner_link(&self.local_url()?))
    }
}
