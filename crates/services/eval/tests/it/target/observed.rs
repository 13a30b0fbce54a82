use pillion_bus::Request;
use pillion_eval::target::{Collector, Format};

use super::*;

async fn lookup(bus: &Bus) -> Result<(), Error> {
    bus.invoke("shop.lookup", json!({"order": 7})).await.map(drop)
}

async fn assert_l1(rig: &Rig, why: &str) {
    let (status, reply) = rig.invoke("run-1").await;
    assert_eq!((status, reply.get("evidence_ref")), (200, None));
    assert_eq!(reply["metadata"]["evidence_level"], "L1");
    assert!(reply["metadata"]["unseen"][0].as_str().unwrap().contains(why), "{reply}");
    assert_eq!(code(rig.get("/v1/evidence/run-1").await), "404 not_found");
}

#[tokio::test]
async fn conversation_shows_tools_that_ran_inside_the_agent() {
    let rig = Rig::new().await;
    rig.bot(async |bus, _| converse(&bus, "find", async { Ok(()) }).await).await;
    rig.invoke("run-1").await;
    let document = rig.document("run-1").await;
    let expected = [
        "message user Where is order 7?",
        "message assistant Let me look.",
        r#"tool.call c1 find {"order":7}"#,
        "tool.result c1 find shipped false",
        "message assistant Done.",
    ];
    assert_eq!(outline(&document), expected);
    assert_eq!(document.case_id, "case-1");
    assert_eq!(document.events[3].attributes["error_status"], "unavailable");
}

#[tokio::test]
async fn agent_that_shows_no_model_call_is_at_l1() {
    let rig = Rig::new().await;
    rig.bot(async |bus, _| lookup(&bus).await).await;
    assert_l1(&rig, "no model call of bot").await;
    let outline = outline(&rig.ended().await.whole);
    assert!(outline[1].contains("shop.lookup"));
    assert_eq!(outline.last().unwrap(), "lifecycle evidence.gap");
}

#[tokio::test]
async fn hidden_sub_agent_puts_the_run_at_l1() {
    let rig = Rig::new().await;
    rig.serve(Target::agent("helper").unwrap(), async |_| Ok(json!({"text": "ok"}))).await;
    rig.bot(async |bus, _| {
        converse(&bus, "helper", async { bus.invoke("helper", json!({})).await.map(drop) }).await
    })
    .await;
    assert_l1(&rig, "no model call of helper").await;
    assert_eq!(rig.invoke("run-2").await.1.get("usage"), None);
}

#[tokio::test]
async fn tokens_are_left_out_if_a_call_did_not_count_them() {
    let rig = Rig::new().await;
    let uncounted = async |call: Call| {
        let reply = json!({"choices": [{"message": {"content": "Hi."}, "finish_reason": "stop"}]});
        respond(&call, &Head::new(StatusCode::OK, "application/json"), reply.to_string().into())
            .await
    };
    rig.serve(Dialect::OpenAi.target("local").unwrap(), uncounted).await;
    rig.bot(async |bus, _| {
        converse(&bus, "find", async { Ok(()) }).await?;
        let body = json!({"model": "local", "messages": [{"role": "user", "content": "Hi."}]});
        bus.invoke("local", ModelCall::new(Api::Chat, body)).await.map(drop)
    })
    .await;
    assert_eq!(rig.invoke("run-1").await.1["usage"], json!({"model_calls": 3}));
}

#[tokio::test]
async fn call_that_was_reported_without_arguments_says_so() {
    let rig = Rig::new().await;
    let call = json!({"source": {"id": "test", "integration": "test"}, "type": "tool.started",
        "schema": pillion_journal::SCHEMA, "event_id": "call", "occurred_at": jiff::Timestamp::now(),
        "context": {"project": "shop", "run": "run-1"}, "data": {"tool": "send"}});
    let call = serde_json::from_str(&call.to_string()).unwrap();
    rig.journal.ingest(vec![call], &Scope::All).await.unwrap();
    let seen = pillion_eval::Observation {
        evidence: Ok(rig.ended().await.bounded()),
        ..pillion_eval::Observation::answered(Ok("Done.".into()), Duration::ZERO)
    };
    let check = json!({"tool_not_called": {"name": "send", "arguments": {"to": "eve"}}});
    let finding = serde_json::from_value::<pillion_eval::Check>(check).unwrap().apply(&seen);
    assert!(finding.detail.contains("the arguments that would tell"), "{finding:?}");
}

#[tokio::test]
async fn tool_that_runs_code_puts_the_run_at_l1() {
    let rig = Rig::new().await;
    rig.bot(async |bus, _| converse(&bus, "python", async { Ok(()) }).await).await;
    assert_l1(&rig, "code that python ran").await;
}

