//! Tells what a person typed from what a harness added in their name.

/// How the names of the tags end that harnesses wrap their additions in.
const ADDED: &[&str] = &[
    "-reminder",
    "_context",
    "_instructions",
    " instructions",
    "command-caveat",
    "command-stdout",
    "environment_details",
    "ide_opened_file",
    "ide_selection",
    "recommended_plugins",
    "subagent_notification",
    "turn_aborted",
];

/// How the messages begin that a harness writes whole.
const WRITTEN: &[&str] = &["# AGENTS.md instructions", "[Request interrupted by user"];

/// `text` without a harness's blocks before and after it, unless that leaves nothing.
pub fn typed(text: &str) -> Option<String> {
    let is_added = |tag: &&str| tag.len() <= 40 && ADDED.iter().any(|end| tag.ends_with(end));
    let after_block = |text: &str| {
        let tag = Some(text.strip_prefix('<')?.split_once('>')?.0).filter(is_added)?;
        Some(text.find(&format!("</{tag}>"))? + tag.len() + 3)
    };
    let before_block = |text: &str| {
        let tag = Some(text.strip_suffix('>')?.rsplit_once("</")?.1).filter(is_added)?;
        text.rfind(&format!("\n<{tag}>"))
    };
    let mut text = text.trim();
    while let Some(end) = after_block(text) {
        text = text[end..].trim_start();
    }
    while let Some(start) = before_block(text) {
        text = text[..start].trim_end();
    }
    let written = WRITTEN.iter().any(|start| text.starts_with(start));
    (!text.is_empty() && !written).then(|| text.into())
}

/// Whether `prompt` is the one with which Codex or Claude Code asks for a session's title.
pub fn is_chore(prompt: &str) -> bool {
    prompt.starts_with("Generate a concise, single-line task title")
        || (prompt.contains("\n</session>\n") && prompt.contains("\nWrite the title in "))
}
