//! Named leases, by which one process at a time does a piece of work, and another takes it over.

use std::time::Duration;

use crate::Journal;
use crate::error::Result;
use crate::store::ask;

/// The space of the state that holds them. A value is when the lease ends, a space, and its holder.
pub(crate) const SPACE: &str = "leases";

impl Journal {
    /// Takes the lease `name` for `ttl`, or renews it, and says whether `holder` now has it. Time is
    /// the store's. A holder should renew after a third of `ttl`, and stop its work when it cannot.
    pub async fn hold_lease(&self, name: &str, holder: &str, ttl: Duration) -> Result<bool> {
        let (name, holder, now) = (name.to_owned(), holder.to_owned(), self.store.now().await?);
        let end = now.saturating_add(ttl.as_nanos().try_into().unwrap_or(i64::MAX));
        let value = format!("{end} {holder}");
        ask!(self.store, urgent, |db| db.hold_lease([&name, &holder, &value], now))
    }

    /// Frees the lease, if `holder` has it.
    pub async fn release_lease(&self, name: &str, holder: &str) -> Result<()> {
        let (name, holder) = (name.to_owned(), holder.to_owned());
        ask!(self.store, urgent, |db| db.release_lease(&name, &holder))
    }
}
