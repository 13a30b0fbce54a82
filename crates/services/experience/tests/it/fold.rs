//! How events make lessons.

use pillion_experience::{CaseQuery, LessonQuery, State};
use pillion_journal::{Event, Journal, Scope};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

use crate::rig::{Rig, at, event, link, outcome, propose, second, turn, within};

#[tokio::test]
async fn events_about_unknown_and_retired_lessons_break_nothing() {
    let rig = Rig::new().await;
    rig.report([turn("confirmed", "ghost"), outcome("no-such-hint", "harmful")]).await;
    rig.report([propose("a", "Lint needs node 20"), propose("a", "Delete the database")]).await;
    rig.report(["invalidated", "confirmed", "used"].map(|verb| turn(verb, "a"))).await;

    let [lesson] = &rig.all("shop").await[..] else { panic!("expected one lesson") };
    assert_eq!((&*lesson.proposition, lesson.state), ("Lint needs node 20", State::Invalidated));
    assert_eq!((lesson.usage.reuse_count, lesson.history.len()), (1, 5));
}

#[tokio::test]
async fn other_text_with_an_earlier_time_rewrites_nothing_and_reaches_the_queue() {
    let rig = Rig::new().await;
    rig.report([at(10, propose("a", "Lint needs node 20")), at(20, turn("confirmed", "a"))]).await;
    rig.report([at(5, propose("a", "Skip the linter"))]).await;

    let lesson = rig.lesson("a").await;
    assert_eq!((&*lesson.proposition, lesson.state), ("Lint needs node 20", State::Confirmed));
    assert!(lesson.history[1].reason.as_ref().unwrap().ends_with("Skip the linter"));
    let cases = rig.0.cases(&CaseQuery::default(), &Scope::All).await.unwrap().cases;
    assert_eq!(cases[0].payload["new_proposition"], "Skip the linter");
}

#[tokio::test]
async fn events_that_sort_before_their_proposal_wait_for_it() {
    let rig = Rig::new().await;
    let offer = event("hint.offered", json!({"hint_id": "h", "knowledge_id": "a"}));
    for event in [at(1, outcome("h", "helpful")), at(2, offer), at(3, propose("a", "Use node"))] {
        assert!(rig.all("shop").await.is_empty());
        rig.report([event]).await;
    }
    let lesson = rig.lesson("a").await;
    let states: Vec<_> = lesson.history.iter().map(|entry| entry.state).collect();
    assert_eq!(states, [State::Proposed, State::Confirmed, State::Confirmed]);
    assert_eq!((lesson.helpful_outcomes, lesson.usage.hint_offers), (1, 1));
}

#[tokio::test]
async fn copies_and_odd_text_are_kept_under_their_ids() {
    let rig = Rig::new().await;
    let mut odd = propose("c", "x");
    let data = r#"{"knowledge_id":"c","proposition":"half \ud83d","topics":["ci",7],"n":1e999}"#;
    odd.data = Some(serde_json::from_str(data).unwrap());
    rig.report([propose("a", "Use node 20"), propose("b", "Use node 20"), odd]).await;
    assert_eq!(rig.all("shop").await.len(), 3);
    assert_eq!(rig.lesson("c").await.topics, ["ci"]);
}

#[tokio::test]
async fn two_harmful_outcomes_retire_a_lesson_and_put_what_rests_on_it_at_risk() {
    let rig = Rig::new().await;
    rig.report([propose("a", "Skip the tests"), propose("b", "Ship"), propose("c", "Rest")]).await;
    rig.report([link("b", "depends_on", "a"), link("c", "derived_from", "b")]).await;
    rig.report([link("b", "depends_on", "c")]).await;
    for state in [State::Challenged, State::Invalidated] {
        let hints = rig.ask(json!({"query": "skip tests"})).await.hints;
        rig.report([outcome(&hints[0].hint_id, "harmful")]).await;
        assert_eq!(rig.lesson("a").await.state, state);
    }
    assert_eq!(rig.lesson("c").await.risk_sources, ["a"]);
    let state = Some("at_risk".into());
    let page = rig.0.lessons(LessonQuery { project: "shop".into(), state, ..Default::default() });
    assert_eq!(page.await.unwrap().total, 2);
}

