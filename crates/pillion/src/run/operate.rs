//! Lets an operator reach a recorded program: a loopback port with the verbs, and what a drain does.

use std::fs::{self, File, TryLockError};
use std::io;
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use nix::sys::signal::Signal::{SIGKILL, SIGTERM};
use nix::sys::signal::kill;
use nix::unistd::Pid;
use pillion_bus::Gate;
use pillion_control::verbs::{Status, Verbs};
use pillion_edge::Failure;
use pillion_edge::auth::{Auth, Role, StaticTokens, admin_token};
use pillion_edge::rpc::{self, Dispatcher, Fault, Message};
use pillion_edge::server::{Access, BODY_LIMIT, Request, Response, Routes, Server, Serving};
use pillion_wire::Payload;
use reqwest::{Method, StatusCode};
use tempfile::NamedTempFile;

use super::child::{Ending, Signals};
use crate::Node;
use crate::node::advert::Advert;

/// The longest that a drain lets the program go on.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(25);

/// How long the program has, after a drain's deadline, to heed SIGTERM.
const KILL_WAIT: Duration = Duration::from_secs(2);

/// How long the reply to a verb may take to leave.
const REPLY_WAIT: Duration = Duration::from_secs(3);

/// The start and the end of the name of a file that holds a port's address.
const ADDRESS: (&str, &str) = ("run-", ".json");

/// Serves the verbs to the data folder's operators. As with a node's, its address counts only while
/// the file is locked.
pub struct Port {
    serving: Serving,
    _address: NamedTempFile,
}

impl Port {
    pub async fn open(node: &Node, data: &Path) -> anyhow::Result<Self> {
        let (bus, journal, project) = (&node.bus, &node.journal, &node.config.project);
        let tokens = StaticTokens::default().with_admin(&admin_token(data)?);
        let auth = Auth::new(project, tokens, journal.clone()).await?;
        let server = Server::bind((Ipv4Addr::LOCALHOST, 0).into(), auth, None)?;
        let methods = Dispatcher::default()
            .with(Verbs::new(bus.clone(), journal.clone(), project, DRAIN_TIMEOUT))
            .with(Status::new(bus.gate().clone(), "run"));
        let mut routes = Routes::default();
        let operators = Access::Node(Role::Operator);
        routes.group(rpc::DIALECT, methods).route(Method::POST, "/mcp", operators, answer);

        // Looking also clears away what killed processes have left.
        Self::find(data);
        let url = format!("http://{}", server.address());
        let mut address =
            tempfile::Builder::new().prefix(ADDRESS.0).suffix(ADDRESS.1).tempfile_in(data)?;
        address.as_file().lock()?;
        let advert =
            Advert { local_url: url.clone(), url, pid: std::process::id(), ..<_>::default() };
        serde_json::to_writer(&mut address, &advert)?;
        Ok(Self { serving: server.serve(routes), _address: address })
    }

    /// The ports of the programs that are being recorded in `data`.
    pub fn find(data: &Path) -> Vec<Advert> {
        let live = |entry: fs::DirEntry| {
            let name = entry.file_name().into_string().ok()?;
            name.strip_prefix(ADDRESS.0)?.strip_suffix(ADDRESS.1)?;
            // A file is locked before it is written, so one that reads well and is free is stale.
            let advert = serde_json::from_slice(&fs::read(entry.path()).ok()?).ok()?;
            match File::open(entry.path()).ok()?.try_lock_shared() {
                Err(TryLockError::WouldBlock) => Some(advert),
                Err(TryLockError::Error(_)) => None,
                Ok(()) => fs::remove_file(entry.path()).ok().and(None),
            }
        };
        let mut found: Vec<Advert> =
            fs::read_dir(data).into_iter().flatten().flatten().filter_map(live).collect();
        found.sort_by_key(|advert| advert.pid);
        found
    }

    pub async fn close(self) {
        tokio::time::timeout(REPLY_WAIT, self.serving.shutdown()).await.ok();
    }
}

/// Runs `command` to its end, or gives `None` if a drain had to stop it.
///
/// A drain asks the program to stop once no run is open, which for a program that is itself the run
/// is at the deadline.
pub async fn supervise(
    signals: Signals,
    mut command: Command,
    gate: &Gate,
) -> io::Result<Option<Ending>> {
    let child = command.spawn()?;
    let pid = Pid::from_raw(child.id().cast_signed());
    let mut ending = std::pin::pin!(signals.adopt(&child).await?.wait());
    tokio::select! {
        biased;
        ending = &mut ending => return ending.map(Some),
        () = gate.drained() => {}
        () = gate.overdue() => {}
    }
    // Until `ending` is ready the child is not reaped, so its id is still its own.
    kill(pid, SIGTERM).ok();
    let killed = async {
        gate.overdue().await;
        tokio::time::sleep(KILL_WAIT).await;
        kill(pid, SIGKILL).ok();
        std::future::pending().await
    };
    tokio::select! {
        ending = ending => ending.map(|_| None),
        never = killed => never,
    }
}

async fn answer(methods: Dispatcher, mut request: Request) -> Result<Response, Failure> {
    let refuse = |id: &Payload, fault| rpc::whole(StatusCode::BAD_REQUEST, id, &Err(fault));
    Ok(match Message::parse(request.bytes(BODY_LIMIT).await?) {
        Ok(Message::Request(call)) => match methods.find(&call) {
            Some(methods) => methods.answer(call, &request).await,
            None => {
                let why = "`pillion run` answers only to the operator verbs and `status`";
                refuse(&call.id, Fault::new(Fault::NO_METHOD, why))
            }
        },
        Ok(_) => return Err(Failure::bad_request("send a JSON-RPC request, with an `id`")),
        Err(fault) => refuse(&Payload::default(), fault),
    })
}
