//! All that one part needs: a folder, the scripted peers, and command lines for the agent.

use std::net::{Ipv4Addr, TcpListener};
use std::ops::{Deref, Range};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;
use tempfile::TempDir;

use super::operator::{Operator, Probes};
use super::peers::{Mcp, Model, Play};
use super::running::{self, Ended, Output, Running};
use super::subject::Subject;
use super::{Finding, Halt};
use crate::certs::Authority;

pub const POD: [(&str, &str); 4] = [
    ("AGENT_POD_NAME", "conform-1"),
    ("AGENT_POD_UID", "0b1f6f52-7c1e-4c55-9d0a-3f2f6a1c9e47"),
    ("AGENT_POD_NAMESPACE", "conform-space"),
    ("AGENT_NODE_NAME", "conform-node"),
];

/// How long the suite watches for something that must not happen. On a slow machine this can miss
/// a fault, but cannot invent one.
pub const QUIET: Duration = Duration::from_millis(600);

pub struct Stage {
    subject: Subject,
    dir: TempDir,
    pub model: Model,
    pub mcp: Mcp,
    last_start: Mutex<Option<(Vec<String>, Output)>>,
}

impl Deref for Stage {
    type Target = Subject;

    fn deref(&self) -> &Subject {
        &self.subject
    }
}

impl Stage {
    pub async fn new(subject: Subject) -> Finding<Self> {
        let dir = tempfile::Builder::new().prefix("pillion-conform-").tempdir()?;
        let (model, mcp) = (Model::start().await?, Mcp::start().await?);
        Ok(Self { subject, dir, model, mcp, last_start: Mutex::default() })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Replaces a file in one step, as a mounted volume does.
    pub fn write(&self, name: &str, text: impl ToString) -> Finding<PathBuf> {
        let (fresh, path) = (self.path("fresh"), self.path(name));
        std::fs::write(&fresh, text.to_string())?;
        std::fs::rename(fresh, &path)?;
        Ok(path)
    }

    /// Makes a CA, `NAME.crt`, and from it `NAME-server` and `NAME-client`, each `.crt` and `.key`.
    pub fn issue(&self, name: &str) -> Finding {
        let authority = Authority::new(name).map_err(Halt::setup)?;
        self.write(&format!("{name}.crt"), authority.pem())?;
        let server = authority.server(&["localhost", "127.0.0.1"]).map_err(Halt::setup)?;
        let client = authority.client("agentctl").map_err(Halt::setup)?;
        for (role, pair) in [("server", server), ("client", client)] {
            self.write(&format!("{name}-{role}.crt"), pair.cert)?;
            self.write(&format!("{name}-{role}.key"), pair.key)?;
        }
        Ok(())
    }

    /// The arguments of the last start, and the end of its stderr.
    pub fn last_start(&self) -> Option<(Vec<String>, String)> {
        self.last_start.lock().take().map(|(args, stderr)| (args, stderr.last_lines(6)))
    }

    /// How many connections the agent has made to the scripted peers.
    pub fn connections(&self) -> usize {
        self.model.host.connections() + self.mcp.host.connections()
    }

    /// A command line with nothing on it.
    pub fn bare(&self) -> Launch<'_> {
        Launch { stage: self, args: Vec::new(), env: Vec::new(), port: None, metrics_port: None }
    }

    /// A pod in `mode`, whose model is the scripted one.
    pub fn launch(&self, mode: &str) -> Launch<'_> {
        self.pod(mode).flag("--model", "scripted")
    }

    /// Like [`Self::launch`], without the model's name, which would override a config file's.
    pub fn pod(&self, mode: &str) -> Launch<'_> {
        let launch = self.bare().flag("--mode", mode).env("INTELLIGENCE", self.model.url());
        POD.into_iter().fold(launch, |launch, (name, value)| launch.env(name, value))
    }

    pub fn once(&self, play: Play) -> Launch<'_> {
        self.launch("once").instruction(play)
    }

    /// An agent that waits for A2A work, with the scripted tool.
    pub fn worker(&self) -> Launch<'_> {
        self.launch("reactive").tools()
    }
}

#[must_use]
#[derive(Clone)]
pub struct Launch<'a> {
    stage: &'a Stage,
    args: Vec<String>,
    env: Vec<(String, String)>,
    pub port: Option<u16>,
    pub metrics_port: Option<u16>,
}

