//! The coding agents that take more than a variable to redirect.

mod claude;
mod codex;

use std::path::Path;

use super::gateway::Pass;
use super::launch::Launch;

/// A program that we know.
#[derive(Clone, Copy)]
pub struct Agent {
    kind: Kind,
    /// Where its own arguments begin.
    arguments: usize,
}

#[derive(Clone, Copy)]
enum Kind {
    Codex,
    Claude,
}

impl Agent {
    /// Knows an agent by its program's name, or by its package's after `npx`.
    pub fn of(launch: &Launch) -> Option<Self> {
        let names = launch.words().enumerate().filter(|(_, word)| !word.starts_with('-'));
        let mut names = names.map(|(at, word)| (at, word.rsplit('/').next().unwrap_or_default()));
        let (at, name) = names.find(|(_, name)| !["npx", "bunx"].contains(name))?;
        let kind = match name.split('@').next()? {
            "codex" => Kind::Codex,
            "claude" | "claude-code" => Kind::Claude,
            _ => return None,
        };
        Some(Self { kind, arguments: at + 1 })
    }

    /// Whether it will take one task after another.
    pub fn is_interactive(self, launch: &Launch) -> bool {
        match self.kind {
            Kind::Codex => !launch.has(&["exec", "e", "review"]),
            Kind::Claude => {
                let input = launch.options(&["--input-format"]);
                !launch.has(&["-p", "--print"])
                    || input.iter().any(|(_, form)| form == "stream-json")
            }
        }
    }

    /// Sends its model calls through `pass`. Files of ours go in `folder`.
    pub fn redirect(self, launch: &mut Launch, pass: &mut Pass, folder: &Path) {
        let redirected = match self.kind {
            Kind::Codex => codex::redirect(launch, self.arguments, pass),
            Kind::Claude => claude::redirect(launch, self.arguments, pass, folder),
        };
        // A guess at the upstream could send the user's login to the wrong party.
        if let Err(why) = redirected {
            tracing::warn!("model calls go their usual way, unrecorded: {why:#}");
        }
    }
}
