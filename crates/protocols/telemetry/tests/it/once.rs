//! Each call is counted once.

use jiff::Timestamp;
use pillion_bus::Request;
use pillion_journal::{Provenance, RunStatus};
use pillion_wire::RunId;
use serde_json::json;

use crate::rig::*;

#[tokio::test]
async fn any_order_and_any_retry_give_the_same_totals() {
    let agent = with(chat(30, 7), json!({"gen_ai.operation.name": "invoke_agent"}));
    let spans = [
        span(1, 0, [0, 9], json!({"http.request.method": "POST"})),
        span(2, 1, [1, 8], agent),
        span(3, 2, [2, 7], chat(30, 7)),
        span(4, 3, [3, 4], chat(30, 7)),
    ];
    let orders = (0..256).map(|n: usize| [n & 3, n >> 2 & 3, n >> 4 & 3, n >> 6]);
    for order in orders.filter(|order| (0..4).all(|place| order.contains(&place))) {
        let node = Node::start().await;
        for place in order {
            node.send(&spans[place..=place]).await;
        }
        let events = node.only_run().await.events.len();
        tokio::join!(node.send(&spans), node.send(&spans));
        let after = node.only_run().await;
        let run = after.run;
        assert_eq!((run.model_calls, run.total_tokens), (1, Some(37)), "{order:?}");
        assert_eq!((run.status, after.events.len()), (RunStatus::Completed, events), "{order:?}");
    }
}

#[tokio::test]
async fn parent_that_sums_its_children_adds_nothing() {
    let spans = [
        span(2, 1, [1, 2], chat(10, 3)),
        span(3, 1, [3, 4], chat(20, 4)),
        span(1, 0, [0, 5], chat(30, 7)),
    ];
    for (order, calls) in [([0, 1, 2], 2), ([0, 2, 1], 2), ([2, 0, 1], 1)] {
        let node = Node::start().await;
        for place in order {
            node.send(&spans[place..=place]).await;
        }
        let run = node.only_run().await.run;
        assert_eq!((run.model_calls, run.total_tokens), (calls, Some(37)), "{order:?}");
    }
}

#[tokio::test]
async fn trace_becomes_a_run_with_its_task_and_answer() {
    let node = Node::start().await;
    let talk = |said| {
        with(chat(1, 1), json!({"gen_ai.prompt": "Where is order 7?", "gen_ai.completion": said}))
    };
    let look = with(
        tool("look"),
        json!({"gen_ai.tool.call.arguments": {"id": 7}, "error.type": "Timeout"}),
    );
    let agent = json!({"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "clerk"});
    node.send(&[
        span(2, 1, [1, 2], talk("Wait.")),
        span(4, 3, [3, 4], look),
        span(3, 1, [3, 5], json!({})),
    ])
    .await;
    node.send(&[span(5, 1, [6, 7], talk("In Oslo.")), span(1, 0, [0, 8], agent)]).await;

    let detail = node.only_run().await;
    let run = &detail.run;
    assert_eq!((&*run.title, run.target.as_deref()), ("Where is order 7?", Some("clerk")));
    assert_eq!(
        (run.provenance, run.errors, run.duration_ms),
        (Provenance::Reported, 1, Some(8000.0))
    );
    assert_eq!(data(&detail, "agent.summary")["answer"], "In Oslo.");
    assert_eq!(data(&detail, "tool.started")["arguments"], json!({"id": 7}));
    assert!(detail.steps[1..].iter().all(|step| step.parent.as_ref() == Some(&detail.steps[0].id)));
}

#[tokio::test]
async fn many_spans_are_all_stored() {
    let node = Node::start().await;
    node.send(&Vec::from_iter((2..600).map(|id| span(id, 1, [id, id], chat(1, 1))))).await;
    assert_eq!(node.only_run().await.run.model_calls, 598);
}

#[tokio::test]
async fn recorded_call_draws_its_trace_into_its_run() {
    let node = Node::start().await;
    let (bus, _served) = node.bus(None).await;
    let start = Timestamp::now();
    bus.invoke("shop.echo", json!({"id": 7})).await.unwrap();
    let echo = |id| {
        since(
            start,
            span(
                id,
                1,
                [0, 0],
                with(tool("echo"), json!({"gen_ai.tool.call.arguments": {"id": 7}})),
            ),
        )
    };
    node.send(&[echo(2)]).await;
    assert_eq!(node.only_run().await.run.tool_calls, 1);
    // Only one of the two crossed the node.
    node.send(&[echo(3)]).await;
    assert_eq!(node.only_run().await.run.tool_calls, 2);
}

#[tokio::test]
async fn call_with_other_arguments_is_another_call() {
    let node = Node::start().await;
    let (bus, _served) = node.bus(None).await;
    let start = Timestamp::now();
    bus.invoke("shop.echo", json!({"id": 7})).await.unwrap();
    let echo = with(tool("echo"), json!({"gen_ai.tool.call.arguments": {"id": 8}}));
    node.send(&[since(start, span(2, 1, [0, 0], echo))]).await;
    assert_eq!(Vec::from_iter(node.runs().await.iter().map(|run| run.tool_calls)), [1, 1]);
}

#[tokio::test]
async fn agent_reports_beneath_the_call_that_started_it() {
    let node = Node::start().await;
    let (bus, _served) = node.bus(None).await;
    let (start, run) = (Timestamp::now(), RunId::new("r7").unwrap());
    bus.invoke("clerk", Request::new(json!({"text": "Hi"})).run(run.clone())).await.unwrap();
    let call = node.only_run().await.steps.remove(0).id;
    let parent = call[16..32].to_owned();
    let context = json!({"traceId": format!("{:032x}", run.trace_id()), "parentSpanId": parent});
    node.send(&[with(since(start, span(2, 1, [0, 0], chat(3, 4))), context)]).await;
    let steps = node.only_run().await.steps;
    assert_eq!(steps.iter().find(|step| step.name == "gpt").unwrap().parent, Some(call));
}
