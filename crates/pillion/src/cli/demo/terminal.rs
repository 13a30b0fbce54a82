//! Types commands for the reader, and shows what they print.

use std::fmt::Display;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::builder::styling::{AnsiColor, Style};
use tokio::process::{Child, Command};

use crate::cli::output;

/// How long a step stays in view before the next one moves it up.
const BEAT: Duration = Duration::from_millis(1200);

const WIDTH: usize = 110;

pub struct Terminal {
    program: PathBuf,
    folder: PathBuf,
    is_watched: bool,
}

/// A command that is under way. Dropping it kills the process.
pub struct Running(Child, String);

impl Terminal {
    pub fn new(folder: &Path) -> io::Result<Self> {
        let (program, is_watched) = (crate::program::path()?, io::stdout().is_terminal());
        Ok(Self { program: std::path::absolute(program)?, folder: folder.into(), is_watched })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub async fn step(&self, title: &str, text: &str) -> io::Result<()> {
        if self.is_watched {
            tokio::time::sleep(BEAT).await;
        }
        self.heading(title)?;
        self.say(text)
    }

    pub fn heading(&self, title: &str) -> io::Result<()> {
        output::raw(&format!("\n{}\n", self.styled(Style::new().bold(), title)))
    }

    pub fn say(&self, text: impl Display) -> io::Result<()> {
        indented("  ", &text.to_string())
    }

    /// Runs `pillion` with these words, which must succeed.
    pub async fn run(&self, words: &[&str]) -> anyhow::Result<()> {
        self.start(words)?.finish(0).await
    }

    pub fn start(&self, words: &[&str]) -> anyhow::Result<Running> {
        let typed = format!("pillion {}", shlex::try_join(words.iter().copied())?);
        let prompt = self.styled(AnsiColor::Cyan.on_default(), &format!("$ {typed}"));
        output::raw(&format!("\n  {prompt}"))?;
        let mut command = Command::new(&self.program);
        command.args(words).current_dir(&self.folder).process_group(0).kill_on_drop(true);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // These would point the command at the user's own node, record or broker.
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"PILLION_") {
                command.env_remove(name);
            }
        }
        let child = command.spawn().with_context(|| format!("cannot start `{typed}`"))?;
        Ok(Running(child, typed))
    }

    fn styled(&self, style: Style, text: &str) -> String {
        let is_plain = std::env::var_os("NO_COLOR").is_some_and(|it| !it.is_empty());
        let style = if self.is_watched && !is_plain { style } else { Style::new() };
        format!("{style}{}{style:#}", output::printable(text))
    }
}

impl Running {
    /// Shows what the command printed. Its stderr is shown only if it does not exit with `code`.
    pub async fn finish(self, code: i32) -> anyhow::Result<()> {
        let Self(child, typed) = self;
        let ended = child.wait_with_output().await?;
        indented("    ", String::from_utf8_lossy(&ended.stdout).trim_end())?;
        let why = String::from_utf8_lossy(&ended.stderr);
        let why = why.trim().trim_start_matches("pillion: ");
        ensure!(ended.status.code() == Some(code), "`{typed}` ended with {}\n{why}", ended.status);
        Ok(())
    }
}

fn indented(margin: &str, text: &str) -> io::Result<()> {
    text.split('\n').try_for_each(|line| output::line(folded(&format!("{margin}{line}"))))
}

/// `line`, broken between words where it passes `WIDTH`, and continued a little further in.
fn folded(line: &str) -> String {
    let margin = " ".repeat(line.len() - line.trim_start().len() + 3);
    let (mut text, mut column) = (String::new(), 0);
    for word in line.split_inclusive(' ') {
        if column > margin.len() && column + word.trim_end().chars().count() > WIDTH {
            text = format!("{}\n{margin}", text.trim_end());
            column = margin.len();
        }
        text += word;
        column += word.chars().count();
    }
    text.trim_end().into()
}
