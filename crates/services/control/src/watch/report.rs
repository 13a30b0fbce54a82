//! The report that a bounded agent leaves behind.

use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use pillion_wire::{Timestamp, TraceParent};
use serde_json::{Map, Value, json};

use crate::{Ending, Level, Mode, Monitor, millis, variable};

/// Where the answer can be read while the process lives.
pub(super) const ANSWER: &str = "agent://subagent/0/result";

/// The exit codes that a report may hold.
const CODES: [u8; 11] = [0, 1, 2, 3, 4, 5, 6, 7, 124, 137, 143];

impl Monitor {
    /// Takes note that the work is over, and unless the mode is reactive, writes the report.
    /// Returns the exit code.
    pub fn conclude(&self, ending: Ending) -> u8 {
        let settings = self.settings();
        let code = ending.exit_code(settings.flags.budget_exit_code);
        if settings.mode != Mode::Reactive {
            let report =
                self.report(ending, if CODES.contains(&code) { code } else { ending.code });
            if let Some(path) = &settings.flags.report_file {
                let shown = path.display();
                match write(path, &report) {
                    Ok(()) => self.events.say(Level::Info, "report.written", &shown.to_string()),
                    Err(why) => self.events.say(
                        Level::Warn,
                        "report.write.fail",
                        &format!("{shown}: {why}"),
                    ),
                }
            }
            self.state.lock().report = Some(report);
        }
        self.state.lock().exit_code = Some(code);
        self.activity.send_replace(());
        code
    }

    pub(super) fn usage(&self) -> Value {
        json!({
            "tokens_in": self.counters.get("tokens", "in"),
            "tokens_out": self.counters.get("tokens", "out"),
            "steps": self.counters.get("loop_steps", ""),
            "subagents": self.state.lock().peer_calls,
        })
    }

    fn report(&self, ending: Ending, code: u8) -> Value {
        let (started, since) = self.events.started;
        let refusals = ["trifecta", "rate", "budget", "depth", "mcp"]
            .map(|reason| (reason.to_owned(), self.counters.get("refusals", reason).into()));
        let mode = self.settings().mode;
        let mut report = json!({
            "report_schema": "1.0",
            "run_id": self.events.run_id,
            "mode": mode,
            "status": ending.status,
            "exit_code": code,
            "has_usable_partial": ending.partial,
            "usage": self.usage(),
            "duration_ms": millis(since.elapsed()),
            "started_at": format!("{started:.3}"),
            "ended_at": format!("{:.3}", Timestamp::now()),
            "distillate_ref": ANSWER,
            "refusals": Map::from_iter(refusals),
        });
        if let Some(pod) = variable("AGENT_POD_NAME") {
            report["instance"] = pod.into();
        }
        let own = (mode == Mode::Once).then(|| self.events.run_id.trace_id());
        if let Some(trace) = given_trace().map(|parent| parent.trace_id).or(own) {
            report["trace_id"] = format!("{trace:032x}").into();
        }
        report
    }
}

/// The trace that this process was started within.
pub(crate) fn given_trace() -> Option<TraceParent> {
    TraceParent::parse(&variable("AGENT_TRACEPARENT")?)
}

fn write(path: &Path, report: &Value) -> io::Result<()> {
    let text = format!("{report:#}\n");
    // Renaming would replace a device or a pipe, and fails on a mounted file such as Kubernetes's
    // termination log.
    let in_place = || std::fs::write(path, &text);
    if path.metadata().is_ok_and(|found| !found.is_file()) || path.is_symlink() {
        return in_place();
    }
    let atomically = || {
        let folder = std::path::absolute(path)?.with_file_name("");
        let readable = std::fs::Permissions::from_mode(0o666);
        let mut file = tempfile::Builder::new().permissions(readable).tempfile_in(folder)?;
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(path).map(drop).map_err(|failed| failed.error)
    };
    atomically().or_else(|error| if path.is_file() { in_place() } else { Err(error) })
}
