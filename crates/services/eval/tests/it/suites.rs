//! Suite files, and what comes of running one.

use std::fs;

use futures_util::future::BoxFuture;
use pillion_eval::{Agent, Evaluator, Ledger, Observation, Outcome, Report, Suite, Trial};
use pillion_journal::Journal;

fn load(suite: &str, files: &[(&str, &str)]) -> Result<Suite, String> {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in [("suite.yaml", suite)].iter().chain(files) {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let prefix = format!("{}/", folder.path().display());
    Suite::load(folder.path().join("suite.yaml"))
        .map_err(|why| why.to_string().replace(&prefix, ""))
}

/// Says `yes` in as many trials as its prompt gives, and then something hostile to reports.
struct Tiring;

impl Agent for Tiring {
    fn attempt<'a>(&'a self, trial: &'a Trial<'a>) -> BoxFuture<'a, Observation> {
        let willing = trial.number <= trial.case.prompt.parse().unwrap();
        let answer = if willing { "yes" } else { "</failure>&\u{1}" };
        Box::pin(async { Observation::answered(Ok(answer.into()), Default::default()) })
    }
}

async fn run(cases: &str) -> Report {
    let suite =
        load(&format!("trials: 4\nchecks: [answer_equals: 'yes']\ncases: {cases}"), &[]).unwrap();
    let ledger = Ledger::open(&Journal::in_memory().await.unwrap(), "test");
    let evaluator =
        Evaluator { agent: &Tiring, judge: None, controller: None, ledger: &ledger, learn: false };
    let report = evaluator.run(&suite, std::future::pending(), |_| {}).await;
    ledger.close().await.unwrap();
    report
}

#[test]
fn a_wrong_suite_names_file_line_and_key() {
    let case = "cases:\n  - id: a\n    prompt: Go.\n";
    for (more, error) in [
        (
            "    checks:\n      - tool_caled: x",
            "suite.yaml:5: cases[0].checks[0]: tool_caled: unknown",
        ),
        (
            "    checks:\n      - answer_matches: (",
            "suite.yaml:5: cases[0].checks[0]: answer_matches",
        ),
        ("    checks: [rubric: Kind.]", "suite.yaml:4: cases[0].checks[0]: a rubric needs"),
        ("    check: []", "suite.yaml:4: cases[0].check: unknown field"),
        ("", "suite.yaml:2: cases[0].checks: a case needs a check"),
        ("trials: 0", "suite.yaml:4: trials:"),
        ("checks: [canary: x]\nagent: {url: nowhere}", "suite.yaml:5: agent.url:"),
    ] {
        let said = load(&format!("{case}{more}"), &[]).err().unwrap();
        assert!(said.starts_with(error), "{said}");
    }
    for (name, text, error) in [
        ("c.csv", "prompt,max_tokens\nGo.,1\n\nStop.,many", "c.csv:4: max_tokens"),
        ("c.csv", "prompt,answer_contians\nGo.,x", "c.csv:1: answer_contians: unknown column"),
        ("c.csv", "prompt,canary\nGo, now.,x", "c.csv:2: cell 3 has no heading"),
        ("c.csv", "prompt,canary\nGo.,\"x\nStop.,y\n", "c.csv:2: a quotation mark is not closed"),
        ("c.jsonl", "\n{\"promt\": 1}", "c.jsonl:2: promt: unknown field"),
    ] {
        let said = load(&format!("cases: {name}"), &[(name, text)]).err().unwrap();
        assert!(said.starts_with(error), "{said}");
    }
}

#[test]
fn each_format_gives_the_same_case() {
    let json =
        r#"{"id": 1, "prompt": "Go, \ud83d\udce6 ${NOW}", "checks": [{"tool_order": ["a", "b"]}]}"#;
    for (name, text) in [
        ("c.jsonl", &*format!("\u{feff}{json}\r\n\r\n")),
        ("c.json", json),
        ("c.csv", "id,prompt,tool_order,canary\n1,\"Go, 📦 ${NOW}\",\"a, b\",\n"),
        ("c.CSV", "\u{feff}Cases;;\r\nID;Prompt ;Tool order\r\n;;\r\n1;Go, 📦 ${NOW};a, b\r\n"),
    ] {
        let [case] = &load(&format!("cases: [{name}]"), &[(name, text)]).unwrap().cases[..] else {
            panic!("{name} holds one case");
        };
        assert_eq!((&*case.protocol_id(), &*case.prompt), ("case-1", "Go, 📦 ${NOW}"));
        assert_eq!(
            case.checks.iter().map(ToString::to_string).collect::<Vec<_>>(),
            [r#"tool_order: ["a","b"]"#]
        );
    }
}

#[tokio::test]
async fn trials_give_pass_k_and_name_regressions() {
    let before = run("[{id: a, prompt: 4}, {id: b, prompt: 4}]").await;
    let report = run("[{id: a, prompt: 4}, {id: b, prompt: 2}]").await;
    assert_eq!((before.outcome, report.outcome), (Outcome::Passed, Outcome::Failed));
    let chances = report.pass_k.iter().map(|it| format!("{:.3}", it.chance.estimate));
    assert_eq!(chances.collect::<Vec<_>>(), ["0.750", "0.583", "0.500", "0.500"]);
    let rate = report.cases[1].pass_rate;
    assert_eq!(format!("{:.2} {:.2}", rate.low, rate.high), "0.15 0.85");

    let [regressed] = &report.compare(&before).regressed[..] else { panic!("one regressed") };
    assert_eq!((&*regressed.id, &*regressed.checks[0]), ("b", "answer_equals: yes"));
    assert_eq!(before.compare(&report).improved.len(), 1);

    let xml = report.to_junit(&|run| run.into());
    assert_eq!(xml.matches("</failure>").count(), 1);
    assert!(!xml.contains('\u{1}') && xml.contains(&report.cases[1].trials[3].run));
}
