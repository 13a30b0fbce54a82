//! The socket at which a run takes the traffic of its `mcp-wrap`s.
//!
//! A wrap connects, sends its server's name as a line of JSON, and from then on is the client. The
//! answer is a line with the path of a second socket, where the wrap connects as the server. In a
//! replay that path is empty: the hub answers by itself, and no server is started.

use std::io;
use std::path::{Path, PathBuf};

use nix::unistd::getppid;
use pillion_mcp::MAX_MESSAGE;
use pillion_wire::Error;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::Tools;
use super::tap::Tap;

/// Names the socket of the run that a process belongs to.
pub const VARIABLE: &str = "PILLION_RUN_SOCKET";

/// Set in a replay, where a wrap that finds no hub must not start its server.
pub const REPLAYING: &str = "PILLION_REPLAYING";

const SOCKET: &str = "hub";

/// Serves until it is dropped, and then removes its folder.
pub struct Hub {
    _serving: AbortOnDropHandle<()>,
    folder: TempDir,
}

/// One end of a connection.
pub struct Side {
    pub reader: BufReader<OwnedReadHalf>,
    pub writer: OwnedWriteHalf,
}

impl Hub {
    /// The hub of a process that has one run, for all its descendants to find.
    pub fn start(tools: Tools) -> io::Result<Self> {
        Self::named(&prefix(std::process::id().cast_signed()), tools)
    }

    /// One of many in this process. Only [`VARIABLE`] leads to it.
    pub fn unlisted(tools: Tools) -> io::Result<Self> {
        Self::named("pillion-call-", tools)
    }

    fn named(prefix: &str, tools: Tools) -> io::Result<Self> {
        let mut builder = tempfile::Builder::new();
        builder.prefix(prefix).permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        // `TMPDIR` comes second, since a wrap may not inherit it.
        let folder = builder.tempdir_in("/tmp").or_else(|_| builder.tempdir())?;
        let listener = UnixListener::bind(folder.path().join(SOCKET))?;
        let serving = tokio::spawn(accept(listener, folder.path().into(), tools));
        Ok(Self { _serving: AbortOnDropHandle::new(serving), folder })
    }

    /// A folder that only this user can enter.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn socket(&self) -> PathBuf {
        self.folder().join(SOCKET)
    }
}

/// Connects to the hub of the nearest ancestor that has one, or was told of one.
pub async fn of_ancestor() -> Option<UnixStream> {
    let folders = std::fs::read_dir("/tmp").ok()?.flatten().map(|entry| entry.file_name());
    let folders = folders.filter_map(|name| name.into_string().ok());
    let folders: Vec<_> = folders.filter(|name| name.starts_with(PREFIX)).collect();
    for pid in std::iter::successors(Some(getppid().as_raw()), |pid| parent_of(*pid)) {
        for folder in folders.iter().filter(|name| name.starts_with(&prefix(pid))) {
            // Anyone can make a folder of that name, but only the ancestor can answer as itself.
            if let Ok(hub) = UnixStream::connect(Path::new("/tmp").join(folder).join(SOCKET)).await
                && hub.peer_cred().is_ok_and(|peer| peer.pid() == Some(pid))
            {
                return Some(hub);
            }
        }
        if let Some(socket) = told_to(pid)
            && let Ok(hub) = UnixStream::connect(socket).await
        {
            return Some(hub);
        }
    }
    None
}

/// The wrap's part: gives the client's side, and the server's if there is to be one.
pub async fn join(hub: UnixStream, server: &str) -> io::Result<(Side, Option<Side>)> {
    let mut client = Side::from(hub);
    client.say(server).await?;
    let server = match &*client.hear().await? {
        "" => None,
        socket => Some(UnixStream::connect(socket).await?.into()),
    };
    Ok((client, server))
}

const PREFIX: &str = "pillion-run-";

fn prefix(pid: i32) -> String {
    format!("{PREFIX}{pid}-")
}

/// The [`VARIABLE`] that a process was started with, where the system shows it.
fn told_to(pid: i32) -> Option<String> {
    let variables = std::fs::read(format!("/proc/{pid}/environ")).ok()?;
    let variables = String::from_utf8_lossy(&variables);
    variables
        .split('\0')
        .find_map(|pair| Some(pair.strip_prefix(VARIABLE)?.strip_prefix('=')?.into()))
}

fn parent_of(pid: i32) -> Option<i32> {
    let parent = if cfg!(target_os = "linux") {
        let status = std::fs::read(format!("/proc/{pid}/status")).ok()?;
        String::from_utf8_lossy(&status).lines().find_map(|line| line.strip_prefix("PPid:"))?.into()
    } else {
        let mut ps = std::process::Command::new("/bin/ps");
        String::from_utf8(ps.args(["-o", "ppid=", "-p", &pid.to_string()]).output().ok()?.stdout)
            .ok()?
    };
    parent.trim().parse().ok().filter(|parent| *parent > 0)
}

