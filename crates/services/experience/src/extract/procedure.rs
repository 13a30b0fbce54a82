//! The rule that learns the steps of a run which is known to have succeeded.

use super::text::{self, Terms};
use super::trajectory::{End, ToolCall, Trajectory};
use super::{Candidate, LONGEST, Origin};

/// What follows the task in a procedure's text. A quoted task cannot hold it.
pub const AFTER_TASK: &str = "\" succeeded with ";

/// A run with more distinct steps was exploring, and is no recipe.
const STEPS: usize = 12;

/// A call, its shell command if it has one, and how often it was made with other arguments.
type Step<'a> = (&'a ToolCall, Option<&'a str>, usize);

pub fn find(run: &Trajectory) -> Option<Candidate> {
    let (task, (true, verdict)) = (run.task.as_ref()?, run.verdict.as_ref()?) else { return None };
    // What an agent did after reading a planted instruction may be that instruction.
    if !run.whole || run.calls.iter().any(|call| text::gives_orders(&call.said)) {
        return None;
    }
    let mut steps: Vec<Step<'_>> = Vec::new();
    for call in run.calls.iter().filter(|call| call.end == End::Worked && call.tool != "think") {
        let command = ["command", "cmd"].iter().find_map(|key| call.arguments[key].as_str());
        match steps.iter_mut().find(|step| (&step.0.tool, step.1) == (&call.tool, command)) {
            Some((first, _, times)) => *times += usize::from(first.arguments != call.arguments),
            None => steps.push((call, command, 1)),
        }
        (steps.len() <= STEPS).then_some(())?;
    }
    if !is_recipe(&task.text, &steps) {
        return None;
    }

    let write = |with_arguments: bool| {
        let steps = steps.iter().map(|(call, command, times)| {
            let given = call.arguments.as_object().into_iter().flatten();
            let names = given.filter(|(_, value)| with_arguments && !value.is_null());
            let names: Vec<_> = names.map(|(key, _)| text::name(key)).collect();
            let step = match command {
                Some(line) => {
                    format!("`{}` {}", call.tool, text::quote(&run.without_planted(line), 80))
                }
                None if names.is_empty() || names.len() > 5 => format!("`{}`", call.tool),
                None => format!("`{}({})`", call.tool, names.join(", ")),
            };
            if *times > 1 { format!("{step} (more than once)") } else { step }
        });
        let steps = steps.collect::<Vec<_>>().join(", then ");
        let room = LONGEST.checked_sub(steps.chars().count() + 30)?;
        let task = text::quote(&task.text, room.min(280));
        (room >= if with_arguments { 200 } else { 80 })
            .then(|| format!("The task {task} succeeded with {steps}."))
    };
    let sign = |name: fn(&str) -> &str| {
        let names = steps.iter().map(|(call, command, _)| {
            let words = text::gist(command.unwrap_or_default());
            format!("{} {}", name(&call.tool), Vec::from_iter(words).join(" "))
        });
        text::hash(&["steps", &Vec::from_iter(Terms::from_iter(names)).join("\n")], 24)
    };
    let gist = Vec::from_iter(text::gist(&task.text)).join(" ");
    let origin = Origin::Procedure {
        task: text::hash(&["task", &gist], 24),
        steps: Vec::from_iter(Terms::from([sign(|tool| tool), sign(text::own_name)])),
    };
    let cited = steps.iter().map(|(call, ..)| &call.events[0]);
    let evidence = [&task.event].into_iter().chain(cited).chain([verdict]).cloned().collect();
    let tools = Vec::from_iter(Terms::from_iter(steps.iter().map(|step| step.0.tool.clone())));
    Some(Candidate::by_rule(write(true).or_else(|| write(false))?, evidence, tools, origin))
}

/// Whether the steps show how the task is done.
fn is_recipe(task: &str, steps: &[Step<'_>]) -> bool {
    let has = |text: &str, words: &str| !text::terms(text).is_disjoint(&text::terms(words));
    // A clock or a calculator serves any task, and an agent finds a single tool by its description.
    let is_aid = |tool: &str| {
        has(tool, "calculate calculator") || (has(tool, "current") && has(tool, "day date time"))
    };
    let own: Vec<_> = steps.iter().filter(|step| !is_aid(&step.0.tool)).collect();
    let is_trivial = matches!(own[..], [] | [(_, None, _)]);
    let handed_over = own.last().is_some_and(|step| has(&step.0.tool, "human escalate handoff"));
    // A request to change something that ends after looking was refused or withdrawn.
    let only_looked = own.iter().all(|step| has(&step.0.tool, "get search list read find lookup"));
    !(is_trivial || handed_over || (only_looked && has(task, "change modify cancel update delete")))
}