impl Launch<'_> {
    pub fn switch(mut self, name: &str) -> Self {
        self.args.push(name.into());
        self
    }

    pub fn flag(self, name: &str, value: impl ToString) -> Self {
        self.switch(name).switch(&value.to_string())
    }

    pub fn file(self, name: &str, path: &Path) -> Self {
        self.flag(name, path.display())
    }

    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.env.push((name.into(), value.to_string()));
        self
    }

    pub fn instruction(self, play: Play) -> Self {
        self.flag("--instruction", play.text())
    }

    pub fn tools(self) -> Self {
        let server = format!("desk={}", self.stage.mcp.url());
        self.flag("--mcp", server)
    }

    /// Writes `config.json`, and names it.
    pub fn config(self, config: &Value) -> Finding<Self> {
        let path = self.stage.write("config.json", config)?;
        Ok(self.file("--config", &path))
    }

    /// Adds the flags of the mTLS listener.
    pub fn listener(mut self) -> Finding<Self> {
        let stage = self.stage;
        if !stage.path("ca.crt").exists() {
            stage.issue("ca")?;
        }
        let port = *self.port.insert(free_port()?);
        Ok(self
            .flag("--serve-mcp", format!("https://127.0.0.1:{port}"))
            .file("--serve-cert", &stage.path("ca-server.crt"))
            .file("--serve-key", &stage.path("ca-server.key"))
            .file("--serve-client-ca", &stage.path("ca.crt"))
            .file("--tls-ca", &stage.path("ca.crt")))
    }

    pub fn metrics_port(mut self) -> Finding<Self> {
        let port = *self.metrics_port.insert(free_port()?);
        Ok(self.env("AGENT_METRICS_ADDR", format!("127.0.0.1:{port}")))
    }

    /// Asks for the ports that the manifest declares.
    pub fn ports(self) -> Finding<Self> {
        let stage = self.stage;
        let launch = if stage.declares("management") { self.listener()? } else { self };
        if stage.declares("metrics") { launch.metrics_port() } else { Ok(launch) }
    }

    pub fn start(self) -> Finding<Running> {
        let suite = &self.stage.suite;
        let mut command = running::command(suite);
        let running = Running::spawn(command.args(&self.args).envs(self.env), suite.patience)?;
        *self.stage.last_start.lock() = Some((self.args, running.stderr.clone()));
        Ok(running)
    }

    pub async fn end(self) -> Finding<Ended> {
        self.start()?.end().await
    }

    pub async fn manifest(self) -> Finding<Value> {
        let manifest = async { self.switch("--capabilities").end().await?.json() };
        manifest.await.map_err(|halt| halt.during("--capabilities"))
    }

    /// Starts the agent with the declared ports, and waits until it is ready.
    pub async fn serve(self) -> Finding<Served> {
        self.ports()?.ready().await
    }

    /// Starts the agent, and waits until the ports that were asked for say that it is ready.
    pub async fn ready(self) -> Finding<Served> {
        let (stage, port) = (self.stage, self.port);
        let probes = self.metrics_port.map(|port| Probes::new(stage, port)).transpose()?;
        let operator = port.map(|port| Operator::new(stage, port, "ca", Some("ca"))).transpose()?;
        let process = self.start()?;
        if let Some(probes) = &probes {
            let ready = || async { Ok(probes.ready().await.ok().filter(|ready| *ready)) };
            process.until("200 from /readyz", ready).await?;
        }
        if let Some(port) = port {
            let address = (Ipv4Addr::LOCALHOST, port);
            let open = || async move { Ok(tokio::net::TcpStream::connect(address).await.ok()) };
            process.until("the port of --serve-mcp to open", open).await?;
        }
        Ok(Served { process, operator, probes })
    }
}

/// A running agent, and clients for its ports.
pub struct Served {
    pub process: Running,
    operator: Option<Operator>,
    pub probes: Option<Probes>,
}

impl Served {
    pub fn operator(&self) -> Finding<&Operator> {
        let why = "the manifest does not declare surfaces.management";
        self.operator.as_ref().ok_or_else(|| Halt::NotApplicable(why.into()))
    }

    pub fn probes(&self) -> Finding<&Probes> {
        let why = "the manifest does not declare surfaces.metrics";
        self.probes.as_ref().ok_or_else(|| Halt::NotApplicable(why.into()))
    }

    /// Waits until `/readyz` and `agent_ready` both say `ready`, if the agent has them.
    pub async fn readiness(&self, ready: bool) -> Finding {
        let Some(probes) = &self.probes else { return Ok(()) };
        let what = format!("{} from /readyz", if ready { 200 } else { 503 });
        let agrees = || async { Ok((probes.ready().await? == ready).then_some(())) };
        self.process.until(&what, agrees).await?;
        self.gauge("agent_ready", u8::from(ready).into()).await
    }

    /// Waits until a series has `value`, if the agent has metrics.
    pub async fn gauge(&self, name: &str, value: f64) -> Finding {
        let Some(probes) = &self.probes else { return Ok(()) };
        let agrees =
            || async { Ok((probes.metrics().await?.sum(name, None) == value).then_some(())) };
        self.process.until(&format!("{name} to be {value}"), agrees).await
    }
}

/// A port for the agent to bind. These lie below the range that systems hand out by themselves, so
/// no connection takes one between now and then.
fn free_port() -> Finding<u16> {
    const PORTS: Range<usize> = 12_000..32_000;
    static NEXT: LazyLock<AtomicUsize> = LazyLock::new(|| fastrand::usize(PORTS).into());
    (0..1000)
        .filter_map(|_| u16::try_from(PORTS.start + NEXT.fetch_add(1, Relaxed) % PORTS.len()).ok())
        .find(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok())
        .ok_or_else(|| Halt::setup("no loopback port is free"))
}
