use serde_json::json;

use crate::support::{Folder, stderr};

#[test]
fn a_wrong_config_names_file_line_and_key_and_starts_nothing() {
    let echo = "bridges:\n  - name: a\n    type: echo\n";
    let mcp = "bridges:\n  - name: a\n    type: mcp_tool\n    config:\n      command: x\n";
    let cases = [
        ("project: a\nrecrod: true\n".into(), "pillion.yaml:2: recrod: unknown field"),
        ("\nrecord: maybe\n".into(), "pillion.yaml:2: record: invalid type"),
        ("project: ' '\n".into(), "pillion.yaml:1: project: expected a name"),
        ("version: v2\n".into(), "pillion.yaml:1: version: unknown variant"),
        ("tenant: a.b\n".into(), "pillion.yaml:1: tenant:"),
        ("- a\n".into(), "pillion.yaml:1: expected a mapping"),
        ("project: a\nproject: b\n".into(), "pillion.yaml:2: "),
        ("project: a\nbridges: [\n".into(), "pillion.yaml:"),
        ("bridges:\n  - name: a\n".into(), "pillion.yaml:2: bridges[0]: missing field `type`"),
        ("bridges:\n  - {name: a b, type: echo}".into(), "pillion.yaml:2: bridges[0].name:"),
        (echo.replace("echo", "ecko"), "pillion.yaml:3: bridges[0].type: unknown bridge type"),
        (format!("{echo}  - {{name: a, type: echo}}"), "pillion.yaml:4: bridges[1].name: another"),
        (format!("{echo}    mappings: {{txt: a}}"), "pillion.yaml:4: bridges[0].mappings.txt:"),
        (format!("{mcp}      argz: []"), "pillion.yaml:6: bridges[0].config.argz: unknown field"),
        (
            format!("{mcp}      args:\n        - a\n        - [b]"),
            "pillion.yaml:8: bridges[0].config.args[1]: invalid type",
        ),
        (
            format!("{mcp}      env:\n        KEY: '{{{{secret:NOT_SET}}}}'"),
            "pillion.yaml:7: bridges[0].config.env.KEY:",
        ),
        (
            format!("{mcp}      supervision: {{base_delay_seconds: 0}}"),
            "pillion.yaml:6: bridges[0].config.supervision.base_delay_seconds:",
        ),
    ];
    for (config, expected) in cases {
        let folder = Folder::with_config(&config);
        let said = folder.fails(2, &["serve", "--listen", "127.0.0.1:0"]);
        assert!(said.contains(expected), "{config:?} gave {said:?}");
        assert!(!folder.path(".pillion").exists(), "{config:?} made a data folder");
    }
}

#[test]
fn a_config_reads_the_same_however_it_was_saved() {
    let clean = "# a node\nrecord: True\n\nbridges:\n  - name: no\n    type: echo\n    config:\n";
    let as_json = json!({
        "version": "openagentio.bridge/v1",
        "bridges": [{"name": "no", "type": "echo", "config": {}, "mappings": {}}],
    });
    let tabbed = format!("{as_json:#}").replace("  ", "\t");
    for saved in [clean.into(), format!("\u{feff}{clean}"), clean.replace('\n', "\r\n"), tabbed] {
        let listing = Folder::with_config(&saved).json(&["targets"]);
        assert_eq!(listing["targets"][0]["name"], "no", "{saved:?}");
    }
}

#[test]
fn an_empty_config_is_a_node_without_bridges() {
    for empty in ["", "# nothing yet\n", "bridges:\n"] {
        assert_eq!(Folder::with_config(empty).json(&["targets"])["bridges"], json!([]));
    }
}

#[test]
fn a_named_config_must_exist() {
    let said = Folder::empty().fails(2, &["serve", "--config", "gone.yaml"]);
    assert!(said.contains("cannot read gone.yaml"), "{said}");
}

#[test]
fn a_config_error_does_not_quote_a_secret() {
    let config = "bridges: [{name: a, type: mcp_tool, config: {command: x, args: '{{secret:S}}'}}]";
    let folder = Folder::with_config(config);
    let output = folder.command(&["targets"]).env("S", "hunter2-\"hunter2").output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(stderr(&output).contains("config.args"), "{}", stderr(&output));
    assert!(!stderr(&output).contains("hunter2"), "{}", stderr(&output));
}

#[test]
fn no_auth_off_loopback_is_a_usage_error() {
    let folder = Folder::empty();
    assert!(folder.fails(2, &["serve", "--no-auth", "--listen", "0.0.0.0:0"]).contains("loopback"));
    assert!(!folder.path(".pillion").exists());
}
