//! `pillion mcp-wrap`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::Args;

use super::Exit;
use super::place::Place;
use super::run::not_started;
use crate::run::{SOCKET_VARIABLE, Wrap};

#[derive(Args)]
pub struct McpWrap {
    #[command(flatten)]
    place: Place,
    /// What goes before the tools' names in the record [default: taken from the command]
    #[arg(long)]
    name: Option<String>,
    #[arg(long, hide = true, env = SOCKET_VARIABLE)]
    socket: Option<PathBuf>,
    /// The server and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

impl McpWrap {
    pub async fn run(self) -> anyhow::Result<()> {
        let wrap = Wrap { command: self.command, name: self.name, socket: self.socket };
        let ending = wrap.run(self.place.config(), &self.place.data).await.map_err(not_started)?;
        Err(Exit(ending.imitate()).into())
    }
}
