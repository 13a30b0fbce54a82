//! Which targets a server offers, and under what names.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use parking_lot::RwLock;
use pillion_bus::{Bus, Kind, Target};
use pillion_wire::{Name, Payload, alias};
use serde_json::{Value, json};

use crate::result::Origin;

/// What an MCP [`Server`](super::Server) offers.
#[derive(Clone, Debug)]
pub enum Offer {
    /// Every tool and agent of the bus, each under its [`alias`].
    All,
    /// The tools of the `mcp_tool` bridge of this name, under the names that their server gave them.
    Bridge(Name),
    /// This target alone, under its [`alias`].
    One(Name),
}

pub struct Catalog {
    pub bus: Bus,
    offer: Offer,
    latest: RwLock<Arc<Listing>>,
}

/// What was offered at one look at the bus.
#[derive(Default)]
struct Listing {
    offered: Vec<(String, Arc<Target>)>,
    /// The target behind each name.
    names: HashMap<String, Name>,
    /// The result of `tools/list`, after a handshake and without one.
    results: [OnceLock<Payload>; 2],
}

impl Catalog {
    pub fn new(bus: Bus, offer: Offer) -> Self {
        Self { bus, offer, latest: RwLock::default() }
    }

    /// The result of `tools/list`.
    pub fn list(&self, stateless: bool) -> Payload {
        let listing = self.refresh();
        let write = || {
            let tools =
                listing.offered.iter().map(|(name, target)| define(name, target, stateless));
            super::finished(Value::from_iter([("tools", tools.collect::<Value>())]), stateless)
        };
        listing.results[usize::from(stateless)].get_or_init(write).clone()
    }

    /// The target that is offered as `name`, or else really has that name.
    pub fn find(&self, name: &str) -> Option<Arc<Target>> {
        let known = || {
            let target = self.bus.target(self.latest.read().names.get(name)?)?;
            self.offers(&target).then_some(target)
        };
        known().or_else(|| {
            self.refresh();
            known()
        })
    }

    fn offers(&self, target: &Target) -> bool {
        match &self.offer {
            Offer::All => target.kind != Kind::Model,
            Offer::One(name) => target.name == *name,
            Offer::Bridge(bridge) => {
                target.details.get("mcp").is_some_and(|mcp| mcp["bridge"] == **bridge)
            }
        }
    }

    fn refresh(&self) -> Arc<Listing> {
        let (mut targets, latest) = (self.bus.targets(), self.latest.read().clone());
        targets.retain(|target| self.offers(target));
        let listed = latest.offered.iter().map(|(_, target)| Arc::as_ptr(target));
        if listed.eq(targets.iter().map(Arc::as_ptr)) {
            return latest;
        }
        let named = targets.into_iter().map(|target| {
            let own = target.details.get("mcp").and_then(|mcp| mcp["tool"]["name"].as_str());
            let name = match (&self.offer, own) {
                (Offer::Bridge(_), Some(own)) => Cow::from(own),
                _ => alias(&target.name),
            };
            (name.into_owned(), target)
        });
        let offered: Vec<_> = named.collect();
        // An offered name comes later, and so wins over a real name that looks the same.
        let real = offered.iter().map(|(_, t)| (t.name.to_string(), t.name.clone()));
        let listed = offered.iter().map(|(name, t)| (name.clone(), t.name.clone()));
        let names = real.chain(listed).collect();
        let listing = Arc::new(Listing { offered, names, results: Default::default() });
        self.latest.write().clone_from(&listing);
        listing
    }
}

pub fn origin(target: &Target) -> Origin {
    match target.kind {
        Kind::Agent => Origin::Agent,
        _ if target.details.contains_key("mcp") => Origin::Mcp,
        _ => Origin::Tool,
    }
}

fn define(name: &str, target: &Target, stateless: bool) -> Value {
    let own = target.details.get("mcp").and_then(|mcp| mcp["tool"].as_object());
    let mut tool = own.cloned().unwrap_or_default();
    tool.insert("name".into(), name.into());
    if !target.description.is_empty() {
        tool.insert("description".into(), target.description.clone().into());
    }
    let mut schema = match &target.input_schema {
        Some(schema) if schema.is_object() => schema.clone(),
        _ if target.kind == Kind::Agent => pillion_edge::agent::schema(),
        _ => json!({"properties": {}}),
    };
    // Clients refuse the whole list if one schema says anything else.
    schema["type"] = "object".into();
    tool.insert("inputSchema".into(), schema);
    if !stateless && tool.get("outputSchema").is_some_and(|schema| schema["type"] != "object") {
        tool.shift_remove("outputSchema");
    }
    tool.into()
}
