use std::borrow::Cow;

use pillion_journal::{redact, secrets};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

const TAIL: &str = "Zq9Zq9Zq9Zq9Zq9Zq9Zq9Zq9Zq9Zq9Zq9";

/// Checks `value` as it stands, and held in one and two strings.
fn assert_removed(value: &serde_json::Value, secret: &str) {
    let mut text = value.to_string();
    for _ in 0..3 {
        let clean = redact::json(&text);
        assert!(!clean.contains(secret) && clean.contains("<redacted:"), "{clean}");
        serde_json::from_str::<serde_json::Value>(&clean).unwrap();
        assert_eq!(redact::json(&clean), clean);
        text = json!({"arguments": text}).to_string();
    }
}

#[test]
fn known_shapes_are_named() {
    let kinds = [
        ("ghp_", "github_token"),
        ("github_pat_", "github_pat"),
        ("xoxb-", "slack_token"),
        ("sk-", "openai_key"),
        ("sk-ant-", "anthropic_key"),
        ("AIza", "google_api_key"),
        ("BEARER ", "bearer_header"),
    ];
    for (prefix, kind) in kinds {
        let text = format!("use\n{prefix}{TAIL} now");
        assert_eq!(redact::text(&text), format!("use\n<redacted:{kind}> now"));
        assert_removed(&json!([text]), "Zq9");
    }
    assert_removed(&json!(format!("AKIA{}", "Z9".repeat(8))), "Z9");
    assert_removed(&json!(format!("pillion_{}", "f9".repeat(24))), "f9");
    assert!(!redact::json(&format!(r#""\u0073k\u002d{TAIL}""#)).contains("Zq9"));
}

#[test]
fn secrets_in_text_go() {
    let texts = [
        "-----BEGIN RSA PRIVATE KEY-----\nZq9\nZq9\n-----END RSA PRIVATE KEY-----",
        "-----BEGIN PRIVATE KEY-----\nZq9 cut short",
        "postgres://app:Zq9@db/shop",
        "export AWS_SECRET_ACCESS_KEY=Zq9/x && run",
        "db:\n  password: Zq9Zq9\n",
        "{'api_key': 'Zq9'}",
        r#"{"password": "a \"Zq9", "cut": "#,
        r#"{"password": "Zq9"#,
        "curl -H 'Authorization: Basic Zq9' -H 'Cookie: a=b; id=Zq9'",
        "GET /a?x=1&access_token=Zq9&y=2",
        "next_token=abc,password=Zq9",
        "mysql -u app --password Zq9 shop",
        "deploy --api-key 'a Zq9' --dry-run",
        "['login', '--access-token', 'Zq9']",
        "env:\n  - name: DB_PASSWORD\n    value: Zq9\n",
        "[{'Name': 'API_KEY', 'Value': 'Zq9'}]",
        "PASSWORD\t=\t\"Zq9\"",
    ];
    for text in texts {
        assert_removed(&json!({"output": text}), "Zq9");
    }
}

#[test]
fn secrets_under_telling_names_go() {
    let names = [
        "APIKey",
        "private_key",
        "AWS_SECRET_ACCESS_KEY",
        "credentials",
        "x-api-key",
        "Set-Cookie",
        "accessToken",
        "db.password",
        "Client Secret ",
    ];
    for name in names {
        for value in [json!("Zq9"), json!({"user": ["Zq9"]})] {
            assert_removed(&json!({"a": [{name: value}]}), "Zq9");
        }
    }
    assert_removed(&json!({"password": 4711}), "4711");
}

#[test]
fn secrets_beside_their_names_go() {
    assert_removed(&json!({"env": [{"name": "DB_PASSWORD", "value": "Zq9"}]}), "Zq9");
    assert_removed(&json!({"Value": "Zq9", "Type": "String", "Name": "/db/password"}), "Zq9");
    assert_removed(&json!({"ParameterKey": "ApiToken", "n": 1, "ParameterValue": "Zq9"}), "Zq9");
    assert_removed(&json!({"args": ["--password", "Zq9"]}), "Zq9");
    let plain = json!([
        {"name": "DB_PASSWORD"}, {"name": "HOST", "value": "db"}, {"flag": "--token", "use": "x"},
        ["--no-password", "shop"], "psql --password --host db", "--token $TOKEN",
    ]);
    assert_eq!(redact::json(&plain.to_string()), plain.to_string());
}

#[test]
fn ordinary_content_stays() {
    let value = json!({
        "next_page_token": "abc", "nextPageToken": "abc", "max_tokens": 5, "cost_per_token": 0.1,
        "id": "task-0123456789abcdefghijklmnop", "has_password": true, "secret": null,
        "properties": {"password": {"type": "string", "description": "The password."}},
        "code": "def f(password: str):\n  token = get_token()\n  if secret==x: pass",
        "url": "http://host:8080/a@b", "prose": "Enter the password: then press return",
    });
    for text in [&value.to_string(), AWKWARD] {
        assert!(matches!(redact::json(text), Cow::Borrowed(_)), "{}", redact::json(text));
    }
    let beside =
        redact::json(&format!(r#"[{AWKWARD},{{"token":"a","token":"\ud800"}}]"#)).into_owned();
    assert_eq!(
        beside,
        format!(r#"[{AWKWARD},{{"token":"<redacted:secret>","token":"<redacted:secret>"}}]"#)
    );
}

#[test]
fn registered_secret_goes_in_every_form() {
    let secret = "Xw7\"é/\\Xw7";
    secrets::register(secret);
    secrets::register("");
    assert_eq!(secrets::scrub(&format!("a {secret} b")), "a <redacted:secret> b");
    assert!(!secrets::scrub(&format!("{secret:?} {}", json!(secret))).contains("Xw7"));
    assert_removed(&json!({secret: [secret]}), "Xw7");
    assert!(!redact::json(r#""Xw7\"\u00E9\/\\Xw7""#).contains("Xw7"));
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_text_around_a_key_gives_json_without_it(
        before in r#"(password|token|[ "'\\:={}\[\]\né]|\\u00){0,12}"#,
        after in r#"(secret|[ "'\\:={}\[\]\né]){0,12}"#,
    ) {
        let text = format!("{before} ghp_{TAIL} {after}");
        let json = json!({&before: [&text], &text: json!({&after: &text}).to_string()}).to_string();
        let clean = redact::json(&json);
        prop_assert!(serde_json::from_str::<serde_json::Value>(&clean).is_ok(), "{clean}");
        prop_assert!(!clean.contains("Zq9"), "{clean}");
    }
}

#[test]
fn text_that_nests_or_repeats_without_end_is_redacted_in_one_pass() {
    let [open, close] = [r#"{"value":"#, "}"].map(|part| part.repeat(20_000));
    let deep = format!(r#"{open}{{"password":"{TAIL}"}}{close}"#);
    assert!(!redact::json(&json!(deep).to_string()).contains(TAIL));

    let word = "eyJ-AKIA0123456789ABCDEF-".repeat(10_000);
    assert_eq!(redact::text(&word), "eyJ-<redacted:aws_access_key>-".repeat(10_000));
    assert_eq!(redact::text(&format!("eyJ{TAIL}-a-b.eyJ{TAIL}.{TAIL}")), "<redacted:jwt>");
}
