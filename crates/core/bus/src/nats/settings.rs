//! Which servers to use, and how to be let in.

use std::fmt;
use std::num::{NonZeroU8, NonZeroU64};
use std::path::{Path, PathBuf};

use async_nats::{ConnectOptions, ServerAddr};
use percent_encoding::percent_decode_str;
use pillion_wire::Error;
use schemars::JsonSchema;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::bridge::Seconds;

/// How a bus reaches NATS. A URL converts to it, and so do several with commas between them. It has
/// no `Debug`, since it holds secrets.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(remote = "Self", default, deny_unknown_fields)]
#[non_exhaustive]
#[schemars(!remote, description = "How the bus reaches NATS.", transform = or_urls)]
pub struct NatsSettings {
    /// The URLs of the servers of one cluster. They may hold a user and password, or a token.
    #[serde(deserialize_with = "urls")]
    #[schemars(with = "serde_json::Value", extend("type" = ["string", "array"]))]
    pub servers: Vec<String>,
    /// Goes with `password`.
    pub user: Option<String>,
    /// Goes with `user`.
    pub password: Option<String>,
    /// The server's token.
    pub token: Option<String>,
    /// The seed of a user's NKey.
    pub nkey: Option<String>,
    /// A file with a user's JWT and seed.
    pub creds_file: Option<PathBuf>,
    /// With this, the connection must use TLS.
    pub tls: Option<NatsTls>,
    /// How durable events are kept.
    pub durable: Retention,
}

/// The PEM files of a connection to NATS. They are read again at each reconnection.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct NatsTls {
    /// The authorities to trust, in place of the system's.
    pub ca: Option<PathBuf>,
    /// Our certificate, for a server that asks for one.
    pub cert: Option<PathBuf>,
    /// The key of `cert`.
    pub key: Option<PathBuf>,
    /// The name in the servers' certificates, where it is not the host of their URLs.
    pub server_name: Option<String>,
}

/// The limits of the stream of durable events, and of that of their dead letters. What is not set
/// here stays as it is in a stream that exists.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Retention {
    /// The size of each stream. The default is 1 GiB.
    pub max_bytes: Option<NonZeroU64>,
    /// How many servers keep each event. On a cluster the default is 3.
    pub replicas: Option<NonZeroU8>,
    /// For how long an event id is known as a duplicate. The default is 120 s.
    #[doc(hidden)]
    pub duplicate_window_seconds: Option<Seconds>,
}

impl NatsSettings {
    /// The servers without their credentials, so that no error or log can repeat those.
    pub(super) async fn resolve(&self) -> Result<(Vec<ServerAddr>, ConnectOptions), Error> {
        let (mut servers, mut in_url) = (Vec::new(), None);
        for url in &self.servers {
            let (server, login) = split_login(url)?;
            if login.is_some() && in_url.is_some() && login != in_url {
                return Err(Error::invalid("the NATS URLs hold different credentials"));
            }
            in_url = in_url.or(login);
            servers.push(server);
        }
        if servers.is_empty() {
            return Err(Error::invalid("no NATS server is named; set `nats.servers` or --nats"));
        }
        Ok((servers, self.secure(self.log_in(in_url).await?)?))
    }

    async fn log_in(&self, in_url: Option<Login>) -> Result<ConnectOptions, Error> {
        let Self { user, password, token, nkey, creds_file, .. } = self.clone();
        let options = ConnectOptions::new();
        Ok(match (in_url, user, password, token, nkey, creds_file) {
            (None, None, None, None, None, None) => options,
            (Some((user, Some(password))), None, None, None, None, None)
            | (Some((user, None)), None, Some(password), None, None, None)
            | (None, Some(user), Some(password), None, None, None) => {
                options.user_and_password(user, password)
            }
            (Some((token, None)), None, None, None, None, None)
            | (None, None, None, Some(token), None, None) => options.token(token),
            (None, None, None, None, Some(seed), None) => options.nkey(seed),
            (None, None, None, None, None, Some(path)) => {
                let read = options.credentials_file(&path).await;
                read.map_err(|error| unreadable("creds_file", &path, &error))?
            }
            _ => {
                return Err(Error::invalid(
                    "give NATS one kind of credentials: those in the URL, `user` with `password`, \
                     `token`, `nkey` or `creds_file`",
                ));
            }
        })
    }