#[tokio::test]
async fn run_with_gaps_is_at_l1() {
    let rig = Rig::new().await;
    rig.bot(async |bus, _| converse(&bus, "find", async { Ok(()) }).await).await;
    rig.invoke("run-1").await;
    let mut run = rig.journal.run(None, "run-1", &Scope::All).await.unwrap().unwrap();
    run.run.gaps = true;
    assert_eq!(RunEvidence::of(&run).unseen, ["part of the run could not be recorded"]);
}

#[tokio::test]
async fn call_back_with_the_trace_joins_the_run() {
    let rig = Rig::new().await;
    rig.bot(async |bus, call| {
        let mut request = Request::new(json!({"order": 7}));
        request.envelope.traceparent = Some(call.info().span().to_string().into());
        let outside = bus.clone();
        let back = async {
            tokio::spawn(async move { outside.invoke("shop.lookup", request).await }).await
        };
        converse(&bus, "shop__lookup", async { back.await.unwrap().map(drop) }).await
    })
    .await;
    rig.invoke("run-1").await;
    let outline = outline(&rig.document("run-1").await);
    assert!(outline[2].ends_with(r#" shop.lookup {"order":7}"#), "{outline:?}");
    assert_eq!(outline.len(), 5);
}

#[tokio::test]
async fn failed_run_keeps_its_evidence() {
    let rig = Rig::new().await;
    rig.bot(async |bus, call| {
        converse(&bus, "shop__lookup", lookup(&bus)).await?;
        call.delta(json!({"delta": "It is"})).await?;
        Err(Error::unavailable("out of memory"))
    })
    .await;
    assert_eq!(rig.invoke("run-1").await.0, 502);
    let outline = outline(&rig.document("run-1").await);
    assert!(outline[3].ends_with(r#"shop.lookup {"state":"shipped"} false"#), "{outline:?}");
    assert_eq!(outline[5..], ["message.delta assistant It is", "run.error out of memory"]);
}

#[tokio::test]
async fn late_report_repeats_nothing_and_keeps_its_order() {
    for tool in ["lookup", "find"] {
        let rig = Rig::new().await;
        let journal = rig.journal.clone();
        rig.bot(move |bus, call| {
            let mut collector = Collector::new(&journal, "shop", &call.info().run, "graph");
            async move {
                let crosses = async { if tool == "lookup" { lookup(&bus).await } else { Ok(()) } };
                converse(&bus, tool, crosses).await?;
                let messages = json!([
                    {"type": "ai", "tool_calls": [{"id": "c0", "name": "log_in", "args": {}}]},
                    {"type": "tool", "tool_call_id": "c0", "content": "ok"},
                    {"type": "ai", "content": "Let me look.",
                        "tool_calls": [{"id": "c1", "name": tool, "args": {"order": 7}}]},
                    {"type": "tool", "tool_call_id": "c1", "content": "no", "status": "error"},
                    {"type": "ai", "content": "Done."},
                    {"type": "human", "content": "Where is order 7?"},
                ]);
                collector
                    .append(Format::LangGraph, json!({"n": {"messages": messages}}))
                    .await
                    .unwrap();
                collector.finish().await.unwrap();
                Ok(())
            }
        })
        .await;
        rig.invoke("run-1").await;
        let outline = outline(&rig.document("run-1").await);
        assert_eq!(outline.len(), 7, "{outline:?}");
        assert_eq!(outline[1], "tool.call c0 log_in {}");
        // The bus knows how a call ended. A conversation does not, so there the report counts.
        let ends =
            if tool == "lookup" { r#"{"state":"shipped"} false"# } else { "find no true error" };
        assert!(outline[5].contains(ends), "{outline:?}");
    }
}

#[tokio::test]
async fn collector_vouches_only_once_it_has_finished() {
    let rig = Rig::new().await;
    let journal = rig.journal.clone();
    rig.bot(move |_, call| {
        let mut collector = Collector::new(&journal, "shop", &call.info().run, "bot");
        async move {
            let body = pillion_eval::evidence::Body::Lifecycle { name: "up".into(), status: None };
            collector.add(body).await.unwrap();
            if call.info().run.ends_with('2') {
                collector.finish().await.unwrap();
            }
            Ok(())
        }
    })
    .await;
    assert_l1(&rig, "the report of bot has no end").await;
    rig.invoke("run-2").await;
    let expected = ["message user Where is order 7?", "lifecycle up", "message assistant Done."];
    assert_eq!(outline(&rig.document("run-2").await), expected);
}
