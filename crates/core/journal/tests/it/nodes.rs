//! Several nodes on one store.

use std::time::Duration;

use futures_util::future::{join, join_all};
use pillion_journal::{Line, RunQuery, View, ViewAccess};

use super::*;

const HOUR: Duration = Duration::from_secs(3600);

async fn nodes(site: &Site, count: usize) -> Vec<Journal> {
    join_all((0..count).map(|_| site.open())).await
}

#[tokio::test]
async fn follower_skips_nothing_while_others_write() {
    let site = Site::new().await;
    let (writers, follower) = (nodes(&site, 4).await, site.open().await);
    let write = writers.iter().enumerate().map(async |(node, journal)| {
        for i in 0..25 {
            // A large commit takes longer than a small one that began after it.
            let data = json!({"pad": "x".repeat(if node == 0 { 1 << 16 } else { 0 })});
            let id = format!("{node}/{i}");
            report(journal, [event(&id, i, "supervisor.noted", &data.to_string())]).await;
        }
    });
    let (done, mut cursor, mut seen) = (std::cell::Cell::new(false), 0, 0);
    let follow = async {
        loop {
            let last = done.get();
            let next = move |view: &dyn View| view.events(cursor, 1000);
            let events = follower.view(ViewAccess::Read, next).await.unwrap();
            (cursor, seen) = (events.last().map_or(cursor, |last| last.0), seen + events.len());
            if last {
                break seen;
            }
        }
    };
    let write = async {
        join_all(write).await;
        done.set(true);
    };
    assert_eq!(join(write, follow).await.1, 100);
}

#[tokio::test]
async fn lease_has_one_holder_until_it_ends() {
    let site = Site::new().await;
    let nodes = nodes(&site, 5).await;
    let hold = async |node: usize, ttl| {
        nodes[node].hold_lease("tick", &format!("node {node}"), ttl).await.unwrap()
    };
    let held = join_all((0..5).map(|node| hold(node, HOUR))).await;
    assert_eq!(held.iter().filter(|held| **held).count(), 1);
    let first = held.iter().position(|held| *held).unwrap();
    let next = (first + 1) % 5;
    nodes[next].release_lease("tick", &format!("node {next}")).await.unwrap();
    assert!(!hold(next, HOUR).await);
    assert!(hold(first, Duration::from_millis(1)).await);
    while !hold(next, HOUR).await {}
    assert!(!hold(first, HOUR).await);
    nodes[next].release_lease("tick", &format!("node {next}")).await.unwrap();
    assert!(hold(first, HOUR).await);
}

#[tokio::test]
async fn job_goes_to_one_node_at_a_time() {
    let site = Site::new().await;
    let nodes = nodes(&site, 5).await;
    report(&nodes[0], [event("1", 0, "run.completed", "{}")]).await;
    let take = async |node: usize| {
        nodes[node].take_job(Line::Quick, &node.to_string(), false).await.unwrap()
    };
    let taken: Vec<_> = join_all((0..5).map(take)).await.into_iter().flatten().collect();
    let [job] = &taken[..] else { panic!("{taken:?}") };
    assert!(nodes[0].renew_job(job).await.unwrap());
    nodes[1].add_job(Line::Quick, "shop", "r").await.unwrap();
    nodes[0].finish_job(job.clone()).await.unwrap();
    let again = take(2).await.expect("it was asked for again");
    nodes[2].release_jobs("2").await.unwrap();
    assert!(!nodes[2].renew_job(&again).await.unwrap());
    nodes[3].finish_job(take(3).await.unwrap()).await.unwrap();
    assert!(!nodes[4].has_jobs(Line::Quick).await.unwrap());
}

#[tokio::test]
async fn view_writers_take_turns_and_a_failure_is_undone() {
    let site = Site::new().await;
    let nodes = nodes(&site, 4).await;
    let add = |view: &dyn View| {
        let count = view.get(b"n")?.map_or(0, |count| count[0]) + 1;
        view.put(b"n", &[count]).and(view.put(&[0, count], b""))
    };
    let adding = nodes.iter().cycle().take(20).map(|node| node.view(ViewAccess::Write, add));
    join_all(adding).await.into_iter().for_each(Result::unwrap);
    let fail = |view: &dyn View| {
        view.delete(b"", b"z")?;
        Err::<(), _>(pillion_journal::Error::Invalid("no".into()))
    };
    nodes[0].view(ViewAccess::Write, fail).await.unwrap_err();
    let read = |view: &dyn View| Ok((view.get(b"n")?, view.scan(&[0], &[0, 20], 2, true)?));
    let (count, last) = nodes[0].view(ViewAccess::Read, read).await.unwrap();
    assert_eq!((count, last), (Some(vec![20]), vec![(vec![0, 19], vec![]), (vec![0, 18], vec![])]));
}

