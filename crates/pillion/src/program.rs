//! How the `pillion` command was started, and how to start it again.
//!
//! In the Python wheel the process is an interpreter, so the system's answers to both are wrong.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::{env, io};

static HOSTED: OnceLock<(PathBuf, Vec<OsString>)> = OnceLock::new();

/// Says that another program runs the command, as if `path` had been started with `arguments`.
pub fn host(path: PathBuf, arguments: Vec<OsString>) {
    HOSTED.get_or_init(|| (path, arguments));
}

/// A file that starts the command.
pub(crate) fn path() -> io::Result<PathBuf> {
    HOSTED.get().map_or_else(env::current_exe, |(path, _)| Ok(path.clone()))
}

/// The command line, with the program's name first.
pub(crate) fn arguments() -> Vec<OsString> {
    match HOSTED.get() {
        Some((path, arguments)) => [path.into()].into_iter().chain(arguments.clone()).collect(),
        None => env::args_os().collect(),
    }
}
