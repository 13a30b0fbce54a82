use std::time::{Duration, Instant};

use pillion_bus::bridge::Health;
use pillion_bus::{Events, Topic};
use pillion_wire::Envelope;
use serde_json::{Value, json};

use crate::{A, B, BOT, Rig, build, until};

async fn inbound(rig: &Rig) -> Events {
    rig.bus.events(Topic::new("matrix.message.received").unwrap()).await.unwrap()
}

async fn text(events: &mut Events) -> String {
    let payload: Value = events.next().await.unwrap().payload.decode().unwrap();
    payload["text"].as_str().unwrap().into()
}

fn outbound(payload: Value) -> Envelope {
    Envelope::new("matrix.message.send", payload)
}

#[tokio::test]
async fn a_message_becomes_the_contracts_event() {
    let rig = Rig::new().await;
    let mut events = inbound(&rig).await;
    rig.server.say(A, "before our time");
    rig.start_with(json!({}), json!({"session_strategy": "room_sender"})).await;
    let trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let content = json!({
        "msgtype": "m.text", "body": "hi", "format": "org.matrix.custom.html",
        "formatted_body": "<b>hi</b>", "traceparent": trace,
    });
    let id = rig.server.add(B, json!({"content": content}));

    let event = events.next().await.unwrap();
    let expected = json!({
        "text": "hi", "html": "<b>hi</b>", "room_id": B, "sender": "@ann:test", "event_id": id,
        "origin_server_ts": 7, "msgtype": "m.text",
    });
    assert_eq!(event.payload.decode::<Value>().unwrap(), expected);
    assert_eq!(event.metadata.iter().count(), 7);
    assert_eq!(event.metadata.text("matrix.html"), Some("<b>hi</b>"));
    assert_eq!(event.session_id.unwrap(), "!b:@ann:test");
    assert_eq!(event.conversation_id.unwrap(), B);
    assert_eq!(event.correlation_id.unwrap(), &*id);
    assert_eq!(event.span_id.unwrap(), "b7ad6b7169203331");
}

#[tokio::test]
async fn notices_edits_repeats_and_our_own_events_start_nothing() {
    let rig = Rig::new().await;
    let mut events = inbound(&rig).await;
    rig.start(json!({})).await;
    let first = rig.server.say(A, "first");
    let plain = json!({"msgtype": "m.text", "body": "no"});
    let deep = (0..200).fold(json!(1), |inner, _| json!([inner]));
    for fields in [
        json!({"content": {"msgtype": "m.notice", "body": "no"}}),
        json!({"content": {"msgtype": "m.text", "body": "* no", "m.relates_to": {"rel_type": "m.replace"}}}),
        json!({"content": {"msgtype": "m.text", "body": "no", "pillion.answers": "$x"}}),
        json!({"content": {"msgtype": "m.text", "body": 7}}),
        json!({"content": {"msgtype": "m.text", "body": ""}}),
        json!({"content": {"deep": deep}}),
        json!({"content": plain, "sender": BOT}),
        json!({"content": plain, "event_id": first}),
        json!({"content": plain, "unsigned": {"transaction_id": "openagentio-1-2"}}),
        json!({"content": plain, "type": "m.reaction"}),
    ] {
        rig.server.add(A, fields);
    }
    rig.server.say("!other", "no");
    rig.server.say(A, "last");
    assert_eq!([text(&mut events).await, text(&mut events).await], ["first", "last"]);
}

#[tokio::test]
async fn replay_publishes_the_latest_messages_only_on_the_first_start() {
    let rig = Rig::new().await;
    let mut events = inbound(&rig).await;
    rig.server.say(A, "old");
    let replay = json!({"initial_sync_behavior": "replay"});
    rig.start(replay.clone()).await;
    assert_eq!(text(&mut events).await, "old");
    while rig.journal.state("matrix mx @bot:test").await.unwrap().is_empty() {}
    rig.runner.stop().await;
    rig.server.say(A, "new");
    rig.start(replay).await;
    assert_eq!(text(&mut events).await, "new");
}

#[tokio::test]
async fn the_history_of_a_room_just_joined_is_left_alone() {
    let rig = Rig::new().await;
    let mut events = inbound(&rig).await;
    rig.start(json!({})).await;
    let join = |before: &str| {
        let unsigned = json!({"prev_content": {"membership": before}});
        let content = json!({"membership": "join"});
        json!({"type": "m.room.member", "state_key": BOT, "content": content, "unsigned": unsigned})
    };
    rig.server.say(A, "history");
    rig.server.add(A, join("invite"));
    rig.server.say(A, "welcome");
    assert_eq!(text(&mut events).await, "welcome");
    rig.server.say(A, "before a change of name");
    rig.server.add(A, join("join"));
    assert_eq!(text(&mut events).await, "before a change of name");
}

#[tokio::test]
async fn a_gap_that_cannot_be_read_holds_up_only_its_own_room() {
    let rig = Rig::new().await;
    let mut events = inbound(&rig).await;
    rig.start(json!({})).await;
    rig.runner.stop().await;
    rig.server.state.lock().broken = Some(A);
    for number in 0..5 {
        rig.server.say(A, &number.to_string());
    }
    rig.start(json!({})).await;
    for said in ["5", "6"] {
        rig.server.say(A, said);
        rig.server.say(B, "elsewhere");
        assert_eq!(text(&mut events).await, "elsewhere");
    }
    while rig.journal.state("matrix mx @bot:test").await.unwrap()["since"] != "9" {}
    rig.runner.stop().await;
    rig.start(json!({})).await;
    rig.server.state.lock().broken = None;
    rig.server.say(A, "7");
    for number in 0..8 {
        assert_eq!(text(&mut events).await, number.to_string());
    }
}

