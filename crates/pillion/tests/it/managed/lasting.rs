//! Agents that stay.

use std::collections::BTreeSet;
use std::sync::Arc;

use nix::sys::signal::Signal;
use parking_lot::Mutex;
use pillion_control::{certs, ctl};
use pillion_edge::client::Tls;
use reqwest::StatusCode;
use serde_json::{Value, json};

use super::rig::{World, calls, client, messages, says};
use crate::support::{Folder, eventually};

fn polite() -> World {
    World::new(|_| says("Done.", "stop"))
}

fn offered(request: &Value) -> Vec<&str> {
    let tools = request["tools"].as_array().into_iter().flatten();
    tools.map(|tool| tool["function"]["name"].as_str().unwrap()).collect()
}

#[test]
fn a_reload_changes_servers_and_subscriptions_wholly_or_not_at_all() {
    let world = polite();
    let server = |name, path| json!({"name": name, "endpoint": format!("{}{path}", world.url)});
    world.set_note("note://a", json!("first"));
    world.write("c.json", json!({"model": "old", "mcp_servers": [server("a", "/mcp")]}));
    let agent =
        world.start("a", world.command("--mode reactive --instruction Help. --config c.json"));

    let servers = [server("b", "/mcp"), server("c", "/nowhere")];
    for (count, file) in
        [json!({"model": "new", "mcp_servers": servers}), json!({"config_version": "2"})]
            .iter()
            .enumerate()
    {
        world.write("c.json", file);
        agent.process.signal(Signal::SIGHUP);
        agent.wait_for("config.reload_rejected", count + 1);
    }
    agent.send("one");
    let asked = &world.asked()[0];
    assert_eq!((&asked["model"], offered(asked)), (&json!("old"), vec!["a__echo"]));
    assert_eq!(messages(asked), ["Help.", "one"]);

    let file =
        json!({"model": "new", "mcp_servers": [server("b", "/mcp")], "subscribe": ["note://a"]});
    world.write("c.json", file);
    agent.process.signal(Signal::SIGHUP);
    agent.wait_for("loop.final", 2);
    let asked = &world.asked()[1];
    assert_eq!((&asked["model"], offered(asked)), (&json!("new"), vec!["b__echo"]));
    assert_eq!(messages(asked), ["Help.\n\nThe resource note://a now holds:\n\n\"first\""]);
    assert_eq!(agent.read("agent://config/effective")["generation"], 1);
    agent.process.stop();
}

#[test]
fn a_renewed_token_file_is_used() {
    let world = polite();
    world.write("key", "first-key");
    let mut command = world.command("--mode reactive");
    command.env("AGENT_INTELLIGENCE_TOKEN_FILE", "key");
    let agent = world.start("a", command);
    world.write("key", "second-key");
    agent.process.signal(Signal::SIGHUP);
    agent.wait_for("config.reloaded", 1);
    agent.send("task");
    assert_eq!(world.asked()[0]["authorization"], "Bearer second-key");
}

#[test]
fn each_change_goes_to_one_shard_and_a_pause_keeps_only_the_latest() {
    let world = polite();
    let args =
        "--mode reactive --mcp t=@/mcp --subscribe note://a --subscribe note://b --shard auto/2";
    for uri in ["note://a", "note://b"] {
        world.set_note(uri, json!(0));
    }
    let agents = ["worker-0", "worker-1"].map(|name| {
        let mut command = world.command(args);
        command.env("AGENT_POD_NAME", name);
        world.start(name, command)
    });
    for agent in &agents {
        agent.wait_for("loop.final", 1);
        assert!(agent.has_metric("agent_shard_skipped_total 1"));
        agent.call("a2a.Pause", json!({}));
    }
    for version in 1..=2 {
        world.set_note("note://a", json!(version));
        agents.iter().for_each(|agent| agent.wait_for("resource.updated", version));
    }
    assert!(agents.iter().any(|agent| agent.has_metric("agent_pending_events 1")));
    agents.iter().for_each(|agent| drop(agent.call("a2a.Resume", json!({}))));
    eventually(|| world.asked().len() >= 3);
    agents.into_iter().for_each(|agent| agent.process.stop());
    let asked = world.asked();
    let tasks: BTreeSet<_> = asked.iter().map(|it| messages(it)[0].replace('\n', "")).collect();
    let held = [("a", 0), ("b", 0), ("a", 2)];
    assert_eq!(
        tasks,
        held.map(|(uri, n)| format!("The resource note://{uri} now holds:{n}")).into()
    );
}

