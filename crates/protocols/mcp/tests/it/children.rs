//! Children that are missing, silent, dying or stubborn.

use std::path::Path;
use std::process::{Command, Stdio};

use pillion_bus::bridge::Health;
use pillion_wire::Code;
use serde_json::{Value, json};

use crate::support::*;

/// A server with the tool `t`, which goes on with `then` when it has listed it.
fn server(then: &str) -> Value {
    let hello = answer(&json!({"id": 1}), json!({"supportedVersions": ["2026-07-28"]}));
    let tools = answer(&json!({"id": 2}), json!({"tools": [tool("t")]}));
    let script = format!("read -r l; echo '{hello}'; read -r l; echo '{tools}'; {then}");
    json!({"command": "sh", "args": ["-c", script]})
}

/// Neither it nor its own child heeds the end of stdin or `SIGTERM`.
fn stubborn(pids: &Path) -> Value {
    let mut config = server(r#"trap '' TERM; sleep 300 & echo $$ $! > "$PIDS"; sleep 300"#);
    config["env"] = json!({"PIDS": pids});
    config
}

async fn read_pids(file: &Path) -> Vec<String> {
    let read = || std::fs::read_to_string(file).unwrap_or_default();
    until(|| read().ends_with('\n')).await;
    let pids: Vec<_> = read().split_whitespace().map(String::from).collect();
    assert!(pids.iter().all(|pid| is_running(pid)));
    pids
}

/// An orphan that nobody reaps stays a zombie, which only Linux lets us see.
fn is_running(pid: &str) -> bool {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    let probe = Command::new("sh").args(["-c", "kill -0 $0", pid]).stderr(Stdio::null()).status();
    probe.unwrap().success() && !stat.contains(") Z ")
}

#[tokio::test]
async fn a_missing_server_is_retried_while_the_other_works() {
    let node = Node::new();
    node.add("missing", json!({"command": "/no/such/server"})).await.unwrap();
    node.add("good", server("cat > /dev/null; :")).await.unwrap();
    until(|| node.runner.reports()[0].consecutive_failures > 1).await;
    assert!(node.last_error().contains("cannot start `/no/such/server`"), "{}", node.last_error());
    assert_eq!(node.runner.reports()[1].health, Health::Healthy);
    assert_eq!(node.targets(), ["good.t"]);
}

#[tokio::test]
async fn a_death_fails_calls_with_the_last_output_and_the_server_comes_back() {
    let node = Node::new();
    node.add("s", server("sleep 300 & read -r l; echo out of memory >&2; exit 3")).await.unwrap();
    let error = node.call("s.t", json!({})).await.unwrap().unwrap_err();
    assert!(error.code == Code::AgentUnavailable && error.retryable, "{error}");
    assert!(
        error.message.contains("status: 3") && error.message.contains("out of memory"),
        "{error}"
    );
    until(|| node.last_error().contains("out of memory") && node.targets() == ["s.t"]).await;
}

#[tokio::test]
async fn an_answer_written_just_before_the_exit_is_delivered() {
    let node = Node::new();
    let last = answer(&json!({"id": 3}), text("bye"));
    node.add("s", server(&format!("read -r l; echo '{last}'"))).await.unwrap();
    assert_eq!(node.call("s.t", json!({})).await.unwrap().unwrap()["text"], "bye");
}

#[tokio::test]
async fn a_server_that_dies_of_an_unknown_first_message_gets_only_the_handshake() {
    let hello = answer(&json!({"id": 1}), greeting());
    let tools = answer(&json!({"id": 2}), json!({"tools": [tool("t")]}));
    let strict = "read -r l; case $l in *initialize*) ;; *) exit 1;; esac";
    let script =
        format!("{strict}; echo '{hello}'; read -r l; read -r l; echo '{tools}'; read -r l");
    let node = Node::new();
    node.add("s", json!({"command": "sh", "args": ["-c", script]})).await.unwrap();
    assert_eq!((node.targets(), node.last_error()), (vec!["s.t".into()], String::new()));
}

#[tokio::test]
async fn a_silent_server_runs_out_of_time() {
    let node = Node::new();
    let args = ["-c", "echo please log in >&2; cat > /dev/null; :"];
    node.add("s", json!({"command": "sh", "args": args, "start_timeout": 0.05})).await.unwrap();
    until(|| {
        node.last_error().contains("did not start within 50ms; its last output: please log in")
    })
    .await;
}

#[tokio::test]
async fn a_child_sees_only_the_basic_environment_and_its_own() {
    assert!(std::env::var("CARGO_PKG_NAME").is_ok());
    let node = Node::new();
    let args = ["-c", r#"echo "[$CARGO_PKG_NAME|$OWN|${PATH:+path}]" >&2"#];
    node.add("s", json!({"command": "sh", "args": args, "env": {"OWN": "own"}})).await.unwrap();
    assert!(node.last_error().contains("[|own|path]"), "{}", node.last_error());
}

#[tokio::test]
async fn stopping_leaves_no_process() {
    let (node, file) = (Node::new(), tempfile::NamedTempFile::new().unwrap());
    node.add("s", stubborn(file.path())).await.unwrap();
    let pids = read_pids(file.path()).await;
    node.runner.stop().await;
    until(|| !pids.iter().any(|pid| is_running(pid))).await;
}

/// Runs a second copy of itself as the node that is killed.
#[tokio::test]
async fn being_killed_leaves_no_process() {
    const PIDS: &str = "PILLION_TEST_PIDS";
    if let Some(file) = std::env::var_os(PIDS) {
        let node = Node::new();
        node.add("s", stubborn(file.as_ref())).await.unwrap();
        return soon(std::future::pending()).await;
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut node = Command::new(std::env::current_exe().unwrap());
    node.arg("being_killed_leaves_no_process").env(PIDS, file.path()).stdout(Stdio::null());
    let mut node = node.spawn().unwrap();
    let pids = read_pids(file.path()).await;
    node.kill().unwrap();
    node.wait().unwrap();
    until(|| !pids.iter().any(|pid| is_running(pid))).await;
}
