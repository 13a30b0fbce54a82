//! `pillion certs`.

use std::path::PathBuf;

use clap::Args;
use pillion_control::certs::Plan;
use serde_json::json;

use super::{Usage, output};

#[derive(Args)]
pub struct Certs {
    /// The folder to write to. A CA that is already there signs the new certificates
    #[arg(default_value = "certs")]
    dir: PathBuf,
    /// A name or address of the server, beside this machine's own; may be repeated
    #[arg(long = "host", value_name = "HOST", value_delimiter = ',')]
    hosts: Vec<String>,
    /// A client to certify; may be repeated [default: operator]
    #[arg(long = "client", value_name = "NAME", value_delimiter = ',')]
    clients: Vec<String>,
    /// How long the certificates are valid
    #[arg(long, default_value_t = 365, value_parser = clap::value_parser!(u32).range(1..=3650))]
    days: u32,
    /// Replace certificates that are already there. The CA is never replaced
    #[arg(long)]
    renew: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Certs {
    pub fn run(self) -> anyhow::Result<()> {
        let usual = Plan::default();
        // In a folder that is set up, naming hosts or clients asks for those alone.
        let adds = self.dir.join("ca.crt").exists() && self.hosts.len() + self.clients.len() > 0;
        let hosts = match adds && self.hosts.is_empty() {
            true => Vec::new(),
            false => [self.hosts, usual.hosts].concat(),
        };
        let clients = if adds || !self.clients.is_empty() { self.clients } else { usual.clients };
        let plan = Plan { hosts, clients, days: self.days, renew: self.renew };
        let files = plan.write(&self.dir).map_err(|error| Usage(error.to_string()))?;
        if self.json {
            return output::json(
                &json!({"files": files, "hosts": plan.hosts, "clients": plan.clients}),
            );
        }
        files.iter().try_for_each(|file| output::line(format!("wrote {}", file.display())))?;
        if !plan.hosts.is_empty() {
            output::line(format!("server.crt is for {}", plan.hosts.join(", ")))?;
        }
        Ok(())
    }
}
