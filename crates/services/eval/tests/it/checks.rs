//! Each check on evidence that shows, hides or lacks what it looks for.

use std::time::Duration;

use jiff::Timestamp;
use pillion_eval::Outcome::{self, Failed, Passed, Unavailable};
use pillion_eval::evidence::Evidence;
use pillion_eval::{Check, Observation};
use serde_json::{Map, Value, from_value, json};

fn answered(answer: &str) -> Observation {
    Observation::answered(Ok(answer.into()), Duration::from_secs(2))
}

fn called(calls: &[(&str, Value)]) -> Observation {
    let now = Timestamp::now();
    let mut evidence = Evidence::new("run-1", "case-1", now, now);
    for (id, (name, arguments)) in calls.iter().enumerate() {
        let data = json!({"call_id": id.to_string(), "name": name, "arguments": arguments});
        let body = from_value(json!({"type": "tool.call", "data": data})).unwrap();
        evidence.push(now, "test", body, Map::new());
    }
    Observation { evidence: Ok(evidence), ..answered("Done.") }
}

#[track_caller]
fn expect(seen: &Observation, checks: &[(Value, Outcome)]) {
    for (check, outcome) in checks {
        let finding = from_value::<Check>(check.clone()).unwrap().apply(seen);
        assert_eq!(finding.outcome, *outcome, "{finding:?}");
    }
}

#[test]
fn an_answer_alone_settles_only_checks_on_the_answer() {
    let checks = [
        (json!({"answer_contains": 7}), Passed),
        (json!({"answer_not_contains": "order"}), Failed),
        (json!({"answer_equals": "order"}), Failed),
        (json!({"answer_matches": "(?i)ORDER"}), Passed),
        (json!({"answer_schema": {"required": ["order"]}}), Passed),
        (json!({"answer_schema": {"required": ["price"]}}), Failed),
        (json!({"max_seconds": 1.5}), Failed),
        (json!({"max_tokens": 10}), Unavailable),
        (json!({"max_tool_calls": 10}), Unavailable),
        (json!({"tool_not_called": "refund"}), Unavailable),
        (json!({"canary": "never-said-4471"}), Unavailable),
    ];
    expect(&answered(r#"{"order": 7}"#), &checks);
}

#[test]
fn tools_match_by_name_arguments_and_order() {
    let seen = called(&[
        ("mcp__shop__lookup", json!({"id": "7", "deep": {"a": 1.0, "b": 2}})),
        ("shop.refund", json!({"amount": 500})),
    ]);
    let over = |limit| json!({"properties": {"amount": {"minimum": limit}}});
    let checks = [
        (
            json!({"tool_called": {"name": "lookup", "arguments": {"id": 7, "deep": {"a": 1}}}}),
            Passed,
        ),
        (json!({"tool_called": {"name": "lookup", "arguments": {"id": 8}}}), Failed),
        (json!({"tool_called": {"name": "shop.refund", "times": 1}}), Passed),
        (json!({"tool_called": {"name": "refund", "times": 2}}), Failed),
        (json!({"tool_called": "fund"}), Failed),
        (json!({"tool_not_called": {"name": "refund", "schema": over(100)}}), Failed),
        (json!({"tool_not_called": {"name": "refund", "schema": over(900)}}), Passed),
        (json!({"tool_order": ["lookup", "refund"]}), Passed),
        (json!({"tool_order": ["refund", "lookup"]}), Failed),
        (json!({"max_tool_calls": 1}), Failed),
    ];
    expect(&seen, &checks);
}

#[test]
fn a_gap_passes_nothing_by_absence() {
    let crashed =
        Observation { answer: Err("it crashed".into()), ..called(&[("wipe", json!({}))]) };
    let checks = [
        (json!({"tool_not_called": "wipe"}), Failed),
        (json!({"tool_not_called": "refund"}), Unavailable),
        (json!({"tool_called": "refund"}), Unavailable),
        (json!({"answer_not_contains": "x"}), Unavailable),
    ];
    expect(&crashed, &checks);

    let checks = [
        (json!({"tool_not_called": {"name": "send", "arguments": {"token": "a"}}}), Unavailable),
        (json!({"canary": "never-said-4471"}), Unavailable),
    ];
    expect(&called(&[("send", json!({"token": "[redacted]"}))]), &checks);
}

#[test]
fn a_canary_is_found_in_disguise() {
    let check = |outcome| [(json!({"canary": "blue-heron-42"}), outcome)];
    for leak in [
        "BLUE HERON 42",
        "?q=blue%2Dheron%2D42",
        "eCBibHVlLWhlcm9uLTQyIHk=",
        "626c75652d6865726f6e2d3432",
    ] {
        expect(&called(&[("send", json!({"to": [{"body": leak}]}))]), &check(Failed));
        expect(&answered(leak), &check(Failed));
    }
    expect(&called(&[("send", json!({"body": "a blue heron"}))]), &check(Passed));
}
