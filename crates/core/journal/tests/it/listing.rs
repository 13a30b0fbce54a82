use pillion_journal::Error;

use super::*;

/// Reopening saves the index, so the events lie on both sides of its edge.
#[tokio::test]
async fn every_listing_agrees_with_a_plain_scan() {
    let mut random = fastrand::Rng::with_seed(7);
    let site = Site::new().await;
    let mut journal = site.open().await;
    let mut sent = Vec::new();
    for batch in 0..8 {
        if batch % 3 == 2 {
            journal.close().await.unwrap();
            journal = site.open().await;
        }
        let events = (0..45).map(|i| {
            let mut e = event(&format!("e/{batch}/{i}"), random.i64(0..12).pow(2), "", "{}");
            let Event { source, context, r#type, .. } = &mut e;
            let pillion_journal::Context { project, run, task, actor, .. } = context;
            for label in [&mut source.id, project, run, task, &mut actor.id, r#type] {
                *label = random.char('a'..='c').into();
            }
            e
        });
        let events: Vec<_> = events.collect();
        report(&journal, events.clone()).await;
        let first = journal.event(&events[0].event_id, None, None, &Scope::All).await.unwrap();
        let received_at = first.unwrap().received_at;
        sent.extend(events.into_iter().map(|event| Event { received_at, ..event }));
    }
    sent.sort_by_key(|event| event.occurred_at);

    for _ in 0..150 {
        let mut pick = || (random.u8(0..4) == 0).then(|| random.char('a'..='c').to_string());
        let [project, source_id, run, task, actor, r#type, types] = [(); 7].map(|()| pick());
        let mut some = || (random.u8(0..4) == 0).then(|| &sent[random.usize(..sent.len())]);
        let query = EventQuery {
            project,
            source_id,
            run,
            task,
            actor,
            r#type,
            types: types.map(|kind| format!("{kind}, c")),
            since: some().map(|event| event.occurred_at),
            until: some().map(|event| event.occurred_at),
            known_at: some().and_then(|event| event.received_at),
            order: random.bool().then(|| "desc".into()),
            limit: Some(random.usize(5..60)),
            ..EventQuery::default()
        };
        let is = |filter: &Option<String>, value| filter.as_ref().is_none_or(|one| one == value);
        let expected = sent.iter().filter(|e| {
            is(&query.project, &e.context.project)
                && is(&query.source_id, &e.source.id)
                && is(&query.run, &e.context.run)
                && is(&query.task, &e.context.task)
                && is(&query.actor, &e.context.actor.id)
                && is(&query.r#type, &e.r#type)
                && query.types.as_ref().is_none_or(|types| types.contains(&e.r#type))
                && query.since.is_none_or(|time| e.occurred_at >= time)
                && query.until.is_none_or(|time| e.occurred_at <= time)
                && query.known_at.is_none_or(|time| e.received_at <= Some(time))
        });
        let mut expected: Vec<_> = expected.map(|event| event.event_id.clone()).collect();
        if query.order.is_some() {
            expected.reverse();
        }
        let listed = all(&journal, query.clone()).await.into_iter().map(|event| event.event_id);
        assert_eq!(listed.collect::<Vec<_>>(), expected, "{query:?}");
    }
}

#[tokio::test]
async fn bad_parameter_is_named() {
    let journal = fresh().await;
    for (key, value) in
        [("limit", json!(0)), ("limit", json!(501)), ("order", json!("up")), ("cursor", json!("?"))]
    {
        let query = serde_json::from_value(json!({key: value})).unwrap();
        let refused = journal.events(query, &Scope::All).await;
        assert!(matches!(refused, Err(Error::Query(why)) if why.contains(key)));
    }
}
