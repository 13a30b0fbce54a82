use serde_json::json;

use crate::support::build;

#[test]
fn a_wrong_setting_is_named() {
    let http = |key: &str, value| {
        let mut config = json!({"transport": "streamable_http", "http_url": "http://localhost/"});
        config[key] = value;
        config
    };
    for (config, key) in [
        (json!({}), "config.command"),
        (json!({"command": "x", "args": "one"}), "config.args"),
        (json!({"command": "x", "timeout": 0}), "config.timeout"),
        (json!({"command": "x", "comand": "x"}), "config.comand"),
        (json!({"transport": "sse"}), "config.transport"),
        (json!({"http_url": "http://localhost/"}), "config.http_url"),
        (json!({"transport": "streamable_http"}), "config.http_url"),
        (http("http_url", json!("localhost:80")), "config.http_url"),
        (http("headers", json!({"a b": "c"})), "config.headers.a b"),
        (http("token", json!("two\nlines")), "config.token"),
    ] {
        assert_eq!(build("s", config, json!({})).err().unwrap().key, key);
    }
}

#[test]
fn the_common_mappings_are_accepted() {
    let mappings =
        json!({"session_field": "s", "metadata_prefix": "", "tool": "t", "target_prefix": "p"});
    assert!(build("s", json!({"command": "x"}), mappings).is_ok());
}

#[test]
fn times_may_be_text_and_the_other_transports_keys_blank() {
    let stdio =
        json!({"command": "x", "timeout": "5", "http_url": "", "headers": {}, "token": null});
    let http = json!({
        "transport": "streamable_http", "http_url": "http://localhost/", "command": null, "args": [],
    });
    for config in [stdio, http] {
        assert_eq!(build("s", config, json!({})).err(), None);
    }
}
