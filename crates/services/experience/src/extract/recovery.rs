//! The rule that learns from a failed call and the changed call that then worked.

use std::collections::BTreeSet;

use serde_json::Value;

use super::changes::{self, Change, How};
use super::text::{self, Terms};
use super::trajectory::{End, ToolCall, Trajectory};
use super::{Candidate, LONGEST, Origin};

/// How many calls after a failure are searched for its fix.
const REACH: usize = 24;

/// The most lessons of this kind from one run, and the most failures that are looked at.
const MOST: usize = 8;
const FAILURES: usize = 200;

/// With more changes than this, nobody can say which one helped.
const CHANGES: usize = 3;

/// The latest failure comes first: of several attempts, it is the nearest to the one that worked.
pub fn find(run: &Trajectory) -> Vec<Candidate> {
    let failures = run.calls.iter().enumerate().rev().filter(|(_, call)| call.end == End::Failed);
    let mut seen = Vec::new();
    let found = failures.take(FAILURES).filter_map(|(at, failed)| {
        let error = explanation(&failed.said);
        if error.is_empty() || failed.arguments.is_null() || text::gives_orders(&failed.said) {
            return None;
        }
        let (worked, is_next) = retry(run, at)?;
        let trouble = (error_kind(&error, &failed.arguments), worked.span);
        if seen.contains(&trouble) {
            return None;
        }
        let lesson = lesson(run, failed, worked, &error, is_next, &trouble.0);
        seen.push(trouble);
        lesson
    });
    found.take(MOST).collect()
}

/// The later call of the same tool that worked and is most like the failed one, and whether no
/// other tool came between. A call made before the error was known is no answer to it.
fn retry(run: &Trajectory, at: usize) -> Option<(&ToolCall, bool)> {
    let failed = &run.calls[at];
    let later = run.calls[at + 1..].iter().take(REACH).take_while(|call| call.end != End::Unknown);
    let words = |call: &ToolCall| text::terms(&call.arguments.to_string());
    let asked = words(failed);
    let mut is_next = true;
    let mut best: Option<(f32, &ToolCall, bool)> = None;
    for call in later {
        is_next &= call.tool == failed.tool;
        if call.tool == failed.tool && call.end == End::Worked && call.span[0] > failed.span[1] {
            // If the very same call works later, the arguments were not at fault.
            (call.arguments != failed.arguments).then_some(())?;
            let likeness = text::likeness(&asked, &words(call));
            if best.is_none_or(|(best, ..)| likeness > best) {
                best = Some((likeness, call, is_next));
            }
            is_next = false;
        }
    }
    best.map(|(_, call, is_next)| (call, is_next))
}

