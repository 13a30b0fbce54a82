//! Small values that parts of a node keep between starts, such as a bridge's cursor.

use std::collections::BTreeMap;

use crate::Journal;
use crate::error::Result;
use crate::store::ask;

impl Journal {
    /// Every key of `space`, with its value.
    #[doc(hidden)]
    pub async fn state(&self, space: &str) -> Result<BTreeMap<String, String>> {
        let space = space.to_owned();
        ask!(self.store, urgent, |db| db.state(&space))
    }

    /// Sets keys of `space` in one durable transaction; `None` removes one. Values are stored as
    /// they are, without redaction, so keep ids and cursors here and no content.
    #[doc(hidden)]
    pub async fn set_state(&self, space: &str, rows: Vec<(String, Option<String>)>) -> Result<()> {
        let space = space.to_owned();
        ask!(self.store, urgent, |db| db.set_state(&space, &rows))
    }
}