#[tokio::test]
async fn text_may_hold_nul_and_be_long() {
    let journal = fresh().await;
    let mut random = fastrand::Rng::with_seed(1);
    let long: String = (0..4000).map(|_| random.alphanumeric()).chain(['\0', 'é']).collect();
    let odd = "a\0'b";
    let mut sent = event(odd, 0, "run.started", r#"{"title":"x\u0000y","agent_id":"\u0000"}"#);
    (sent.context.project, sent.context.run) = (odd.into(), odd.into());
    report(&journal, [sent]).await;
    let query =
        RunQuery { project: Some(odd.into()), target: Some("\0".into()), ..Default::default() };
    assert_eq!(journal.runs(query, &Scope::All).await.unwrap().runs[0].title, "x\0y");
    assert_eq!(run(&journal, odd).await.events[0].event_id, odd);

    journal.set_state(&long, vec![(long.clone(), Some(odd.into()))]).await.unwrap();
    assert_eq!(journal.state(&long).await.unwrap()[&long], odd);
    journal.add_job(Line::Slow, &long, &long).await.unwrap();
    assert_eq!(journal.take_job(Line::Slow, odd, true).await.unwrap().unwrap().run, long);
    journal.create_token([1; 32], odd, "reader", &[odd.into()]).await.unwrap();
    assert_eq!(journal.tokens().await.unwrap()[0].subject, odd);
}

#[tokio::test]
async fn pages_of_many_runs_and_periods_are_whole() {
    let journal = fresh().await;
    let kinds = ["run.completed", "run.failed", "note"];
    for batch in 0..6 {
        let events = (batch * 100..batch * 100 + 100).map(|i| {
            let mut event = event(&i.to_string(), i * 5, kinds[i as usize % 3], "{}");
            (event.context.project, event.context.run) = (format!("p{}", i % 2), i.to_string());
            event
        });
        report(&journal, events).await;
    }
    let sixths = Vec::from_iter((0..600).rev().filter(|i| i % 6 == 1).map(|i| i.to_string()));
    let (project, limit) = (Some("p1".to_owned()), Some(30));
    let status = Some(pillion_journal::RunStatus::Failed);
    let mut query = RunQuery { project: project.clone(), status, limit, ..RunQuery::default() };
    let mut listed = Vec::new();
    while query.cursor.as_deref() != Some("") {
        let page = journal.runs(query.clone(), &Scope::All).await.unwrap();
        listed.extend(page.runs.into_iter().map(|run| run.id));
        query.cursor = Some(page.next_cursor);
    }
    assert_eq!(listed, sixths);
    let (r#type, order) = (Some("run.failed".into()), Some("desc".into()));
    let events = all(&journal, EventQuery { project, r#type, order, ..Default::default() }).await;
    assert_eq!(Vec::from_iter(events.into_iter().map(|event| event.event_id)), sixths);
    let every = all(&journal, EventQuery { limit: Some(250), ..Default::default() }).await;
    assert!(every.len() == 600 && every.is_sorted_by_key(|event| event.occurred_at));
}

/// On PostgreSQL, a node that has been alone writes without reading first.
#[tokio::test]
async fn busy_node_notices_what_has_changed_behind_it() {
    use pillion_journal::IngestStatus::{Rejected, Repeated};

    let site = Site::new().await;
    let (busy, other) = (site.open().await, site.open().await);
    let mut ids = 0..;
    let mut call = || event(&ids.next().unwrap().to_string(), 0, "tool.started", "{}");
    let mut expected = 0;
    for change in 0..5 {
        let mut last = call();
        for _ in 0..4 {
            report(&busy, [std::mem::replace(&mut last, call())]).await;
        }
        report(&busy, [last.clone()]).await;
        expected += 5;
        match change {
            0 => {
                report(&other, [call()]).await;
                expected += 1;
            }
            1 | 2 => {
                last.r#type = ["tool.started", "note"][change - 1].into();
                let sent = busy.ingest(vec![call(), last], &Scope::All).await.unwrap();
                let status = [Repeated, Rejected][change - 1];
                assert_eq!((sent.accepted, sent.results[1].status), (1, status));
                expected += 1;
            }
            3 => {
                other.erase("shop", Some("r"), &Scope::All).await.unwrap();
                expected = 0;
            }
            _ => {
                last.source.id = "another".into();
                report(&busy, [last]).await;
                expected += 1;
            }
        }
        report(&busy, [call()]).await;
        expected += 1;
        let detail = run(&other, "r").await;
        assert_eq!((detail.events.len(), detail.run.tool_calls), (expected, expected as u64));
    }
}
