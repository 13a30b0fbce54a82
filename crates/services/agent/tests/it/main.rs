//! Tests of the built-in agent.

mod rig;

use std::sync::Arc;
use std::time::Duration;

use pillion_agent::{Agent, Outcome};
use pillion_bus::bridge::{Bridge, Context, Registry, Runner, Spec};
use pillion_bus::{Call, Extensions, Target};
use pillion_wire::{Code, Error};
use rig::{Rig, calls, reply, says};
use serde_json::{Value, json};
use tokio::sync::Barrier;
use tokio::time::Instant;

fn outcome(error: &Error) -> &str {
    error.cause.as_ref().unwrap()["outcome"].as_str().unwrap()
}

#[tokio::test]
async fn a_task_streams_uses_a_tool_and_is_one_run() {
    let looking = reply("Looking.", &[("t__echo", r#"{"n":1}"#)], "tool_calls");
    let rig = Rig::new(vec![looking, says("Done.")]).await;
    let config = json!({"instruction": "Be brief.", "options": {"temperature": 0}});
    rig.agent("a", config).await;

    let mut frames = rig.bus.stream("a", json!({"text": "task"})).await.unwrap();
    for expected in [r#"{"delta":"Looking."}"#, r#"{"delta":"\n\nDone."}"#, r#"{"text":"Done."}"#] {
        assert_eq!(frames.next().await.unwrap().payload.as_str(), expected);
    }
    assert_eq!(rig.results(), [r#"{"n":1}"#]);
    assert_eq!(*rig.runs.lock(), [&*frames.info().run; 2]);
    let first = rig.asked.lock()[0].clone();
    assert_eq!(first["messages"][0]["content"], "Be brief.");
    assert_eq!(first["messages"][1]["content"], "task");
    assert_eq!(first["temperature"], 0);
}

#[tokio::test]
async fn calls_of_one_reply_run_together_and_keep_their_order() {
    let three = calls(&[("t__meet", r#"{"n":1}"#), ("t__meet", r#"{"n":2}"#), ("t__meet", "")]);
    let mut rig = Rig::new(vec![three, says("ok")]).await;
    let barrier = Arc::new(Barrier::new(3));
    let meet = move |call: Call| {
        let barrier = barrier.clone();
        async move {
            barrier.wait().await;
            Ok(call.payload().clone())
        }
    };
    rig.serve(Target::tool("t.meet").unwrap(), meet).await;
    rig.ask(json!({})).await.unwrap();
    assert_eq!(rig.results(), [r#"{"n":1}"#, r#"{"n":2}"#, "{}"]);
    let messages = rig.asked.lock()[1]["messages"].clone();
    let ids = [2, 3, 4].map(|at| messages[at]["tool_call_id"].clone());
    assert!(ids[0] != ids[1] && ids[1] != ids[2] && ids[0] != ids[2]);
    assert_eq!(messages[1]["tool_calls"][2]["id"], ids[2]);
}

#[tokio::test]
async fn mistakes_are_fed_back_and_nothing_outside_the_patterns_is_called() {
    let wrong = [
        ("t__fail", "{}"),
        ("t__echo", "{\"n\":"),
        ("t__echo", "[1]"),
        ("t.x.drop", "{}"),
        ("m", "{}"),
    ];
    let mut rig = Rig::new(vec![calls(&wrong), says("ok")]).await;
    let fail = |_| async { Err::<(), _>(Error::invalid("no such order")) };
    rig.serve(Target::tool("t.fail").unwrap(), fail).await;
    rig.serve(Target::tool("t.x.drop").unwrap(), |_| async { Ok(json!("dropped")) }).await;
    assert_eq!(rig.ask(json!({"tools": ["t.*", "*"]})).await.unwrap(), "ok");

    assert_eq!(rig.offered(0), ["t__echo", "t__fail"]);
    let causes = ["no such order", "not JSON", "one JSON object", "no tool", "no tool"];
    assert_eq!(rig.results().len(), causes.len());
    for (result, cause) in rig.results().iter().zip(causes) {
        assert!(result.starts_with("Error: ") && result.contains(cause), "{result}");
    }
    assert_eq!(rig.asked.lock()[1]["messages"][1]["tool_calls"][1]["function"]["arguments"], "{}");
}

#[tokio::test]
async fn a_servers_dotted_tool_is_matched_aliased_and_bounded() {
    let mut rig = Rig::new(vec![calls(&[("t__mail__search", "{}")]), says("ok")]).await;
    let mut target = Target::tool("t.mail.search").unwrap();
    target.details.insert("mcp".into(), json!({"tool": {"name": "mail.search"}}));
    let search = |_| async {
        let image = json!({"type": "image", "data": "AAAA"});
        Ok(json!({"content": [image, {"type": "text", "text": "é".repeat(500)}]}))
    };
    rig.serve(target, search).await;
    rig.ask(json!({"max_tool_output": 24})).await.unwrap();
    let expected = "[image, not shown]\néé\n[Cut off: these are the first 23 of 1019 bytes.]";
    assert_eq!(rig.results(), [expected]);
}

#[tokio::test]
async fn another_agent_is_a_tool_down_to_the_depth_limit() {
    let rig =
        Rig::new(vec![calls(&[("b", r#"{"text":"part"}"#)]), says("inner"), says("outer")]).await;
    rig.agent("b", json!({"tools": ["*", "t.*"], "max_depth": 1})).await;
    assert_eq!(rig.ask(json!({"tools": ["b"]})).await.unwrap(), "outer");
    assert_eq!(rig.results(), ["inner"]);
    assert_eq!([rig.offered(0), rig.offered(1)], [["b"], ["t__echo"]]);
}

#[tokio::test]
async fn each_budget_has_its_own_outcome() {
    let endless = reply("Still looking.", &[("t__echo", "{}")], "tool_calls");
    let mut unmetered = endless.clone();
    unmetered["usage"] = Value::Null;
    for (reply, config, expected, steps) in [
        (&endless, json!({}), "exhausted_steps", 50),
        (&endless, json!({"max_steps": 2}), "exhausted_steps", 2),
        (&endless, json!({"max_tokens": 300}), "exhausted_tokens", 3),
        (&unmetered, json!({"max_tokens": 5}), "exhausted_tokens", 1),
    ] {
        let rig = Rig::new(vec![reply.clone()]).await;
        let error = rig.ask(config).await.unwrap_err();
        assert_eq!((outcome(&error), rig.asked.lock().len()), (expected, steps));
        assert_eq!(error.cause.unwrap()["partial"], "Still looking.");
    }
    let mut rig = Rig::new(vec![calls(&[("t__hang", "{}")])]).await;
    rig.serve(Target::tool("t.hang").unwrap(), |_| std::future::pending::<Result<(), _>>()).await;
    let error = rig.ask(json!({"timeout": 0.05})).await.unwrap_err();
    assert_eq!((outcome(&error), &error.code), ("deadline", &Code::AgentTimeout));
}

#[tokio::test]
async fn what_is_no_answer_is_not_passed_off_as_one() {
    for (reply, config, expected) in [
        (reply("Half a sen", &[], "length"), json!({}), "truncated"),
        (reply("", &[("t__echo", "")], "max_tokens"), json!({}), "truncated"),
        (reply("", &[("t__echo", "{}")], "schema_enforcement_failed"), json!({}), "model_failed"),
        (reply("Searching.", &[], "pause_turn"), json!({"max_futile_steps": 1}), "exhausted_steps"),
        (reply("", &[], "content_filter"), json!({}), "refused"),
        (json!(401), json!({}), "model_failed"),
        (says("a guess"), json!({"tools": ["down.*"]}), "no_tools"),
    ] {
        let error = Rig::new(vec![reply]).await.ask(config).await.unwrap_err();
        assert_eq!((outcome(&error), &error.code), (expected, &Code::AgentUnavailable));
    }
}

#[tokio::test]
async fn the_library_loop_outlasts_a_busy_model_and_reports_usage() {
    let rig = Rig::new(vec![calls(&[("t__echo", "{}")]), json!(429), says("ok")]).await;
    let mut agent = Agent::new("m".parse().unwrap());
    agent.tools.push("t.echo".parse().unwrap());
    let report = agent.run(&rig.bus, "task", None).await;
    assert_eq!((report.outcome, &*report.text), (Outcome::Completed, "ok"));
    let usage = json!({"steps": 2, "tool_calls": 1, "input_tokens": 200, "output_tokens": 20});
    assert_eq!(json!(report.usage), usage);
}

#[tokio::test(start_paused = true)]
async fn the_provider_says_whether_and_when_to_ask_again() {
    for (error, waited) in [
        (json!([429, "retry-after", "20"]), Some(20_000)),
        (json!([429, "retry-after-ms", "1500"]), Some(1500)),
        (json!([429, "retry-after", "soon"]), Some(500)),
        (json!([429, "retry-after", "900"]), None),
        (json!([500, "x-should-retry", "false"]), None),
        (json!([400, "x-should-retry", "true"]), Some(500)),
        (json!(409), Some(500)),
        (json!({"type": "error", "error": {"type": "overloaded_error"}}), Some(500)),
        (json!({"type": "error", "error": {"type": "invalid_request_error"}}), None),
    ] {
        let (rig, began) = (Rig::new(vec![error.clone(), says("ok")]).await, Instant::now());
        let answer = rig.ask(json!({})).await;
        assert_eq!(answer.ok().map(|_| began.elapsed().as_millis()), waited, "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn one_models_long_wait_does_not_cost_a_fallback_its_retry() {
    let rig = Rig::new(vec![json!([429, "retry-after", "900"]), json!(503), says("ok")]).await;
    assert_eq!(rig.ask(json!({"fallbacks": ["m"]})).await.unwrap(), "ok");
}

#[tokio::test(start_paused = true)]
async fn a_task_that_has_run_a_tool_is_not_retryable() {
    let busy = json!([429, "retry-after", "900"]);
    for (replies, retryable) in
        [(vec![busy.clone()], true), (vec![calls(&[("t__echo", "{}")]), busy], false)]
    {
        let error = Rig::new(replies).await.ask(json!({})).await.unwrap_err();
        assert_eq!((outcome(&error), error.retryable), ("model_failed", retryable));
    }
}

#[tokio::test]
async fn a_task_waits_for_tools_whose_bridge_is_starting() {
    struct Late(Arc<Barrier>);
    impl Bridge for Late {
        async fn start(&mut self, context: &Context) -> Result<(), Error> {
            self.0.wait().await;
            context.serve(Target::tool("late.read")?, |_| async { Ok(json!(1)) }).await
        }
    }
    let (rig, runner) = (Rig::new(vec![says("Done.")]).await, Runner::default());
    let go = Arc::new(Barrier::new(2));
    let (mut registry, awaited) = (Registry::default(), go.clone());
    registry.register("late", move |_: &Spec| Ok(Late(awaited.clone())));
    let late = registry.build(Spec::new("late".parse().unwrap(), "late")).unwrap();
    runner.start_within(&rig.bus, vec![late], Extensions::new(), Duration::ZERO).await.unwrap();
    rig.agent("a", json!({"tools": ["t.*", "late.*"]})).await;

    let task = rig.bus.invoke("a", json!({"text": "task"}));
    tokio::join!(biased; task, go.wait()).0.unwrap();
    assert_eq!(rig.offered(0), ["late__read", "t__echo"]);
}
