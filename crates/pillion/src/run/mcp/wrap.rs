//! Starts a stdio server as the agent would have, with its traffic going by way of a hub.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use tokio::io::{copy, copy_buf};
use tokio::net::UnixStream;
use tokio::process::{ChildStdin, ChildStdout};

use super::Tools;
use super::hub::{self, Hub, Side};
use crate::run::child::Signals;
use crate::run::{Ending, NotStarted, start_node};
use crate::{Config, Node, NodeError};

/// How long the server's last output may take. Something that it started may never close the pipe.
const LINGER: Duration = Duration::from_secs(5);

/// Words of a command that say nothing of which server it starts.
const LAUNCHERS: [&str; 15] = [
    "bun", "bunx", "deno", "docker", "env", "java", "node", "npx", "pipx", "python", "python3",
    "run", "sh", "uv", "uvx",
];

/// A stdio server to stand in front of.
pub struct Wrap {
    /// The program, then its arguments.
    pub command: Vec<OsString>,
    /// What goes before its tools' names in the record.
    pub name: Option<String>,
    /// The socket of the run, where that is known.
    pub socket: Option<PathBuf>,
}

impl Wrap {
    /// Runs the server to its end. With no run to join, it records in `data` by itself. If that
    /// cannot be done either, this process becomes the server.
    pub async fn run(
        self,
        config: Result<Config, NodeError>,
        data: &Path,
    ) -> Result<Ending, NotStarted> {
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]);
        let mut own = None;
        let ending = match self.connect(config, data, &mut own).await {
            Ok((client, None)) => replayed(client).await,
            Ok((client, Some(server))) => {
                serve(command, client, server, own.as_ref().map(|own| &own.0)).await
            }
            Err(error) if is_replaying() => Err(io::Error::other(error.to_string())),
            Err(error) => {
                tracing::warn!("this server's tool calls are not recorded: {error:#}");
                Err(command.exec())
            }
        };
        if let Some((hub, node)) = own {
            drop(hub);
            crate::run::stop_node(node).await;
        }
        ending.map_err(|cause| NotStarted::new(&self.command, cause))
    }

    async fn connect(
        &self,
        config: Result<Config, NodeError>,
        data: &Path,
        own: &mut Option<(Hub, Node)>,
    ) -> anyhow::Result<(Side, Option<Side>)> {
        let mut found = None;
        if let Some(socket) = &self.socket {
            found = UnixStream::connect(socket).await.ok();
        }
        if found.is_none() {
            found = hub::of_ancestor().await;
        }
        let hub = match found {
            Some(hub) => hub,
            None if is_replaying() => anyhow::bail!("the replay is over"),
            None => {
                let node = start_node(config?, data).await?;
                let (hub, _) = own.insert((Hub::start(Tools::new(&node))?, node));
                UnixStream::connect(hub.socket()).await?
            }
        };
        let name = self.name.clone().unwrap_or_else(|| name_of(&self.command));
        Ok(hub::join(hub, &name).await?)
    }
}

fn is_replaying() -> bool {
    std::env::var_os(hub::REPLAYING).is_some()
}

/// The hub answers the client by itself.
async fn replayed(Side { mut reader, mut writer }: Side) -> io::Result<Ending> {
    tokio::spawn(async move { copy(&mut tokio::io::stdin(), &mut writer).await });
    copy(&mut reader, &mut tokio::io::stdout()).await.ok();
    Ok(Ending::Exited(0))
}

async fn serve(
    mut command: Command,
    client: Side,
    server: Side,
    own: Option<&Hub>,
) -> io::Result<Ending> {
    let signals = Signals::catch(own.map(Hub::folder)).await?;
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (stdin, stdout) = child.stdin.take().zip(child.stdout.take()).expect("both are piped");
    let (mut stdin, mut stdout) = (ChildStdin::from_std(stdin)?, ChildStdout::from_std(stdout)?);
    let child = signals.adopt(&child).await?;

    // Each copy drops its writer when it ends, which passes the end of input along.
    let (
        Side { reader: mut replies, writer: mut asking },
        Side { reader: mut requests, writer: mut answering },
    ) = (client, server);
    tokio::spawn(async move { copy(&mut tokio::io::stdin(), &mut asking).await });
    tokio::spawn(async move { copy_buf(&mut requests, &mut stdin).await });
    tokio::spawn(async move { copy(&mut stdout, &mut answering).await });
    let output = tokio::spawn(async move { copy(&mut replies, &mut tokio::io::stdout()).await });

    let ending = child.wait().await;
    tokio::time::timeout(LINGER, output).await.ok();
    ending
}

/// `shop` for `python -u servers/shop.py`, and `server-git` for `npx -y @mcp/server-git@1.2`.
fn name_of(command: &[OsString]) -> String {
    let stems = command.iter().filter_map(|word| {
        let word =
            word.to_str().filter(|word| !word.starts_with('-') && !word.contains(['=', ' ']))?;
        word.rsplit('/').next()?.split(['.', '@', ':']).next()
    });
    let mut telling = stems.filter(|stem| !stem.is_empty() && !LAUNCHERS.contains(stem));
    telling.next().unwrap_or("mcp").into()
}
