//! The npm package: its generated types, and its tarball.

use std::env::consts::{ARCH, OS};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::peers;
use crate::shell::{output, root, run, target_dir};

pub const PACKAGE: &str = "bindings/node";

/// Writes the types of the HTTP API, as `binary` describes it, into the package's sources.
pub fn generate_types(binary: &Path) -> Result<()> {
    let description = target_dir()?.join("openapi.json");
    fs::write(&description, output(Command::new(binary).args(["schema", "api"]))?)?;
    let tools = peers::install("openapi-typescript")?.join("node_modules/.bin");
    let types = root().join(PACKAGE).join("src/api.d.ts");
    run(Command::new(tools.join("openapi-typescript")).arg(description).arg("--output").arg(types))
}

/// Packs the client with `binary`, which must be built for this machine, and gives the tarball.
pub fn pack(binary: &Path) -> Result<PathBuf> {
    generate_types(binary)?;
    let (sources, out) = (root().join(PACKAGE), target_dir()?.join("npm"));
    let stage = out.join("package");
    if out.exists() {
        fs::remove_dir_all(&out)?;
    }
    fs::create_dir_all(stage.join("bin"))?;
    run(Command::new("cp")
        .arg("-R")
        .args([sources.join("package.json"), sources.join("src"), root().join("LICENSE")])
        .arg(&stage))?;
    // npm links the command straight to it, so no process stands between it and its signals.
    run(Command::new("strip").arg(binary).arg("-o").arg(stage.join("bin/pillion")))?;

    let modules = peers::install("js-linters")?.join("node_modules");
    run(Command::new(modules.join(".bin/tsc"))
        .args(["--noEmit", "false", "--declaration", "--emitDeclarationOnly", "--project"])
        .args([sources, "--outDir".into(), stage.join("src")])
        .args(["--typeRoots".into(), modules.join("@types")]))?;

    let npm = || {
        let mut npm = Command::new("npm");
        npm.current_dir(&stage).arg("--loglevel=error");
        npm
    };
    let cpu = ARCH.replace("x86_64", "x64").replace("aarch64", "arm64");
    run(npm()
        .args(["pkg", "set", concat!("version=", env!("CARGO_PKG_VERSION"))])
        .args([format!("os[0]={}", OS.replace("macos", "darwin")), format!("cpu[0]={cpu}")]))?;
    Ok(out.join(output(npm().args(["pack", "--pack-destination=.."]))?.trim()))
}
