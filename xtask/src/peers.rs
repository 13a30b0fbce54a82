//! Installs the peers described in `xtask/peers/`, each into a folder of its own in a shared cache.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{self, Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::shell::{output, run, target_dir, xtask_dir};

/// Installs the peer unless the cache has it, and gives its folder.
pub fn install(name: &str) -> Result<PathBuf> {
    let file = xtask_dir().join(format!("peers/{name}.yaml"));
    let read = || Ok::<Peer, anyhow::Error>(serde_saphyr::from_str(&fs::read_to_string(&file)?)?);
    let peer = read().with_context(|| format!("reading {}", file.display()))?;
    let mut hasher = DefaultHasher::new();
    peer.hash(&mut hasher);
    // With its description in the name, checkouts that pin different versions can share a cache.
    cached(&format!("{name}-{:08x}", hasher.finish() as u32), |folder| peer.install(folder))
        .with_context(|| format!("installing the peer {name}"))
}

/// The folder that peers are installed under.
pub fn cache() -> Result<PathBuf> {
    match std::env::var_os("PILLION_PEERS") {
        Some(folder) => Ok(path::absolute(folder)?),
        None => Ok(target_dir()?.join("peers")),
    }
}

const UV: &str = "uv==0.14.0";

/// Packages, each in its registry's own notation for a name and a version. `as_of` is a date that
/// pins their dependencies too: nothing published after it is taken.
#[derive(Deserialize, Hash)]
#[serde(tag = "registry", rename_all = "kebab-case", deny_unknown_fields)]
enum Peer {
    /// A virtual environment, with programs in `bin/`.
    Pypi { packages: Vec<String>, as_of: String },
    /// Programs in `node_modules/.bin/`. Install scripts do not run.
    Npm { packages: Vec<String>, as_of: String },
    /// An environment, with programs in `bin/`.
    CondaForge { packages: Vec<String> },
    /// Packages unpacked without their dependencies, so that the machine itself is not changed.
    Debian { packages: Vec<String>, suite: String },
}

impl Peer {
    fn install(&self, folder: &Path) -> Result<()> {
        match self {
            Self::Pypi { packages, as_of } => {
                run(uv()?.args(["venv", "--python=python3"]).arg(folder))?;
                let options = ["pip", "install", "--compile-bytecode", "--exclude-newer", as_of];
                run(uv()?.args(options).arg("--python").arg(folder).args(packages))
            }
            Self::Npm { packages, as_of } => run(Command::new("npm")
                .args([
                    "install",
                    "--ignore-scripts",
                    "--no-audit",
                    "--no-fund",
                    "--loglevel=error",
                ])
                .args(["--before", as_of, "--prefix"])
                .arg(folder)
                .args(packages)),
            Self::CondaForge { packages } => run(Command::new("micromamba")
                .args(["create", "--yes", "--quiet", "--channel=conda-forge", "--prefix"])
                .arg(folder)
                .args(packages)),
            Self::Debian { packages, suite } => unpack_debian(packages, suite, folder),
        }
    }
}

/// Has `make` create a folder of the cache, once, however many processes ask at the same time.
fn cached(name: &str, make: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let cache = cache()?;
    fs::create_dir_all(&cache)?;
    let lock = File::create(cache.join(format!("{name}.lock")))?;
    lock.lock()?;
    let folder = cache.join(name);
    let complete = folder.join(".complete");
    if !complete.exists() {
        eprintln!("Installing {name} in {}", cache.display());
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        make(&folder)?;
        File::create(complete)?;
    }
    Ok(folder)
}

fn uv() -> Result<Command> {
    let folder = cached(&UV.replace("==", "-"), |folder| {
        run(Command::new("python3")
            .args(["-m", "pip", "install", "-q", UV, "--target"])
            .arg(folder))
    })?;
    let mut uv = Command::new(folder.join("bin/uv"));
    uv.args(["--quiet", "--no-python-downloads"]);
    Ok(uv)
}

fn unpack_debian(packages: &[String], suite: &str, folder: &Path) -> Result<()> {
    // Lists are fetched for each install: a mirror drops a package soon after it is replaced.
    let apt = folder.join("apt");
    fs::create_dir_all(apt.join("lists/partial"))?;
    fs::create_dir(apt.join("debs"))?;
    let keys = "/usr/share/keyrings/debian-archive-keyring.gpg";
    let source = format!("deb [signed-by={keys}] {} {suite} main\n", debian_mirror()?);
    fs::write(apt.join("sources.list"), source)?;
    let apt_get = || {
        let at = apt.display();
        let mut apt_get = Command::new("apt-get");
        apt_get.current_dir(apt.join("debs")).args([
            "-qq".to_owned(),
            format!("-oDir::Etc::sourcelist={at}/sources.list"),
            "-oDir::Etc::sourceparts=-".to_owned(),
            format!("-oDir::State::lists={at}/lists"),
            "-oDir::State::status=/dev/null".to_owned(),
            format!("-oDir::Cache={at}"),
        ]);
        apt_get
    };
    run(apt_get().args(["update", "--error-on=any"]))?;
    run(apt_get().arg("download").args(packages))?;
    for deb in fs::read_dir(apt.join("debs"))? {
        run(Command::new("dpkg-deb").arg("--extract").arg(deb?.path()).arg(folder))?;
    }
    Ok(fs::remove_dir_all(apt)?)
}

/// The address that this machine gets Debian's main archive from.
fn debian_mirror() -> Result<String> {
    let query = ["indextargets", "--format=$(REPO_URI)", "Origin: Debian", "Label: Debian"];
    let mirrors = output(Command::new("apt-get").args(query))?;
    let first = mirrors.lines().next().map(str::to_owned);
    first.context("apt knows no Debian mirror: this needs Debian, after `apt-get update`")
}
