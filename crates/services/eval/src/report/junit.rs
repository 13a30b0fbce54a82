//! A report for a CI system.

use super::{Report, Summary};
use crate::check::Outcome;

impl Report {
    /// The report as JUnit XML, with a test for each case. An unavailable case is an error, since a
    /// CI system would count a skip as a pass. `show_run` gives the command that shows a run.
    pub fn to_junit(&self, show_run: &dyn Fn(&str) -> String) -> String {
        let Summary { passed, failed, unavailable, unfinished } = self.summary;
        let suite = attribute(&self.suite);
        let totals = format!(
            r#"name="{suite}" tests="{}" failures="{failed}" errors="{}" time="{:.3}""#,
            passed + failed + unavailable + unfinished,
            unavailable + unfinished,
            self.duration_ms / 1000.0,
        );
        let mut xml = format!(
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {totals}>\n  \
             <testsuite {totals} skipped=\"0\" timestamp=\"{}\">\n",
            self.started_at.strftime("%Y-%m-%dT%H:%M:%S"),
        );
        let mut test =
            |id: &str, milliseconds: f64, outcome: Outcome, message: &str, body: &str| {
                let (id, seconds) = (attribute(id), milliseconds / 1000.0);
                xml += &format!(
                    r#"    <testcase classname="{suite}" name="{id}" time="{seconds:.3}""#
                );
                let tag = if outcome == Outcome::Failed { "failure" } else { "error" };
                xml += &match outcome {
                    Outcome::Passed => "/>\n".into(),
                    _ => format!(
                        ">\n      <{tag} type=\"{}\" message=\"{}\">{}</{tag}>\n    </testcase>\n",
                        outcome.as_str(),
                        attribute(message),
                        text(body),
                    ),
                };
            };
        for case in &self.cases {
            let worst = case.trials.iter().find(|trial| trial.outcome == case.outcome);
            let message = worst.and_then(|trial| trial.reasons().next()).unwrap_or_default();
            let time = case.trials.iter().map(|trial| trial.duration_ms).sum();
            test(&case.id, time, case.outcome, &message, &case.explain(show_run).join("\n"));
        }
        for id in &self.unfinished {
            test(id, 0.0, Outcome::Unavailable, "the evaluation was interrupted", "");
        }
        xml + "  </testsuite>\n</testsuites>\n"
    }
}

/// XML has no way to write most control characters, so they are spelt out.
fn text(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '&' | '<' | '>' | '"' => out += &format!("&#{};", u32::from(c)),
            '\n' | '\t' => out.push(c),
            '\0'..='\x1f' | '\u{fffe}' | '\u{ffff}' => out.extend(c.escape_default()),
            _ => out.push(c),
        }
    }
    out
}

fn attribute(value: &str) -> String {
    text(value).replace('\n', "&#10;")
}
