//! `cargo xtask`: installs peers, builds Pillion, and hands over to the Python harness.

mod fuzz;
mod layers;
mod npm;
mod peers;
mod shell;

use std::os::unix::process::CommandExt;
use std::path::{self, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use clap::Parser;

use crate::shell::{cargo, run, target_dir, xtask_dir};

/// Pillion's development tasks.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Test Pillion against real peers
    Interop {
        /// The folder of shared data; without it, the tests that need it are left out
        #[arg(long, value_name = "PATH")]
        shared: Option<PathBuf>,
        /// Suites to run, NAME for xtask/interop/test_NAME.py [default: all that are not opt-in]
        suites: Vec<String>,
        /// Arguments for pytest
        #[arg(last = true)]
        pytest: Vec<String>,
    },
    /// Measure Pillion beside its peers
    Bench {
        /// How long each side runs in each round
        #[arg(long, default_value_t = 2)]
        seconds: u32,
        /// How many alternating rounds to take the median of
        #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
        rounds: u32,
        /// Rows to run, by name or the start of a name [default: all]
        rows: Vec<String>,
    },
    /// Check that each crate imports only from floors below its own
    LintLayers,
    /// Fuzz the parsers with libFuzzer
    Fuzz {
        /// How long each target runs
        #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
        seconds: u32,
        /// Targets to run, NAME for xtask/fuzz/seeds/NAME [default: all]
        targets: Vec<String>,
    },
    /// Break nodes and their servers under load, and count what is lost
    Faults {
        /// Use the debug build and a light load, as CI does
        #[arg(long)]
        short: bool,
        /// Faults to run, by name or the start of a name [default: all]
        faults: Vec<String>,
    },
    /// Check all Python with ruff and mypy
    LintPython {
        /// Apply ruff's fixes and formatting
        #[arg(long)]
        fix: bool,
    },
    /// Check all JavaScript with Prettier, ESLint and tsc
    LintJs {
        /// Apply Prettier's formatting and ESLint's fixes
        #[arg(long)]
        fix: bool,
    },
    /// Pack the npm package, and print the tarball's path
    PackNpm {
        /// The command to put in it [default: a release build]
        #[arg(long, value_name = "PATH")]
        binary: Option<PathBuf>,
    },
    /// Install a peer, NAME for xtask/peers/NAME.yaml, and print its folder
    Install { name: String },
}

fn main() -> ExitCode {
    let done = match Task::parse() {
        Task::Interop { shared, suites, pytest } => interop(shared, &suites, &pytest),
        Task::Bench { seconds, rounds, rows } => bench(seconds, rounds, &rows),
        Task::LintLayers => layers::check(),
        Task::Fuzz { seconds, targets } => fuzz::fuzz(targets, seconds),
        Task::Faults { short, faults: names } => faults(short, &names),
        Task::LintPython { fix } => lint_python(fix),
        Task::LintJs { fix } => lint_js(fix),
        Task::PackNpm { binary } => pack_npm(binary),
        Task::Install { name } => peers::install(&name).map(|at| println!("{}", at.display())),
    };
    done.map(|()| ExitCode::SUCCESS).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn interop(shared: Option<PathBuf>, suites: &[String], pytest: &[String]) -> Result<()> {
    let mut python = harness("debug")?;
    python.args(["-m", "pytest"]);
    if let Some(shared) = shared {
        ensure!(shared.is_dir(), "--shared: {} is not a folder", shared.display());
        python.arg(format!("--shared={}", path::absolute(shared)?.display()));
    }
    for suite in suites {
        let file = format!("interop/test_{}.py", suite.replace('-', "_"));
        ensure!(xtask_dir().join(&file).is_file(), "no suite {suite}: xtask/{file} is missing");
        python.arg(file);
    }
    build_debug()?;
    Err(python.args(pytest).exec()).context("starting pytest")
}

fn pack_npm(binary: Option<PathBuf>) -> Result<()> {
    if binary.is_none() {
        run(cargo().args(["build", "--release", "--package=pillion"]))?;
    }
    let binary = path::absolute(binary.unwrap_or(target_dir()?.join("release/pillion")))?;
    npm::pack(&binary).map(|tarball| println!("{}", tarball.display()))
}

fn bench(seconds: u32, rounds: u32, rows: &[String]) -> Result<()> {
    let mut python = harness("release")?;
    python.args(["-m", "bench", &seconds.to_string(), &rounds.to_string()]).args(rows);
    build_release()?;
    Err(python.exec()).context("starting the benchmarks")
}

fn faults(short: bool, names: &[String]) -> Result<()> {
    let mut python = harness(if short { "debug" } else { "release" })?;
    python.args(["-m", "faults", if short { "short" } else { "full" }]).args(names);
    if short { build_debug() } else { build_release() }?;
    Err(python.exec()).context("starting the fault suite")
}

fn build_debug() -> Result<()> {
    // Asking for examples selects the features of `cargo test --workspace`, so nothing builds twice.
    run(cargo().args(["build", "--workspace", "--bins", "--examples"]))
}

fn build_release() -> Result<()> {
    // The rows that need the Python module build it, with the features that naming it selects here.
    let packages = ["--package=pillion", "--package=driver", "--package=pillion-python"];
    run(cargo().args(["build", "--release", "--bins"]).args(packages))
}

fn lint_python(fix: bool) -> Result<()> {
    let bin = peers::install("harness")?.join("bin");
    let tool = |name: &str| {
        let mut tool = Command::new(bin.join(name));
        tool.current_dir(shell::root());
        tool
    };
    run(tool("ruff").arg("format").args((!fix).then_some("--check")))?;
    run(tool("ruff").arg("check").args(fix.then_some("--fix")))?;
    run(&mut tool("mypy"))
}

/// The folders of JavaScript. Each has a `tsconfig.json`.
const JAVASCRIPT: &[&str] = &["crates/services/console/web", npm::PACKAGE];

/// The JavaScript that imports the package by its name. Its suite checks the types.
const EXAMPLES: &str = "examples/typescript";

fn lint_js(fix: bool) -> Result<()> {
    let modules = peers::install("js-linters")?.join("node_modules");
    let tool = |name: &str| {
        let mut tool = Command::new(modules.join(".bin").join(name));
        tool.current_dir(shell::root()).env("NODE_PATH", &modules);
        tool
    };
    let mode = if fix { "--write" } else { "--check" };
    run(tool("prettier").args([mode, "--log-level=warn", EXAMPLES]).args(JAVASCRIPT))?;
    run(tool("eslint")
        .args(["--max-warnings=0", EXAMPLES])
        .args(fix.then_some("--fix"))
        .args(JAVASCRIPT))?;
    build_debug()?;
    npm::generate_types(&target_dir()?.join("debug/pillion"))?;
    let types = modules.join("@types");
    JAVASCRIPT.iter().try_for_each(|folder| {
        run(tool("tsc").args(["--project", folder, "--typeRoots"]).arg(&types))
    })
}

/// The harness's Python, told where the binaries of `profile` are and how to install peers.
fn harness(profile: &str) -> Result<Command> {
    let mut python = shell::outside_cargo(peers::install("harness")?.join("bin/python"));
    python
        .current_dir(xtask_dir())
        .env("XTASK", std::env::current_exe()?)
        .env("XTASK_BINARIES", target_dir()?.join(profile))
        .env("PILLION_PEERS", peers::cache()?);
    Ok(python)
}
