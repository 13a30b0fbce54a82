//! Reads a PostgreSQL URL as libpq does, and connects to it.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::describe;
use super::tls::Tls;
use crate::error::{Error, Result};

/// How long a server may take to let us in, unless the URL has a `connect_timeout`.
const CONNECT: Duration = Duration::from_secs(10);

/// Where a PostgreSQL database is. It displays as a URL with no password and no options.
#[derive(Clone)]
pub struct Postgres {
    config: Config,
    /// The ways to connect, in the order in which they are tried.
    modes: &'static [SslMode],
    tls: MakeRustlsConnect,
}

impl Postgres {
    /// Reads a `postgres://` URL and the certificates that it names. An error never quotes it.
    pub fn parse(url: &str) -> Result<Self> {
        let url = url.trim();
        let rest = url.strip_prefix("postgres://").or_else(|| url.strip_prefix("postgresql://"));
        let rest = rest.ok_or_else(|| wrong("expected postgres://USER:PASSWORD@HOST/DATABASE"))?;
        // A part of such a password would be read as the host, and so be shown and looked up.
        if rest.rsplit_once('@').is_some_and(|(login, _)| login.contains(['@', '/', '?'])) {
            return Err(wrong("in a user or password, write @ as %40, / as %2F and ? as %3F"));
        }
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let mut options: Vec<_> = query.split('&').filter(|pair| !pair.is_empty()).collect();
        let mut take = |name: &str| {
            let given = options.extract_if(.., |pair| pair.split('=').next() == Some(name)).last();
            let given = given.and_then(|pair| pair.split_once('='));
            let given =
                given.map(|(_, value)| percent_decode_str(value).decode_utf8_lossy().into());
            given.or_else(|| variable(&format!("PG{}", name.to_uppercase())))
        };
        let (mode, roots) = (take("sslmode"), take("sslrootcert"));
        let identity = [take("sslcert"), take("sslkey")].map(|file| file.map(PathBuf::from));
        let (modes, tls) = Tls { mode, roots, identity }.build()?;

        let config = format!("{base}?{}", options.join("&")).parse();
        let mut config: Config = config.map_err(|error| wrong(describe(&error)))?;
        if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
            return Err(wrong("the URL names no host"));
        }
        if let (None, Some(password)) = (config.get_password(), variable("PGPASSWORD")) {
            config.password(password);
        }
        // A short one, such as `postgres`, would be cut out of ordinary text.
        if let Some(password) = config.get_password().filter(|password| password.len() >= 12) {
            crate::secrets::register(&String::from_utf8_lossy(password));
        }
        if config.get_application_name().is_none() {
            config.application_name("pillion");
        }
        // A connection that the network has lost is noticed in half a minute, not in two hours.
        if !query.contains("keepalives") && config.get_tcp_user_timeout().is_none() {
            let probe = Duration::from_secs(10);
            config.keepalives_idle(probe).keepalives_interval(probe).keepalives_retries(2);
        }
        Ok(Self { config, modes, tls })
    }

    /// A new connection, which a task of the current runtime drives.
    pub(super) async fn connect(&self) -> std::result::Result<Client, Refusal> {
        let each = self.config.get_connect_timeout().copied().unwrap_or(CONNECT);
        let patience = each.saturating_mul(self.config.get_hosts().len().max(1) as u32);
        let mut refusal: Option<Refusal> = None;
        for mode in self.modes {
            let mut config = self.config.clone();
            let connecting = config.ssl_mode(*mode).connect_timeout(each).connect(self.tls.clone());
            match tokio::time::timeout(patience, connecting).await {
                Ok(Ok((client, connection))) => {
                    tokio::spawn(connection);
                    return Ok(client);
                }
                Ok(Err(error)) => {
                    let answered = error.as_db_error().is_some();
                    if refusal.as_ref().is_none_or(|first| answered && !first.answered) {
                        refusal = Some(Refusal { why: describe(&error), answered });
                    }
                }
                Err(_) => break,
            }
        }
        let why = format!("no answer within {} s", patience.as_secs());
        Err(refusal.unwrap_or(Refusal { why, answered: false }))
    }
}

/// Why there is no connection.
pub(super) struct Refusal {
    pub why: String,
    /// Whether the server itself said so.
    pub answered: bool,
}

impl fmt::Display for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let config = &self.config;
        let named = config.get_hosts().iter().map(|host| match host {
            Host::Tcp(name) if name.contains(':') => format!("[{name}]"),
            Host::Tcp(name) => name.clone(),
            #[cfg(unix)]
            Host::Unix(folder) => folder.display().to_string(),
        });
        let numbered = config.get_hostaddrs().iter().skip(named.len()).map(ToString::to_string);
        let ports = config.get_ports().iter().cycle().chain([&5432].into_iter().cycle());
        let hosts = named.chain(numbered).zip(ports).map(|(host, port)| format!("{host}:{port}"));
        let user = config.get_user().map(|user| format!("{user}@")).unwrap_or_default();
        let database = config.get_dbname().unwrap_or_default();
        write!(f, "postgres://{user}{}/{database}", hosts.collect::<Vec<_>>().join(","))
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub(super) fn wrong(why: impl fmt::Display) -> Error {
    Error::Invalid(why.to_string())
}
