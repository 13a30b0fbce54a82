//! A scratch folder to run the command in.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

pub const PILLION: &str = env!("CARGO_BIN_EXE_pillion");

pub struct Folder(TempDir);

impl Folder {
    pub fn empty() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn with_config(config: &str) -> Self {
        let folder = Self::empty();
        fs::write(folder.path("pillion.yaml"), config).unwrap();
        folder
    }

    /// With an echo agent and the sample shop.
    pub fn shop() -> Self {
        Self::with_config(&format!(
            "bridges:
  - {{name: echo, type: echo}}
  - {{name: shop, type: mcp_tool, config: {{command: {PILLION:?}, args: [sample-mcp]}}}}"
        ))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(PILLION);
        command.args(args).current_dir(self.0.path()).stdin(Stdio::null());
        command
            .env_clear()
            .env("HOME", self.0.path())
            .envs(std::env::vars().filter(|v| v.0 == "PATH"));
        command
    }

    /// The stdout of a command that must succeed.
    pub fn ok(&self, args: &[&str]) -> String {
        let output = self.command(args).output().unwrap();
        assert!(output.status.success(), "{args:?}: {}", stderr(&output));
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn json(&self, args: &[&str]) -> Value {
        serde_json::from_str(&self.ok(&[args, &["--json"]].concat())).unwrap()
    }

    /// The stderr of a command that must exit with `code`.
    pub fn fails(&self, code: i32, args: &[&str]) -> String {
        let output = self.command(args).output().unwrap();
        assert_eq!(output.status.code(), Some(code), "{args:?}: {}", stderr(&output));
        stderr(&output)
    }

    pub fn serve(&self) -> Background {
        self.serve_with(&[])
    }

    pub fn serve_with(&self, env: &[(&str, &str)]) -> Background {
        let mut command = self.command(&["serve", "--listen", "127.0.0.1:0"]);
        command.envs(env.iter().copied());
        self.background("serve", command, "listening on")
    }

    /// Starts `command` with its output in `{name}.out` and `{name}.err`, and waits for `ready`.
    pub fn background(&self, name: &str, mut command: Command, ready: &str) -> Background {
        let (out, err) = (format!("{name}.out"), format!("{name}.err"));
        let file = |name| File::create(self.path(name)).unwrap();
        let mut child = Background(command.stdout(file(&out)).stderr(file(&err)).spawn().unwrap());
        eventually(|| {
            assert!(child.0.try_wait().unwrap().is_none(), "{name} ended: {}", self.read(&err));
            self.read(&err).contains(ready)
        });
        child
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap()).into_owned()
    }

    pub fn url(&self) -> String {
        let advert: Value = serde_json::from_str(&self.read(".pillion/node.json")).unwrap();
        advert["url"].as_str().unwrap().to_owned()
    }
}

/// A process that is killed when the test ends.
pub struct Background(Child);

impl Background {
    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.0.id() as i32), signal).unwrap();
    }

    pub fn wait(mut self) -> Option<i32> {
        self.0.wait().unwrap().code()
    }

    pub fn stop(self) {
        self.signal(Signal::SIGTERM);
        assert_eq!(self.wait(), Some(0));
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

pub fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

pub fn eventually(mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "it did not happen within a minute");
        std::thread::sleep(Duration::from_millis(10));
    }
}
