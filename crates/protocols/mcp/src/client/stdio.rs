//! A server that is our child, spoken to over its stdin and stdout.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::maybe_done;
use parking_lot::Mutex;
use pillion_bus::Call;
use pillion_edge::process::{self, Process};
use pillion_edge::rpc::Message;
use pillion_wire::{Error, Payload};
use serde_json::Value;
use tokio::process::ChildStdout;
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{Notify, SetOnce, mpsc};
use tokio_util::task::AbortOnDropHandle;

use super::asks::reply_to;
use super::{Outbound, Outcome, Signals, cancellation, own_id, refused, report};
use crate::lines::{self, EDGE, Line};
use crate::{MAX_MESSAGE, protocol};

/// How many bytes of progress may wait for a slow caller. More is dropped, since waiting for one
/// caller would stall every call on the pipe.
const PROGRESS_BACKLOG: usize = 1 << 20;

/// How to start a server.
pub struct Program {
    pub command: String,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub cwd: Option<PathBuf>,
}

pub struct Stdio {
    shared: Arc<Shared>,
    _driver: AbortOnDropHandle<()>,
}

impl Stdio {
    pub(super) fn start(program: &Program, signals: Arc<Signals>) -> Result<Self, Error> {
        let mut command = process::command(&program.command);
        command.args(&program.args).envs(&program.env);
        let mut what = format!("`{}`", program.command);
        if let Some(cwd) = &program.cwd {
            command.current_dir(cwd);
            what += &format!(" in {}", cwd.display());
        }
        let (process, stdin, stdout) = Process::spawn(command).map_err(|error| {
            Error::unavailable(format!("cannot start {what}: {error}")).retryable(true)
        })?;
        let (outbox, writing) = lines::writer(stdin);
        let (calls, closing, stderr) = Default::default();
        let shared = Arc::new(Shared { what, outbox, signals, calls, closing, stderr });
        let driver = tokio::spawn(shared.clone().drive(process, stdout, writing));
        Ok(Self { shared, _driver: AbortOnDropHandle::new(driver) })
    }

    pub(super) async fn request(&self, request: Outbound, progress: Option<&Call>) -> Outcome {
        let shared = &*self.shared;
        let (events, mut inbox) = mpsc::unbounded_channel();
        shared.calls.lock().insert(request.id, Waiting { events, backlog: 0 });
        let mut guard = Guard { shared, id: request.id, cancel: None };
        // Checked after the insertion, so that the call is either seen by the driver or refused.
        if let Some(why) = shared.signals.lost.get() {
            return Err(why.clone());
        }
        let cancel = request.cancellable_id();
        self.send(request.body.into()).await;
        guard.cancel = cancel;
        loop {
            match inbox.recv().await {
                Some(Event::Done(outcome)) => return outcome,
                Some(Event::Progress(params)) => {
                    if let Some(call) = shared.calls.lock().get_mut(&request.id) {
                        call.backlog -= params.len();
                    }
                    report(progress, &params).await;
                }
                None => return Err(shared.signals.lost.wait().await.clone()),
            }
        }
    }

    /// A failure to write ends the driver, which tells every caller.
    pub(super) async fn send(&self, message: Vec<u8>) {
        let _ = self.shared.outbox.send(message).await;
    }

    pub(super) async fn close(&self) -> String {
        self.shared.closing.notify_one();
        self.shared.stderr.wait().await.clone()
    }
}

struct Shared {
    what: String,
    outbox: mpsc::Sender<Vec<u8>>,
    signals: Arc<Signals>,
    calls: Mutex<HashMap<u64, Waiting>>,
    closing: Notify,
    /// Set when the child has gone.
    stderr: SetOnce<String>,
}

struct Waiting {
    events: mpsc::UnboundedSender<Event>,
    backlog: usize,
}

enum Event {
    Progress(Payload),
    Done(Outcome),
}

