//! Agents that end by themselves, and those that never start.

use serde_json::{Value, json};

use super::rig::{World, calls, messages, says};
use crate::support::stderr;

#[test]
fn a_run_leaves_an_answer_a_true_report_and_no_other_file() {
    let world = World::new(|asked| match messages(asked).len() {
        1 => calls("t__echo", json!({"n": 1})),
        _ => says("Done.", "stop"),
    });
    let mut command = world.command("--mcp t=@/mcp --run-id job-1");
    let task = "- Keep ${HOME} and {{secret:PATH}} as text.";
    command.args(["--instruction", task]).env("AGENT_MAX_STEPS", "").env("AGENT_POD_NAME", "");
    let (output, report) = world.finish(command);

    assert_eq!((output.status.code(), &output.stdout[..]), (Some(0), &b"Done.\n"[..]));
    assert_eq!(messages(&world.asked()[0]), [task]);
    let usage = json!({"tokens_in": 200, "tokens_out": 20, "steps": 2, "subagents": 0});
    assert_eq!((&report["usage"], &report["run_id"]), (&usage, &json!("job-1")));
    assert!(report.get("instance").is_none());
    assert_eq!(std::fs::read_dir(world.folder.path("")).unwrap().count(), 1);
    for line in stderr(&output).lines() {
        assert_eq!(serde_json::from_str::<Value>(line).unwrap()["run_id"], "job-1");
    }
}

#[test]
fn each_way_of_going_nowhere_has_its_status() {
    let world = World::new(|asked| match messages(asked)[0] {
        "repeat" => calls("t__echo", json!({})),
        "fail" => calls("t__missing", json!({"n": messages(asked).len()})),
        "cut" => says("Half an", "length"),
        "endless" => calls("t__echo", json!({"n": messages(asked).len()})),
        _ => says("", "stop"),
    });
    for (task, status, code, steps, printed) in [
        ("repeat", "loop_detected", 3, 8, ""),
        ("fail", "stalled", 3, 8, ""),
        ("nothing", "stalled", 3, 1, ""),
        ("cut", "completed", 3, 1, "Half an\n"),
        ("endless --budget-tokens-lifetime 300", "exhausted_tokens", 7, 3, ""),
    ] {
        let (output, report) =
            world.finish(world.command(&format!("--mcp t=@/mcp --instruction {task}")));
        assert_eq!((output.status.code(), &report["status"]), (Some(code), &json!(status)));
        assert_eq!(report["usage"]["steps"], steps, "{task}");
        assert_eq!(report["has_usable_partial"], !printed.is_empty());
        assert_eq!(output.stdout, printed.as_bytes());
    }
}

#[test]
fn a_second_endpoint_takes_over_with_its_own_token() {
    let world =
        World::new(|asked| match (asked["path"].as_str().unwrap(), messages(asked).len()) {
            ("/model/v1/chat/completions", _) => json!(503),
            (_, 1) => calls("t__echo", json!({})),
            _ => says("Done.", "stop"),
        });
    world.write("second", "second-key\n");
    let mut command =
        world.command("--instruction x --mcp t=@/mcp --intelligence @/model/v1,@/model/exact");
    command.env("INTELLIGENCE_TOKEN", "first-key").env("AGENT_INTELLIGENCE_TOKEN_2_FILE", "second");
    assert_eq!(world.finish(command).1["status"], "completed");
    let seen: Value =
        world.asked().iter().map(|it| json!([it["path"], it["authorization"]])).collect();
    let second = json!(["/model/exact", "Bearer second-key"]);
    assert_eq!(seen, json!([["/model/v1/chat/completions", "Bearer first-key"], second, second]));
}

#[test]
fn a_loop_ends_with_its_budget_or_after_five_failures() {
    let world =
        World::new(
            |asked| if messages(asked)[0] == "ok" { says("Hi.", "stop") } else { json!(400) },
        );
    let looping = "--mode loop --budget-tokens-lifetime 300 --instruction";
    let (output, report) = world.finish(world.command(&format!("{looping} ok")));
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(0), &b"Hi.\nHi.\nHi.\n"[..]));
    assert_eq!(report["status"], "exhausted_tokens");
    let (output, report) =
        world.finish(world.command(&format!("{looping} ok --budget-exit-code 42")));
    assert_eq!((output.status.code(), &report["exit_code"]), (Some(42), &json!(0)));

    let (output, report) = world.finish(world.command(&format!("{looping} bad")));
    assert_eq!((output.status.code(), &report["status"]), (Some(1), &json!("crashed")));
    assert_eq!(world.asked().len(), 3 + 3 + 5);
}