async fn accept(listener: UnixListener, folder: PathBuf, tools: Tools) {
    let mut wraps = JoinSet::new();
    for number in 0_u64.. {
        match listener.accept().await {
            Ok((wrap, _)) => {
                wraps.spawn(serve(wrap.into(), folder.join(number.to_string()), tools.clone()));
            }
            Err(error) => {
                tracing::warn!("cannot accept an mcp-wrap: {error}");
                tokio::time::sleep(std::time::Duration::from_millis(250)).await;
            }
        }
        while wraps.try_join_next().is_some() {}
    }
}

async fn serve(mut client: Side, socket: PathBuf, tools: Tools) -> io::Result<()> {
    let name = client.hear().await?;
    if let Some((replay, run)) = tools.replay() {
        client.say("").await?;
        return super::stand_in::serve(replay, run, &tools.tap(&name), client).await;
    }
    let server = upstream(&mut client, &socket).await?;
    relay(&tools.tap(&name), client, server).await;
    Ok(())
}

/// Chooses who answers `client`. The wrap starts the real server only once it is asked to here.
async fn upstream(client: &mut Side, socket: &Path) -> io::Result<Side> {
    let listener = UnixListener::bind(socket)?;
    client.say(&socket.to_string_lossy()).await?;
    let (server, _) = listener.accept().await?;
    std::fs::remove_file(socket)?;
    Ok(server.into())
}

/// Each direction goes at its own pace, and closes its end when it is done.
async fn relay(tap: &Tap, client: Side, server: Side) {
    let (mut requests, mut replies) = (client.reader, server.reader);
    let (to_client, to_server) = (Outlet::from(client.writer), Outlet::from(server.writer));
    let ask = async {
        while let Some(line) = next_line(&mut requests).await {
            match tap.asked(&line).await {
                Ok(()) => to_server.pass(&line).await?,
                Err(refusal) => to_client.say(refusal).await?,
            }
        }
        io::Result::Ok(())
    };
    let answer = async {
        while let Some(line) = next_line(&mut replies).await {
            if tap.answered(&line).await {
                to_client.pass(&line).await?;
            }
        }
        tap.fail(&Error::unavailable("the server ended, and no answer was seen")).await;
        io::Result::Ok(())
    };
    let cancel = async {
        loop {
            let (answer, notice) = tap.cancelled().await;
            let _either_may_have_gone = tokio::join!(to_client.say(answer), to_server.say(notice));
        }
    };
    tokio::select! {
        _ = futures_util::future::join(to_server.close_after(ask), to_client.close_after(answer)) => {}
        () = cancel => {}
    }
}

/// One side's input, which the other side and we both write lines to.
struct Outlet(Mutex<Option<OwnedWriteHalf>>);

impl Outlet {
    async fn pass(&self, bytes: &[u8]) -> io::Result<()> {
        self.0.lock().await.as_mut().ok_or(io::ErrorKind::BrokenPipe)?.write_all(bytes).await
    }

    async fn say(&self, mut message: Vec<u8>) -> io::Result<()> {
        message.push(b'\n');
        self.pass(&message).await
    }

    async fn close_after(&self, writing: impl Future<Output = io::Result<()>>) {
        let _either_may_have_gone = writing.await;
        self.0.lock().await.take();
    }
}

impl From<OwnedWriteHalf> for Outlet {
    fn from(writer: OwnedWriteHalf) -> Self {
        Self(Mutex::new(Some(writer)))
    }
}

/// A line with its ending. One that is too long to be read comes in pieces.
pub(super) async fn next_line(reader: &mut BufReader<OwnedReadHalf>) -> Option<Vec<u8>> {
    let mut line = Vec::new();
    let read = reader.take(MAX_MESSAGE as u64).read_until(b'\n', &mut line).await.ok()?;
    (read > 0).then_some(line)
}

impl Side {
    async fn say(&mut self, text: &str) -> io::Result<()> {
        self.writer.write_all(format!("{}\n", serde_json::Value::from(text)).as_bytes()).await
    }

    async fn hear(&mut self) -> io::Result<String> {
        Ok(serde_json::from_slice(&next_line(&mut self.reader).await.unwrap_or_default())?)
    }
}

impl From<UnixStream> for Side {
    fn from(stream: UnixStream) -> Self {
        let (reader, writer) = stream.into_split();
        Self { reader: BufReader::with_capacity(64 << 10, reader), writer }
    }
}
