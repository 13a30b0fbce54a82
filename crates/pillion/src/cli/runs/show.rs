//! One run as a timeline.

use std::collections::HashMap;
use std::io;

use pillion_journal::{Provenance, Run, RunDetail, Step, StepKind, StepStatus, Tokens};
use serde_json::json;

use crate::cli::output::{self, brief, duration};

/// How much of an argument or a result is shown without `--full`.
const WIDTH: usize = 400;

/// Without `--full`, a long run shows this many steps from each end, and of the failed between.
const ENDS: usize = 15;

pub fn print_run(detail: &RunDetail, full: bool) -> io::Result<()> {
    let RunDetail { run, task, answer, unobserved, steps, .. } = detail;
    let width = if full { usize::MAX } else { WIDTH };
    output::line(format!("run      {} (project {})", run.id, run.project))?;
    match task {
        Some(task) => output::line(format!("task     {}", brief(task, width)))?,
        None => output::line(format!("title    {}", brief(&run.title, width)))?,
    }
    output::line(format!("started  {}", output::time(run.started_at)))?;
    output::line(format!("status   {}", status(run)))?;
    output::line(format!("calls    {}", calls(run)))?;
    if run.model_calls > 0 {
        output::line(format!("tokens   {}", run_tokens(run)))?;
    }
    print_steps(run, &timeline(steps), full, width)?;
    if let Some(answer) = answer {
        output::line(format!("\nanswer   {}", brief(answer, width)))?;
    }
    print_knowledge(detail, width)?;
    let mut counts = HashMap::new();
    unobserved.iter().for_each(|part| *counts.entry(&part.detail).or_insert(0) += 1);
    if !counts.is_empty() {
        output::line("\nnot observed")?;
    }
    for part in unobserved {
        match counts.remove(&part.detail) {
            Some(1) => output::line(format!("  {}", brief(&part.detail, width)))?,
            Some(count) => {
                output::line(format!("  {} ({count} times)", brief(&part.detail, width)))?
            }
            None => {}
        }
    }
    Ok(())
}

/// The hints that the run was offered, and the lessons that were drawn from it.
fn print_knowledge(detail: &RunDetail, width: usize) -> io::Result<()> {
    for (kind, label) in [("hint.offered", "hint"), ("knowledge.proposed", "lesson")] {
        for event in detail.events.iter().filter(|event| event.r#type == kind) {
            if let Some(text) = json!(event.data)["proposition"].as_str() {
                output::line(format!("{label:<8} {}", brief(text, width)))?;
            }
        }
    }
    Ok(())
}

/// The steps, without the reports that only say again what was recorded.
pub fn timeline(steps: &[Step]) -> Vec<&Step> {
    let statuses: HashMap<_, _> = steps.iter().map(|step| (&step.id, step.status)).collect();
    let is_news = |step: &&Step| {
        let recorded = step.repeats.as_ref().and_then(|id| statuses.get(id));
        let ended = matches!(step.status, StepStatus::Completed | StepStatus::Failed);
        recorded.is_none_or(|status| ended && *status != step.status)
    };
    steps.iter().filter(is_news).collect()
}

pub fn status(run: &Run) -> String {
    let took = run.duration_ms.map(|ms| format!(" after {}", duration(Some(ms))));
    format!("{}{}", run.status.as_str(), took.unwrap_or_default())
}

pub fn calls(Run { model_calls, tool_calls, errors, .. }: &Run) -> String {
    format!("{model_calls} model, {tool_calls} tool, {errors} failed")
}

pub fn run_tokens(run: &Run) -> String {
    match (run.input_tokens, run.total_tokens) {
        (None, Some(total)) => total.to_string(),
        (None, None) if run.output_tokens.is_none() => "unknown".into(),
        (input, total) => {
            tokens(Tokens { input, output: run.output_tokens, cached: run.cached_tokens, total })
        }
    }
}

fn tokens(Tokens { input, output, cached, .. }: Tokens) -> String {
    let [input, output] = [input, output].map(|count| count.map_or("?".into(), |n| n.to_string()));
    let cached = cached.filter(|count| *count > 0).map(|count| format!(" ({count} cached)"));
    format!("{input} in{}, {output} out", cached.unwrap_or_default())
}

fn print_steps(run: &Run, steps: &[&Step], full: bool, width: usize) -> io::Result<()> {
    let middle = if full || steps.len() <= 4 * ENDS { 0..0 } else { ENDS..steps.len() - ENDS };
    let mut depths: HashMap<&str, usize> = HashMap::new();
    let (mut left_out, mut failures) = (0, 0);
    if !steps.is_empty() {
        output::line("")?;
    }
    for (place, step) in steps.iter().enumerate() {
        let above = step.parent.as_deref().and_then(|parent| depths.get(parent));
        let depth = above.map_or(0, |depth| depth + 1);
        depths.insert(&step.id, depth);
        if middle.contains(&place) {
            if step.status != StepStatus::Failed || failures == ENDS {
                left_out += 1;
                continue;
            }
            failures += 1;
        }
        if left_out > 0 {
            output::line(format!("{:9}… {left_out} more (--full shows them)", ""))?;
            left_out = 0;
        }
        print_step(run, step, depth, width)?;
    }
    Ok(())
}

fn print_step(run: &Run, step: &Step, depth: usize, width: usize) -> io::Result<()> {
    let offset = step.started_at.duration_since(run.started_at).as_secs_f64();
    let indent = "  ".repeat(depth.min(16));
    let inferred = step.provenance == Provenance::Inferred;
    let facts = [
        json!(step.status).as_str().map(String::from),
        // Of an inferred tool, only the time between two model calls is known.
        step.duration_ms
            .map(|ms| format!("{}{}", if inferred { "≤ " } else { "" }, duration(Some(ms)))),
        step.tokens.map(tokens),
        json!(step.provenance).as_str().filter(|how| *how != "observed").map(String::from),
        step.repeats.as_ref().map(|_| "(the agent's word on a recorded call)".into()),
    ];
    let facts: Vec<_> = facts.into_iter().flatten().collect();
    let (kind, name) = (step.kind.name(), brief(&step.name, width));
    output::line(format!("{offset:>7.3}s {indent}{kind} {name}  {}", facts.join("  ")))?;
    let [given, got] =
        if step.kind == StepKind::Model { ["asked", "said"] } else { ["arguments", "result"] };
    let parts = [
        (given, step.arguments_text()),
        (got, step.result_text()),
        ("error", step.error.as_deref().map(Into::into)),
    ];
    for (label, text) in parts {
        if let Some(text) = text.filter(|text| !text.is_empty()) {
            output::line(format!("{:9}{indent}  {label:<9}  {}", "", brief(&text, width)))?;
        }
    }
    Ok(())
}
