//! `pillion console`.

use std::io::{self, IsTerminal, Write};

use anyhow::ensure;
use clap::Args;
use serde::Deserialize;
use serde_json::json;

use super::client::{Connect, Needs, fetch};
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
        let Self { connect } = &self;
        let (own_node, json) = (connect.starts_node(), connect.json);
        ensure!(
            !own_node || connect.place.data.exists(),
            "nothing has been recorded in {}; try `pillion demo`, or give --data or --url",
            connect.place.data.display()
        );
        let work = move |api: super::client::Api| async move {
            let Invitation { code } = fetch(api.post(&["v1", "console", "codes"])?).await?;
            let link = pillion_console::link(api.url(), &code);
            if json {
                output::json(&json!({"link": link}))?
            } else {
                output::line(link)?
            }
            if own_node {
                eprintln!("No node is running, so this command serves the record until Ctrl-C.");
                std::future::pending::<()>().await;
            }
            Ok(())
        };
        connect.with(Needs::Store, work).await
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
