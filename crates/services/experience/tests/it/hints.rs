//! Which lessons come back, and why.

use pillion_experience::{Experience, HintRequest, Settings};
use pillion_journal::{Event, EventQuery, Journal, Scope};
use serde_json::{Value, json};

use crate::rig::{Rig, at, event, link, outcome, propose, turn};

async fn stocked() -> Rig {
    let rig = Rig::new().await;
    rig.report([
        propose("lint", "Linting needs node 20 on the runner"),
        propose("refund", "A refund fails unless order_id is in upper case"),
        propose("cache", "Clear the cache on the runner after an upgrade"),
    ])
    .await;
    rig
}

fn labelled(id: &str, proposition: &str, kind: &str, labels: Value) -> Event {
    event(
        "knowledge.proposed",
        json!({"knowledge_id": id, "proposition": proposition, kind: labels}),
    )
}

#[tokio::test]
async fn words_alone_find_a_lesson_and_say_so() {
    let rig = stocked().await;
    let reply = rig.ask(json!({"query": "Why do refunds of this order fail?", "run": "r1"})).await;
    assert_eq!((reply.count, &*reply.matcher, reply.pending), (1, "bm25.v1", 0));
    assert!(reply.notice.unwrap().contains("words alone"));
    let found = &reply.hints[0].lesson;
    assert_eq!(found.matched_by, ["term:fail", "term:order", "term:refunds"]);
    assert_eq!(found.caution.as_deref(), Some("unconfirmed hypothesis"));

    let of_run = EventQuery { run: Some("r1".into()), ..EventQuery::default() };
    let events = rig.0.journal().events(of_run, &Scope::All).await.unwrap().events;
    let recorded: Vec<_> = events.iter().map(|event| (&*event.r#type, &event.event_id)).collect();
    let offer = &reply.hints[0].hint_id;
    assert_eq!(recorded, [("hint.query", &reply.activation_id), ("hint.offered", offer)]);
}

#[tokio::test]
async fn one_chance_word_finds_nothing() {
    let query = "Plan a week of marathon training for a runner who lives near Lisbon hills";
    assert!(stocked().await.found(json!({"query": query})).await.is_empty());
}

#[tokio::test]
async fn text_without_spaces_and_russian_are_searched() {
    let rig = stocked().await;
    rig.report([propose("zh", "退款之前必须先查询订单状态"), propose("ru", "Сборка требует кэша")])
        .await;
    assert_eq!(rig.found(json!({"query": "如何查询订单"})).await, ["zh"]);
    assert_eq!(rig.found(json!({"query": "кэш сборки"})).await, ["ru"]);
}

#[tokio::test]
async fn a_helpful_query_becomes_a_key() {
    let rig = stocked().await;
    let later = json!({"query": "customer wants money"});
    assert!(rig.found(later.clone()).await.is_empty());
    let hints = rig.ask(json!({"query": "customer wants money back: refund order"})).await.hints;
    rig.report([outcome(&hints[0].hint_id, "helpful")]).await;
    let hints = rig.ask(later).await.hints;
    assert_eq!((&*hints[0].lesson.knowledge_id, &hints[0].lesson.caution), ("refund", &None));
}

#[tokio::test]
async fn entities_come_before_topics_and_words_and_a_topic_gives_two() {
    let rig = stocked().await;
    rig.report([labelled("named", "Never on Fridays", "entities", json!(["Stripe"]))]).await;
    let texts = ["Pin the versions", "Read the logs", "Ask first"];
    rig.report(texts.map(|text| labelled(text, text, "topics", json!(["ci"])))).await;
    let request = json!({"query": "old lint rules", "entities": ["stripe"], "topics": ["CI"]});
    let found = rig.found(request).await;
    assert_eq!(found, ["named", "Ask first", "Pin the versions", "lint"]);
}

#[tokio::test]
async fn a_team_root_admits_its_runs_only() {
    let rig = stocked().await;
    rig.report(["r", "r/child", "r-2"].map(|run| {
        let mut event = propose(run, &format!("Seen by {}", run.replace(['/', '-'], "x")));
        event.context.run = run.into();
        event
    }))
    .await;
    let hints = rig.ask(json!({"query": "anything", "team_root": "r"})).await.hints;
    let found: Vec<_> = hints.iter().map(|hint| &hint.lesson.knowledge_id).collect();
    assert_eq!(found, ["r", "r/child"]);
    assert_eq!(hints[0].lesson.matched_by, ["team-run"]);
}

#[tokio::test]
async fn standing_orders_lessons_that_fit_alike() {
    let rig = Rig::new().await;
    let lesson = |id| propose(id, &format!("deploy canary {id}"));
    rig.report(["doubted", "fresh", "proven", "gone"].map(lesson)).await;
    rig.report([at(0, lesson("aged")), turn("challenged", "doubted")]).await;
    rig.report([turn("confirmed", "proven"), turn("invalidated", "gone")]).await;
    let query = "deploy canary";
    assert_eq!(rig.found(json!({"query": query})).await, ["proven", "fresh", "aged", "doubted"]);
    let request = json!({
        "query": query,
        "issued_knowledge_ids": ["fresh"],
        "active_skills": [{"id": "s", "summary": "A proven way to deploy a canary"}],
    });
    let hints = rig.ask(request).await.hints;
    assert_eq!((hints.len(), &*hints[2].lesson.knowledge_id), (3, "proven"));
    assert!(hints[0].lesson.caution.as_ref().unwrap().contains("not re-verified"));
}

#[tokio::test]
async fn near_copies_are_dropped() {
    let rig = stocked().await;
    rig.report([propose("lint2", "On the runner, linting needs Node 20!")]).await;
    assert_eq!(rig.found(json!({"query": "lint node"})).await, ["lint"]);
}

#[tokio::test]
async fn replacements_and_links_lead_to_further_lessons() {
    let rig = stocked().await;
    let replaced = json!({"knowledge_id": "lint", "replacement_id": "biome"});
    rig.report([propose("biome", "Use biome"), event("knowledge.superseded", replaced)]).await;
    rig.report([link("cache", "supports", "refund"), link("cache", "depends_on", "lint")]).await;
    let hints = rig.ask(json!({"query": "lint node"})).await.hints;
    assert_eq!(hints[0].lesson.matched_by, ["replaces:lint"]);

    let hints = rig.ask(json!({"query": "refund order"})).await.hints;
    assert_eq!(hints[1].lesson.matched_by, ["related:supports", "via:refund"]);
    let caution = "unconfirmed hypothesis; depends on retired knowledge: lint";
    assert_eq!(hints[1].lesson.caution.as_deref(), Some(caution));

    let dismissed = json!({"knowledge_id": "refund", "target_id": "cache"});
    rig.report([event("knowledge.relation_dismissed", dismissed)]).await;
    assert_eq!(rig.found(json!({"query": "refund order"})).await, ["refund"]);
}

#[tokio::test]
async fn uploaded_vectors_find_hints_and_neighbours() {
    let rig = stocked().await;
    let upload = async |id: &str, vector: [f32; 2]| {
        rig.0.upload("m", [(id.into(), vector.to_vec())].into(), &Scope::All).await.unwrap()
    };
    assert_eq!((upload("lint", [2.0, 0.0]).await, upload("ghost", [1.0, 0.0]).await), (1, 0));
    let request = json!({"query": "style", "embedding": [0.8, 0.6], "embedding_model": "m"});
    assert_eq!(rig.ask(request).await.hints[0].lesson.matched_by, ["semantic:0.80"]);

    upload("cache", [0.6, 0.8]).await;
    let near = rig.0.neighbors("shop", "lint", None, 0.35).await.unwrap();
    assert_eq!(
        (&*near.model, &*near.neighbors[0].id, near.neighbors[0].score),
        ("m", "cache", 0.6)
    );
    let gaps = rig.0.gaps("m", 10, &Scope::All).await.unwrap();
    assert_eq!(Vec::from_iter(gaps.iter().map(|gap| &gap.knowledge_id)), ["refund"]);
}

#[tokio::test]
async fn a_model_that_cannot_be_loaded_leaves_words() {
    let folder = tempfile::tempdir().unwrap();
    for file in ["model.onnx", "tokenizer.json"] {
        std::fs::write(folder.path().join(file), "not a model").unwrap();
    }
    let embedding_model = folder.path().to_str().map(Into::into);
    let settings = Settings { embedding_model, ..Settings::default() };
    let rig = Rig(Experience::new(Journal::in_memory().await.unwrap(), settings));
    assert_eq!(rig.ask(json!({"query": "lint"})).await.notice, None, "no lesson needs the model");
    rig.report([propose("lint", "Lint needs node 20")]).await;
    let reply = rig.ask(json!({"query": "lint", "wait": 60})).await;
    assert_eq!((reply.count, reply.pending), (1, 1));
    assert!(reply.notice.unwrap().contains("model.onnx"));
}

#[tokio::test]
async fn a_request_that_breaks_a_rule_is_told_which() {
    let rig = Rig::new().await;
    for (request, rule) in [
        (json!({"query": "x"}), "project is required"),
        (json!({"project": "p", "task": "not searched", "topics": [" "]}), "give a query"),
        (json!({"project": "p", "query": "x".repeat(4097)}), "query may have 4096"),
        (json!({"project": "p", "query": "x", "limit": 21}), "limit"),
        (json!({"project": "p", "query": "x", "trigger": "soon"}), "trigger"),
        (json!({"project": "p", "query": "x", "wait": -1}), "wait"),
    ] {
        let request: HintRequest = serde_json::from_value(request).unwrap();
        let error = rig.0.hints(request).await.unwrap_err().to_string();
        assert!(error.contains(rule), "{error}");
    }
}