impl Shared {
    async fn drive(
        self: Arc<Self>,
        mut process: Process,
        stdout: ChildStdout,
        writing: impl Future,
    ) {
        let mut reading = pin!(maybe_done(self.read(stdout)));
        // Leaving this drops `writing`, which closes the child's stdin.
        tokio::select! {
            () = &mut reading => {}
            _ = writing => {}
            _ = process.wait() => {}
            () = self.closing.notified() => {}
        }
        // Answers that the child wrote before it went are still in the pipe.
        let last_answers = tokio::time::timeout(Duration::from_secs(1), &mut reading);
        let (status, _) = tokio::join!(process.stop(), last_answers);
        let status = status.map_or_else(|error| error.to_string(), |status| status.to_string());
        let stderr = process.stderr_tail();
        let mut why = format!("{} has ended ({status})", self.what);
        if !stderr.is_empty() {
            why += &format!("; its last output: {stderr}");
        }
        let _ = self.signals.lost.set(Error::unavailable(why).retryable(true));
        self.calls.lock().clear();
        let _ = self.stderr.set(stderr);
    }

    async fn read(&self, stdout: ChildStdout) {
        let mut lines = lines::Reader::new(stdout);
        while let Ok(Some(line)) = lines.next().await {
            match line {
                Line::Whole(line) => {
                    let line = bytes::Bytes::from(line);
                    match Message::parse(line.clone()) {
                        Ok(message) => self.handle(message),
                        Err(fault) => self.unreadable(&line, &fault.message),
                    }
                }
                Line::TooLong(ends) => {
                    self.unreadable(&ends, &format!("it is over {MAX_MESSAGE} bytes"));
                }
            }
        }
    }

    fn handle(&self, message: Message) {
        match message {
            Message::Response { id, outcome } => match (own_id(id.as_str()), outcome) {
                (Some(id), outcome) => self.finish(id, outcome.map_err(refused)),
                (None, outcome) => tracing::warn!(?outcome, "{} answered no request", self.what),
            },
            Message::Request(request) => self.send_soon(reply_to(&request)),
            Message::Notification { method, params } if method == protocol::PROGRESS => {
                let token =
                    params.decode::<Value>().unwrap_or_default()["progressToken"].to_string();
                let mut calls = self.calls.lock();
                if let Some(call) = own_id(&token).and_then(|id| calls.get_mut(&id))
                    && call.backlog < PROGRESS_BACKLOG
                {
                    call.backlog += params.len();
                    let _ = call.events.send(Event::Progress(params));
                }
            }
            Message::Notification { method, params } => self.signals.notified(&method, &params),
        }
    }

    fn finish(&self, id: u64, outcome: Outcome) {
        let call = self.calls.lock().remove(&id);
        if let Some(call) = call {
            let _ = call.events.send(Event::Done(outcome));
        }
    }

    /// A broken answer fails its call at once. Any other line is the server's own chatter.
    fn unreadable(&self, line: &[u8], why: &str) {
        let head = String::from_utf8_lossy(&line[..line.len().min(EDGE)]);
        let tail = String::from_utf8_lossy(&line[line.len().saturating_sub(EDGE)..]);
        match answered_id(&head, &tail) {
            Some(id) => self.finish(id, Err(super::unreadable(why))),
            None => {
                let line = String::from_utf8_lossy(line);
                let line = crate::excerpt(&line);
                tracing::info!(line, "{} wrote something other than MCP to stdout", self.what);
            }
        }
    }

    /// Queues a message from where nothing may wait.
    fn send_soon(&self, message: Vec<u8>) {
        if let Err(TrySendError::Full(message)) = self.outbox.try_send(message)
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let outbox = self.outbox.clone();
            runtime.spawn(async move { outbox.send(message).await });
        }
    }
}

/// The id of an answer of which only the two ends can be read. It stands before or after the body.
fn answered_id(head: &str, tail: &str) -> Option<u64> {
    let body = head.find(r#""result""#).or_else(|| head.find(r#""error""#))?;
    let before = head[..body].strip_prefix('{')?;
    let (_, rest) = before.split_once(r#""id":"#).or_else(|| tail.rsplit_once(r#""id":"#))?;
    own_id(rest.split([',', '}']).next()?.trim())
}

/// Forgets a call when its future is dropped, and tells the server if it is still at work on it.
struct Guard<'a> {
    shared: &'a Shared,
    id: u64,
    cancel: Option<u64>,
}

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        let unanswered = self.shared.calls.lock().remove(&self.id).is_some();
        if let Some(id) = self.cancel.filter(|_| unanswered) {
            self.shared.send_soon(cancellation(id));
        }
    }
}
