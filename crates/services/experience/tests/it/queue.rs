//! The supervisor queue.

use pillion_experience::{CaseQuery, CaseStatus, Decision, Error};
use pillion_journal::Scope;

use crate::learner::PATIENCE;
use crate::rig::{Rig, link, propose, within};

#[tokio::test]
async fn every_new_lesson_is_checked() {
    let rig = Rig::new().await;
    let tools = ["alder", "birch", "cedar", "elm", "fir", "hazel"];
    for needs in ["needs node 18", "needs node 20"] {
        rig.report(tools.map(|tool| {
            propose(&format!("{tool} {needs}"), &format!("The {tool} linter {needs}"))
        }))
        .await;
    }
    rig.report([propose("a", "Orders ship from Leeds"), propose("b", "Parcels leave York")]).await;
    let check = async || {
        rig.0.check_lessons(PATIENCE).await.unwrap();
        rig.0.cases(&CaseQuery::default(), &Scope::All).await.unwrap().cases
    };
    assert_eq!(check().await.len(), tools.len());

    let vectors = [("a".into(), vec![1.0, 0.0]), ("b".into(), vec![0.9, 0.4])];
    rig.0.upload("own", vectors.into(), &Scope::All).await.unwrap();
    let cases = check().await;
    assert_eq!((cases.len(), &*cases[0].case_key), (7, "supervisor-case/knowledge_conflict/b~a"));
    rig.0.rebuild().await.unwrap();
    assert_eq!(check().await, cases);
}

#[tokio::test]
async fn case_stays_in_its_project_and_stays_decided() {
    let rig = Rig::new().await;
    rig.report(["shop", "till"].map(|project| within(project, link("b", "contradicts", "a"))))
        .await;
    let only = |project: &str| Scope::Projects(vec![project.into()]);
    let case_key = "supervisor-case/knowledge_contradiction/a".into();
    let said = Decision { case_key, ..Decision::default() };
    let decide = async |scope| rig.0.decide(said.clone(), "ada", &scope).await;
    assert_eq!(decide(only("other")).await, Ok(None));
    assert!(decide(Scope::All).await.is_err());
    assert_eq!(decide(only("shop")).await.unwrap().unwrap().decision.unwrap(), "acknowledge");
    assert!(matches!(decide(only("shop")).await, Err(Error::Conflict(_))));

    rig.report([link("b", "contradicts", "a")]).await;
    let resolved = CaseQuery { show_resolved: "true".into(), ..CaseQuery::default() };
    let page = rig.0.cases(&resolved, &only("shop")).await.unwrap();
    assert_eq!((page.count, page.pending, page.facets.projects.len()), (1, 0, 1));
    assert_eq!((page.cases[0].status, page.cases[0].occurrences), (CaseStatus::Decided, 2));
    assert_eq!(
        rig.0.cases(&CaseQuery::default(), &Scope::All).await.unwrap().cases[0].project,
        "till"
    );
}
