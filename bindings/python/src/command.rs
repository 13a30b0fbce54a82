//! The `pillion` command, run by the interpreter.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{self, ExitCode};

use pyo3::prelude::*;

/// Runs the command as if `path` had been started with `arguments`, and ends the process.
#[pyfunction]
pub fn command(path: PathBuf, arguments: Vec<OsString>) {
    pillion::program::host(path, arguments);
    let ended = pillion::cli::main();
    // An `ExitCode` does not tell its number.
    let code = (0..=u8::MAX).find(|code| ExitCode::from(*code) == ended);
    process::exit(code.unwrap_or(1).into())
}
