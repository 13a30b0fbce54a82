use pillion_journal::redact;

use super::*;

/// Plays `turns` turns, each of which rewrites the system prompt, and keeps at most `window`
/// messages. Gives the size of the store, once every request has been read back.
async fn stored(turns: usize, window: usize) -> u64 {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("journal.db");
    let desk = Desk::on(Journal::open(&file).await.unwrap(), "shop").await;
    let (mut history, mut sent) = (vec![Value::Null, user("Go, password=Zq9")], Vec::new());
    let run: RunId = "long".parse().unwrap();
    for turn in 0..turns {
        history[0] = json!({"role": "system", "content": format!("It is turn {turn}.")});
        let (request, ask) = (request(&history).run(run.clone()), asks("read", json!({"n": turn})));
        sent.push(request.envelope.payload.clone());
        desk.send(request, completion(&ask)).await.unwrap();
        history.extend([ask, result(&format!("{turn} ").repeat(50))]);
        history.drain(2..2 + history.len().saturating_sub(window));
    }
    let run = desk.run(&run).await;
    assert_eq!(run.run.tool_calls, turns as u64 - 1);
    let exchanges = desk.journal.exchanges(&run, &Scope::All).await.unwrap();
    assert_eq!(exchanges.len(), turns);
    for (exchange, sent) in exchanges.into_iter().zip(sent) {
        assert_eq!(exchange.request.unwrap().get(), redact::json(sent.as_str()));
        assert!(exchange.reply.unwrap().get().contains("read"));
    }
    desk.journal.close().await.unwrap();
    let bytes = std::fs::read(file).unwrap();
    assert!(memchr::memmem::find(&bytes, b"Zq9").is_none());
    bytes.len() as u64
}

#[tokio::test]
async fn space_is_linear_and_every_request_is_rebuilt() {
    let empty = stored(1, 2).await;
    let short = stored(40, usize::MAX).await - empty;
    for window in [usize::MAX, 100] {
        assert!(stored(160, window).await - empty < 5 * short);
    }
}

#[tokio::test]
async fn content_stays_in_its_project() {
    let desk = Desk::new().await;
    let run = desk.chat(&[user(&"long ".repeat(500))], &says("Yes")).await;
    let mut run = desk.run(&run).await;
    let other = Scope::Projects(vec!["bank".into()]);
    assert!(desk.journal.exchanges(&run, &other).await.is_err());
    run.run.project = "bank".into();
    assert!(desk.journal.exchanges(&run, &other).await.unwrap()[0].request.is_none());
}
