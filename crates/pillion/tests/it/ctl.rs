//! `pillion ctl` and `pillion certs`, against `serve` and `run`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::{Background, Folder, PILLION, eventually};

/// An agent that works until the file `go` is there.
const SLOW: &str = "bridges:
  - {name: echo, type: echo}
  - name: slow
    type: command
    config: {command: sh, args: [-c, 'until [ -e go ]; do sleep 0.02; done; echo done']}";

fn invoke(folder: &Folder, target: &str) -> Background {
    folder.background(target, folder.command(&["invoke", target, r#"{"text":"hi"}"#]), "")
}

/// The inventory's first run, once `field` counts one.
fn run_with(folder: &Folder, field: &str) -> Value {
    let mut run = Value::Null;
    eventually(|| {
        run = folder.json(&["ctl", "status"])["inventory"]["nodes"][0].clone();
        run[field] == 1
    });
    run
}

#[test]
fn pause_holds_a_call_until_resume() {
    let folder = Folder::with_config(SLOW);
    assert!(folder.fails(1, &["ctl", "pause"]).contains("nothing is running"));
    let _node = folder.serve();
    assert_eq!(folder.json(&["ctl", "pause"])["paused"], true);
    let call = invoke(&folder, "echo");
    assert_eq!(run_with(&folder, "held_calls")["target"], "echo");
    assert!(folder.ok(&["ctl", "status"]).starts_with("ready, paused"));
    assert_eq!(folder.ok(&["ctl", "resume"]), "resumed; 1 run affected\n");
    assert_eq!(call.wait(), Some(0));
}

#[test]
fn cancel_ends_a_run_and_tells_finished_from_unknown() {
    let folder = Folder::with_config(SLOW);
    let _node = folder.serve();
    let call = invoke(&folder, "slow");
    let run = run_with(&folder, "calls");
    let handle = run["handle"].as_str().unwrap();
    assert_eq!(
        folder.json(&["ctl", "cancel", handle, "--reason", "too dear"]),
        json!({"handle": handle, "cancelling": true, "cancelled": true, "subtree_size": 1})
    );
    assert_eq!(call.wait(), Some(1));
    assert!(folder.read("slow.err").contains("too dear"));
    let recorded = folder.json(&["runs", "show", handle]);
    let ends =
        recorded["events"].as_array().unwrap().iter().filter(|e| e["type"] == "run.cancelled");
    assert_eq!((&recorded["run"]["status"], ends.count()), (&json!("cancelled"), 1));

    folder.ok(&["invoke", "echo", "7"]);
    let done = folder.json(&["runs", "show", "last"]);
    for finished in [handle, done["run"]["id"].as_str().unwrap()] {
        assert_eq!(folder.json(&["ctl", "cancel", finished])["cancelled"], false);
    }
    assert!(folder.fails(1, &["ctl", "cancel", "last"]).contains("-32602"));
}

#[test]
fn drain_lets_accepted_work_finish_and_exits_zero() {
    let folder = Folder::with_config(SLOW);
    let node = folder.serve();
    assert_eq!(folder.json(&["ctl", "lame-duck"])["ready"], false);
    let call = invoke(&folder, "slow");
    run_with(&folder, "calls");
    assert_eq!(folder.json(&["ctl", "lame-duck", "--undo"])["ready"], true);
    let first = folder.json(&["ctl", "drain", "--deadline", "9999"]);
    assert_eq!([&first["in_flight"], &first["eta_ms"]], [1, 25_000]);
    assert_eq!(
        folder.json(&["ctl", "drain", "--deadline", "0"])["started_at"],
        first["started_at"]
    );
    assert!(folder.fails(1, &["ctl", "lame-duck", "--undo"]).contains("-32602"));
    assert!(folder.fails(1, &["invoke", "echo", "7"]).contains("draining"));
    fs::write(folder.path("go"), "").unwrap();
    assert_eq!((call.wait(), node.wait()), (Some(0), Some(0)));
}

#[test]
fn drain_cuts_work_at_its_deadline() {
    let folder = Folder::with_config(SLOW);
    let command = folder.command(&["serve", "--listen", "127.0.0.1:0", "--drain-timeout", "9999"]);
    let node = folder.background("serve", command, "listening on");
    let call = invoke(&folder, "slow");
    run_with(&folder, "calls");
    folder.ok(&["ctl", "drain", "--deadline", "0.1"]);
    assert_eq!((call.wait(), node.wait()), (Some(1), Some(0)));
}

#[test]
fn verbs_are_for_operators() {
    let folder = Folder::empty();
    let _node =
        folder.serve_with(&[("PILLION_TOKENS", "w-token:wren:writer:*;o-token:olga:operator:*")]);
    assert!(folder.fails(1, &["ctl", "drain", "--token", "w-token"]).contains("-32601"));
    assert!(folder.fails(1, &["ctl", "drain", "--token", "nobody"]).contains("--token"));
    assert!(folder.ok(&["ctl", "status", "--token", "o-token"]).starts_with("ready"));
}

#[test]
fn certs_make_mutual_tls_work() {
    let tls = "{cert: certs/server.crt, key: certs/server.key, client_ca: certs/ca.crt, operators: [operator]}";
    let folder = Folder::with_config(&format!("tls: {tls}"));
    assert!(folder.fails(2, &["serve"]).contains("certs/server.crt"));
    folder.ok(&["certs"]);
    let mode = |name| fs::metadata(folder.path(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!([mode("certs/ca.key"), mode("certs/operator.key")], [0o600; 2]);
    let (ca, server) = (folder.read("certs/ca.crt"), folder.read("certs/server.crt"));
    assert!(folder.fails(2, &["certs"]).contains("--renew"));
    assert!(folder.fails(2, &["certs", "--client", "../up"]).contains("cannot name a client"));
    folder.ok(&["certs", "--client", "guest"]);
    assert_eq!(folder.read("certs/server.crt"), server);

    let _node = folder.serve();
    folder.ok(&["certs", "--renew"]);
    assert!(folder.read("certs/ca.crt") == ca && folder.read("certs/server.crt") != server);
    let url = folder.url();
    let remote = ["ctl", "pause", "--url", &url, "--data", "elsewhere", "--ca", "certs/ca.crt"];
    let with = |flags: &[&'static str]| [&remote, flags].concat();
    folder.ok(&with(&["--certs", "certs", "--check-name"]));
    assert!(folder.fails(1, &remote).contains("--certs"));
    let guest = with(&["--cert", "certs/guest.crt", "--key", "certs/guest.key"]);
    assert!(folder.fails(1, &guest).contains("guest is not one"));
    folder.fails(2, &with(&["--cert", "certs/guest.crt", "--key", "certs/operator.key"]));
}

#[test]
fn another_holder_of_the_ca_passes_only_by_address_and_gets_no_token() {
    let tls = "tls: {cert: certs/server.crt, key: certs/server.key, client_ca: certs/ca.crt}";
    let folder = Folder::with_config(tls);
    let (hosts, clients) = (vec!["other.test".into()], vec!["operator".into()]);
    let plan = pillion_control::certs::Plan { hosts, clients, days: 1, renew: false };
    plan.write(&folder.path("certs")).unwrap();
    let _node = folder.serve();
    let (address, name) = (folder.url(), folder.url().replace("127.0.0.1", "localhost"));
    let status = ["ctl", "status", "--data", "elsewhere", "--certs", "certs", "--url"];
    folder.ok(&[&status[..], &[&address]].concat());
    for rest in [&[&*name][..], &[&address, "--token", "t"], &[&address, "--check-name"]] {
        assert!(folder.fails(1, &[&status, rest].concat()).contains("not valid for name"));
    }
}

#[test]
fn verbs_reach_the_tool_calls_of_a_recorded_program() {
    let folder = Folder::empty();
    let call =
        |id| json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": "dig"}});
    let script = format!(
        "echo ready >&2; after() {{ until [ -e $1 ]; do sleep 0.02; done; }}
        {{ after one; echo '{}'; after two; echo '{}'; }} |
        {PILLION:?} mcp-wrap --name mute -- sh -c 'cat >heard'",
        call(1),
        call(2)
    );
    let run = folder.background("run", folder.command(&["run", "sh", "-c", &script]), "ready");
    folder.ok(&["ctl", "pause"]);
    fs::write(folder.path("one"), "").unwrap();
    run_with(&folder, "held_calls");
    eventually(|| folder.path("heard").exists());
    assert_eq!(folder.read("heard"), "");
    folder.ok(&["ctl", "resume"]);
    eventually(|| folder.read("heard").contains("dig"));

    assert_eq!(folder.ok(&["ctl", "cancel"]), "cancelled 1 run\n");
    eventually(|| folder.read("heard").contains("notifications/cancelled"));
    fs::write(folder.path("two"), "").unwrap();
    assert_eq!(run.wait(), Some(0));
    assert_eq!(folder.read("run.out").matches("the run was cancelled").count(), 2);
    assert_eq!(folder.read("heard").matches("dig").count(), 1);
    assert_eq!(folder.json(&["runs", "show", "last"])["run"]["status"], "cancelled");
}

#[test]
fn drain_stops_recorded_programs_with_code_zero() {
    let folder = Folder::empty();
    let start = |name, mode: &[&str]| {
        let words = [&["run"], mode, &["sh", "-c", "echo ready >&2; exec sleep 600"]].concat();
        folder.background(name, folder.command(&words), "ready")
    };
    let (service, single) = (start("service", &["--service"]), start("single", &[]));
    assert!(folder.fails(2, &["ctl", "drain"]).contains("--pid"));
    folder.ok(&["ctl", "drain", "--all", "--deadline", "0.2"]);
    assert_eq!((service.wait(), single.wait()), (Some(0), Some(0)));
    assert_eq!(folder.json(&["runs", "show", "last"])["run"]["status"], "cancelled");
    folder.fails(1, &["ctl", "status"]);
}
