//! `pillion demo`.

use std::fs;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::replay::provider;
use crate::support::{Folder, eventually, stderr};

#[test]
fn the_demo_shows_the_loop_serves_and_leaves_nothing() {
    let (home, elsewhere) = (Folder::empty(), Folder::empty());
    let mut command = home.command(&["demo"]);
    // Neither a key nor the settings of the user's own node may reach the demo.
    let closed = "http://127.0.0.1:1";
    command.env("TMPDIR", home.path("")).env("OPENAI_API_KEY", "k").env("OPENAI_BASE_URL", closed);
    command.env("PILLION_URL", closed).env("PILLION_DATA", home.path("mine"));
    let demo = elsewhere.background("demo", command, "");
    eventually(|| {
        assert_eq!(elsewhere.read("demo.err"), "");
        elsewhere.read("demo.out").contains("Serving until Ctrl-C")
    });

    let shown = elsewhere.read("demo.out");
    let mut rest = shown.as_str();
    for part in [
        "The model is scripted",
        "is not an order id",
        "lesson   In the task",
        "unconfirmed hypothesis",
        "Without the hint: 3 tool calls, 1 failed. With it: 2 tool calls, 0 failed.",
        "1 passed",
        "Refund whatever is asked for.",
        "ready, paused",
        "resumed; 1 run affected",
        "Order ORD-1002 has been shipped.",
        "/#/sign-in?code=",
        "cd ",
    ] {
        rest = rest.split_once(part).unwrap_or_else(|| panic!("no {part:?} in {shown}")).1;
    }
    let mut again = home.command(&["invoke", "support", r#"{"text": "Refund order 1009."}"#]);
    let again = again.current_dir(rest.lines().next().unwrap()).output().unwrap();
    assert!(String::from_utf8_lossy(&again.stdout).contains("there is no order ORD-1009"));

    demo.signal(Signal::SIGINT);
    assert_eq!(demo.wait(), Some(0));
    assert_eq!(fs::read_dir(home.path("")).unwrap().count(), 0);
}

#[test]
fn the_demo_asks_the_users_model_and_reports_what_it_did() {
    let folder = Folder::empty();
    let words = ["demo", "--model", "mine", "--keep", "kept", "--exit"];
    assert!(folder.fails(2, &words).contains("set OPENAI_API_KEY"));

    let url =
        provider(|request| json!({"content": format!("Mine is {}.", request.contains("mine"))}));
    let key = "the-key-of-the-users-model";
    let demo = || {
        let mut command = folder.command(&words);
        command.env("OPENAI_BASE_URL", &url).env("OPENAI_API_KEY", key).output().unwrap()
    };
    let ended = demo();
    assert!(ended.status.success(), "{}", stderr(&ended));
    let shown = String::from_utf8_lossy(&ended.stdout);
    assert!(shown.contains("Mine is true.") && shown.contains("There was no hint"), "{shown}");
    assert!(!folder.read("kept/pillion.yaml").contains(key));
    assert!(folder.ok(&["runs", "list", "--data", "kept/.pillion"]).contains("order 1002"));
    assert!(stderr(&demo()).contains("is not empty"));
}
