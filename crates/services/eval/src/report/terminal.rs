//! A report for a person.

use super::{Change, Comparison, PassK, Report, Summary, passes};
use crate::check::Outcome;

/// In a longer suite, a line for each case that passed would bury the others.
const FEW_CASES: usize = 50;

impl Report {
    /// The report as lines of text. `show_run` gives the command that shows a run. The text may hold
    /// an agent's control characters.
    pub fn to_text(&self, show_run: &dyn Fn(&str) -> String) -> String {
        let mut lines = Vec::new();
        for case in &self.cases {
            if case.outcome == Outcome::Passed && self.cases.len() > FEW_CASES {
                continue;
            }
            let tally = match case.trials.len() {
                1 => String::new(),
                trials => format!("  ({} of {trials} trials passed)", passes(&case.trials)),
            };
            lines.push(format!("{:<11}  {}{tally}", case.outcome.as_str(), case.id));
            lines.extend(case.explain(show_run).iter().map(|line| format!("    {line}")));
        }
        if let Some(comparison) = &self.baseline {
            lines.push(String::new());
            compared(comparison, &mut lines);
        }
        let Summary { passed, failed, unavailable, unfinished } = self.summary;
        let stopped = match unfinished {
            0 => String::new(),
            _ => format!(", {unfinished} unfinished when interrupted"),
        };
        lines.push(format!(
            "\n{}: {passed} passed, {failed} failed, {unavailable} unavailable{stopped} ({:.2} s)",
            self.suite,
            self.duration_ms / 1000.0
        ));
        let shown =
            |it: &&PassK| self.trials > 1 && (it.k.is_power_of_two() || it.k == self.trials);
        lines.extend(self.pass_k.iter().filter(shown).map(|PassK { k, chance }| {
            let [estimate, low, high] = [chance.estimate, chance.low, chance.high].map(percent);
            format!("pass^{k}: {estimate} (95% interval {low} to {high})")
        }));
        lines.join("\n").trim_start().to_owned()
    }
}

fn compared(
    Comparison { regressed, improved, added, removed }: &Comparison,
    lines: &mut Vec<String>,
) {
    if regressed.is_empty() {
        lines.push("nothing regressed since the baseline".into());
    }
    for (word, changes) in [("regressed", regressed), ("improved", improved)] {
        for Change { id, before, after, pass_rate, checks } in changes {
            let [then, now] = pass_rate.map(percent);
            let (before, after) = (before.as_str(), after.as_str());
            lines.push(format!(
                "{word:<11}  {id}  (was {before}, is {after}; pass rate {then} to {now})"
            ));
            lines.extend(checks.iter().map(|check| format!("    now fails {check}")));
        }
    }
    for (word, ids) in [("not in the baseline", added), ("only in the baseline", removed)] {
        match ids.len() {
            0 => {}
            1..=10 => lines.push(format!("{word}: {}", ids.join(", "))),
            many => lines.push(format!("{word}: {many} cases")),
        }
    }
}

fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}
