use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use pillion_bus::{Bus, Call, Registration, Target};
use pillion_edge::agent;
use pillion_wire::Error;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::{A, B, BOT, Rig, until};

/// Answers in upper case. `wait` waits for a permit, and `fail` fails.
struct Agent {
    asked: Arc<Mutex<Vec<String>>>,
    permits: Arc<Semaphore>,
    _served: Registration,
}

impl Agent {
    async fn serve(bus: &Bus) -> Self {
        let (asked, permits) = (Arc::<Mutex<Vec<_>>>::default(), Arc::new(Semaphore::new(0)));
        let shared = (asked.clone(), permits.clone());
        let handler = move |call: Call| {
            let (asked, permits) = shared.clone();
            async move {
                let text = agent::text(call.payload())?;
                asked.lock().push(text.clone());
                match &*text {
                    "wait" => permits.acquire().await.unwrap().forget(),
                    "fail" => return Err(Error::unavailable("an internal detail")),
                    _ => {}
                }
                Ok(json!({"text": text.to_uppercase()}))
            }
        };
        let _served = bus.serve(Target::agent("helper").unwrap(), handler).await.unwrap();
        Self { asked, permits, _served }
    }

    async fn until_asked(&self, count: usize) {
        until(|| (self.asked.lock().len() >= count).then_some(())).await;
    }
}

fn config() -> Value {
    json!({"agent": "helper"})
}

async fn started() -> (Rig, Agent) {
    let rig = Rig::new().await;
    rig.start(config()).await;
    let agent = Agent::serve(&rig.bus).await;
    (rig, agent)
}

#[tokio::test]
async fn an_answer_is_a_notice_in_the_questions_thread() {
    let (rig, _agent) = started().await;
    let thread = json!({"rel_type": "m.thread", "event_id": "$root"});
    let content = json!({"msgtype": "m.text", "body": "hi", "m.relates_to": thread});
    let id = rig.server.add(B, json!({"content": content}));
    let expected = json!({
        "msgtype": "m.notice", "body": "HI", "m.mentions": {"user_ids": ["@ann:test"]},
        "m.relates_to": {"m.in_reply_to": {"event_id": id}, "rel_type": "m.thread", "event_id": "$root"},
        "pillion.answers": id,
    });
    assert_eq!(rig.server.sent(B, 1).await, [expected]);
}

#[tokio::test]
async fn a_restart_loses_nothing_and_fills_the_gap() {
    let (rig, _agent) = started().await;
    rig.server.say(A, "one");
    rig.server.sent(A, 1).await;
    rig.runner.stop().await;
    let mut expected = vec!["ONE".to_owned()];
    for number in 0..40 {
        rig.server.say(A, &format!("n{number}"));
        expected.push(format!("N{number}"));
    }
    rig.start(config()).await;
    assert_eq!(rig.server.bodies(A, 41).await, expected);
}

#[tokio::test]
async fn a_slow_room_keeps_its_order_and_holds_up_no_other() {
    let (rig, agent) = started().await;
    rig.server.say(A, "wait");
    rig.server.say(A, "next");
    agent.until_asked(1).await;
    // A sync that fails meanwhile must not cancel the call.
    rig.server.state.lock().sync_faults.push_back((502, json!({})));
    rig.server.say(B, "other");
    assert_eq!(rig.server.bodies(B, 1).await, ["OTHER"]);
    agent.permits.add_permits(1);
    assert_eq!(rig.server.bodies(A, 2).await, ["WAIT", "NEXT"]);
    assert_eq!(*agent.asked.lock(), ["wait", "other", "next"]);
}

#[tokio::test]
async fn a_crash_while_the_agent_works_is_made_up_for() {
    let (rig, agent) = started().await;
    rig.server.say(A, "wait");
    rig.server.say(A, "next");
    agent.until_asked(1).await;
    rig.runner.stop().await;
    rig.start(config()).await;
    agent.until_asked(2).await;
    agent.permits.add_permits(1);
    assert_eq!(rig.server.bodies(A, 2).await, ["WAIT", "NEXT"]);
}

