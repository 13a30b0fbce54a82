//! Runs a program as if it had been started in our place.
//!
//! It stays in our process group, so the terminal and job control treat the two as one job.

use std::collections::HashSet;
use std::fmt;
use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream, SelectAll};
use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{kill, raise};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, getpgid, getpgrp};
use tokio::signal::unix::{SignalKind, signal};

use super::witness::Witness;

/// The signals that would end us, and that people and supervisors send.
const PASSED_ON: [Signal; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM];

/// How a program ended.
#[derive(Clone, Copy, Debug)]
pub enum Ending {
    Exited(u8),
    Killed(Signal),
}

/// This process's signals, which are a child's from here on.
pub struct Signals {
    witness: Witness,
    caught: SelectAll<BoxStream<'static, Signal>>,
    ignored: Vec<Signal>,
}

/// A running program.
pub struct Child {
    pid: Pid,
    signals: Signals,
    /// Signals that the witness has reported ahead of our own copy.
    shared: HashSet<Signal>,
}

impl Signals {
    /// If this process is killed, so is its child, and the folder `scratch` is removed.
    pub async fn catch(scratch: Option<&Path>) -> io::Result<Self> {
        let mut witness = Witness::start(&PASSED_ON, scratch)?;
        let heeded = witness.seen().await;
        // A child inherits that a signal is ignored, as under `nohup`, only while we ignore it too.
        let (heeded, ignored) = PASSED_ON.into_iter().partition(|signal| heeded.contains(signal));
        let mut signals = Self { witness, caught: SelectAll::new(), ignored };
        signals.listen(heeded)?;
        signals.listen(vec![SIGCHLD])?;
        Ok(signals)
    }

    /// Takes charge of a child that has just been started.
    pub async fn adopt(mut self, child: &std::process::Child) -> io::Result<Child> {
        let pid = Pid::from_raw(child.id().cast_signed());
        let ignored = std::mem::take(&mut self.ignored);
        self.listen(ignored)?;
        // What the witness has seen so far may have missed the child, so it counts for nothing.
        self.witness.guard(pid).await;
        Ok(Child { pid, signals: self, shared: HashSet::new() })
    }

    fn listen(&mut self, signals: Vec<Signal>) -> io::Result<()> {
        for kind in signals {
            let mut arrivals = signal(SignalKind::from_raw(kind as i32))?;
            self.caught.push(
                stream::poll_fn(move |cx| arrivals.poll_recv(cx)).map(move |()| kind).boxed(),
            );
        }
        Ok(())
    }
}

impl Child {
    /// Waits for the program's end, and passes on the signals that reach us and not it.
    pub async fn wait(mut self) -> io::Result<Ending> {
        loop {
            match waitpid(self.pid, Some(WaitPidFlag::WNOHANG | WaitPidFlag::WUNTRACED))? {
                WaitStatus::Exited(_, code) => return Ok(Ending::Exited(code as u8)),
                WaitStatus::Signaled(_, signal, _) => return Ok(Ending::Killed(signal)),
                // A full-screen program reads Ctrl-Z as a key and stops itself. The shell takes the
                // terminal back only once we have stopped too.
                WaitStatus::Stopped(..) if File::open("/dev/tty").is_ok() => {
                    raise(SIGSTOP)?;
                    kill(self.pid, SIGCONT).ok();
                }
                _ => {}
            }
            if let Some(signal) = self.signals.caught.next().await.filter(|s| *s != SIGCHLD) {
                self.pass_on(signal).await;
            }
        }
    }

    async fn pass_on(&mut self, signal: Signal) {
        self.shared.extend(self.signals.witness.seen().await);
        let has_had_it = self.shared.remove(&signal) && getpgid(Some(self.pid)) == Ok(getpgrp());
        if !has_had_it {
            kill(self.pid, signal).ok();
        }
    }
}

impl Ending {
    /// Whether somebody stopped the program, as opposed to its failing.
    pub fn was_asked_for(self) -> bool {
        // 130 and 143 are how a program that has cleaned up after such a signal says so.
        matches!(self, Self::Killed(SIGINT | SIGTERM | SIGHUP) | Self::Exited(130 | 143))
    }

    /// Ends this process by the same signal, or else gives the code to exit with. A shell ends a
    /// loop on Ctrl-C only if its command died of it.
    pub fn imitate(self) -> u8 {
        match self {
            Self::Exited(code) => code,
            Self::Killed(signal) => {
                // A new program has none of our handlers, and none of our memory to dump.
                let script = format!("ulimit -c 0; kill -{} $$", signal as i32);
                let _failed = Command::new("/bin/sh").args(["-c", &script]).exec();
                128 + signal as u8
            }
        }
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(code) => write!(f, "exited with code {code}"),
            Self::Killed(signal) => write!(f, "was ended by {signal}"),
        }
    }
}
