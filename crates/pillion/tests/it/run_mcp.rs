//! `pillion mcp-wrap` and `pillion run --mcp`, with shell scripts for agents.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Folder, PILLION};

const INITIALIZE: &str = r#"{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"t","version":"1"}}}"#;

fn call(id: u32, tool: &str, arguments: Value) -> Value {
    let params = json!({"name": tool, "arguments": arguments});
    json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params})
}

/// A script that has the shop echo `text`, through a wrap that inherits no variable or folder.
fn agent(text: &str) -> String {
    let call = call(1, "echo", json!({"text": text}));
    let wrap = format!("env -i {PILLION:?} mcp-wrap --name shop -- {PILLION:?} sample-mcp");
    format!("mkdir -p elsewhere; cd elsewhere; printf '%s\\n' '{INITIALIZE}' '{call}' | {wrap}")
}

/// The data of each event of this type, run by run.
fn recorded(folder: &Folder, kind: &str) -> Vec<Vec<Value>> {
    let events_of = |run: &Value| {
        let detail = folder.json(&["runs", "show", run["id"].as_str().unwrap()]);
        let events = detail["events"].as_array().unwrap().iter();
        events.filter(|event| event["type"] == kind).map(|event| event["data"].clone()).collect()
    };
    folder.json(&["runs", "list"])["runs"].as_array().unwrap().iter().map(events_of).collect()
}

#[test]
fn wraps_find_their_own_runs_without_variables() {
    let folder = &Folder::empty();
    std::thread::scope(|scope| {
        for text in ["ann", "bob", "cyd"] {
            scope.spawn(move || {
                assert!(folder.ok(&["run", "sh", "-c", &agent(text)]).contains(text))
            });
        }
    });
    let runs = recorded(folder, "tool.started");
    assert_eq!(runs.iter().map(Vec::len).collect::<Vec<_>>(), [1; 3]);
    for (calls, roots) in runs.iter().zip(recorded(folder, "agent.started")) {
        assert_eq!(calls[0]["tool"], "shop.echo");
        let text = calls[0]["arguments"]["text"].as_str().unwrap();
        assert!(roots[0].to_string().contains(text));
    }
    assert!(!folder.path("elsewhere/.pillion").exists());
}

#[test]
fn wrap_joins_the_nearest_of_nested_runs() {
    let folder = Folder::empty();
    folder.ok(&["run", PILLION, "run", "sh", "-c", &agent("hi")]);
    assert_eq!(
        recorded(&folder, "tool.completed").iter().map(Vec::len).collect::<Vec<_>>(),
        [1, 0]
    );
}

#[test]
fn wrap_of_a_command_bridge_joins_the_calls_run() {
    let config = json!({"command": "sh", "args": ["agent.sh"]});
    let bridge = json!({"name": "bot", "type": "command", "config": config});
    let folder = Folder::with_config(&json!({"bridges": [bridge]}).to_string());
    fs::write(folder.path("agent.sh"), agent("hi")).unwrap();
    folder.ok(&["invoke", "bot", r#"{"text":"go"}"#]);
    assert_eq!(recorded(&folder, "tool.completed").iter().map(Vec::len).collect::<Vec<_>>(), [1]);
}

#[test]
fn wrap_with_no_run_passes_every_byte_and_the_exit_code() {
    let folder = Folder::empty();
    let mut sent = format!("not json\r\n\n{}\n", call(7, "lost", json!({}))).into_bytes();
    sent.extend([&vec![b'x'; 1 << 20][..], b"\n\xff no line end"].concat());
    fs::write(folder.path("sent"), &sent).unwrap();
    // The second folder cannot be made, which must not keep the server from working.
    for data in [".pillion", "sent/data"] {
        let mut wrap = folder.command(&["mcp-wrap", "--data", data, "sh", "-c", "cat; exit 4"]);
        let output = wrap.stdin(fs::File::open(folder.path("sent")).unwrap()).output().unwrap();
        assert_eq!(output.status.code(), Some(4));
        assert!(output.stdout == sent);
    }
    let failed = recorded(&folder, "tool.failed").concat();
    assert_eq!(failed[0]["tool"], "mcp.lost");
    assert!(failed[0]["detail"].as_str().unwrap().contains("no answer"));
    folder.fails(127, &["mcp-wrap", "--", "no-such-server"]);
}

#[test]
fn copy_takes_the_files_place_and_is_removed() {
    let folder = Folder::empty();
    let shop = json!({"command": "shop", "args": ["-v"], "env": {"K": "v"}});
    let old = json!({"type": "sse", "url": "http://127.0.0.1:1/events"});
    let file = json!({"mcpServers": {"shop": shop, "old": old}, "other": 1});
    fs::write(folder.path("m.json"), format!("\u{feff}{file:#}").replace('\n', "\r\n")).unwrap();
    let script =
        r#"[ "$1 $MINE" = "--f=$0 $0" ] && [ $0 = $PILLION_MCP_CONFIG ] && ls -l $0 >ls && cat $0"#;
    let mut run =
        folder.command(&["run", "--mcp", "m.json", "sh", "-c", script, "./m.json", "--f=m.json"]);
    let output = run.env("MINE", folder.path("m.json")).output().unwrap();

    let copy: Value = serde_json::from_slice(&output.stdout).unwrap();
    let (shop, old) = (&copy["mcpServers"]["shop"], &copy["mcpServers"]["old"]);
    assert_eq!(shop["args"].as_array().unwrap()[2..], ["--name=shop", "--", "shop", "-v"]);
    assert_eq!(
        (&shop["env"]["K"], old, &copy["other"]),
        (&json!("v"), &file["mcpServers"]["old"], &json!(1))
    );
    let listing = folder.read("ls");
    assert!(listing.starts_with("-rw-------"));
    assert!(!Path::new(listing.split_whitespace().last().unwrap()).parent().unwrap().exists());
}

#[test]
fn bad_mcp_file_is_refused_before_the_program_starts() {
    let folder = Folder::empty();
    let wrong_args = r#"{"mcpServers": {"a": {"command": "x", "args": "y"}}}"#;
    for (text, cause) in [("{", "line 1"), ("[]", "mcpServers"), (wrong_args, "`args` of a")] {
        fs::write(folder.path("m.json"), text).unwrap();
        assert!(folder.fails(2, &["run", "--mcp", "m.json", "touch", "started"]).contains(cause));
    }
    assert!(!folder.path("started").exists());
}
