//! `pillion console`.

use std::io::{self, IsTerminal, Write};

use clap::Args;
use serde::Deserialize;
use serde_json::json;

use super::client::{Api, Connect, Needs, fetch};
use super::output;
use crate::Node;

#[derive(Args)]
pub struct Console {
    #[command(flatten)]
    connect: Connect,
}

impl Console {
    pub async fn run(self) -> anyhow::Result<()> {
        #[derive(Deserialize)]
        struct Invitation {
            code: String,
        }
        let json = self.connect.json;
        let work = move |api: Api| async move {
            let Invitation { code } = fetch(api.post(&["v1", "console", "codes"])?).await?;
            let link = pillion_console::link(api.url(), &code);
            if json {
                output::json(&json!({"link": link}))?
            } else {
                output::line(link)?
            }
            if api.is_own {
                eprintln!("No node is running, so this command serves the record until Ctrl-C.");
                std::future::pending::<()>().await;
            }
            Ok(())
        };
        self.connect.with(Needs::Store, work).await
    }
}

/// Shows a link to the person who started `node`. What is no terminal may be a log, and gets none.
pub fn announce(node: &Node) {
    let mut stderr = io::stderr();
    if let Some(link) = stderr.is_terminal().then(|| node.console_link()).flatten() {
        writeln!(
            stderr,
            "\n  Console: {link}\n  It works once; `pillion console` prints another.\n"
        )
        .ok();
    }
}
