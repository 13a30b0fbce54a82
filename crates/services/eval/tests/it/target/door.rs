use std::future::pending;

use tokio::sync::Semaphore;

use super::*;

const PATH: &str = "/v1/agent/invocations";

async fn quiet(journal: Journal, settings: Value) -> Rig {
    let rig = Rig::with(journal, settings).await;
    rig.bot(async |_, _| Ok(())).await;
    rig
}

async fn active(rig: &Rig, runs: u64) {
    until(async || rig.get("/healthz").await.1["active_runs"] == runs).await;
}

#[tokio::test]
async fn answer_matches_the_test_vector() {
    let rig = Rig::with(Journal::in_memory().await.unwrap(), json!({"id": "target-shop"})).await;
    rig.bot(async |bus, _| converse(&bus, "find", async { Ok(()) }).await).await;
    assert_eq!(rig.get("/healthz").await.1["evidence"], "L1");
    let expected = json!({
        "schema_version": "target-invocation-v1", "run_id": "run-1", "case_id": "case-1",
        "task_id": "task-34a78a11a0b3c9f4d49e597a", "status": "completed", "final_response": "Done.",
        "evidence_ref": "/v1/evidence/run-1",
        "metadata": {"target_id": "target-shop", "connector_id": "business-http-json-v1",
            "evidence_level": "L2"},
        "usage": {"model_calls": 2, "input_tokens": 200, "output_tokens": 20, "total_tokens": 220},
    });
    assert_eq!(rig.invoke("run-1").await, (200, expected));
    let health = json!({"status": "ok", "target_id": "target-shop",
        "connector_id": "business-http-json-v1", "invocation_protocol": "target-invocation-v1",
        "invocation_path": PATH, "evidence": "L2", "active_runs": 0, "max_concurrent_runs": 64});
    assert_eq!(answer(rig.anonymous(Method::GET, "/healthz")).await, (200, health));
    assert_eq!(rig.document("run%2D1").await, rig.document("run-1").await);
}

#[tokio::test]
async fn tokens_and_routes_come_first() {
    let rig = Rig::new().await;
    for (method, path) in
        [(Method::POST, PATH), (Method::GET, "/v1/evidence/x"), (Method::GET, "/no")]
    {
        assert_eq!(code(answer(rig.anonymous(method, path)).await), "401 unauthorized");
    }
    let reader = rig.anonymous(Method::POST, PATH).bearer_auth(READER);
    assert_eq!(code(answer(reader).await), "403 unauthorized");
    for (method, path) in [
        (Method::GET, PATH),
        (Method::PUT, PATH),
        (Method::POST, "/healthz"),
        (Method::GET, "/no"),
        (Method::GET, "/v1/evidence/run-9"),
        (Method::GET, "/v1/evidence/last"),
        (Method::GET, "/v1/evidence/%ff"),
    ] {
        assert_eq!(code(answer(rig.request(method, path)).await), "404 not_found", "{path}");
    }
}

#[tokio::test]
async fn each_fault_is_found_before_the_next() {
    let rig = quiet(Journal::in_memory().await.unwrap(), json!({})).await;
    let send = async |kind: &str, body: String| {
        code(answer(rig.request(Method::POST, PATH).header("content-type", kind).body(body)).await)
    };
    let json = "Application/JSON; charset=utf-8";
    assert_eq!(send("text/plain", "{".into()).await, "415 unsupported_media_type");
    assert_eq!(send(json, "x".repeat((1 << 20) + 1)).await, "413 request_too_large");
    for text in ["", "{", r#"{"a": NaN}"#] {
        assert_eq!(send(json, text.into()).await, "400 invalid_json");
    }
    assert_eq!(send(json, "[]".into()).await, "400 invalid_request_schema");

    let nested = |depth| (0..depth).fold(json!(1), |inner, _| json!({"a": inner}));
    let mut body = json!({"x": 1, "run_id": "Run-1", "case_id": "case-", "metadata": []});
    assert_eq!(send(json, body.to_string()).await, "400 invalid_request_schema");
    body.as_object_mut().unwrap().remove("x");
    for (key, value, expected) in [
        ("schema_version", json!("v2"), "target_invocation_schema_invalid"),
        ("schema_version", json!("target-invocation-v1"), "invalid_run_id"),
        ("run_id", json!(format!("run-{}", "a".repeat(157))), "invalid_run_id"),
        ("run_id", json!("run-1"), "invalid_case_id"),
        ("case_id", json!("case-1"), "invalid_input"),
        ("input", json!({"text": " ", "x": 1}), "invalid_request_schema"),
        ("input", json!({"text": " \n"}), "invalid_input"),
        ("input", json!({"text": "é".repeat(262_145)}), "invalid_input"),
        ("input", json!({"text": "hi"}), "invalid_metadata"),
        ("metadata", nested(9), "invalid_metadata"),
        ("metadata", json!({"idempotencyKey": 1}), "runtime_override_forbidden"),
        ("metadata", json!({"deployment_profile_id": 1}), "runtime_override_forbidden"),
        ("metadata", json!({"a": [{" Base-URL ": 1}]}), "runtime_override_forbidden"),
        ("metadata", nested(8), "correlation_binding_mismatch"),
        ("metadata", json!(null), "correlation_binding_mismatch"),
        (
            "metadata",
            json!({"traceparent": 1, "keyboard": 1, "APIKey": 1}),
            "correlation_binding_mismatch",
        ),
    ] {
        body[key] = value;
        assert_eq!(send(json, body.to_string()).await, format!("400 {expected}"), "{key}");
    }
    let other = rig.invocation("run-2").json(&body);
    assert_eq!(code(answer(other).await), "400 correlation_binding_mismatch");
    assert_eq!(code(rig.invoke("run-1").await), "200 ok");
    assert_eq!(code(rig.invoke("run-1").await), "409 run_id_reused");
}

