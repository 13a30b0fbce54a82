//! Stores that releases wrote. A file in `tests/stores` is never changed: a new format adds one.

use std::fs;

use serde_json::{Value, json};

use crate::support::Folder;

#[test]
fn a_store_of_each_format_opens_whole() {
    for store in
        [&include_bytes!("../stores/format-1.db")[..], include_bytes!("../stores/format-2.db")]
    {
        let folder = Folder::with_config("knowledge: {embedding_model: none}");
        fs::create_dir(folder.path(".pillion")).unwrap();
        fs::write(folder.path(".pillion/journal.db"), store).unwrap();
        holds_the_first_sample(&folder);
    }
}

#[test]
fn a_format_1_export_imports_whole() {
    let folder = Folder::with_config("knowledge: {embedding_model: none}");
    fs::write(folder.path("export.jsonl"), include_bytes!("../stores/export-1.jsonl")).unwrap();
    folder.ok(&["import", "export.jsonl"]);
    holds_the_first_sample(&folder);
}

#[test]
fn an_export_marks_the_runs_that_a_killed_node_left_unstored() {
    let folder = Folder::with_config("knowledge: {embedding_model: none}");
    fs::create_dir(folder.path(".pillion")).unwrap();
    fs::write(folder.path(".pillion/journal.db"), include_bytes!("../stores/format-2.db")).unwrap();
    let note = json!([["demo", "cut"], "2026-01-01T00:00:00Z"]).to_string();
    fs::write(folder.path(".pillion/unstored-2d06800538d394c2-killed"), note).unwrap();
    assert!(folder.ok(&["export", "-"]).contains("run.gap"));
}

fn holds_the_first_sample(folder: &Folder) {
    let each = |list: &Value, key: &str| {
        Value::from_iter(list.as_array().unwrap().iter().map(|item| item[key].clone()))
    };

    let runs = folder.json(&["runs", "list"]);
    assert_eq!(each(&runs["runs"], "title"), json!(["Greet me.", "Please refund order 1001."]));

    let chat = folder.json(&["runs", "show", "last"]);
    assert_eq!(chat["answer"], "Good morning.");
    assert_eq!(chat["run"]["total_tokens"], 12);

    let demo = folder.json(&["runs", "show", "last", "--project", "demo"]);
    assert_eq!(
        each(&demo["steps"], "status"),
        json!(["completed", "failed", "completed", "completed"])
    );
    assert_eq!(demo["steps"][1]["arguments"], json!({"order_id": "1001"}));

    assert!(folder.ok(&["hints", "small gloves"]).contains("Gloves run small"));
    assert!(folder.ok(&["knowledge", "list", "--project", "demo"]).contains("shop.lookup_order"));
    assert_eq!(each(&folder.json(&["token", "list"])["tokens"], "subject"), json!(["ci"]));
}
