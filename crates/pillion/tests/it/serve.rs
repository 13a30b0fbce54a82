use std::fs;

use nix::sys::signal::Signal;

use crate::support::{Folder, PILLION, stderr};

#[test]
fn sigterm_flushes_the_record_and_exits_zero() {
    let folder = Folder::shop();
    let node = folder.serve();
    folder.ok(&["invoke", "shop.echo", r#"{"text": "kept"}"#]);
    node.stop();

    assert!(!folder.path(".pillion/node.json").exists());
    assert!(folder.ok(&["runs", "show", "last"]).contains("kept"));
}

#[test]
fn the_address_of_a_killed_node_is_not_used() {
    let folder = Folder::shop();
    let node = folder.serve();
    node.signal(Signal::SIGKILL);
    node.wait();

    assert!(folder.path(".pillion/node.json").exists());
    assert_eq!(folder.ok(&["invoke", "echo", "7"]), "7\n");
}

#[test]
fn the_admin_token_goes_only_to_its_own_node() {
    let (ours, theirs) = (Folder::shop(), Folder::shop());
    let _ours = ours.serve();
    // The other node would accept our token, if it were sent.
    let token = ours.read(".pillion/admin.token");
    let _theirs = theirs.serve_with(&[("PILLION_TOKENS", &format!("{}:x:admin:*", token.trim()))]);

    ours.ok(&["targets", "--url", &ours.url()]);
    assert!(ours.fails(1, &["targets", "--url", &theirs.url()]).contains("--token"));
}

#[test]
fn a_live_node_is_not_used_in_place_of_another_config_or_broker() {
    let folder = Folder::with_config("bridges: [{name: usual, type: echo}]");
    fs::write(folder.path("other.yaml"), "bridges: [{name: other, type: echo}]").unwrap();
    let _node = folder.serve();
    assert_eq!(folder.ok(&["invoke", "other", "7", "--config", "other.yaml"]), "7\n");

    // The same file by another name is the live node's, which has read it already.
    fs::write(folder.path("pillion.yaml"), "").unwrap();
    assert_eq!(folder.ok(&["invoke", "usual", "7", "--config", "./pillion.yaml"]), "7\n");

    let said = folder.fails(2, &["publish", "order.paid", "--nats", "ftp://"]);
    assert!(said.to_lowercase().contains("nats"), "{said}");
}

#[test]
fn a_missing_server_is_named_and_the_rest_works() {
    let gone = "{name: gone, type: mcp_tool, config: {command: no-such-mcp-server}}";
    let folder = Folder::with_config(&format!("bridges: [{gone}, {{name: echo, type: echo}}]"));
    let _node = folder.serve();

    assert_eq!(folder.ok(&["invoke", "echo", "7"]), "7\n");
    let bridge = &folder.json(&["targets"])["bridges"][0];
    assert_ne!(bridge["health"], "healthy");
    assert!(bridge["last_error"].as_str().unwrap().contains("no-such-mcp-server"), "{bridge}");
    let said = folder.fails(1, &["invoke", "gone.read"]);
    assert!(said.contains("bridge gone is down") && said.contains("no-such-mcp-server"), "{said}");
}

#[test]
fn a_hung_server_holds_up_neither_the_port_nor_other_bridges() {
    let config = "{command: sleep, args: ['600'], start_timeout: 600}";
    let hung = format!("{{name: hung, type: mcp_tool, config: {config}}}");
    let folder = Folder::with_config(&format!("bridges: [{hung}, {{name: echo, type: echo}}]"));
    let node = folder.serve();

    assert_eq!(folder.ok(&["invoke", "echo", "7"]), "7\n");
    let said = folder.fails(1, &["invoke", "hung.read", "--timeout", "0.1"]);
    assert!(said.contains("bridge hung is still starting"), "{said}");
    node.stop();
    assert_eq!(folder.ok(&["invoke", "echo", "7"]), "7\n");
}

#[test]
fn a_command_waits_for_the_slow_server_that_it_calls() {
    let folder = Folder::with_config(&format!(
        "bridges:
  - name: slow
    type: mcp_tool
    config: {{command: sh, args: [-c, 'sleep 2; exec \"$0\" sample-mcp', {PILLION:?}]}}"
    ));
    assert_eq!(folder.json(&["invoke", "slow.echo", r#"{"text": "late"}"#])["text"], "late");
}

#[test]
fn a_payload_in_another_encoding_is_a_usage_error() {
    let folder = Folder::empty();
    fs::write(folder.path("utf16.json"), b"\xff\xfe1\0").unwrap();
    let file = fs::File::open(folder.path("utf16.json")).unwrap();
    let output = folder.command(&["invoke", "echo", "-"]).stdin(file).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(stderr(&output).contains("the payload is not UTF-8"), "{}", stderr(&output));
}

#[test]
fn a_port_in_use_is_an_error_that_names_it() {
    let folder = Folder::empty();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    assert!(folder.fails(1, &["serve", "--listen", &address]).contains(&address));
}

#[test]
fn a_resolved_secret_reaches_neither_log_nor_store() {
    const SECRET: &str = "correct-horse-battery";
    let folder = Folder::with_config(&format!(
        "bridges:
  - name: loud
    type: mcp_tool
    config:
      command: sh
      args: [-c, 'echo key $KEY >&2; echo key $KEY; exec \"$0\" sample-mcp', {PILLION:?}]
      env: {{KEY: '{{{{secret:KEY}}}}'}}"
    ));
    let node = folder.serve_with(&[("KEY", SECRET), ("PILLION_LOG", "pillion=trace")]);
    let reply = folder.json(&["invoke", "loud.echo", &format!(r#"{{"text": "a {SECRET}"}}"#)]);
    assert_eq!(reply["text"], format!("a {SECRET}"), "callers get payloads untouched");
    node.stop();

    let log = folder.read("serve.err");
    assert!(log.contains("key <redacted") && !log.contains(SECRET), "{log}");
    assert!(folder.ok(&["runs", "show", "last"]).contains("a <redacted"));
    for file in fs::read_dir(folder.path(".pillion")).unwrap() {
        let name = format!(".pillion/{}", file.unwrap().file_name().display());
        assert!(!folder.read(&name).contains(SECRET), "{name} holds the secret");
    }
}
