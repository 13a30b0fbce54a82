//! Where the caller's text goes, so that it is only ever read as text.

use std::borrow::Cow;

use pillion_bus::bridge::ConfigError;
use pillion_edge::settings::wrong;
use pillion_wire::Error;

use crate::Config;

const TEXT: &str = "{{text}}";
const SHELLS: [&str; 11] =
    ["sh", "ash", "bash", "csh", "dash", "fish", "ksh", "pwsh", "su", "tcsh", "zsh"];

pub struct Arguments {
    words: Vec<String>,
    /// The word that the text is appended to. Without one, the text goes to stdin.
    slot: Option<usize>,
}

impl Arguments {
    pub fn read(config: &Config) -> Result<Self, ConfigError> {
        let (mut words, mut slot) = (Vec::<String>::new(), None);
        for (at, word) in config.args.iter().enumerate() {
            let word = word.replace("{{ text }}", TEXT);
            let Some((before, after)) = word.split_once(TEXT) else {
                words.push(word);
                continue;
            };
            let refuse = |why: &str| Err(wrong(&format!("args[{at}]"), why));
            if slot.replace(at).is_some() {
                return refuse("the text can go in only one argument");
            }
            if !after.is_empty() || !(before.is_empty() || is_option_name(before)) {
                return refuse("write `{{text}}` as a whole argument, or as `--name={{text}}`");
            }
            if reaches_a_shell(&config.command, &words) {
                return refuse(
                    "a shell would run the text as code; pass it on stdin, or after a script, \
                     as in [-c, 'agent \"$1\"', sh, \"{{text}}\"]",
                );
            }
            words.push(before.into());
        }
        Ok(Self { words, slot })
    }

    /// The arguments of one call, and what is written to stdin.
    pub fn with<'a>(&self, text: &'a str) -> Result<(Vec<String>, &'a str), Error> {
        let mut words = self.words.clone();
        let Some(at) = self.slot else { return Ok((words, text)) };
        if text.contains('\0') {
            return Err(Error::invalid("the text holds a NUL character, which no argument can"));
        }
        // Programs take `-x` and `+x` for options and `@x` for a file of them. A leading space
        // stops that in every parser, where `--` is not known to all.
        let options_ended = words[..at].last().is_some_and(|word| word == "--");
        let text: Cow<str> = match text.chars().next() {
            Some('-' | '+') if options_ended || !words[at].is_empty() => text.into(),
            Some('-' | '+' | '@') => format!(" {text}").into(),
            _ => text.into(),
        };
        words[at] += &text;
        Ok((words, ""))
    }
}

fn is_option_name(word: &str) -> bool {
    let name = word.strip_prefix('-').and_then(|word| word.strip_suffix('='));
    name.is_some_and(|name| name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)))
}

/// Whether the word after `before` would be a shell's script. The shell may stand behind another
/// program, such as `env` or `docker exec`.
fn reaches_a_shell(command: &str, before: &[String]) -> bool {
    let words: Vec<&str> = [command].into_iter().chain(before.iter().map(|w| &**w)).collect();
    let program = |word: &&str| word.rsplit('/').next().unwrap_or_default().to_owned();
    // `ssh` joins all of its arguments into one line for the shell at the far end.
    if words.iter().any(|word| program(word) == "ssh") {
        return true;
    }
    let Some(shell) = words.iter().position(|word| SHELLS.contains(&&*program(word))) else {
        return false;
    };
    let is_option = |word: &str| word.starts_with(['-', '+']);
    let is_script = |pair: &[&str]| {
        let takes_a_value = is_option(pair[0]) && pair[0].ends_with(['o', 'O']);
        !is_option(pair[1]) && !takes_a_value
    };
    words.last() == Some(&"-c") || !words[shell..].windows(2).any(is_script)
}