#[test]
fn a_reply_under_way_finishes_on_the_old_model_or_starts_again_on_the_new() {
    for (swap, calls, answer) in [("finish-on-old", 1, "old\n"), ("restart-turn", 2, "new\n")] {
        let hold = Arc::new(Mutex::new(()));
        let (held, door) = (hold.lock(), Arc::clone(&hold));
        let world = World::new(move |asked| {
            drop(door.lock());
            says(asked["model"].as_str().unwrap(), "stop")
        });
        world.write("c.json", json!({"model": "old", "model_swap": swap}));
        let args = "--instruction x --config c.json --report-file report.json";
        let agent = world.start("a", world.command(args));
        eventually(|| !world.asked().is_empty());
        world.write("c.json", json!({"model": "new", "model_swap": swap}));
        agent.process.signal(Signal::SIGHUP);
        agent.wait_for("config.reloaded", 1);
        agent.wait_for("intel.call", calls);
        drop(held);
        assert_eq!(agent.process.wait(), Some(0));
        assert_eq!((&*world.folder.read("a.out"), world.asked().len()), (answer, calls));
    }
}

#[test]
fn a_change_that_cannot_be_read_at_once_is_not_lost() {
    let world = polite();
    world.set_note("note://a", json!("first"));
    let agent =
        world.start("a", world.command("--mode reactive --mcp t=@/mcp --subscribe note://a"));
    agent.wait_for("loop.final", 1);
    // The stream of announcements opens in its own time.
    eventually(|| {
        world.announce("note://a");
        !agent.events("resource.updated").is_empty()
    });
    world.notes().clear();
    world.announce("note://a");
    eventually(|| agent.events("log").iter().any(|it| it.to_string().contains("cannot be read")));
    world.notes().insert("note://a".into(), json!("second"));
    eventually(|| world.asked().iter().any(|asked| messages(asked)[0].contains("second")));
}

#[test]
fn of_two_nodes_on_one_store_one_takes_each_tick() {
    let world = polite();
    let agents = ["a", "b"].map(|name| {
        let mut command = world.command("--mode schedule --interval 300ms --instruction x");
        command.env("PILLION_DATA", "shared");
        world.start(name, command)
    });
    agents[1].wait_for("trigger.armed", 6);
    let [first, second] = agents;
    let mut fired = first.events("trigger.fired");
    first.process.stop();
    second.wait_for("trigger.fired", second.events("trigger.fired").len() + 2);
    fired.extend(second.events("trigger.fired"));
    let ticks: BTreeSet<_> = fired.iter().map(|line| line["at"].as_str().unwrap()).collect();
    assert_eq!(ticks.len(), fired.len());
}

