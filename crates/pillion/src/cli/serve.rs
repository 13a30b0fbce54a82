//! `pillion serve`.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use pillion_bus::bridge::Health;

use super::Exit;
use super::place::Place;
use super::signals::Stop;
use crate::node::store::Store;
use crate::{Node, TlsFiles};

/// How long the port stays shut for slow bridges, so that a first listing is usually complete.
const BRIDGE_WAIT: Duration = Duration::from_secs(5);

#[derive(Args)]
pub struct Serve {
    #[command(flatten)]
    place: Place,
    /// The address to listen on
    #[arg(long, value_name = "ADDR", env = "PILLION_LISTEN", value_parser = address)]
    #[arg(default_value = "127.0.0.1:7700")]
    listen: SocketAddr,
    /// Serve HTTPS with this certificate chain (PEM)
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's key (PEM)
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Ask for no token; on loopback only
    #[arg(long)]
    no_auth: bool,
    /// How long accepted runs may take to finish after SIGTERM or a drain
    #[arg(long, value_name = "SECONDS", default_value_t = 25)]
    drain_timeout: u32,
    /// Serve the agent of the program on stdin, and stop with that program
    #[arg(long, hide = true)]
    attached: bool,
}

impl Serve {
    pub async fn run(self) -> anyhow::Result<()> {
        let mut stop = Stop::catch()?;
        let mut config = match self.attached {
            true => super::attached::config(&self.place).await?,
            false => self.place.config()?,
        };
        if let Some((cert, key)) = self.tls_cert.zip(self.tls_key) {
            let tls = config.tls.get_or_insert_with(|| TlsFiles::new(&cert, &key));
            (tls.cert, tls.key) = (cert, key);
        }
        let record = Store::of(config.store.as_deref(), Some(&self.place.data))?;
        let node = Node::builder(config)
            .data(&self.place.data)
            .listen(self.listen)
            .no_auth(self.no_auth)
            .bridge_wait(BRIDGE_WAIT)
            .drain_timeout(Duration::from_secs(self.drain_timeout.into()));
        let node = tokio::select! {
            node = node.start() => node?,
            _ = stop.next() => return Ok(()),
        };
        for slow in node.bridges().reports().iter().filter(|one| one.health == Health::Unknown) {
            tracing::warn!("bridge {} is still starting; calls to it will wait", slow.name);
        }
        let (url, targets) = (node.url().unwrap_or_default(), node.bus().targets().len());
        let data = self.place.data.display();
        tracing::info!(
            "listening on {url}; targets: {targets}; admin token in {data}; record in {record}"
        );
        if self.attached {
            super::attached::announce(&node, &self.place.data)?;
        } else {
            super::console::announce(&node);
        }

        let bus = node.bus().clone();
        let signalled = tokio::select! {
            _ = stop.next() => true,
            () = bus.gate().draining() => false,
        };
        tracing::info!("draining; a second signal stops at once");
        // An orchestrator may send Drain and then SIGTERM, and mean the same by both.
        let forced = async {
            if !signalled {
                stop.next().await;
            }
            stop.next().await
        };
        let mut shutdown = std::pin::pin!(node.shutdown());
        let code = tokio::select! {
            stopped = &mut shutdown => return Ok(stopped?),
            code = forced => code,
        };
        // Calls are cut short, and still recorded.
        tokio::join!(bus.close(Duration::ZERO), shutdown).1?;
        Err(Exit(code).into())
    }
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let found = text.to_socket_addrs().ok().and_then(|addresses| addresses.min());
    found.ok_or_else(|| "expected HOST:PORT, such as 127.0.0.1:7700".into())
}
