//! Child processes that cannot outlive us.
//!
//! A child runs in a process group of its own, led by a small `/bin/sh` watchdog that blocks on a
//! pipe from this process. However this process ends, `SIGKILL` included, the kernel closes the
//! pipe, and the watchdog ends the whole group. That needs no help from `main`, so it holds in a
//! library too. Only a descendant that moves itself to another group, as a daemon does, escapes.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::io;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use parking_lot::Mutex;
use tokio::io::AsyncReadExt;
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::task::JoinHandle;
use tokio::time::timeout;

/// What a program needs to find its way. The rest of our environment may hold secrets.
const INHERITED: [&str; 10] =
    ["HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER"];

const WATCHDOG: &str = "trap '' HUP INT TERM; read -r _; kill -s TERM 0; sleep 1; kill -s KILL 0";

/// How long a child gets to heed each request to stop.
const GRACE: Duration = Duration::from_secs(1);

/// How many bytes of stderr are kept.
const TAIL: usize = 2048;

/// A command that inherits only the few variables that any program needs.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    let inherited = INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
    command.env_clear().envs(inherited);
    command
}

/// A watched process group. Dropping this kills all that is in it at once.
#[derive(Debug)]
pub struct Group {
    id: Pid,
    /// Never waited for while we signal its group, so that the id cannot pass to another.
    _watchdog: Child,
}

impl Group {
    /// Starts `command` in a new group.
    pub fn spawn(command: &mut Command) -> io::Result<(Self, Child)> {
        // The watchdog comes first, so that there is no moment when the child is unwatched.
        let watchdog = self::command("/bin/sh")
            .args(["-c", WATCHDOG])
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .kill_on_drop(true)
            .spawn()
            .map_err(|error| {
                io::Error::other(format!("cannot run /bin/sh to watch it: {error}"))
            })?;
        let id = watchdog.id().expect("it has not been waited for").cast_signed();
        let child = command.process_group(id).kill_on_drop(true).spawn()?;
        Ok((Self { id: Pid::from_raw(id), _watchdog: watchdog }, child))
    }

    fn signal(&self, signal: Signal) {
        // This fails only if nobody is left in the group.
        let _ = killpg(self.id, signal);
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.signal(Signal::SIGKILL);
    }
}

/// A running child and all that it starts. Dropping this kills them at once.
#[derive(Debug)]
pub struct Process {
    group: Group,
    child: Child,
    stderr: Arc<Mutex<VecDeque<u8>>>,
    stderr_reader: JoinHandle<()>,
}

impl Process {
    /// Starts `command` with pipes for stdin and stdout. The end of its stderr is kept.
    pub fn spawn(mut command: Command) -> io::Result<(Self, ChildStdin, ChildStdout)> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let (group, mut child) = Group::spawn(&mut command)?;
        let (Some(stdin), Some(stdout), Some(pipe)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            unreachable!("all three are piped");
        };
        let stderr = Arc::default();
        let stderr_reader = tokio::spawn(keep_tail(pipe, Arc::clone(&stderr)));
        Ok((Self { group, child, stderr, stderr_reader }, stdin, stdout))
    }

    /// Waits for the child itself to exit. Cancelling this loses nothing.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.child.wait().await
    }

    /// The last lines that the child has written to stderr.
    pub fn stderr_tail(&self) -> String {
        let mut kept = self.stderr.lock();
        let cut = kept.len() > TAIL;
        let text = String::from_utf8_lossy(kept.make_contiguous());
        // What is left of a cut word may be the end of a secret, which nobody could recognise.
        let whole_words =
            if cut { text.trim_start_matches(|c: char| !c.is_whitespace()) } else { &text };
        whole_words.trim().to_owned()
    }

    /// Ends the child and all that it started. Close its stdin first: it gets a moment to leave by
    /// itself, then `SIGTERM`, then `SIGKILL`. Afterwards [`Self::stderr_tail`] is complete.
    pub async fn stop(&mut self) -> io::Result<ExitStatus> {
        if timeout(GRACE, self.child.wait()).await.is_err() {
            self.group.signal(Signal::SIGTERM);
            let _ = timeout(GRACE, self.child.wait()).await;
        }
        self.group.signal(Signal::SIGKILL);
        // The child may have left the group. This fails only if it has exited.
        let _ = self.child.start_kill();
        if !self.stderr_reader.is_finished() {
            let _ = timeout(GRACE, &mut self.stderr_reader).await;
        }
        self.child.wait().await
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.stderr_reader.abort();
    }
}

async fn keep_tail(mut pipe: ChildStderr, tail: Arc<Mutex<VecDeque<u8>>>) {
    let mut chunk = vec![0; 8192];
    while let Ok(read @ 1..) = pipe.read(&mut chunk).await {
        let mut tail = tail.lock();
        tail.extend(&chunk[..read]);
        // One byte more than the limit shows that something was cut.
        let excess = tail.len().saturating_sub(TAIL + 1);
        tail.drain(..excess);
    }
}
