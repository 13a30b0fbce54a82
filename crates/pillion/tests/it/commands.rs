use serde_json::json;

use crate::support::Folder;

#[test]
fn a_call_with_no_node_running_is_recorded() {
    let folder = Folder::shop();
    let reply = folder.json(&["invoke", "shop.lookup_order", r#"{"order_id": "ORD-1002"}"#]);
    assert!(reply["text"].as_str().unwrap().contains("Leather gloves"));

    let shown = folder.ok(&["runs", "show", "last"]);
    for part in ["tool shop.lookup_order  completed", "ORD-1002", "Leather gloves", " ms"] {
        assert!(shown.contains(part), "{part:?} is not in {shown}");
    }
}

#[test]
fn reading_makes_no_data_folder_and_needs_no_bridge() {
    let config = "bridges: [{name: a, type: mcp_tool, config: {command: '{{secret:NOT_SET}}'}}]";
    let folder = Folder::with_config(config);
    assert_eq!(folder.json(&["runs", "list"])["runs"], json!([]));
    assert!(folder.fails(1, &["runs", "show", "last"]).contains("no runs yet"));
    assert!(!folder.path(".pillion").exists());
}

#[test]
fn failures_name_their_cause() {
    let folder = Folder::shop();
    assert!(folder.fails(1, &["invoke", "nobody"]).contains("NO_HANDLER"));
    assert!(folder.fails(1, &["invoke", "nobody", "--stream"]).contains("NO_HANDLER"));
    assert!(folder.fails(1, &["invoke", "shop.echo", "{}"]).contains("INVALID_REQUEST"));
    assert!(folder.fails(2, &["invoke", "echo", "{oops"]).contains("not JSON"));
}

#[test]
fn runs_are_listed_newest_first_and_filtered() {
    let folder = Folder::shop();
    let _node = folder.serve();
    folder.ok(&["invoke", "echo", "1", "--run", "a/b c"]);
    folder.fails(1, &["invoke", "nobody"]);
    folder.ok(&["invoke", "echo", "-3"]);

    let targets = |args: &[&str]| {
        let page = folder.json(&[&["runs", "list"], args].concat());
        json!(page["runs"].as_array().unwrap().iter().map(|r| &r["target"]).collect::<Vec<_>>())
    };
    assert_eq!(targets(&[]), json!(["echo", "nobody", "echo"]));
    assert_eq!(targets(&["-n", "1"]), json!(["echo"]));
    assert_eq!(targets(&["--status", "failed"]), json!(["nobody"]));
    assert_eq!(folder.json(&["runs", "show", "a/b c"])["run"]["id"], "a/b c");
}

#[test]
fn recorded_text_cannot_steer_the_terminal() {
    let folder = Folder::shop();
    folder.ok(&["invoke", "echo", r#"{"text": "\u001b[2Jgone"}"#]);
    for args in [&["runs", "show", "last"][..], &["runs", "list"]] {
        let shown = folder.ok(args);
        assert!(shown.contains("gone") && !shown.contains('\u{1b}'), "{shown:?}");
    }
}

#[test]
fn record_false_records_nothing() {
    let folder = Folder::with_config("record: false\nbridges: [{name: echo, type: echo}]");
    assert_eq!(folder.json(&["invoke", "echo", "[1]"]), json!([1]));
    assert_eq!(folder.json(&["runs", "list"])["runs"], json!([]));
}

#[test]
fn tail_hears_another_shell_with_no_node_running() {
    let folder = Folder::empty();
    let tail = folder.command(&["tail", "order.*", "-n", "1", "--json"]);
    let tail = folder.background("tail", tail, "waiting for events");
    folder.ok(&["publish", "stock.low", "1"]);
    folder.ok(&["publish", "order.created", r#"{"id": 7}"#, "--session", "s"]);
    assert_eq!(tail.wait(), Some(0));

    let event: serde_json::Value = serde_json::from_str(&folder.read("tail.out")).unwrap();
    assert_eq!((&event["payload"], &event["session_id"]), (&json!({"id": 7}), &json!("s")));
}

#[test]
fn a_token_works_and_is_revoked_without_a_restart() {
    let folder = Folder::shop();
    let _node = folder.serve();
    let url = folder.url();
    let writer = folder.json(&["token", "create", "ci"]);
    let reader = folder.ok(&["token", "create", "viewer", "--role", "reader"]);
    let invoke = |token| ["invoke", "echo", "--url", &url, "--token", token];

    let token = writer["token"].as_str().unwrap();
    folder.ok(&invoke(token));
    assert!(folder.fails(1, &invoke(&reader)).contains("needs the role writer"));
    assert!(!folder.ok(&["token", "list"]).contains(token));

    folder.ok(&["token", "revoke", writer["id"].as_str().unwrap()]);
    assert!(folder.fails(1, &invoke(token)).contains("AUTH_FAILURE"));
}