#[tokio::test]
async fn sends_find_their_room_and_stay_inside_room_ids() {
    let rig = Rig::new().await;
    rig.start_with(json!({}), json!({"session_strategy": "room_sender"})).await;
    let mut by_session = outbound(json!({"text": "two", "reply_to_event_id": "$q"}));
    by_session.session_id = Some("!a:test:@ann:test".into());
    let mut by_metadata = outbound(json!({"text": "three"}));
    by_metadata.metadata.insert("matrix.room_id", A);
    for event in [
        outbound(json!({"text": "no", "room_id": "!other"})),
        outbound(json!({"text": "", "room_id": A})),
        outbound(json!({"text": "one", "html": "<i>one</i>", "room_id": A})),
        by_session,
        by_metadata,
    ] {
        rig.bus.publish(event).await.unwrap();
    }
    let expected = [
        json!({"msgtype": "m.text", "body": "one", "format": "org.matrix.custom.html", "formatted_body": "<i>one</i>"}),
        json!({"msgtype": "m.notice", "body": "two", "m.relates_to": {"m.in_reply_to": {"event_id": "$q"}}}),
        json!({"msgtype": "m.text", "body": "three"}),
    ];
    assert_eq!(rig.server.sent(A, 3).await, expected);
    assert_eq!(rig.server.state.lock().attempts.len(), 3);
}

#[tokio::test]
async fn a_transaction_id_is_reused_only_for_a_retry() {
    let rig = Rig::new().await;
    rig.start(json!({})).await;
    let faults = [(429, json!({"retry_after_ms": 200})), (502, json!({}))];
    rig.server.state.lock().send_faults.extend(faults);
    let began = Instant::now();
    rig.bus.publish(outbound(json!({"text": "same", "room_id": B}))).await.unwrap();
    rig.server.sent(B, 1).await;
    assert!(began.elapsed() >= Duration::from_millis(200));
    rig.runner.stop().await;
    rig.start(json!({})).await;
    rig.bus.publish(outbound(json!({"text": "same", "room_id": B}))).await.unwrap();
    rig.server.sent(B, 2).await;

    let ids = rig.server.state.lock().attempts.clone();
    assert!(ids[0] == ids[1] && ids[1] == ids[2] && ids[2] != ids[3], "{ids:?}");
    assert_eq!(ids[0].split('-').map(str::len).collect::<Vec<_>>(), [11, 12, 32]);
}

#[tokio::test]
async fn a_send_too_large_for_one_event_goes_in_parts() {
    let rig = Rig::new().await;
    rig.start(json!({})).await;
    let text = "é".repeat(40_000);
    rig.bus.publish(outbound(json!({"text": text, "html": text, "room_id": A}))).await.unwrap();
    assert_eq!(rig.server.bodies(A, 3).await.concat(), text);
}

#[tokio::test]
async fn a_proxy_without_a_route_or_a_blocked_account_loses_nothing() {
    let rig = Rig::new().await;
    let mut events = inbound(&rig).await;
    rig.start(json!({})).await;
    let faults = [(404, json!("no route")), (403, json!({"errcode": "M_RESOURCE_LIMIT_EXCEEDED"}))];
    rig.server.state.lock().sync_faults.extend(faults.clone());
    rig.server.state.lock().send_faults.extend(faults);
    rig.bus.publish(outbound(json!({"text": "out", "room_id": A}))).await.unwrap();
    rig.server.say(B, "in");
    assert_eq!(rig.server.bodies(A, 1).await, ["out"]);
    assert_eq!(text(&mut events).await, "in");
}

#[tokio::test]
async fn a_refused_token_stops_the_bridge_and_is_not_shown() {
    let rig = Rig::new().await;
    let fault = (401, json!({"errcode": "M_UNKNOWN_TOKEN", "error": "token-of-the-bot"}));
    rig.server.state.lock().sync_faults.push_back(fault);
    rig.start(json!({})).await;
    until(|| (rig.runner.health() == Health::Unhealthy).then_some(())).await;
    let said = rig.runner.reports()[0].last_error.clone().unwrap();
    assert!(said.contains("M_UNKNOWN_TOKEN") && !said.contains("token-of-the-bot"), "{said}");
}

#[test]
fn wrong_settings_are_named() {
    for (config, key) in [
        (json!({"homeserver_url": "matrix.test"}), "config.homeserver_url"),
        (json!({"access_token": " "}), "config.access_token"),
        (json!({"user_id": "bot"}), "config.user_id"),
        (json!({"room_ids": []}), "config.room_ids"),
        (json!({"room_ids": [A, "#alias:test"]}), "config.room_ids[1]"),
        (json!({"sync_timeout": -1}), "config.sync_timeout"),
        (json!({"outbound_msgtype": "m.emote"}), "config.outbound_msgtype"),
    ] {
        assert_eq!(build("http://127.0.0.1", config, json!({})).err().unwrap().key, key);
    }
    let looping = json!({"outbound_message_event": "matrix.message.received"});
    assert!(build("http://127.0.0.1", json!({}), looping).is_err());
}
