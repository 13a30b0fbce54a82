//! Stores the parts of requests and replies once, by their hash.
//!
//! A body is a tree. Its leaves are the parts, and each other node lists a few neighbours. Where a
//! list ends depends on the hashes in it, not on its place, so a history that grows, is trimmed or
//! is edited shares all but a few nodes with the one before.

use std::borrow::Cow;

use foldhash::{HashMap, HashSet};
use pillion_wire::Payload;
use sha2::{Digest, Sha256};

use crate::error::Result;
use crate::json::Json;
use crate::store::{Store, ask};
use crate::{json, redact};

/// A body of up to this size stays in its row, which is cheaper than a place in the table.
const INLINE: usize = 1024;

/// How many hashes each of the cache's two generations holds.
const GENERATION: usize = 1 << 15;

/// The start of the SHA-256 of a project and a text, so projects share nothing.
pub(crate) type Hash = [u8; 16];

/// A row of the content table.
#[derive(Clone)]
pub(crate) struct Node {
    pub hash: Hash,
    /// Whether `body` is the hashes of other nodes.
    pub list: bool,
    pub body: Vec<u8>,
}

/// A redacted body, or the hash of its tree in hex.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Body {
    Inline(Json),
    Tree(String),
}

impl Body {
    pub fn root(&self) -> Option<Hash> {
        let Self::Tree(hex) = self else { return None };
        u128::from_str_radix(hex, 16).ok().map(u128::to_be_bytes)
    }
}

/// The content of one record.
#[derive(Default)]
pub(crate) struct Parts {
    /// The nodes that were not known to be stored.
    pub nodes: Vec<Node>,
    /// How often the store had been swept when the others were known to be.
    pub sweeps: i64,
    /// The bodies with their cuts, from which a node that was swept meanwhile is made again.
    pub bodies: Vec<(Payload, Vec<usize>)>,
}

/// Makes trees, and remembers what is in the store, so that a repeated part is only hashed. It must
/// be thrown away when a write fails.
#[derive(Default)]
pub(crate) struct Packer {
    /// From the hash of a part as it came to the hash that it is stored under.
    recent: HashMap<Hash, Hash>,
    older: HashMap<Hash, Hash>,
    /// What is still to be stored.
    parts: Parts,
}

impl Packer {
    /// Forgets what is in the store, unless that has still been swept `sweeps` times.
    pub fn since(mut self, sweeps: i64) -> Self {
        if self.parts.sweeps != sweeps {
            self = Self::default();
            self.parts.sweeps = sweeps;
        }
        self
    }

    /// What has been packed since the last call.
    pub fn take(&mut self) -> Parts {
        let next = Parts { sweeps: self.parts.sweeps, ..Parts::default() };
        std::mem::replace(&mut self.parts, next)
    }

    /// Redacts and stores `body`, cut at `cuts`.
    pub fn pack(&mut self, project: &str, body: &Payload, cuts: &[usize]) -> Body {
        let json = body.as_str();
        if json.len() <= INLINE {
            return Body::Inline(redact::to_store(json));
        }
        self.parts.bodies.push((body.clone(), cuts.into()));
        let mut from = 0;
        let mut level = Vec::with_capacity(cuts.len() + 1);
        for &to in cuts.iter().chain([&json.len()]) {
            let Some(part) = json.get(from..to).filter(|part| !part.is_empty()) else { continue };
            from = to;
            level.push(self.once(hash(project, false, part.as_bytes()), |hash| {
                let clean = redact::json(part);
                // The hash of a secret would let it be guessed.
                let changed = matches!(clean, Cow::Owned(_));
                let hash =
                    if changed { self::hash(project, false, clean.as_bytes()) } else { hash };
                Node { hash, list: false, body: clean.into_owned().into() }
            }));
        }
        while level.len() > 1 {
            let (mut rest, mut above) = (&level[..], Vec::new());
            while !rest.is_empty() {
                let end = rest.iter().take(32).skip(1).position(|hash| hash[0] % 4 == 0);
                let list;
                (list, rest) = rest.split_at(end.map_or(32, |end| end + 2).min(rest.len()));
                let body = list.as_flattened();
                let node = |hash| Node { hash, list: true, body: body.into() };
                above.push(self.once(hash(project, true, body), node));
            }
            level = above;
        }
        Body::Tree(format!("{:032x}", u128::from_be_bytes(level[0])))
    }

    fn once(&mut self, seen: Hash, make: impl FnOnce(Hash) -> Node) -> Hash {
        if let Some(stored) = self.recent.get(&seen) {
            return *stored;
        }
        let stored = self.older.get(&seen).copied().unwrap_or_else(|| {
            let node = make(seen);
            let stored = node.hash;
            self.parts.nodes.push(node);
            stored
        });
        if self.recent.len() >= GENERATION {
            self.older = std::mem::take(&mut self.recent);
        }
        self.recent.insert(seen, stored);
        stored
    }
}

/// Rebuilds the bodies of one project, and reads each node once.
pub(crate) struct Unpacker<'a> {
    pub store: &'a Store,
    pub project: &'a str,
    pub known: HashMap<Hash, Node>,
}

impl Unpacker<'_> {
    /// The body with this tree, unless a part of it is missing, damaged or another project's.
    pub async fn unpack(&mut self, tree: &serde_json::value::RawValue) -> Result<Option<Json>> {
        let Ok(root) = u128::from_str_radix(&json::display(tree), 16) else { return Ok(None) };
        let mut wanted = HashSet::from_iter([root.to_be_bytes()]);
        while !wanted.is_empty() {
            let missing = Vec::from_iter(wanted.drain().filter(|it| !self.known.contains_key(it)));
            for node in ask!(self.store, |db| db.content(&missing))? {
                if node.hash == hash(self.project, node.list, &node.body) {
                    wanted.extend(node.children());
                    self.known.insert(node.hash, node);
                }
            }
        }
        let (mut text, mut stack) = (Vec::new(), vec![root.to_be_bytes()]);
        while let Some(next) = stack.pop() {
            match self.known.get(&next) {
                Some(node) if node.list => stack.extend(node.children().iter().rev()),
                Some(node) => text.extend_from_slice(&node.body),
                None => return Ok(None),
            }
        }
        Ok(serde_json::from_slice(&text).ok())
    }
}

impl Node {
    pub fn children(&self) -> &[Hash] {
        if self.list { self.body.as_chunks().0 } else { &[] }
    }
}

fn hash(project: &str, list: bool, body: &[u8]) -> Hash {
    let head = (project.len() as u32) << 1 | u32::from(list);
    let digest = Sha256::new().chain_update(head.to_be_bytes()).chain_update(project);
    *digest.chain_update(body).finalize().first_chunk().expect("SHA-256 has 32 bytes")
}
