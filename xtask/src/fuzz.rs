//! Builds the program in `xtask/fuzz` with coverage counters, and runs its targets one at a time.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::peers;
use crate::shell::{cargo, run, target_dir, xtask_dir};

/// Fuzzes each of `targets`, or all if there is none, for `seconds`.
pub fn fuzz(mut targets: Vec<String>, seconds: u32) -> Result<()> {
    let package = xtask_dir().join("fuzz");
    let files = fs::read_dir(package.join("seeds"))?.flatten();
    let mut known: Vec<_> = files.map(|file| file.file_name().display().to_string()).collect();
    known.sort();
    for target in &targets {
        ensure!(known.contains(target), "no target {target}; there are {}", known.join(", "));
    }
    if targets.is_empty() {
        targets = known;
    }

    let library = peers::install("libfuzzer")?.join(format!(
        "usr/lib/llvm-14/lib/clang/14.0.6/lib/linux/libclang_rt.fuzzer_no_main-{}.a",
        std::env::consts::ARCH
    ));
    run(cargo()
        .args(["build", "--package=fuzz", "--bin=fuzzer", "--features=libfuzzer"])
        .env("RUSTC_WORKSPACE_WRAPPER", package.join("instrument"))
        .env("LIBFUZZER", library))?;

    let mut failed = Vec::new();
    for target in targets {
        let folder = target_dir()?.join("fuzz").join(&target);
        let (corpus, log) = (folder.join("corpus"), folder.join("log"));
        fs::create_dir_all(&corpus)?;
        // Without variables, no reference in an input can expand to a real secret.
        let status = (Command::new(target_dir()?.join("debug/fuzzer")).env_clear())
            .current_dir(&folder)
            .args([&target, "corpus", &format!("-max_total_time={seconds}")])
            .args(["-max_len=4096", "-timeout=30", "-print_final_stats=1"])
            .stderr(fs::File::create(&log)?)
            .status()?;
        let said = String::from_utf8_lossy(&fs::read(&log)?).into_owned();
        let runs = said.lines().find_map(|it| it.strip_prefix("stat::number_of_executed_units:"));
        let runs = runs.unwrap_or("?").trim();
        if status.success() {
            println!("{target}: {runs} inputs");
        } else {
            println!("{target}: FAILED after {runs} inputs; see {}", log.display());
            failed.push(target);
        }
    }
    ensure!(failed.is_empty(), "findings in {}", failed.join(", "));
    Ok(())
}