    fn secure(&self, mut options: ConnectOptions) -> Result<ConnectOptions, Error> {
        let Some(NatsTls { ca, cert, key, server_name }) = self.tls.clone() else {
            return Ok(options);
        };
        for (setting, path) in [("tls.ca", &ca), ("tls.cert", &cert), ("tls.key", &key)] {
            if let Some(path) = path {
                std::fs::File::open(path).map_err(|error| unreadable(setting, path, &error))?;
            }
        }
        options = ca.into_iter().fold(options, ConnectOptions::add_root_certificates);
        options = server_name.into_iter().fold(options, ConnectOptions::tls_server_name);
        match (cert, key) {
            (Some(cert), Some(key)) => options = options.add_client_certificate(cert, key),
            (None, None) => {}
            _ => return Err(Error::invalid("`nats.tls.cert` and `nats.tls.key` go together")),
        }
        Ok(options.require_tls(true))
    }
}

impl<T: AsRef<str>> From<T> for NatsSettings {
    fn from(urls: T) -> Self {
        let urls = urls.as_ref();
        // A comma may also be part of a password, so after one with an `@` a URL needs its scheme.
        let mut servers: Vec<String> = Vec::new();
        for part in urls.split(',').map(str::trim) {
            match servers.last_mut() {
                Some(url) if urls.contains('@') && !url.contains('@') && !part.contains("://") => {
                    *url = format!("{url},{part}");
                }
                _ if part.is_empty() => {}
                _ => servers.push(part.into()),
            }
        }
        Self { servers, ..Self::default() }
    }
}

impl<'de> Deserialize<'de> for NatsSettings {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Forms)
    }
}

fn or_urls(schema: &mut schemars::Schema) {
    schema.insert("type".into(), ["object", "string", "array"].into());
    schema.insert("items".into(), serde_json::json!({"type": "string"}));
}

struct Forms;

impl<'de> Visitor<'de> for Forms {
    type Value = NatsSettings;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a URL, a list of URLs, or a mapping with `servers`")
    }

    fn visit_str<E: de::Error>(self, urls: &str) -> Result<NatsSettings, E> {
        Ok(urls.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, urls: A) -> Result<NatsSettings, A::Error> {
        let servers = Vec::deserialize(SeqAccessDeserializer::new(urls))?;
        Ok(NatsSettings { servers, ..NatsSettings::default() })
    }

    fn visit_map<A: MapAccess<'de>>(self, settings: A) -> Result<NatsSettings, A::Error> {
        NatsSettings::deserialize(MapAccessDeserializer::new(settings))
    }
}

fn urls<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    from.deserialize_any(Forms).map(|settings| settings.servers)
}

/// A user and password, or a token.
type Login = (String, Option<String>);

fn split_login(url: &str) -> Result<(ServerAddr, Option<Login>), Error> {
    let bad = |error| Error::invalid(format!("bad NATS URL: {error}"));
    let after_scheme = url.split_once("://").map_or(url, |(_, rest)| rest);
    // Such a URL would parse with a part of the password as its host.
    if after_scheme.rsplit_once('@').is_some_and(|(user, _)| user.contains(['/', '?', '#'])) {
        return Err(Error::invalid("bad NATS URL: percent-encode / ? and # in its credentials"));
    }
    let server: ServerAddr = url.parse().map_err(bad)?;
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let login = server.username().map(|user| (decoded(user), server.password().map(decoded)));
    let mut url = server.into_inner();
    url.set_password(None)
        .and_then(|()| url.set_username(""))
        .map_err(|()| Error::invalid("bad NATS URL: it has no host"))?;
    Ok((ServerAddr::from_url(url).map_err(bad)?, login))
}

fn unreadable(setting: &str, path: &Path, error: &std::io::Error) -> Error {
    // The likeliest mistake is to give the file's content, which must not be repeated.
    if path.to_string_lossy().contains('\n') {
        return Error::invalid(format!("`nats.{setting}` takes a file's path, not its content"));
    }
    Error::invalid(format!("cannot read `nats.{setting}`, {}: {error}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commas_part_servers_but_not_passwords() {
        let servers = |urls: &str| NatsSettings::from(urls).servers;
        assert_eq!(servers("a:1, b:2,"), ["a:1", "b:2"]);
        assert_eq!(servers("nats://u:x,y@a,b"), ["nats://u:x,y@a", "b"]);
        assert_eq!(servers("nats://a,nats://t@b"), ["nats://a", "nats://t@b"]);
    }
}
