//! Named leases, by which one process at a time does a piece of work, and another takes it over.

use std::time::Duration;

use crate::Journal;
use crate::error::Result;

/// The space of the state that holds them. A value is when the lease ends, a space, and its holder.
pub(crate) const SPACE: &str = "leases";

impl Journal {
    /// Takes the lease `name` for `ttl`, or renews it, and says whether `holder` now has it. Time is
    /// the store's. A holder should renew after a third of `ttl`, and stop its work when it cannot.
    pub async fn hold_lease(&self, name: &str, holder: &str, ttl: Duration) -> Result<bool> {
        loop {
            let old = self.state(SPACE).await?.remove(name);
            let now = self.store.now().await?;
            if old.as_deref().and_then(read).is_some_and(|(end, by)| by != holder && end > now) {
                return Ok(false);
            }
            let end = now.saturating_add(ttl.as_nanos().try_into().unwrap_or(i64::MAX));
            if self
                .swap_state(SPACE, name, old.as_deref(), Some(&format!("{end} {holder}")))
                .await?
            {
                return Ok(true);
            }
        }
    }

    /// Frees the lease, if `holder` has it.
    pub async fn release_lease(&self, name: &str, holder: &str) -> Result<()> {
        let old = self.state(SPACE).await?.remove(name);
        if old.as_deref().and_then(read).is_some_and(|(_, by)| by == holder) {
            self.swap_state(SPACE, name, old.as_deref(), None).await?;
        }
        Ok(())
    }
}

fn read(value: &str) -> Option<(i64, &str)> {
    let (end, holder) = value.split_once(' ')?;
    Some((end.parse().ok()?, holder))
}
