//! Finds out where and how a peer is spoken to.

use http::Method;
use pillion_edge::client::{Url, network_error, read_body};
use pillion_wire::{Error, Payload};
use serde::Deserialize;

use super::client::{Client, Way};
use crate::dialect::{Dialect, VERSION_HEADER};

const CARD_LIMIT: usize = 4 << 20;
const CARD: &str = "/.well-known/agent-card.json";

/// What we need of a card of either generation.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Card {
    pub description: String,
    capabilities: Capabilities,
    #[serde(alias = "additionalInterfaces")]
    supported_interfaces: Vec<Interface>,
    /// In 0.3, the main interface.
    url: Option<String>,
    preferred_transport: Option<String>,
    protocol_version: Option<String>,
    /// Whether the card was found at the configured URL, and not only on its host.
    #[serde(skip)]
    own: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Capabilities {
    streaming: Option<bool>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Interface {
    url: String,
    #[serde(alias = "transport")]
    protocol_binding: String,
    protocol_version: Option<String>,
    tenant: Option<String>,
}

impl Client {
    /// The card at the URL, under it, or at the root of its host.
    pub async fn card(&self) -> Result<Option<Card>, Error> {
        let path = self.url.path().trim_end_matches('/');
        let places = match path {
            "" => vec![CARD.to_owned()],
            _ if path.ends_with(".json") => vec![path.to_owned()],
            _ => vec![format!("{path}{CARD}"), CARD.to_owned()],
        };
        for (tried, place) in places.iter().enumerate() {
            let mut url = self.url.clone();
            url.set_path(place);
            let response = self.request(Method::GET, &url)?.header(VERSION_HEADER, "1.0").send();
            let response = response.await.map_err(|error| network_error(&error))?;
            if response.status().is_success()
                && let Ok(body) = Payload::parse(read_body(response, CARD_LIMIT).await?)
                && let Ok(card) = body.decode::<Card>()
            {
                return Ok(Some(Card { own: tried == 0, ..card }));
            }
        }
        Ok(None)
    }

    /// The ways to try, the likeliest first. Cards can be wrong, so the other dialect follows.
    pub async fn ways(&self, only: Option<Dialect>) -> Result<Vec<Way>, Error> {
        let card = if only == Some(Dialect::Contract) { None } else { self.card().await? };
        let streams = card.as_ref().is_none_or(|card| card.capabilities.streaming == Some(true));
        let offered = card.as_ref().and_then(|card| card.interface(only));
        let mut dialects = only.map_or(vec![Dialect::Official, Dialect::Old], |only| vec![only]);
        if offered.as_ref().is_some_and(|(dialect, _)| *dialect == Dialect::Old) {
            dialects.reverse();
        }
        let offered = offered.map(|(_, interface)| interface);
        let mut urls = vec![self.url.clone()];
        if let Some(interface) = offered.as_ref().filter(|_| card.is_some_and(|card| card.own)) {
            urls = vec![self.on_our_origin(&interface.url)?];
        } else if self.url.path() == "/" {
            urls.insert(usize::from(only != Some(Dialect::Contract)), self.on_our_origin("/mcp")?);
        }
        let tenant = offered.and_then(|interface| interface.tenant).filter(|it| !it.is_empty());
        let mut ways = Vec::new();
        for (url, &dialect) in urls.iter().flat_map(|url| dialects.iter().map(move |by| (url, by)))
        {
            let way = |streams| Way { url: url.clone(), dialect, streams, tenant: tenant.clone() };
            ways.extend(streams.then(|| way(true)).into_iter().chain([way(false)]));
        }
        Ok(ways)
    }

    /// A card chooses only the path, so that no token travels to a host that the user did not name.
    fn on_our_origin(&self, named: &str) -> Result<Url, Error> {
        let named = self.url.join(named);
        let named =
            named.map_err(|why| Error::unavailable(format!("bad URL in the card: {why}")))?;
        let mut url = self.url.clone();
        url.set_path(named.path());
        url.set_query(named.query().or(self.url.query()));
        Ok(url)
    }
}

impl Card {
    /// Its JSON-RPC interface of the newest version that we speak.
    fn interface(&self, only: Option<Dialect>) -> Option<(Dialect, Interface)> {
        let main = self.url.as_ref().map(|url| Interface {
            url: url.clone(),
            protocol_binding: self.preferred_transport.clone().unwrap_or("JSONRPC".into()),
            ..Interface::default()
        });
        let offered = self.supported_interfaces.iter().cloned().chain(main);
        let offered = offered.filter(|it| it.protocol_binding.eq_ignore_ascii_case("JSONRPC"));
        let versioned = offered.map(|interface| {
            let version = interface.protocol_version.as_ref().or(self.protocol_version.as_ref());
            let new = version.is_some_and(|version| version.starts_with('1'));
            (if new { Dialect::Official } else { Dialect::Old }, interface)
        });
        versioned.min_by_key(|(dialect, _)| *dialect != only.unwrap_or(Dialect::Official))
    }
}
