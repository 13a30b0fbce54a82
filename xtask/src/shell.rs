//! Places in the workspace, and running other programs.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, io};

use anyhow::{Context, Result, ensure};

/// The folder of this package.
pub fn xtask_dir() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The folder of the workspace.
pub fn root() -> &'static Path {
    xtask_dir().parent().expect("xtask is inside the workspace")
}

/// Cargo's target folder, wherever it is configured to be: this program was built into it.
pub fn target_dir() -> Result<PathBuf> {
    let program = env::current_exe()?;
    Ok(program.ancestors().nth(2).context("xtask is not in a target folder")?.to_owned())
}

/// The cargo that started this program, with the environment that it was started in.
pub fn cargo() -> Command {
    let mut cargo = outside_cargo(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(root());
    cargo
}

/// A command without the variables that `cargo run` sets to describe this package. Some build
/// scripts watch them, and would rebuild their crate and all above it on every change of caller.
pub fn outside_cargo(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(name);
        }
    }
    command
}

/// Runs a command to its end. Its output goes to stderr, since stdout is for results.
pub fn run(command: &mut Command) -> Result<()> {
    output(command.stdout(io::stderr())).map(drop)
}

/// Runs a command to its end and gives its stdout.
pub fn output(command: &mut Command) -> Result<String> {
    let output = (command.stderr(Stdio::inherit()).output())
        .with_context(|| format!("cannot start {}", command.get_program().display()))?;
    let words = command.get_args().fold(command.get_program().display().to_string(), |all, arg| {
        format!("{all} {}", arg.display())
    });
    ensure!(output.status.success(), "`{words}` failed ({})", output.status);
    Ok(String::from_utf8(output.stdout)?)
}
