//! `pillion knowledge` and `pillion hints`, on words alone.

use std::fs;

use serde_json::{Value, json};

use crate::support::Folder;

fn folder() -> Folder {
    Folder::with_config("knowledge: {embedding_model: none}")
}

#[test]
fn a_lesson_is_added_found_and_retired() {
    let folder = folder();
    let add = ["knowledge", "add", "Linting needs node 20", "--topic", "ci"];
    let id = folder.ok(&add).trim().to_owned();
    assert_eq!(folder.json(&add)["added"], false);
    assert!(folder.ok(&["hints", "lint", "fails"]).contains("1. Linting needs node 20"));
    let by_tool = folder.ok(&["invoke", "pillion.hints", r#"{"query": "lint fails"}"#]);
    assert!(by_tool.contains(&id), "{by_tool}");

    folder.ok(&["knowledge", "confirm", &id]);
    folder.ok(&["knowledge", "invalidate", &id, "--reason", "moved to biome"]);
    assert!(folder.ok(&["knowledge", "show", &id]).contains("moved to biome"));
    assert!(folder.fails(1, &["knowledge", "challenge", &id]).contains("invalidated"));
    assert_eq!(folder.json(&["hints", "lint"])["hints"], json!([]));
}

#[test]
fn an_export_is_imported_once_and_unchanged() {
    let (from, to) = (folder(), folder());
    let lessons = r#"[
        {"ID": 7, "Text": "Use node 20", "state": "Superseded", "replacement_id": "new"},
        {"id": "new", "proposition": "Use node 22", "state": "confirmed", "topics": ["ci"],
         "relationships": [{"type": "supersedes", "target_id": "7"}], "entities": null}
    ]"#;
    fs::write(from.path("in.json"), format!("\u{feff}{}\r\n\r\n", lessons)).unwrap();
    from.ok(&["knowledge", "import", "in.json"]);
    let exported = from.ok(&["knowledge", "export"]);
    let first: Value = serde_json::from_str(exported.lines().next().unwrap()).unwrap();
    assert_eq!((&first["state"], &first["replacement_id"]), (&json!("superseded"), &json!("new")));

    fs::write(to.path("in.jsonl"), &exported).unwrap();
    assert_eq!(to.json(&["knowledge", "import", "in.jsonl"]), json!({"added": 2, "known": 0}));
    assert_eq!(to.json(&["knowledge", "import", "in.jsonl"]), json!({"added": 0, "known": 2}));
    assert_eq!(to.ok(&["knowledge", "export"]), exported);
}

#[test]
fn a_wrong_file_adds_nothing() {
    let folder = folder();
    for (code, second, cause) in [
        (2, r#"{"id": "b"}"#, "line 2: a lesson needs a `proposition`"),
        (2, r#"{"text": "b", "state": "sure"}"#, "line 2: state"),
        (2, r#"{"text": "b""#, "line 2"),
        (1, r#"{"id": "a", "text": "other"}"#, "taken by another text"),
    ] {
        fs::write(folder.path("in"), format!("{{\"id\": \"a\", \"text\": \"one\"}}\n{second}"))
            .unwrap();
        let error = folder.fails(code, &["knowledge", "import", "in"]);
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(folder.json(&["knowledge", "list"])["total"], 0);
}

#[test]
fn an_import_keeps_what_a_lesson_has_earned_and_shares_only_if_asked() {
    let (from, to) = (folder(), folder());
    let lessons = r#"{"id": "lint", "text": "Use node 20", "helpful_outcomes": 3,
        "helpful_queries": ["checker crashes"], "signatures": ["abc"], "dismissed_relations": ["x"],
        "relationships": [{"type": "similar", "target_id": "old"}]}
        {"id": "old", "text": "Skip the tests"}"#;
    fs::write(from.path("in"), lessons).unwrap();
    from.ok(&["knowledge", "import", "in"]);
    from.ok(&["knowledge", "confirm", "lint"]);
    from.ok(&["knowledge", "challenge", "lint", "--reason", "fails on arm"]);
    from.ok(&["knowledge", "promote", "lint"]);
    from.ok(&["knowledge", "invalidate", "old", "--reason", "broke a release"]);
    let exported = from.ok(&["knowledge", "export"]);
    for kept in ["checker crashes", "abc", "fails on arm", "broke a release", "organization"] {
        assert!(exported.contains(kept), "{kept} is not in {exported}");
    }
    fs::write(to.path("in"), &exported).unwrap();

    let elsewhere = ["knowledge", "list", "--project", "lab"];
    to.ok(&["knowledge", "import", "in", "--project", "trial"]);
    assert_eq!(to.json(&elsewhere)["total"], 0);
    to.ok(&["knowledge", "import", "in", "--share"]);
    assert_eq!(to.json(&elsewhere)["total"], 1);
    assert_eq!(to.ok(&["knowledge", "export"]), exported);
    assert_eq!(to.json(&["hints", "checker crashes"])["hints"][0]["state"], "challenged");
    assert_eq!(to.json(&["hints", "skip the tests"])["count"], 0);
}
