//! The keys that a client holds for its provider.

use std::collections::BTreeSet;

use http::HeaderMap;
use parking_lot::Mutex;

/// A shorter key is a placeholder for a local server, such as `ollama`, and an ordinary word too.
const SHORTEST: usize = 8;

/// Each key that is scrubbed by value costs time, and a service may be given one by every user.
const MOST: usize = 256;

/// The keys that a request carries.
pub fn of(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let names = ["authorization", "x-api-key", "api-key"].into_iter();
    names.filter_map(|name| headers.get(name)?.to_str().ok()?.rsplit(' ').next())
}

/// Keeps `key` out of the record and the log, where a provider's error or a tool repeats it.
pub fn protect(key: &str) {
    static KNOWN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let mut known = KNOWN.lock();
    if key.len() >= SHORTEST && known.len() < MOST && !known.contains(key) {
        pillion_journal::secrets::register(key);
        known.insert(key.to_owned());
    }
}
