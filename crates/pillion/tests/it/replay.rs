//! `pillion case add`, `--replay` and `--compare-hints`, with the built-in agent.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use serde_json::{Value, json};

use crate::support::{Folder, PILLION, stderr};

const CASE: &str = "cases/refund.yaml";
const SECRET: &str = "ghp_abcdefghijklmnopqrstuvwxyz0123456789";

/// Serves chat completions whose message `script` makes from the request's text.
pub fn provider(script: fn(&str) -> Value) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/v1", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten().map(BufReader::new) {
            let head =
                stream.by_ref().lines().map_while(Result::ok).take_while(|it| !it.is_empty());
            let sizes =
                head.filter_map(|it| it.strip_prefix("content-length: ")?.parse::<usize>().ok());
            let mut body = vec![0; sizes.sum()];
            stream.read_exact(&mut body).unwrap();
            let message = script(str::from_utf8(&body).unwrap());
            let reply = json!({"choices": [{"message": message, "finish_reason": "stop"}]});
            let head = "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\nconnection: close";
            write!(stream.get_mut(), "{head}\r\n\r\n{reply}").ok();
        }
    });
    url
}

/// Makes three calls at once, of which one fails, and then answers.
fn clerk(request: &str) -> Value {
    if request.contains("tool_call_id") {
        return json!({"content": "Order ORD-1001 is refunded."});
    }
    let call = |id: &str, name: &str, arguments: Value| json!({"id": id, "function": {"name": name, "arguments": arguments.to_string()}});
    json!({"tool_calls": [
        call("a", "shop__refund_order", json!({"order_id": "ORD-1001"})),
        call("b", "shop__lookup_order", json!({"order_id": "seven"})),
        call("c", "shop__echo", json!({"text": SECRET})),
    ]})
}

fn configure(folder: &Folder, model: &str, server: &str, instruction: &str) {
    let config = format!(
        "knowledge: {{embedding_model: none}}
bridges:
  - {{name: shop, type: mcp_tool, config: {{command: {server:?}, args: [sample-mcp]}}}}
  - {{name: gpt, type: openai_chat, config: {{base_url: {model:?}, model: m}}}}
  - {{name: clerk, type: agent, config: {{model: gpt, tools: [shop.*], instruction: {instruction}}}}}"
    );
    fs::write(folder.path("pillion.yaml"), config).unwrap();
}

/// A folder with a case, where neither the model nor the tool server could be started any more.
fn recorded() -> Folder {
    let folder = Folder::empty();
    configure(&folder, &provider(clerk), PILLION, "Be kind.");
    folder.ok(&["invoke", "clerk", r#"{"text": "Refund ORD-1001."}"#]);
    folder.ok(&["case", "add", "last", "--id", "refund"]);
    configure(&folder, "{{secret:NOT_SET}}", "no-such-server", "Be kind.");
    folder
}

/// What an evaluation that must exit with `code` prints.
fn eval(folder: &Folder, code: i32, args: &[&str]) -> String {
    let output = folder.command(&[&["eval"], args].concat()).output().unwrap();
    let said = format!("{}{}", String::from_utf8_lossy(&output.stdout), stderr(&output));
    assert_eq!(output.status.code(), Some(code), "{said}");
    said
}

#[test]
fn a_case_replays_offline_until_the_agent_changes() {
    let folder = recorded();
    let case = folder.read(CASE);
    assert!(!case.contains(SECRET) && case.contains("tool_called: shop.refund_order"), "{case}");
    assert_eq!(case.matches("Be kind.").count(), 1, "{case}");
    eval(&folder, 0, &[CASE, "--replay", "--trials", "4"]);
    fs::write(folder.path("all.yaml"), format!("agent: clerk\ncases: [{CASE}]")).unwrap();
    eval(&folder, 0, &["--replay", "all.yaml"]);
    eval(&folder, 2, &[CASE, "--replay", "tool"]);

    configure(&folder, "{{secret:NOT_SET}}", "no-such-server", "Be rude.");
    let said = eval(&folder, 1, &[CASE, "--replay"]);
    for part in ["call 1", "messages[0].content", "recorded: \"Be kind.\"", "\"Be rude.\""] {
        assert!(said.contains(part), "{said}");
    }
    assert!(folder.fails(2, &["case", "add", "last", "-o", CASE]).contains("exists"));
}

#[test]
fn a_live_model_gets_only_recorded_tools() {
    let folder = recorded();
    configure(&folder, &provider(clerk), "no-such-server", "Be brief.");
    eval(&folder, 0, &[CASE, "--replay", "tools"]);

    let other = |request: &str| clerk(request).to_string().replace("1001", "1003").parse().unwrap();
    configure(&folder, &provider(other), PILLION, "Be brief.");
    let said = eval(&folder, 1, &[CASE, "--replay", "tools"]);
    assert!(said.contains("order_id") && said.contains("ORD-1003"), "{said}");

    configure(&folder, &provider(|_| clerk("tool_call_id")), PILLION, "Be brief.");
    let said = eval(&folder, 1, &[CASE, "--replay", "tools"]);
    assert!(said.contains("never made call") && said.contains("nor 2 more"), "{said}");
}

#[test]
fn a_case_without_a_recording_is_refused() {
    let folder = Folder::shop();
    folder.ok(&["invoke", "echo", r#"{"text": "Hello"}"#]);
    folder.ok(&["case", "add", "last"]);
    eval(&folder, 0, &["cases/case-hello.yaml"]);
    assert!(eval(&folder, 2, &["cases/case-hello.yaml", "--replay"]).contains("no recording"));
}

#[test]
fn a_lesson_that_helps_is_told_from_one_that_does_not() {
    let folder = Folder::empty();
    let heeds = |request: &str| json!({"content": if request.contains("migration") { "Done" } else { "No" }});
    configure(&folder, &provider(heeds), PILLION, "Deploy.");
    let add = |text| folder.ok(&["knowledge", "add", text]).trim().to_owned();
    let good = add("Deploy the billing service only after its migration");
    let idle = add("Deploy the billing service on a weekday");
    let case = "{prompt: Deploy the billing service, checks: [answer_contains: Done]}";
    fs::write(folder.path("s.yaml"), format!("agent: clerk\ntrials: 6\ncases: [{case}]")).unwrap();

    let said = eval(&folder, 0, &["s.yaml", "--compare-hints"]);
    assert!(said.contains("without hints: 0 of 6") && said.contains("+100.0 points"), "{said}");
    for (id, verdict, state) in [(&idle, "unclear", "proposed"), (&good, "helpful", "confirmed")] {
        let found = folder.json(&["eval", "s.yaml", "--compare-hints", "--save", "--lesson", id]);
        assert_eq!(found["hints"]["verdict"], verdict, "{found}");
        assert_eq!(found["hints"]["pairs"], 6);
        assert!(folder.ok(&["knowledge", "show", id]).contains(state));
    }
    assert!(eval(&folder, 2, &["s.yaml", "--compare-hints", "--lesson", "nil"]).contains("nil"));
}
