//! Files that users write, and exports.

use std::io::Cursor;

use pillion::Config;
use pillion_edge::document::Source;
use pillion_eval::Suite;
use pillion_journal::{EventQuery, Journal, RunQuery, Scope};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::block_on;

/// A config is read, or its error names the file. References that open a file are left out.
pub fn config(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    if !document(text).to_string().contains("secret-file")
        && let Err(error) = Config::parse("pillion.yaml", text)
    {
        assert!(error.to_string().contains("pillion.yaml"), "{error}");
    }
}

/// A suite with its checks. One that names other files is left out.
pub fn suite(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    let value = document(text);
    let inline = value["cases"].as_array().is_some_and(|all| !all.iter().any(Value::is_string));
    let names_files = ["secret-file", "$ref"].iter().any(|word| value.to_string().contains(word));
    if inline && !names_files {
        let suite = Suite::parse("suite.yaml".as_ref(), text);
        suite.iter().flat_map(|suite| &suite.cases).for_each(|case| drop(case.protocol_id()));
    }
}

fn document(text: &str) -> Value {
    Source::parse("", text).map(|(_, value)| value).unwrap_or_default()
}

/// A file of cases gives the same prompts with a byte order mark and CRLF as without.
pub fn table(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    if text.contains(['\r', '\u{feff}']) || text.contains("$ref") {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    for name in ["cases.csv", "cases.jsonl"] {
        let prompts = |text: &str| {
            std::fs::write(folder.path().join(name), text).unwrap();
            let suite = Suite::parse(&folder.path().join("s.yaml"), &format!("cases: {name}"));
            Some(suite.ok()?.cases.into_iter().map(|case| case.prompt).collect::<Vec<_>>())
        };
        assert_eq!(prompts(text), prompts(&format!("\u{feff}{}", text.replace('\n', "\r\n"))));
    }
}

/// The rows of an export, with a checksum that fits. Whatever is imported can be read, or is an error.
pub fn export(input: &[u8]) {
    let lines = input.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii);
    let digest = Sha256::digest(lines.collect::<Vec<_>>().concat());
    let digest: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
    let end = format!("\n{{\"end\":{{\"sha256\":\"{digest}\"}}}}\n");
    block_on(async {
        let journal = Journal::in_memory().await.unwrap();
        if journal.import(Cursor::new([input, end.as_bytes()].concat())).await.is_ok() {
            let _ = journal.events(EventQuery::default(), &Scope::All).await;
            let runs = journal.runs(RunQuery::default(), &Scope::All).await;
            for run in runs.into_iter().flat_map(|page| page.runs) {
                if let Ok(Some(run)) = journal.run(None, &run.id, &Scope::All).await {
                    let _ = journal.exchanges(&run, &Scope::All).await;
                }
            }
            let _ = journal.export(std::io::sink()).await;
        }
        let _ = journal.close().await;
    });
}
