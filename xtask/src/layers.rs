//! Holds the crates to the floors of `docs/architecture.md`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::shell::{cargo, output, root};

/// From the bottom up. A crate may import only from floors below its own.
const FLOORS: [&str; 9] = [
    "crates/core/wire",
    "crates/core/bus",
    "crates/core/journal",
    "crates/core/edge",
    "crates/protocols",
    "crates/services",
    "crates/pillion",
    "bindings",
    "xtask",
];

#[derive(Deserialize)]
struct Workspace {
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    manifest_path: PathBuf,
    dependencies: Vec<Dependency>,
}

#[derive(Deserialize)]
struct Dependency {
    name: String,
    /// Only the workspace's own crates have one.
    path: Option<PathBuf>,
}

pub fn check() -> Result<()> {
    let metadata = output(cargo().args(["metadata", "--no-deps", "--format-version=1"]))?;
    let breaches = breaches(&serde_json::from_str(&metadata)?)?;
    ensure!(breaches.is_empty(), "{}", breaches.join("\n"));
    Ok(())
}

fn breaches(workspace: &Workspace) -> Result<Vec<String>> {
    let mut found = Vec::new();
    for Package { name, manifest_path, dependencies } in &workspace.packages {
        let own = floor(manifest_path)?;
        for Dependency { name: other, path } in dependencies {
            if let Some(path) = path
                && floor(path)? >= own
            {
                found.push(format!("{name} imports {other}, which is not on a floor below it"));
            }
        }
    }
    Ok(found)
}

fn floor(path: &Path) -> Result<usize> {
    let floor = FLOORS.iter().position(|floor| path.starts_with(root().join(floor)));
    floor.with_context(|| format!("{} is on no floor", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allowed(from: &str, to: &str) -> bool {
        let dependencies = vec![Dependency { name: to.into(), path: Some(root().join(to)) }];
        let package = Package { name: from.into(), manifest_path: root().join(from), dependencies };
        breaches(&Workspace { packages: vec![package] }).unwrap().is_empty()
    }

    #[test]
    fn imports_only_go_down() {
        assert!(allowed("crates/services/eval", "crates/protocols/chat"));
        assert!(!allowed("crates/protocols/a2a", "crates/protocols/chat"));
        assert!(!allowed("crates/core/bus", "crates/core/journal"));
    }
}
