//! Small values that parts of a node keep between starts, such as a bridge's cursor.

use std::collections::BTreeMap;

use crate::Journal;
use crate::error::Result;

impl Journal {
    /// Every key of `space`, with its value.
    pub async fn state(&self, space: &str) -> Result<BTreeMap<String, String>> {
        self.store.state(space.into()).await
    }

    /// Sets keys of `space` in one durable transaction; `None` removes one. Values are stored as
    /// they are, without redaction, so keep ids and cursors here and no content.
    pub async fn set_state(&self, space: &str, rows: Vec<(String, Option<String>)>) -> Result<()> {
        self.store.set_state(space.into(), rows).await
    }

    /// Sets one key to `new` if it still holds `old`, and says whether it did. `None` is absence.
    pub async fn swap_state(
        &self,
        space: &str,
        key: &str,
        old: Option<&str>,
        new: Option<&str>,
    ) -> Result<bool> {
        let (old, new) = (old.map(Into::into), new.map(Into::into));
        self.store.swap_state(space.into(), key.into(), old, new).await
    }
}
