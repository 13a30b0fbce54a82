//! The ports that a node's doors are served on.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use futures_util::future::join_all;
use pillion_edge::auth::Auth;
use pillion_edge::server::{Server, Serving, Tls};

use super::doors::Doors;
use super::{Node, NodeError};

/// How long the last replies may take to leave, once their calls have ended.
const REPLY_WAIT: Duration = Duration::from_secs(3);

/// Ports on which clients wait, each with whether it has TLS.
pub(super) struct Bound {
    auth: Auth,
    servers: Vec<(Server, bool)>,
}

impl Bound {
    /// With TLS, a second port on loopback serves this machine's `pillion` commands, since the
    /// certificate rarely names the machine as they see it.
    pub fn new(address: SocketAddr, tls: Option<Tls>, auth: Auth) -> Result<Self, NodeError> {
        let bind =
            |address, tls| Server::bind(address, auth.clone(), tls).map_err(NodeError::start);
        let secure = tls.is_some();
        let mut servers = vec![(bind(address, tls)?, secure)];
        if secure {
            servers.push((bind((Ipv4Addr::LOCALHOST, 0).into(), None)?, false));
        }
        Ok(Self { auth, servers })
    }

    /// The address that operators are shown.
    pub fn control_url(&self) -> String {
        let (server, tls) = &self.servers[0];
        pillion_control::url(server.address(), *tls)
    }

    pub fn serve(self, node: &Node) -> Ports {
        let Self { auth, servers } = self;
        let doors = Doors::new(node, auth);
        let (url, local_url) = (url(&servers[0]), url(&servers[servers.len() - 1]));
        let serving =
            servers.into_iter().map(|(server, tls)| server.serve(doors.routes(node, tls)));
        Ports { url, local_url, serving: serving.collect(), doors }
    }
}

pub(super) struct Ports {
    pub url: String,
    pub local_url: String,
    pub doors: Doors,
    serving: Vec<Serving>,
}

impl Ports {
    /// This also ends the reading of tokens, so it comes before the journal closes.
    pub async fn close(self) {
        let closed = join_all(self.serving.into_iter().map(Serving::shutdown));
        tokio::time::timeout(REPLY_WAIT, closed).await.ok();
    }
}

fn url((server, tls): &(Server, bool)) -> String {
    let mut address = server.address();
    if address.ip().is_unspecified() {
        address.set_ip(match address {
            SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
            SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
        });
    }
    format!("{}://{address}", if *tls { "https" } else { "http" })
}
