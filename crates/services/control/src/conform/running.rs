//! One process of the agent, and all that it writes.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use parking_lot::Mutex;
use pillion_edge::process::Group;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, Command};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::verdict::quote;
use super::{Finding, Halt, Suite};

/// How much of each output is kept. The rest is read and dropped.
const KEPT: usize = 16 << 20;

const POLL: Duration = Duration::from_millis(15);

/// The user's command in the user's environment, less the variables of the contract.
pub fn command(suite: &Suite) -> Command {
    let mut command = Command::new(&suite.program);
    command.args(&suite.args);
    for (name, _) in std::env::vars_os() {
        let ours = |prefix| name.to_string_lossy().starts_with(prefix);
        if ["AGENT_", "AGENTCTL_", "INTELLIGENCE"].into_iter().any(ours) {
            command.env_remove(name);
        }
    }
    command
}

#[derive(Clone, Default)]
pub struct Output(Arc<Mutex<Vec<u8>>>);

impl Output {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.0.lock()).into_owned()
    }

    /// The lines that are JSON.
    pub fn events(&self) -> Vec<Value> {
        self.text().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    pub fn count(&self, event: &str) -> usize {
        self.events().iter().filter(|line| line["event"] == event).count()
    }

    pub fn last_lines(&self, count: usize) -> String {
        let mut lines: Vec<_> = self.text().lines().rev().take(count).map(quote).collect();
        lines.reverse();
        lines.join("\n")
    }

    async fn fill(self, mut pipe: impl AsyncRead + Unpin) {
        let mut chunk = vec![0; 16 << 10];
        while let Ok(read @ 1..) = pipe.read(&mut chunk).await {
            let mut kept = self.0.lock();
            if kept.len() < KEPT {
                kept.extend(&chunk[..read]);
            }
        }
    }
}

/// Dropping this kills the process and all that it started.
pub struct Running {
    group: Group,
    child: Mutex<Child>,
    readers: JoinSet<()>,
    patience: Duration,
    stdout: Output,
    pub stderr: Output,
}

impl Running {
    pub fn spawn(command: &mut Command, patience: Duration) -> io::Result<Self> {
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let (group, mut child) = Group::spawn(command)?;
        let (stdout, stderr) = (Output::default(), Output::default());
        let mut readers = JoinSet::new();
        readers.spawn(stdout.clone().fill(child.stdout.take().expect("it is piped")));
        readers.spawn(stderr.clone().fill(child.stderr.take().expect("it is piped")));
        Ok(Self { group, child: child.into(), readers, patience, stdout, stderr })
    }

    fn status(&self) -> Option<ExitStatus> {
        self.child.lock().try_wait().ok().flatten()
    }

    pub fn alive(&self) -> Finding {
        self.status().map_or(Ok(()), |status| Err(Halt::Fail(describe(status))))
    }

    /// Signals the process alone, as a container runtime does.
    pub fn signal(&self, signal: Signal) -> Finding {
        self.alive().map_err(|halt| halt.during(format!("before {signal}")))?;
        let id = self.child.lock().id().expect("it has not been reaped");
        kill(Pid::from_raw(id.cast_signed()), signal).map_err(Halt::setup)
    }

    /// Polls until `probe` finds something. It fails at once if the process ends.
    pub async fn until<T, F>(&self, what: &str, probe: impl Fn() -> F) -> Finding<T>
    where
        F: Future<Output = Finding<Option<T>>>,
    {
        let deadline = Instant::now() + self.patience;
        loop {
            let alive = self.alive();
            if let Some(found) = probe().await? {
                return Ok(found);
            }
            alive.map_err(|halt| halt.during(format!("while waiting for {what}")))?;
            require!(Instant::now() < deadline, "waited {:?} for {what}", self.patience);
            sleep(POLL).await;
        }
    }

    pub async fn sees(&self, what: &str, holds: impl Fn() -> bool) -> Finding {
        self.until(what, || std::future::ready(Ok(holds().then_some(())))).await
    }

    /// Waits for the process to end by itself.
    pub async fn end(self) -> Finding<Ended> {
        let Self { group, child, readers, patience, stdout, stderr } = self;
        let Ok(status) = timeout(patience, child.into_inner().wait()).await else {
            return Err(Halt::Fail(format!("the agent was still running after {patience:?}")));
        };
        // What it left behind would hold the pipes open.
        drop(group);
        let _ = timeout(patience, readers.join_all()).await;
        Ok(Ended { status: status?, stdout: stdout.text(), stderr })
    }

    pub async fn terminate(self) -> Finding<Ended> {
        self.signal(Signal::SIGTERM)?;
        self.end().await.map_err(|halt| halt.during("after SIGTERM"))
    }
}

pub struct Ended {
    status: ExitStatus,
    pub stdout: String,
    pub stderr: Output,
}

impl Ended {
    /// The code as a container runtime reports it.
    pub fn code(&self) -> i32 {
        self.status.code().or(self.status.signal().map(|signal| 128 + signal)).unwrap_or(-1)
    }

    pub fn exited(&self, codes: &[i32]) -> Finding {
        let wanted: Vec<_> = codes.iter().map(i32::to_string).collect();
        let (found, wanted) = (describe(self.status), wanted.join(" or "));
        require!(codes.contains(&self.code()), "{found}, where {wanted} is due");
        Ok(())
    }

    /// Requires exit 0, and else quotes the agent's last word.
    pub fn succeeded(&self) -> Finding {
        let last = self.stderr.last_lines(1);
        self.exited(&[0]).map_err(|halt| match halt {
            Halt::Fail(why) if !last.is_empty() => Halt::Fail(format!("{why}; it said: {last}")),
            halt => halt,
        })
    }

    /// The one document that a successful command printed.
    pub fn json(&self) -> Finding<Value> {
        self.succeeded()?;
        let document = serde_json::from_str(&self.stdout).ok().filter(Value::is_object);
        document.ok_or_else(|| {
            Halt::Fail(format!("stdout is not one JSON object: {:?}", quote(&self.stdout)))
        })
    }
}

fn describe(status: ExitStatus) -> String {
    match status.code() {
        Some(code) => format!("the agent exited {code}"),
        None => format!("the agent died of {status}"),
    }
}
