//! Tells a signal that was sent to us alone from one that our whole process group got.
//!
//! The child shares our group, so it has had the second kind already: Ctrl-C, a hang-up, or a
//! supervisor's `kill -- -PGID`. The system does not say which kind a signal is, so a small `/bin/sh`
//! in the same group reports those that reach it. It also outlives us if we are killed outright, and
//! then kills the child, for which that signal was meant.

use std::collections::HashSet;
use std::io;
use std::path::Path;
use std::process::Stdio;

use nix::sys::signal::Signal;
use nix::unistd::Pid;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout};

/// Its arguments are signal numbers. It sends each to itself once, which shows those that were
/// ignored when we started: a shell cannot trap them. Each line of input is answered with an empty
/// line, after the numbers of the signals so far.
const SCRIPT: &str = r#"
trap '' PIPE TSTP
for number; do trap "woken=1; echo $number" "$number"; kill "-$number" $$; done
while woken=; read -r line && { child=${line:-$child}; echo; true; } || [ "$woken" ]; do :; done
[ "$child" ] && kill -9 "$child"
[ "$SCRATCH" ] && rm -rf "$SCRATCH"
"#;

/// Dropping this ends the shell and leaves the child alone.
pub struct Witness {
    // It must be killed before it sees its input close.
    _shell: Child,
    questions: ChildStdin,
    answers: Lines<BufReader<ChildStdout>>,
}

impl Witness {
    /// Watches for `signals`. The first call of [`Self::seen`] gives those that are not ignored.
    pub fn start(signals: &[Signal], scratch: Option<&Path>) -> io::Result<Self> {
        let mut shell = pillion_edge::process::command("/bin/sh")
            .args(["-c", SCRIPT, "sh"])
            .args(signals.iter().map(|signal| (*signal as i32).to_string()))
            .envs(scratch.map(|folder| ("SCRATCH", folder)))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .map_err(|error| io::Error::other(format!("cannot run /bin/sh: {error}")))?;
        let (questions, answers) =
            shell.stdin.take().zip(shell.stdout.take()).expect("both are piped");
        Ok(Self { _shell: shell, questions, answers: BufReader::new(answers).lines() })
    }

    /// Names the process to kill if this one is killed.
    pub async fn guard(&mut self, child: Pid) {
        self.questions.write_all(format!("{child}\n").as_bytes()).await.ok();
        self.read().await;
    }

    /// The signals that the group has had since the last call.
    pub async fn seen(&mut self) -> HashSet<Signal> {
        self.questions.write_all(b"\n").await.ok();
        self.read().await
    }

    async fn read(&mut self) -> HashSet<Signal> {
        let mut seen = HashSet::new();
        while let Ok(Some(line)) = self.answers.next_line().await
            && let Ok(number) = line.parse::<i32>()
        {
            seen.extend(Signal::try_from(number));
        }
        seen
    }
}