#[tokio::test]
async fn busy_spends_no_id_and_a_slot_is_free_before_the_reply() {
    let rig = Rig::with(Journal::in_memory().await.unwrap(), json!({"concurrency": 1})).await;
    static GO: Semaphore = Semaphore::const_new(0);
    rig.bot(async |_, _| GO.acquire().await.map(drop).map_err(|_| Error::invalid("closed"))).await;
    let first = tokio::spawn(answer(rig.invocation("run-1")));
    until(async || rig.journal.run(None, "run-1", &Scope::All).await.unwrap().is_some()).await;
    assert_eq!(code(rig.invoke("run-1").await), "409 run_id_reused");
    assert_eq!(code(rig.invoke("run-2").await), "503 target_busy");
    assert_eq!(code(rig.get("/v1/evidence/run-1").await), "404 not_found");
    GO.add_permits(1);
    assert_eq!(first.await.unwrap().0, 200);
    for number in 2..30 {
        assert_eq!(rig.invoke(&format!("run-{number}")).await.0, 200);
    }
    rig.bus.gate().pause();
    assert_eq!(code(rig.invoke("run-30").await), "503 target_busy");
}

#[tokio::test]
async fn hung_agent_meets_its_deadline() {
    let rig = Rig::with(Journal::in_memory().await.unwrap(), json!({"timeout": 0.05})).await;
    rig.bot(async |_, _| pending().await).await;
    assert_eq!(code(rig.invoke("run-1").await), "502 target_execution_failed");
    assert_eq!(rig.get("/healthz").await.1["active_runs"], 0);
    assert_eq!(code(rig.invoke("run-1").await), "409 run_id_reused");
}

#[tokio::test]
async fn caller_that_leaves_cancels_the_run() {
    let rig = Rig::new().await;
    rig.bot(async |bus, _| converse(&bus, "find", pending()).await).await;
    let caller = tokio::spawn(answer(rig.invocation("run-1")));
    let asked = async || {
        let run = rig.journal.run(None, "run-1", &Scope::All).await.unwrap();
        run.is_some_and(|run| !run.run.awaited_tools.is_empty())
    };
    until(asked).await;
    caller.abort();
    active(&rig, 0).await;
    let outline = outline(&rig.document("run-1").await);
    assert_eq!(
        outline[2..],
        [r#"tool.call c1 find {"order":7}"#, "run.error the call was cancelled"]
    );
}

#[tokio::test]
async fn blank_answer_fails_and_the_cause_is_withheld() {
    let rig = Rig::new().await;
    let agent = async |call: Call| match call.info().run.ends_with('1') {
        true => Ok(json!({"text": " "})),
        false => Err(Error::unavailable("the database is on fire")),
    };
    rig.serve(Target::agent("bot").unwrap(), agent).await;
    for run in ["run-1", "run-2"] {
        let reply = rig.invoke(run).await;
        assert!(!reply.1.to_string().contains("fire"));
        assert_eq!(code(reply), "502 target_execution_failed");
    }
}

#[tokio::test]
async fn an_id_is_spent_once_on_a_store() {
    let folder = tempfile::tempdir().unwrap();
    let node =
        async || quiet(Journal::open(folder.path().join("j.db")).await.unwrap(), json!({})).await;
    let (one, other) = (node().await, node().await);
    for number in 0..10 {
        let run = format!("run-{number}");
        let (a, b) = tokio::join!(one.invoke(&run), other.invoke(&run));
        assert_eq!((a.0.min(b.0), a.0.max(b.0)), (200, 409));
    }
    for rig in [one, other] {
        rig.journal.close().await.unwrap();
    }
    assert_eq!(code(node().await.invoke("run-3").await), "409 run_id_reused");
}

#[tokio::test]
async fn evidence_can_be_switched_off() {
    let rig = Rig::with(Journal::in_memory().await.unwrap(), json!({"evidence": "L1"})).await;
    rig.bot(async |bus, _| converse(&bus, "find", async { Ok(()) }).await).await;
    assert_eq!(rig.invoke("run-1").await.1["metadata"]["evidence_level"], "L1");
    assert_eq!(code(rig.get("/v1/evidence/run-1").await), "404 not_found");
}
