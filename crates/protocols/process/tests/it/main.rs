//! Tests of the `command` bridge, with shell scripts as the programs.

use std::time::Duration;

use pillion_bus::bridge::{Built, ConfigError, Registry, Runner};
use pillion_bus::{Bus, Extensions, Request};
use pillion_edge::agent;
use pillion_process::{CallVariables, CommandAgent};
use pillion_wire::{Code, Error};
use serde_json::{Value, json};

fn build(config: Value) -> Result<Built, ConfigError> {
    let spec = serde_json::from_value(json!({"name": "p", "type": "command", "config": config}));
    Registry::default().register(CommandAgent::TYPE, CommandAgent::new).build(spec.unwrap())
}

async fn serve(config: Value, extensions: Extensions) -> (Bus, Runner) {
    let (bus, runner) = (Bus::memory(), Runner::default());
    runner.start(&bus, vec![build(config).unwrap()], extensions).await.unwrap();
    (bus, runner)
}

async fn ask(config: Value, text: &str) -> Result<String, Error> {
    let (bus, _runner) = serve(config, Extensions::new()).await;
    agent::text(&bus.invoke("p", json!({"text": text})).await?.payload)
}

fn script(script: &str) -> Value {
    json!({"command": "sh", "args": ["-c", script]})
}

#[tokio::test]
async fn a_large_text_passes_through_stdin() {
    let text = "Grüße, 世界 $(id) \0\n".repeat(100_000) + "end";
    assert!(ask(json!({"command": "cat"}), &text).await.unwrap() == text);
    assert_eq!(ask(script("echo unread"), &text).await.unwrap(), "unread");
}

#[tokio::test]
async fn text_is_one_argument_and_never_an_option() {
    let show = |args: &[&str]| {
        let args = [&["-c", "printf '[%s]' \"$@\"", "sh"], args].concat();
        json!({"command": "sh", "args": args})
    };
    for (args, text, seen) in [
        (&["{{text}}", "z"][..], "a 'b' $(echo c); {{text}}", "[a 'b' $(echo c); {{text}}][z]"),
        (&["{{text}}"], "--help", "[ --help]"),
        (&["--", "{{text}}"], "--help", "[--][--help]"),
        (&["--", "{{text}}"], "@file", "[--][ @file]"),
        (&["--say={{text}}"], "-x", "[--say=-x]"),
    ] {
        assert_eq!(ask(show(args), text).await.unwrap(), seen);
    }
    for text in ["a\0b".into(), "a".repeat(3 << 20)] {
        assert_eq!(ask(show(&["{{text}}"]), &text).await.unwrap_err().code, Code::InvalidRequest);
    }
}

#[test]
fn text_cannot_be_placed_where_it_would_be_code() {
    for (command, args) in [
        ("sh", &["-c", "echo {{text}}"][..]),
        ("/bin/bash", &["-lc", "{{text}}"]),
        ("bash", &["-o", "pipefail", "-ec", "{{text}}"]),
        ("env", &["A=1", "sh", "-c", "--", "{{text}}"]),
        ("ssh", &["box", "agent", "{{text}}"]),
        ("agent", &["{{text}}", "{{text}}"]),
        ("agent", &["-{{text}}"]),
    ] {
        let error = build(json!({"command": command, "args": args})).err().unwrap();
        assert!(error.key.starts_with("config.args["), "{error}");
    }
    assert!(build(json!({"command": "bash", "args": ["agent.sh", "{{text}}"]})).is_ok());
}

#[tokio::test]
async fn output_streams_with_split_characters_whole() {
    let folder = tempfile::tempdir().unwrap();
    let mut config = script(
        r"printf 'a\n\344'; until [ -e go ]; do sleep 0.01; done; printf '\270\226\377\r\n'",
    );
    config["cwd"] = json!(folder.path());
    let (bus, _runner) = serve(config, Extensions::new()).await;
    let mut frames = bus.stream("p", json!({"text": ""})).await.unwrap();
    assert_eq!(frames.next().await.unwrap().payload.as_str(), r#"{"delta":"a"}"#);
    std::fs::write(folder.path().join("go"), "").unwrap();
    assert_eq!(frames.next().await.unwrap().payload.as_str(), "{\"delta\":\"\\n世\u{fffd}\"}");
    assert_eq!(agent::text(&frames.next().await.unwrap().payload).unwrap(), "a\n世\u{fffd}");
}

#[tokio::test]
async fn failures_name_their_cause() {
    let error = ask(script("seq 50000 >&2; echo no such order >&2; exit 3"), "").await.unwrap_err();
    assert!(error.message.ends_with("no such order") && error.message.len() < 3000, "{error}");
    assert_eq!(error.cause.unwrap()["exit_code"], 3);
    let error = ask(json!({"command": "python agent.py"}), "").await.unwrap_err();
    assert!(error.message.contains("goes in `args`"), "{error}");
    for endless in ["yes", "yes ''"] {
        assert!(ask(script(endless), "").await.unwrap_err().message.contains("is over"));
    }
}

#[tokio::test]
async fn no_grandchild_outlives_a_cancel_a_timeout_or_an_exit() {
    for (ending, is_cancelled) in [("wait", true), ("wait", false), ("exit", false)] {
        let config = script(&format!("sleep 600 & echo $!; {ending}"));
        let (bus, _runner) = serve(config, Extensions::new()).await;
        let patience =
            Duration::from_secs(if (ending, is_cancelled) == ("wait", false) { 3 } else { 300 });
        let request = Request::new(json!({"text": ""})).timeout(patience);
        let mut frames = bus.stream("p", request).await.unwrap();
        let first: Value = frames.next().await.unwrap().payload.decode().unwrap();
        if !is_cancelled {
            let code = frames.next().await.unwrap().error().map(|error| error.code);
            assert_eq!(code, (ending == "wait").then_some(Code::AgentTimeout));
        }
        drop(frames);
        // An orphan that nobody reaps stays as a zombie.
        let stat = format!("/proc/{}/stat", first["delta"].as_str().unwrap());
        let gone = async {
            while std::fs::read_to_string(&stat).is_ok_and(|stat| !stat.contains(") Z")) {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(60), gone).await.unwrap();
    }
}

#[tokio::test]
async fn the_program_learns_its_run_and_no_other_variable_of_ours() {
    let mut extensions = Extensions::new();
    extensions.insert(CallVariables::new(|call, variables| {
        variables.insert("URL".into(), format!("{}/{}", variables["URL"], call.info().run));
        Ok(())
    }));
    let mut config = script("echo $PILLION_RUN_ID $TRACEPARENT $PILLION_SESSION_ID $URL $CARGO");
    config["env"] = json!({"URL": "base"});
    let (bus, _runner) = serve(config, extensions).await;
    let request = Request::new(json!("hi")).run("r7".parse().unwrap()).session("s1");
    let call = bus.call("p", request).await.unwrap();
    let expected = format!("r7 {} s1 base/r7", call.info().span());
    assert_eq!(agent::text(&call.invoke().await.unwrap().payload).unwrap(), expected);
}