fn lesson(
    run: &Trajectory,
    failed: &ToolCall,
    worked: &ToolCall,
    error: &str,
    is_next: bool,
    error_kind: &str,
) -> Option<Candidate> {
    let mut changes = changes::between(&failed.arguments, &worked.arguments);
    let mentioned = text::terms(error);
    let is_named = |change: &Change<'_>| !change.terms().is_disjoint(&mentioned);
    let kept_some = failed.arguments.as_object().is_some_and(|all| {
        all.iter().any(|(key, value)| !value.is_null() && worked.arguments[key] == *value)
    });
    let any_named = changes.iter().any(is_named);
    if !any_named && says_any(error, PASSING) {
        return None;
    }
    if any_named || changes.iter().any(|c| matches!(c.how, How::Replaced(..)) && c.is_of_form()) {
        changes.retain(|change| is_named(change) || change.is_of_form());
    }
    // After a search that found nothing, only asking for less is a method. Other words are luck.
    let lower = error.to_lowercase();
    let found_nothing = lower.split_once("no ").is_some_and(|(_, rest)| rest.contains(" found"));
    if found_nothing
        && says_any(&failed.tool, "search|find|query")
        && !changes.iter().all(Change::asks_for_less)
    {
        return None;
    }
    let is_fix = |change: &Change<'_>| match change.words() {
        _ if change.is_of_form() => true,
        // A command or a query that keeps little of the old one is another step, not a new try.
        Some((old, new)) if old.len().max(new.len()) > 1 => {
            let kept = old.intersection(&new).count();
            kept > 0 && 2 * kept >= old.len().min(new.len())
        }
        // That one thing was missing and another was not says nothing of the next task.
        _ if says_any(error, MISSING) && has_ids(change) => false,
        _ => is_next || (kept_some && is_named(change)),
    };
    if changes.len() > CHANGES || !changes.iter().any(is_fix) {
        return None;
    }

    let tool = &*failed.tool;
    let changed: Vec<_> = changes.iter().map(|change| change.describe(run)).collect();
    let error = text::quote(&run.without_planted(error), 170);
    let what = format!("`{tool}` failed with {error}. It worked after {}.", changed.join(" and "));
    let room = LONGEST.checked_sub(what.chars().count() + 16).filter(|room| *room >= 40)?;
    let proposition = match &run.task {
        Some(task) => format!("In the task {}, {what}", text::quote(&task.text, room.min(160))),
        None => what,
    };
    if text::gives_orders(&changed.join(" ")) {
        return None;
    }

    let pattern = changes.iter().map(Change::pattern).collect::<Vec<_>>().join("\n");
    let (mut signatures, mut fixes, mut undoes) = (Vec::new(), Vec::new(), Vec::new());
    for tool in BTreeSet::from([tool, text::own_name(tool)]) {
        let sign = |kind, parts: &[&str]| text::hash(&[&[kind, tool], parts].concat(), 24);
        signatures.push(sign("recovery", &[error_kind, &pattern]));
        // However the error is worded, the same repair is the same lesson. So is any change, in one task.
        signatures.push(match changes.iter().all(Change::is_of_form) {
            true => sign("repair", &[&pattern]),
            false => sign("rerun", &[run.task_text(), &changed.join("\n")]),
        });
        for [fix, undo] in changes.iter().filter_map(Change::both_ways) {
            fixes.push(sign("fix", &[&fix]));
            undoes.push(sign("fix", &[&undo]));
        }
    }
    let evidence = [failed.events.clone(), worked.events.clone()].concat();
    let origin = Origin::Recovery { signatures, fixes, undoes };
    Some(Candidate::by_rule(proposition, evidence, vec![tool.into()], origin))
}

/// Errors that pass by themselves.
const PASSING: &str =
    "timed out|timeout|rate limit|too many requests|temporar|unavailable|connection re|cancelled";

const MISSING: &str = "not found|no such|not exist|not available|not enough";

fn says_any(error: &str, phrases: &str) -> bool {
    let error = error.to_lowercase();
    phrases.split('|').any(|phrase| error.contains(phrase))
}

fn has_ids(change: &Change<'_>) -> bool {
    let numbered = |value: &Value| value.to_string().contains(char::is_numeric);
    matches!(&change.how, How::Replaced(old, new) if numbered(old) && numbered(new))
}

/// The part of a tool's output that says what went wrong.
fn explanation(said: &str) -> String {
    let body: Value = serde_json::from_str(said).unwrap_or_default();
    let fields = [&body["error"]["message"], &body["error"], &body["message"], &body["stderr"]];
    let said = fields.into_iter().find_map(Value::as_str).unwrap_or(said);
    let lines: Vec<_> = said.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let start = match lines.first() {
        Some(first) if first.starts_with("Traceback") => lines.len() - 1,
        // Pydantic's heading only counts the errors.
        Some(first) if first.contains(" validation error") && lines.len() > 1 => 1,
        _ => lines.iter().position(|line| says_any(line, "error|fatal|fail")).unwrap_or(0),
    };
    let lines = lines[start..].iter().filter(|line| !line.starts_with("For further information"));
    let lines = lines.take(4).map(|line| line.split(" [type=").next().unwrap_or(line));
    text::line(&lines.collect::<Vec<_>>().join(": "), 400)
}

/// An error without its figures, and without what it repeats of the call's values.
fn error_kind(error: &str, arguments: &Value) -> String {
    let mut values = Terms::new();
    let mut open = vec![arguments];
    while let Some(value) = open.pop() {
        match value {
            Value::Object(members) => open.extend(members.values()),
            Value::Array(items) => open.extend(items),
            value => values.extend(text::terms(&text::plain(value))),
        }
    }
    Vec::from_iter(&text::gist(&text::line(error, 170)) - &values).join(" ")
}