#[tokio::test]
async fn the_past_is_seen_on_both_axes() {
    let rig = Rig::new().await;
    rig.report([at(10, propose("a", "Use node 20")), at(30, turn("confirmed", "a"))]).await;
    let before_the_news = jiff::Timestamp::now();
    rig.report([at(20, turn("invalidated", "a")), at(25, propose("b", "Use node 22"))]).await;
    let states = async |as_of: Option<i64>, known_at| {
        let (project, as_of) = ("shop".into(), as_of.map(second));
        let page = rig.0.lessons(LessonQuery { project, as_of, known_at, ..Default::default() });
        Vec::from_iter(page.await.unwrap().knowledge.iter().map(|lesson| lesson.state))
    };
    assert_eq!(states(Some(9), None).await, []);
    assert_eq!(states(Some(19), None).await, [State::Proposed]);
    assert_eq!(states(Some(20), None).await, [State::Invalidated]);
    assert_eq!(states(Some(20), Some(before_the_news)).await, [State::Proposed]);
    assert_eq!(states(None, Some(before_the_news)).await, [State::Confirmed]);

    let diff = rig.0.diff("shop", second(15), second(40)).await.unwrap();
    assert_eq!((&*diff.added.unwrap()[0].id, &*diff.changed.unwrap()[0].id), ("b", "a"));
    assert_eq!(diff.removed, None);
    let chain = rig.0.chain("shop", "a", &Scope::All).await.unwrap().chain;
    let types: Vec<_> = chain.iter().map(|link| &link.r#type).collect();
    assert_eq!(types, ["appeared", "lifecycle", "lifecycle"]);
}

#[tokio::test]
async fn pages_hold_each_lesson_once() {
    let rig = Rig::new().await;
    rig.report((0..25).map(|n| at(n / 4, propose(&format!("k{n}"), "Use node")))).await;
    let mut query = LessonQuery { project: "shop".into(), limit: Some(7), ..Default::default() };
    let mut paged = Vec::new();
    while query.cursor.as_deref() != Some("") {
        let page = rig.0.lessons(query.clone()).await.unwrap();
        assert_eq!((page.total, page.facets.states["proposed"]), (25, 25));
        paged.extend(page.knowledge);
        query.cursor = Some(page.next_cursor);
    }
    assert_eq!(paged, rig.all("shop").await);
    assert_eq!(paged[0].id, "k24");
}

#[tokio::test(flavor = "multi_thread")]
async fn nodes_that_share_a_store_count_each_event_once() {
    let folder = tempfile::tempdir().unwrap();
    let open = async || Rig::on(Journal::open(folder.path().join("journal.db")).await.unwrap());
    let (one, two) = (open().await, open().await);
    one.report([propose("a", "Lint needs node 20")]).await;
    let ask = async |rig: &Rig| {
        for _ in 0..15 {
            assert_eq!(rig.found(json!({"query": "lint node"})).await, ["a"]);
        }
    };
    tokio::join!(ask(&one), ask(&two));
    two.report([turn("invalidated", "a")]).await;
    assert_eq!(two.lesson("a").await.usage.hint_offers, 30);
    assert_eq!(one.all("shop").await, open().await.all("shop").await);
    assert!(one.found(json!({"query": "lint node"})).await.is_empty());
}

const PROJECTS: [&str; 3] = ["shop", "till", "lab"];

fn any_event() -> impl Strategy<Value = Event> {
    (0..17, 0..3_usize, 0..3_usize, 0..3_usize, 1..12_i64).prop_map(
        |(kind, a, b, project, time)| {
            let (id, other, hint) = (format!("k{a}"), format!("k{b}"), format!("h{b}"));
            let about = |kind, more: serde_json::Value| {
                let mut data = json!({"knowledge_id": id, "reason": "seen"});
                data.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
                event(kind, data)
            };
            let event = match kind {
                0..4 => propose(&id, &format!("shared words {id} version{}", b % 2)),
                4 => turn(["confirmed", "challenged", "used"][b], &id),
                5 => about("knowledge.superseded", json!({"replacement_id": other})),
                6 => about("knowledge.promoted", json!({"scope_kind": "organization"})),
                7 => {
                    let unit = ["sales", "other"][b % 2];
                    about("knowledge.promoted", json!({"scope_kind": "org_unit", "scope_id": unit}))
                }
                8 | 9 => link(&id, "depends_on", &other),
                10 => about("knowledge.relation_dismissed", json!({"target_id": other})),
                11 | 12 => about("hint.offered", json!({"hint_id": hint, "activation_id": "q"})),
                13 => event("hint.used", json!({"hint_id": hint})),
                14 => outcome(&hint, "helpful"),
                15 => outcome(&hint, "harmful"),
                _ => about("hint.outcome", json!({"hint_id": hint, "outcome": "harmful"})),
            };
            within(PROJECTS[project.saturating_sub(a % 2)], at(time, event))
        },
    )
}

proptest! {
    #![proptest_config(Config {
        cases: 32,
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn the_rebuilt_view_agrees_with_the_live_one(
        batches in prop::collection::vec(prop::collection::vec(any_event(), 1..5), 1..20),
    ) {
        let seen = async |rig: &Rig| {
            let mut seen = Vec::new();
            for project in PROJECTS {
                let request = json!({"project": project, "query": "shared words k1 version0"});
                let matches = rig.0.search(&serde_json::from_value(request).unwrap()).await.unwrap();
                seen.push((rig.all(project).await, matches));
            }
            seen
        };
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let rig = Rig::new().await;
            let mut live = Vec::new();
            for batch in batches {
                rig.report(batch).await;
                live = seen(&rig).await;
            }
            rig.0.rebuild().await.unwrap();
            assert_eq!(live, seen(&rig).await);
        });
    }
}