#[test]
fn a_sidecar_runs_the_users_agent_and_declares_no_budget_of_steps() {
    let world = World::new(|_| json!({"text": "From my own agent."}));
    let own = json!({"name": "own", "type": "http_agent", "config": {"url": format!("{}/model/own", world.url)}});
    world.write("own.yaml", json!({"agent": "own", "bridges": [own]}));
    let command = |args| {
        let mut command = world.command(args);
        command
            .env("PILLION_CONFIG", "own.yaml")
            .env("PILLION_DATA", "kept")
            .env_remove("INTELLIGENCE");
        command
    };
    let (output, report) = world.finish(command("--instruction x --run-id job-2"));
    assert_eq!(
        (&output.stdout[..], &report["exit_code"]),
        (&b"From my own agent.\n"[..], &json!(0))
    );
    let runs = world.folder.json(&["runs", "list", "--data", "kept"]);
    assert_eq!(
        (&runs["runs"][0]["id"], &runs["runs"][0]["status"]),
        (&json!("job-2"), &json!("completed"))
    );

    let manifest: Value =
        serde_json::from_slice(&command("--capabilities").output().unwrap().stdout).unwrap();
    assert_eq!(manifest["limits"], json!({"deadline_ms": 600_000, "drain_timeout_ms": 25_000}));
}

#[test]
fn a_store_and_a_broker_take_their_secrets_by_reference() {
    let world = World::new(|_| says("Hi.", "stop"));
    let tls = json!({"cert": "/run/secrets/tls.crt", "key": "/run/secrets/tls.key"});
    let nats =
        json!({"servers": ["127.0.0.1:1"], "creds_file": "/run/secrets/nats.creds", "tls": tls});
    for config in [
        json!({"store": "postgres://u:{{secret:WORD}}@127.0.0.1:1/db"}),
        json!({"store": "postgres://u@127.0.0.1:1/db", "nats": nats}),
        json!({"nats": {"servers": ["127.0.0.1:1"], "user": "u", "password": "${WORD}"}}),
    ] {
        world.write("node.json", &config);
        let mut command = world.command("--validate-config");
        let output = command.env("PILLION_CONFIG", "node.json").env("WORD", "hunter-two").output();
        let output = output.unwrap();
        assert_eq!(output.status.code(), Some(0), "{config}: {}", stderr(&output));
    }
}

#[test]
fn a_wrong_setting_is_named_and_nothing_happens() {
    let world = World::new(|_| says("Hi.", "stop"));
    let bridge = |kind, config| json!({"bridges": [{"name": "b", "type": kind, "config": config}]});
    world.write("process.yaml", bridge("command", json!({"command": "true"})));
    world.write("stdio.yaml", bridge("mcp_tool", json!({"command": "true"})));
    world.write(
        "token.yaml",
        bridge("openai_chat", json!({"base_url": world.url, "token": "hunter-two"})),
    );
    world.write("store.yaml", "store: postgres://u:hunter-two@127.0.0.1:1/db");
    world.write("nats.yaml", "nats: {servers: [nats://hunter-two@127.0.0.1:1]}");
    world.write("login.yaml", "nats: {servers: [127.0.0.1:1], user: u, password: hunter-two}");
    world.write("nobody.yaml", "agent: nobody");
    world.write("empty.json", "");
    world.write("unset.json", json!({"intelligence_headers": {"x-api-key": "{{secret:UNSET}}"}}));
    for (args, config, cause) in [
        ("--mode workflow", "", "workflow mode is not supported"),
        ("--aauth-person-server https://people.invalid", "", "person server is not supported"),
        ("--mode once", "process.yaml", "starts no local process"),
        ("--mode once", "stdio.yaml", "starts no local process"),
        ("--mode once", "token.yaml", "literal credential"),
        ("--mode once", "store.yaml", "store: a literal credential"),
        ("--mode once", "nats.yaml", "nats: a literal credential"),
        ("--mode once", "login.yaml", "nats: a literal credential"),
        ("--mode once", "nobody.yaml", "no bridge has that name"),
        ("--config empty.json", "", "empty.json:1: expected a mapping"),
        ("--config unset.json", "", "UNSET is not set"),
        ("--mcp t=http://tools.invalid", "", "loopback only"),
        ("--mcp t=@/mcp?api_key=hunter-two", "", "literal credential"),
        ("--mcp t=@/mcp --mcp t=@/mcp", "", "more than one MCP server"),
        ("--mcp-tags t=egress", "", "no MCP server is named t"),
        ("--a2a-peer agent=@", "", "named agent"),
        ("--serve-mcp https://127.0.0.1:0", "", "needs --serve-cert"),
        ("--tls-ca missing.pem", "", "missing.pem"),
        ("--pod-grace 25", "", "shorter than"),
        ("--mode schedule --interval 0", "", "above 0"),
    ] {
        let mut command =
            world.command(&format!("--instruction x --report-file report.json {args}"));
        let output =
            command.env("PILLION_CONFIG", config).env("PILLION_DATA", "kept").output().unwrap();
        let said = stderr(&output);
        assert_eq!(output.status.code(), Some(2), "{args} {config}: {said}");
        assert!(said.contains(cause) && !said.contains("hunter-two"), "{args} {config}: {said}");
    }
    assert!(world.asked().is_empty());
    assert!(!world.folder.path("report.json").exists() && !world.folder.path("kept").exists());
}