#[tokio::test]
async fn a_crash_after_the_send_repeats_nothing_even_if_the_server_forgot_the_id() {
    let (rig, agent) = started().await;
    rig.server.state.lock().swallow_replies = true;
    rig.server.say(A, "once");
    rig.server.sent(A, 1).await;
    rig.runner.stop().await;
    rig.server.state.lock().swallow_replies = false;
    rig.server.state.lock().transactions.clear();
    rig.server.say(A, "next");
    rig.start(config()).await;
    assert_eq!(rig.server.bodies(A, 2).await, ["ONCE", "NEXT"]);
    assert_eq!(*agent.asked.lock(), ["once", "next"]);
}

#[tokio::test]
async fn a_drain_sends_the_answer_under_way_and_keeps_the_rest() {
    let (mut rig, agent) = started().await;
    rig.server.say(A, "wait");
    rig.server.say(A, "next");
    agent.until_asked(1).await;
    rig.bus.gate().drain();
    agent.permits.add_permits(1);
    assert!(rig.bus.close(Duration::from_secs(60)).await);
    rig.runner.stop().await;
    assert_eq!(rig.server.bodies(A, 0).await, ["WAIT"]);

    rig.bus = Bus::memory();
    let _agent = Agent::serve(&rig.bus).await;
    rig.start(config()).await;
    assert_eq!(rig.server.bodies(A, 2).await, ["WAIT", "NEXT"]);
}

#[tokio::test]
async fn failures_do_not_stop_a_room_or_show_their_cause() {
    let (rig, _agent) = started().await;
    rig.server.state.lock().send_faults.push_back((403, json!({})));
    for text in ["refused", "fail", "next"] {
        rig.server.say(A, text);
    }
    let bodies = rig.server.bodies(A, 2).await;
    assert!(bodies[0].contains("AGENT_UNAVAILABLE") && !bodies[0].contains("detail"), "{bodies:?}");
    assert_eq!(bodies[1], "NEXT");
}

#[tokio::test]
async fn a_long_answer_comes_in_parts() {
    let (rig, _agent) = started().await;
    let text = "世界\u{1}\"\n".repeat(5000) + "END";
    rig.server.say(A, &text);
    assert_eq!(rig.server.bodies(A, 3).await.concat(), text);
}

#[tokio::test]
async fn a_gap_is_answered_only_from_where_we_joined() {
    let (rig, _agent) = started().await;
    rig.runner.stop().await;
    for _ in 0..5 {
        rig.server.say(A, "history");
    }
    let content = json!({"membership": "join"});
    rig.server.add(A, json!({"type": "m.room.member", "state_key": BOT, "content": content}));
    for text in ["a", "b", "c", "d"] {
        rig.server.say(A, text);
    }
    rig.start(config()).await;
    assert_eq!(rig.server.bodies(A, 4).await, ["A", "B", "C", "D"]);
}

#[tokio::test]
async fn one_of_two_nodes_answers_and_the_other_takes_over() {
    let (rig, first) = started().await;
    let (bus, runner) = (Bus::memory(), pillion_bus::bridge::Runner::default());
    let (second, mut extensions) = (Agent::serve(&bus).await, pillion_bus::Extensions::new());
    extensions.insert(rig.journal.clone());
    let built = crate::build(&rig.server.url, config(), json!({})).unwrap();
    runner.start(&bus, vec![built], extensions).await.unwrap();
    rig.server.say(A, "one");
    rig.server.say(A, "wait");
    first.until_asked(2).await;
    assert!(second.asked.lock().is_empty());

    rig.runner.stop().await;
    second.permits.add_permits(1);
    assert_eq!(rig.server.bodies(A, 2).await, ["ONE", "WAIT"]);
    assert_eq!(*second.asked.lock(), ["wait"]);
}
