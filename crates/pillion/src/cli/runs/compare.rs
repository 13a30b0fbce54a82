//! Two runs side by side, and the first step at which they part.

use std::borrow::Cow;
use std::io;

use pillion_journal::{Run, RunDetail, Step};
use serde::Serialize;
use serde_json::{Value, json};

use super::show::{calls, run_tokens, status, timeline};
use crate::cli::output::{self, brief};

/// The width of each run's column.
const COLUMN: usize = 48;

/// Without `--full`, how many steps are shown on each side of the first difference.
const AROUND: usize = 10;

#[derive(Serialize)]
pub struct Comparison<'a> {
    runs: [&'a Run; 2],
    /// `None` if the runs differ only in ids, times and tokens.
    first_difference: Option<Difference>,
    #[serde(skip)]
    details: &'a [RunDetail; 2],
}

#[derive(Serialize)]
struct Difference {
    /// From 1.
    step: usize,
    field: &'static str,
    /// In each run.
    values: [String; 2],
}

impl<'a> Comparison<'a> {
    pub fn of(details: &'a [RunDetail; 2]) -> Self {
        let first_difference =
            pairs(details).enumerate().find_map(|(place, steps)| differ(place, steps));
        Self { runs: details.each_ref().map(|detail| &detail.run), first_difference, details }
    }

    pub fn print(&self, full: bool) -> io::Result<()> {
        let row =
            |label: &str, [a, b]: [String; 2]| [label.into(), brief(&a, COLUMN), brief(&b, COLUMN)];
        let both =
            |label, show: fn(&RunDetail) -> String| row(label, self.details.each_ref().map(show));
        let mut rows = vec![
            both("task", |detail| detail.task.as_ref().unwrap_or(&detail.run.title).clone()),
            both("status", |detail| status(&detail.run)),
            both("calls", |detail| calls(&detail.run)),
            both("tokens", |detail| run_tokens(&detail.run)),
            both("answer", |detail| detail.answer.clone().unwrap_or_default()),
        ];
        let focus = self.first_difference.as_ref().map_or(1, |difference| difference.step);
        for (number, steps) in (1usize..).zip(pairs(self.details)) {
            match number.abs_diff(focus) {
                distance if full || distance <= AROUND => {
                    let mark = if differ(0, steps).is_some() { " ≠" } else { "" };
                    rows.push(row(&format!("{number}{mark}"), steps.map(outline)));
                }
                distance if distance == AROUND + 1 => rows.push(row("…", Default::default())),
                _ => {}
            }
        }
        output::table(["", &self.runs[0].id, &self.runs[1].id], rows)?;
        let Some(Difference { step, field, values: [a, b] }) = &self.first_difference else {
            return output::line("\nNo step differs.");
        };
        output::line(format!("\nFirst difference: the {field} of step {step}"))?;
        let same = a.chars().zip(b.chars()).take_while(|(a, b)| a == b).count();
        let skipped = if full { 0 } else { same.saturating_sub(COLUMN) };
        for (side, value) in [("left ", a), ("right", b)] {
            let rest: String = value.chars().skip(skipped).collect();
            let rest = brief(&rest, if full { usize::MAX } else { 4 * COLUMN });
            output::line(format!("  {side}  {}{rest}", if skipped > 0 { "…" } else { "" }))?;
        }
        Ok(())
    }
}

fn pairs(details: &[RunDetail; 2]) -> impl Iterator<Item = [Option<&Step>; 2]> {
    let both = details.each_ref().map(|detail| timeline(&detail.steps));
    let steps = both[0].len().max(both[1].len());
    (0..steps).map(move |place| both.each_ref().map(|steps| steps.get(place).copied()))
}

fn differ(place: usize, steps: [Option<&Step>; 2]) -> Option<Difference> {
    let [a, b] = steps.map(|step| {
        let text =
            |part: fn(&Step) -> Option<Cow<'_, str>>| step.and_then(part).unwrap_or_default();
        [
            ("call", step.map_or("(no step)".into(), |step| call(step).into())),
            ("input", text(Step::arguments_text)),
            ("error", text(|step| step.error.as_deref().map(Into::into))),
            ("result", text(Step::result_text)),
            ("status", text(|step| Some(json!(step.status).as_str()?.to_owned().into()))),
        ]
    });
    let same_json = |a: &str, b: &str| {
        let [a, b] = [a, b].map(|text| serde_json::from_str::<Value>(text).ok());
        a.is_some() && a == b
    };
    let ((field, a), (_, b)) =
        a.into_iter().zip(b).find(|((_, a), (_, b))| a != b && !same_json(a, b))?;
    Some(Difference { step: place + 1, field, values: [a.into(), b.into()] })
}

fn call(step: &Step) -> String {
    format!("{} {}", step.kind.name(), step.name)
}

fn outline(step: Option<&Step>) -> String {
    let outline = |step: &Step| {
        format!(
            "{} {}",
            call(step),
            step.arguments_text().or(step.result_text()).unwrap_or_default()
        )
    };
    step.map(outline).unwrap_or_default()
}