#[test]
fn an_agent_whose_model_is_down_is_not_ready_until_it_answers() {
    let world =
        World::new(
            |asked| if messages(asked)[0] == "bad" { json!(401) } else { says("Hi.", "stop") },
        );
    let agent = world.start("a", world.command("--mode reactive"));
    assert_eq!(agent.send("bad")["status"]["state"], "TASK_STATE_FAILED");
    assert_eq!(agent.probe("/readyz").0, StatusCode::SERVICE_UNAVAILABLE);
    assert_eq!(agent.probe("/healthz").0, StatusCode::OK);
    assert!(agent.has_metric(r#"agent_intel_errors_total{reason="auth"} 1"#));
    agent.send("good");
    assert_eq!(agent.probe("/readyz").0, StatusCode::OK);
    assert_eq!(agent.read("agent://intelligence")["endpoints"][0]["healthy"], true);
}

#[test]
fn a_client_with_a_session_hears_of_what_it_subscribed_to() {
    let world = polite();
    let agent = world.start("a", world.command("--mode reactive --mcp t=@/mcp"));
    let tools = agent.call("tools/list", json!({}));
    assert_eq!(tools["result"]["tools"].as_array().unwrap().len(), 1, "its own tools stay its own");

    let url = format!("{}/mcp", agent.port("management"));
    let post = |method: &str, params: Value| {
        client()
            .post(&url)
            .json(&json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))
    };
    let heard = world.runtime.block_on(async {
        let hello = post("initialize", json!({"protocolVersion": "2025-11-25"})).send().await?;
        let session = hello.headers()["mcp-session-id"].clone();
        assert_eq!(
            hello.json::<Value>().await?["result"]["capabilities"]["resources"]["subscribe"],
            true
        );
        let listen = client().get(&url).header("accept", "text/event-stream");
        let mut stream = listen.header("mcp-session-id", &session).send().await?;
        let subscribe = post("resources/subscribe", json!({"uri": "agent://inventory"}));
        subscribe.header("mcp-session-id", &session).send().await?;
        post("a2a.Pause", json!({})).send().await?;
        stream.chunk().await
    });
    let heard = String::from_utf8(heard.unwrap().unwrap().into()).unwrap();
    assert!(
        heard.contains(r#"resources/updated","params":{"uri":"agent://inventory"}"#),
        "{heard}"
    );
}

#[test]
fn a_served_node_shows_its_manifest_and_events_to_operators_alone() {
    let folder = Folder::with_config("bridges: [{name: echo, type: echo}]");
    let tokens = "operator-token-0123:olga:operator:*;writer-token-0123:will:writer:*";
    let _node = folder.serve_with(&[("PILLION_TOKENS", tokens)]);
    folder.ok(&["invoke", "echo", r#"{"text":"private"}"#]);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let read = |token: &str, uri: &str| -> Value {
        let body =
            json!({"jsonrpc": "2.0", "id": 1, "method": "resources/read", "params": {"uri": uri}});
        let request = client().post(format!("{}/mcp", folder.url())).bearer_auth(token).json(&body);
        runtime.block_on(async { request.send().await?.json().await }).unwrap()
    };
    let document = |uri| -> Value {
        let reply = read("operator-token-0123", uri);
        serde_json::from_str(reply["result"]["contents"][0]["text"].as_str().unwrap()).unwrap()
    };
    assert_eq!(document("agent://capabilities")["surfaces"]["management"], folder.url());
    let events = document("agent://events?event=subagent.");
    assert_eq!(events["events"][0]["target"], "echo");
    assert!(!events.to_string().contains("private"));
    assert_eq!(read("writer-token-0123", "agent://events")["error"]["code"], -32601);
    assert_eq!(read("operator-token-0123", "agent://nothing")["error"]["code"], -32002);
}

#[test]
fn a_peer_is_a_tool_and_counts_as_a_subagent() {
    let world = World::new(|asked| match messages(asked)[..] {
        ["Ask."] => calls("worker", json!({"text": "Help."})),
        ["Help."] => says("From the worker.", "stop"),
        [.., result] => says(result, "stop"),
        [] => unreachable!(),
    });
    let worker = world.start("worker", world.command("--mode reactive"));
    let args = format!("--instruction Ask. --a2a-peer worker={}/mcp", worker.port("management"));
    let (output, report) = world.finish(world.command(&args));
    assert_eq!(String::from_utf8_lossy(&output.stdout), "From the worker.\n");
    assert_eq!((&report["usage"]["subagents"], &report["usage"]["steps"]), (&json!(1), &json!(2)));
}

#[test]
fn model_calls_through_the_nodes_port_spend_the_lifetime_budget() {
    let world = polite();
    world.write("own.yaml", "{agent: own, bridges: [{name: own, type: echo}]}");
    let mut command = world.command("--mode reactive --budget-tokens-lifetime 200");
    command.env("PILLION_CONFIG", "own.yaml").env("PILLION_LISTEN", "127.0.0.1:0");
    command.env("PILLION_TOKENS", "writer-token-0123:own:writer:*");
    let agent = world.start("a", command);
    let ask = || {
        let body = json!({"model": "intelligence", "messages": [{"role": "user", "content": "x"}]});
        let request = client().post(format!("{}/v1/chat/completions", agent.port("node")));
        let request = request.bearer_auth("writer-token-0123").json(&body);
        let reply: Value =
            world.runtime.block_on(async { request.send().await?.json().await }).unwrap();
        assert_eq!(reply["choices"][0]["message"]["content"], "Done.");
    };
    ask();
    assert!(agent.has_metric("agent_budget_tokens_remaining 90"));
    ask();
    assert_eq!(agent.process.wait(), Some(0));
}

#[test]
fn a_second_signal_cuts_a_drain_short() {
    let world = World::new(|asked| calls("t__echo", json!({"n": messages(asked).len()})));
    let args = "--instruction x --mcp t=@/mcp --max-steps 100000 --max-tokens 100000000 \
                --drain-timeout 10m --report-file report.json";
    let agent = world.start("a", world.command(args));
    agent.wait_for("tool.result", 1);
    agent.process.signal(Signal::SIGTERM);
    agent.wait_for("proc.shutdown", 1);
    agent.wait_for("tool.result", agent.events("tool.result").len() + 2);
    agent.process.signal(Signal::SIGTERM);
    assert_eq!(agent.process.wait(), Some(143));
    let report: Value = serde_json::from_str(&world.folder.read("report.json")).unwrap();
    assert_eq!((&report["status"], &report["exit_code"]), (&json!("cancelled"), &json!(143)));
}

#[test]
fn a_guest_cannot_speak_for_another_user_or_see_the_tools() {
    let world = World::new(|asked| json!({"text": asked["user"]}));
    let plan = certs::Plan { clients: vec!["olga".into(), "gus".into()], ..Default::default() };
    plan.write(&world.folder.path("")).unwrap();
    let own = json!({"url": format!("{}/model/own", world.url), "body": {"user": "{{user_id}}", "text": "{{text}}"}});
    let own = json!({"name": "own", "type": "http_agent", "config": own});
    world.write("own.yaml", json!({"agent": "own", "bridges": [own]}));
    let args = "--mode reactive --mcp t=@/mcp --serve-mcp https://127.0.0.1:0 --operator olga \
                --serve-cert server.crt --serve-key server.key --serve-client-ca ca.crt";
    let mut command = world.command(args);
    command.env("PILLION_CONFIG", "own.yaml");
    let _agent = world.folder.background("a", command, "proc.ready");
    let log = world.folder.read("a.err");
    let ready: Value =
        serde_json::from_str(log.lines().find(|it| it.contains("proc.ready")).unwrap()).unwrap();
    let url = ready["management"].as_str().unwrap();
    for (who, user, sees_tools) in [("gus", "gus", false), ("olga", "wren", true)] {
        let [cert, key] = ["crt", "key"].map(|kind| world.folder.path(&format!("{who}.{kind}")));
        let ca = Some(world.folder.path("ca.crt"));
        let tls = Tls { ca, identity: Some((cert, key)), ..Tls::default() };
        let http = tls.client(&url.parse().unwrap()).unwrap();
        let get = |request: reqwest::RequestBuilder| -> Value {
            world.runtime.block_on(async { request.send().await?.json().await }).unwrap()
        };
        let params = json!({"message": {"parts": [{"text": "x"}]}});
        let body = json!({"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": params});
        let reply = get(http.post(format!("{url}/a2a")).header("x-user-id", "wren").json(&body));
        assert_eq!(reply["result"]["task"]["artifacts"][0]["parts"][0]["text"], user, "{reply}");
        let card = get(http.get(format!("{url}/.well-known/agent-card.json")));
        assert_eq!(card.to_string().contains("t.echo"), sees_tools, "{card}");
    }
}

#[test]
fn a_certificate_that_is_not_an_operators_only_sends_work() {
    let world = polite();
    let plan = certs::Plan { clients: vec!["olga".into(), "gus".into()], ..Default::default() };
    plan.write(&world.folder.path("")).unwrap();
    let args = "--mode reactive --serve-mcp https://127.0.0.1:0 --serve-cert server.crt \
                --serve-key server.key --serve-client-ca ca.crt --operator olga";
    let _agent = world.folder.background("a", world.command(args), "proc.ready");
    let log = world.folder.read("a.err");
    let ready: Value =
        serde_json::from_str(log.lines().find(|it| it.contains("proc.ready")).unwrap()).unwrap();
    let call = |who: &str, method: &str, params: &Value| {
        let [cert, key] = ["crt", "key"].map(|kind| world.folder.path(&format!("{who}.{kind}")));
        let ca = Some(world.folder.path("ca.crt"));
        let tls = Tls { ca, identity: Some((cert, key)), ..Tls::default() };
        let client = ctl::Client::new(ready["management"].as_str().unwrap(), None, &tls).unwrap();
        world.runtime.block_on(client.call(method, params.clone())).is_ok()
    };
    for (method, params, is_work) in [
        ("SendMessage", json!({"message": {"parts": [{"text": "x"}]}}), true),
        ("resources/read", json!({"uri": "agent://events"}), false),
        ("a2a.Pause", json!({}), false),
    ] {
        assert_eq!(
            [call("gus", method, &params), call("olga", method, &params)],
            [is_work, true],
            "{method}"
        );
    }
}
