use pillion_eval::evidence::{Body, MAX_EVENTS, MAX_TEXT, Role, TOO_DEEP, TRUNCATED};
use pillion_eval::target::Collector;

use super::*;

/// The bounded document of a run of `calls` calls, each with a result of `size` characters.
fn bounded(calls: usize, size: usize) -> Evidence {
    let now = jiff::Timestamp::now();
    let mut whole = Evidence::new("run-1", "case-1", now, now);
    let mut add = |body| whole.push(now, "bot", body, Default::default());
    for call_id in (0..calls).map(|number| number.to_string()) {
        let (name, result) = (String::from("find"), json!("é".repeat(size)));
        add(Body::ToolCall {
            call_id: call_id.clone(),
            name: name.clone(),
            arguments: Default::default(),
        });
        add(Body::ToolResult { call_id, name, result, is_error: false, status: None, error: None });
    }
    add(Body::Message { role: Role::Assistant, text: "Done.".into() });
    let json = serde_json::to_vec(&RunEvidence { whole, unseen: Vec::new() }.bounded()).unwrap();
    assert!(json.len() <= MAX_BYTES);
    Evidence::parse(&json).unwrap()
}

#[test]
fn strings_shrink_before_any_event_is_left_out() {
    let cut = |document: &Evidence| document.events[1].attributes.contains_key("truncated");
    assert!(!cut(&bounded(1, MAX_TEXT)) && cut(&bounded(1, MAX_TEXT + 1)));
    let document = bounded(100, MAX_TEXT);
    assert!(cut(&document) && document.events.len() == 201);
}

#[test]
fn calls_and_the_answer_are_left_out_last() {
    let document = bounded(3000, 1);
    let outline = outline(&document);
    assert_eq!(outline.iter().filter(|line| line.starts_with("tool.call")).count(), 3000);
    assert_eq!(outline[MAX_EVENTS - 2..], ["message assistant Done.", "lifecycle evidence.gap"]);
    assert_eq!(document.events[MAX_EVENTS - 1].attributes["omitted_events"], 1002);
}

#[tokio::test]
async fn every_cut_is_marked_and_the_whole_can_be_had() {
    let rig = Rig::new().await;
    let keys: Value = (0..150).map(|key| (key.to_string(), 0)).collect();
    let arguments = json!({"long": "x".repeat(40_000), "list": vec![0; 150], "keys": keys,
        "deep": [[[[[1]]]]], "shallow": [[[1]]]});
    let (journal, sent) = (rig.journal.clone(), arguments.as_object().cloned().unwrap());
    rig.bot(move |_, _| {
        let (mut collector, arguments) =
            (Collector::new(&journal, "shop", "run-1", "bot"), sent.clone());
        async move {
            let (call_id, name) = ("i".repeat(300), "n".repeat(300));
            collector.add(Body::ToolCall { call_id, name, arguments }).await.unwrap();
            collector.finish().await.unwrap();
            Ok(())
        }
    })
    .await;
    assert_eq!(rig.invoke("run-1").await.0, 200);
    let document = json!(rig.document("run-1").await);
    let data = &document["events"][1]["data"];
    let cut = &data["arguments"];
    assert_eq!(data["attributes"]["truncated"], true);
    assert!(
        cut["long"]
            .as_str()
            .is_some_and(|text| text.len() == MAX_TEXT && text.ends_with(TRUNCATED))
    );
    assert_eq!([&cut["list"][99], &cut["keys"]["[truncated]"]], ["[truncated:51 more]", "51 more"]);
    assert_eq!((&cut["deep"], &cut["shallow"]), (&json!([[[TOO_DEEP]]]), &json!([[[1]]])));
    let (_, whole) = rig.get("/v1/evidence/run-1?whole=true").await;
    assert_eq!(whole["events"][1]["data"]["arguments"], arguments);
}
