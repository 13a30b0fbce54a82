//! Which agents `pillion ctl` speaks to, and with what credentials.

use std::path::PathBuf;

use anyhow::bail;
use clap::Args;
use pillion_control::ctl::Client;
use pillion_edge::auth::{SecretString, read_admin_token};
use pillion_edge::client::{Tls, parse_url};

use crate::cli::Usage;
use crate::cli::client::same_port;
use crate::node::advert::Advert;
use crate::run::Port;

#[derive(Args)]
pub struct Reach {
    /// The agent's management URL [default: what is running on the data folder]
    #[arg(long, global = true, env = "PILLION_URL", hide_env_values = true)]
    url: Option<String>,
    /// A folder from `pillion certs`: short for its ca.crt, operator.crt and operator.key
    #[arg(long, global = true, value_name = "DIR", env = "PILLION_CERTS")]
    certs: Option<PathBuf>,
    /// The client certificate (PEM)
    #[arg(long, global = true, value_name = "FILE")]
    cert: Option<PathBuf>,
    /// Its key (PEM) [default: in the certificate's file]
    #[arg(long, global = true, value_name = "FILE")]
    key: Option<PathBuf>,
    /// The CA of the agent's certificate (PEM) [default: the system's]
    #[arg(long, global = true, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Have the agent's certificate name it even if --url is an IP address
    #[arg(long, global = true)]
    check_name: bool,
    /// An operator's token [default: the data folder's admin token, for its own processes]
    #[arg(long, global = true, env = "PILLION_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// The data folder of a local node or `pillion run`
    #[arg(long, global = true, value_name = "DIR", env = "PILLION_DATA")]
    #[arg(default_value = ".pillion")]
    data: PathBuf,
    /// Of several processes on the data folder, this one
    #[arg(long, global = true)]
    pid: Option<u32>,
    /// Of several processes on the data folder, all
    #[arg(long, global = true, conflicts_with = "pid")]
    pub all: bool,
}

/// An agent, and its process if it is a local one.
pub struct Agent {
    pub client: Client,
    pub pid: Option<u32>,
}

impl Reach {
    /// At least one agent.
    pub fn agents(&self) -> anyhow::Result<Vec<Agent>> {
        let given = self.token.as_deref().map(|token| SecretString::from(token.trim()));
        let own_token =
            || given.clone().map_or_else(|| read_admin_token(&self.data), |t| Ok(Some(t)));
        let mut local = Advert::find(&self.data).into_iter().chain(Port::find(&self.data));
        if let Some(url) = &self.url {
            let parsed =
                parse_url(url).map_err(|error| Usage(format!("--url: {}", error.message)))?;
            // The admin token goes only to a process that it belongs to.
            let ours = local.any(|live| same_port(&parsed, &live));
            let token = if ours { own_token()? } else { given };
            // A control plane dials a pod by an address that its certificate cannot know.
            let is_pod = parsed.domain().is_none() && token.is_none();
            let client = Client::new(url, token, &self.tls(is_pod)?);
            let client = client.map_err(|error| Usage(error.to_string()))?;
            return Ok(vec![Agent { client, pid: None }]);
        }
        let agent = |live: Advert| {
            let client = Client::new(&live.local_url, own_token()?, &Tls::default())?;
            Ok(Agent { client, pid: Some(live.pid) })
        };
        let chosen = local.filter(|live| self.pid.is_none_or(|pid| pid == live.pid));
        let agents = chosen.map(agent).collect::<anyhow::Result<Vec<_>>>()?;
        if agents.is_empty() {
            let what = self.pid.map_or("nothing".into(), |pid| format!("no process {pid}"));
            bail!("{what} is running on {}; name an agent with --url", self.data.display());
        }
        Ok(agents)
    }

    fn tls(&self, is_pod: bool) -> Result<Tls, Usage> {
        let usual = |name: &str| self.certs.as_ref().map(|dir| dir.join(name));
        let identity = match (self.cert.clone(), self.key.clone()) {
            (Some(cert), key) => Some((cert.clone(), key.unwrap_or(cert))),
            (None, Some(_)) => return Err(Usage("--key needs --cert".into())),
            (None, None) => usual("operator.crt").zip(usual("operator.key")),
        };
        let ca = self.ca.clone().or_else(|| usual("ca.crt"));
        let any_name = is_pod && ca.is_some() && identity.is_some() && !self.check_name;
        Ok(Tls { ca, identity, any_name })
    }
}
