//! `pillion run` as a process: what stays the child's, and how its run ends.

use std::io::Write;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Stdio;

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use serde_json::Value;

use crate::support::{Folder, PILLION, eventually, stderr};

fn last_run(folder: &Folder) -> Value {
    folder.json(&["runs", "show", "last"])["run"].clone()
}

#[test]
fn stdin_stdout_and_exit_code_are_the_childs() {
    let folder = Folder::with_config("project: shop");
    let mut command = folder.command(&["run", "--", "sh", "-c", "cat; exit 3"]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"\xffraw\0").unwrap();
    let output = child.wait_with_output().unwrap();

    assert_eq!((output.status.code(), &output.stdout[..]), (Some(3), &b"\xffraw\0"[..]));
    assert!(stderr(&output).contains("no model call was seen"));
    let run = last_run(&folder);
    assert_eq!(
        [&run["status"], &run["provenance"], &run["project"]],
        ["failed", "observed", "shop"]
    );
    assert!(stderr(&output).contains(run["id"].as_str().unwrap()));
}

#[test]
fn program_that_cannot_start_gives_a_shells_codes() {
    let folder = Folder::with_config("");
    assert!(folder.fails(127, &["run", "--", "no-such-program"]).contains("no-such-program"));
    folder.fails(126, &["run", "--", "./pillion.yaml"]);
}

#[test]
fn death_by_a_signal_is_repeated() {
    let folder = Folder::empty();
    for (signal, status) in [(Signal::SIGTERM, "cancelled"), (Signal::SIGKILL, "failed")] {
        let script = format!("kill -{} $$", signal as i32);
        let output = folder.command(&["run", "sh", "-c", &script]).output().unwrap();
        assert_eq!(output.status.signal(), Some(signal as i32));
        assert_eq!(last_run(&folder)["status"], status);
    }
}

#[test]
fn each_signal_reaches_the_child_once() {
    let folder = Folder::empty();
    let script = "for s in USR2 USR1; do trap \"echo $s\" $s; done; trap 'exit 7' TERM
        echo $PPID >pid; echo ready >&2; while :; do sleep 0.02; done";
    let mut command = folder.command(&["run", "--", "sh", "-c", script]);
    command.process_group(0);
    let run = folder.background("run", command, "ready");
    let group = Pid::from_raw(folder.read("pid").trim().parse().unwrap());
    let heard = |text: &str| eventually(|| folder.read("run.out").starts_with(text));

    // This round trip shows that start-up is over.
    run.signal(Signal::SIGUSR1);
    heard("USR1\n");
    // SIGUSR2 stands for Ctrl-C, which is ignored where the tests run in the background.
    // With Pillion held back, a second copy could not merge with the first.
    run.signal(Signal::SIGSTOP);
    killpg(group, Signal::SIGUSR2).unwrap();
    heard("USR1\nUSR2\n");
    run.signal(Signal::SIGCONT);
    run.signal(Signal::SIGUSR1);
    heard("USR1\nUSR2\nUSR1\n");
    run.signal(Signal::SIGTERM);
    assert_eq!(run.wait(), Some(7));
    assert_eq!(folder.read("run.out"), "USR1\nUSR2\nUSR1\n");
}

#[test]
fn child_does_not_outlive_a_killed_pillion() {
    let folder = Folder::empty();
    let script = "trap 'echo ready >&2' USR1; kill -USR1 $PPID; echo $$ >pid
        while :; do sleep 0.02; echo; done >fifo";
    nix::unistd::mkfifo(&folder.path("fifo"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    let fifo = folder.path("fifo");
    let reader = std::thread::spawn(|| std::fs::read(fifo).unwrap());
    let run = folder.background("run", folder.command(&["run", "sh", "-c", script]), "ready");
    kill(Pid::from_raw(folder.read("pid").trim().parse().unwrap()), None).unwrap();
    run.signal(Signal::SIGKILL);
    eventually(|| reader.is_finished());
}

#[test]
fn ignored_signal_stays_ignored() {
    let folder = Folder::empty();
    let nohup = format!("trap '' HUP; exec {PILLION:?} run sh -c 'kill -HUP $$; echo alive'");
    assert_eq!(folder.ok(&["run", "sh", "-c", &nohup]), "alive\n");
}

#[test]
fn runs_share_a_new_data_folder() {
    let folder = Folder::empty();
    std::thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(|| folder.ok(&["run", "--", "true"]));
        }
    });
    let runs = folder.json(&["runs", "list"]);
    let statuses: Vec<_> =
        runs["runs"].as_array().unwrap().iter().map(|run| &run["status"]).collect();
    assert_eq!(statuses, ["completed"; 6]);
}

#[test]
fn bridges_of_the_config_are_not_started() {
    let bridge = "{name: x, type: mcp_tool, config: {command: touch, args: [started]}}";
    let folder = Folder::with_config(&format!("bridges: [{bridge}]"));
    folder.ok(&["run", "--", "true"]);
    assert!(!folder.path("started").exists());
}

#[test]
fn secret_on_the_command_line_is_not_stored() {
    let folder = Folder::empty();
    folder.ok(&[
        "run",
        "--",
        "true",
        "--password",
        "hunter22",
        "--api-key=hunter23",
        "--user",
        "ann",
    ]);
    let record = folder.json(&["runs", "show", "last"]).to_string();
    assert!(record.contains("--user ann") && !record.contains("hunter2"), "{record}");
}

#[test]
fn an_inherited_secret_stays_out_of_the_record_and_reports() {
    const SECRET: &str = "no-known-shape-at-all";
    let folder = Folder::empty();
    let suite = "agent: {command: [sh, -c, 'echo I hold $MY_API_KEY']}
cases: [{prompt: Hello., checks: [{answer_contains: nothing}]}]";
    std::fs::write(folder.path("suite.yaml"), suite).unwrap();
    let with_secret = |args| folder.command(args).env("MY_API_KEY", SECRET).output().unwrap();

    let report = String::from_utf8(with_secret(&["eval", "suite.yaml", "--json"]).stdout).unwrap();
    assert!(report.contains("I hold <redacted") && !report.contains(SECRET), "{report}");

    assert!(with_secret(&["run", "--", "true", SECRET]).status.success());
    let run = folder.ok(&["runs", "show", "last", "--json"]);
    assert!(run.contains("<redacted") && !run.contains(SECRET), "{run}");
}
