//! Curation, and which projects see a lesson.

use pillion_experience::{Curation, Error, LessonQuery, State, Verdict};
use pillion_journal::{Event, Scope};
use serde_json::{Value, json};

use crate::rig::{Rig, event, outcome, propose, turn, within};

async fn curate(rig: &Rig, verdict: Verdict, more: Value) -> Result<Event, Error> {
    let mut body = json!({"knowledge_id": "a", "project": "shop", "actor": {"id": "ann"}});
    body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    rig.0.curate(verdict, serde_json::from_value::<Curation>(body).unwrap()).await
}

#[tokio::test]
async fn a_lesson_stays_in_its_project_until_it_is_promoted() {
    let rig = Rig::new().await;
    rig.report([propose("a", "Lint needs node 20"), within("lab", turn("invalidated", "a"))]).await;
    let seen_in =
        async |project| rig.found(json!({"project": project, "query": "lint"})).await.len();
    assert_eq!([seen_in("shop").await, seen_in("till").await, seen_in("lab").await], [1, 0, 0]);
    let lab = Scope::Projects(vec!["lab".into()]);
    assert_eq!(rig.0.project_of("a", &lab).await, Err(Error::NotFound("a".into())));

    let unit = json!({"scope_kind": "org_unit", "scope_id": "sales"});
    curate(&rig, Verdict::Promote, unit).await.unwrap();
    assert_eq!([seen_in("till").await, seen_in("lab").await], [1, 0]);
    let everyone = json!({"scope_kind": "organization"});
    curate(&rig, Verdict::Promote, everyone.clone()).await.unwrap();
    assert_eq!(seen_in("lab").await, 1);
    assert!(matches!(curate(&rig, Verdict::Promote, everyone).await, Err(Error::Conflict(_))));

    let lesson = rig.lesson("a").await;
    assert_eq!((lesson.state, lesson.usage.hint_offers), (State::Proposed, 3));
    assert_eq!(lesson.promoted_by.id, "ann");
    let chain = rig.0.chain("lab", "a", &lab).await.unwrap().chain;
    assert_eq!(chain.iter().filter(|link| link.details.is_some()).count(), 1);
}

#[tokio::test]
async fn a_project_s_own_lesson_hides_a_shared_one_with_its_id() {
    let rig = Rig::new().await;
    rig.report([propose("a", "Lint needs node 20")]).await;
    curate(&rig, Verdict::Promote, json!({"scope_kind": "organization"})).await.unwrap();
    assert_eq!(rig.all("lab").await[0].project, "shop");
    rig.report([propose("a", "Wear goggles"), turn("invalidated", "a")].map(|e| within("lab", e)))
        .await;
    assert_eq!(rig.all("lab").await[0].proposition, "Wear goggles");
    assert_eq!(rig.lesson("a").await.state, State::Proposed);
}

#[tokio::test]
async fn only_a_live_lesson_replaces_another() {
    let rig = Rig::new().await;
    rig.report(["a", "b", "old"].map(|id| propose(id, id))).await;
    rig.report([turn("invalidated", "old")]).await;
    let replace = async |id| curate(&rig, Verdict::Invalidate, json!({"replacement_id": id})).await;
    assert!(matches!(replace("a").await, Err(Error::Journal(_))));
    assert!(matches!(replace("ghost").await, Err(Error::NotFound(_))));
    assert!(matches!(replace("old").await, Err(Error::Conflict(_))));
    assert_eq!(replace("b").await.unwrap().r#type, "knowledge.superseded");
    assert_eq!(rig.lesson("a").await.replacement_id.as_deref(), Some("b"));
    assert!(matches!(curate(&rig, Verdict::Challenge, json!({})).await, Err(Error::Conflict(_))));
}

#[tokio::test]
async fn queries_and_feedback_on_a_shared_lesson_stay_in_their_projects() {
    let rig = Rig::new().await;
    rig.report([propose("a", "Lint needs node 20")]).await;
    curate(&rig, Verdict::Promote, json!({"scope_kind": "organization"})).await.unwrap();
    let own = rig.ask(json!({"query": "lint the merger draft"})).await.hints.remove(0);
    let theirs = rig.ask(json!({"project": "lab", "query": "lint"})).await.hints.remove(0);
    let said =
        json!({"hint_id": theirs.hint_id, "outcome": "helpful", "reason": "for Ada's trial"});
    rig.report([outcome(&own.hint_id, "helpful"), within("lab", event("hint.outcome", said))])
        .await;

    let seen_in = async |project: &str| {
        let query = LessonQuery { project: project.into(), whole: true, ..LessonQuery::default() };
        let text = json!(rig.0.lessons(query).await.unwrap()).to_string();
        ["merger", "Ada's"].map(|words| text.contains(words))
    };
    assert_eq!([seen_in("shop").await, seen_in("till").await], [[true, false], [false, false]]);
    assert_eq!(rig.lesson("a").await.helpful_outcomes, 2);
}
