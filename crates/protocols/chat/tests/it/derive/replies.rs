use super::*;

fn events(texts: &[&str], end: &str) -> Script {
    let event = |text| format!("data: {}\n\n", json!({"choices": [{"delta": {"content": text}}]}));
    Script(200, texts.iter().map(event).chain([end.into()]).collect())
}

#[tokio::test]
async fn secret_split_across_events_is_redacted_however_the_stream_ends() {
    let desk = Desk::new().await;
    for (end, status) in [
        ("data: [DONE]\n\n", StepStatus::Completed),
        ("", StepStatus::Failed),
        ("data: {oops\n\n", StepStatus::Failed),
    ] {
        let script = events(&["key sk-Zq9Zq9", "Zq9Zq9Zq9", "Zq9Zq9Zq9 ok"], end);
        let run = desk.run(&desk.send(request(&[user("Key?")]), script).await.unwrap()).await;
        assert_eq!((run.steps[0].status, run.steps[0].tokens), (status, None));
        assert_eq!(run.steps[0].result_text().unwrap(), "key <redacted:openai_key> ok");
        assert!(!serde_json::to_string(&run).unwrap().contains("Zq9"));
    }
}

#[tokio::test]
async fn unreadable_reply_is_kept_raw() {
    let desk = Desk::new().await;
    for status in [200, 502] {
        let script = Script(status, vec!["<html>password=".into(), "Zq9</html>".into()]);
        let run = desk.run(&desk.send(request(&[user("Hi")]), script).await.unwrap()).await;
        assert_eq!(run.run.status, RunStatus::Failed);
        let exchange = desk.journal.exchanges(&run, &Scope::All).await.unwrap().remove(0);
        assert_eq!(exchange.status, Some(status));
        assert_eq!(exchange.raw.unwrap(), "<html>password=<redacted:secret>");
    }
}
