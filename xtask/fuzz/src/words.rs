//! Names, flags, URLs and other short texts.

use clap::Parser;
use pillion::{Age, Name, NatsSettings, Pattern, RunId, Tenant};
use pillion_bus::bridge::Seconds;
use pillion_control::{Flags, Settings};
use pillion_edge::auth::StaticTokens;
use pillion_journal::Postgres;
use pillion_wire::{TraceParent, alias};

/// Each kind of name is within the next, and trace context reads back as it was written.
pub fn names(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    let (name, pattern) = (Name::new(text), Pattern::new(text));
    assert!(Tenant::new(text).is_err() || name.is_ok());
    assert!(name.is_err() || pattern.is_ok());
    if let Ok(pattern) = pattern {
        assert!(pattern.matches(&pattern));
        assert_eq!(pattern.matches(&format!("{text}.x")), text.rsplit('.').next() == Some(">"));
    }
    let alias = alias(text);
    assert!((1..=64).contains(&alias.len()));
    assert!(alias.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte)));
    if let Ok(run) = RunId::new(text) {
        http::HeaderValue::from_bytes(run.as_bytes()).unwrap();
        assert_eq!(RunId::from_trace(run.trace_id()).trace_id(), run.trace_id());
    }
    if let Some(parent) = TraceParent::parse(text) {
        assert_eq!(TraceParent::parse(&parent.to_string()), Some(parent));
    }
}

/// Times, schedules, shards and tags. Flags that look up a host or open a file are left out.
pub fn flags(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    let _ = (text.parse::<Age>(), Seconds::try_from(serde_json::Value::from(text)));
    for flag in ["interval", "cron", "shard", "mcp", "mcp-tags", "intelligence"] {
        let words = ["pillion", "--mode=schedule", &format!("--{flag}={text}")];
        let _ = Flags::try_parse_from(words).map(Settings::load);
    }
}

/// Escaped text expands to itself, and an error in a token list quotes no token.
pub fn secrets(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    if let Err(error) = StaticTokens::parse(&format!("Zq9Zq9{text}")) {
        assert!(!error.to_string().contains("Zq9Zq9"));
    }
    if !text.contains("secret-file") {
        let _ = pillion_edge::secrets::expand(text, "config.url");
    }
    if !text.contains("{{") && !text.contains("$$") {
        let escaped = text.replace("${", "$${");
        assert_eq!(pillion_edge::secrets::expand(&escaped, "config.url").unwrap(), text);
    }
}

/// Neither a store's name nor an error shows the password. Options that open a file are left out.
pub fn urls(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    assert!(NatsSettings::from(text).servers.iter().all(|url| !url.is_empty()));
    if ["sslrootcert", "sslcert", "sslkey", "Zq9"].iter().any(|word| text.contains(word)) {
        return;
    }
    for url in [format!("postgres://me:Zq9Zq9{text}@db"), format!("postgres://me:Zq9Zq9@{text}")] {
        let shown = Postgres::parse(&url).map_or_else(|why| why.to_string(), |it| it.to_string());
        assert!(!shown.contains("Zq9Zq9"), "{shown}");
    }
}
