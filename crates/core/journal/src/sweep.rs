//! Removes the content that no record refers to any more.

use foldhash::HashSet;

use crate::Journal;
use crate::content::Hash;
use crate::error::Result;
use crate::store::tables::{Access, Only, STRETCH, Tables};

impl Journal {
    /// Most of the marking holds no lock. A recorder that counts on a node which is swept away finds
    /// that out when it appends, and stores the node again.
    pub(crate) async fn sweep(&self) -> Result<()> {
        let mut marks = Marks::default();
        let end = self.store.tables(Access::Read, |tables| tables.reached()).await?;
        let mut more = true;
        while more && marks.after < end {
            let mark = move |tables: &mut dyn Tables| Ok((marks.read(tables)?, marks));
            (more, marks) = self.store.tables(Access::Read, mark).await?;
        }
        marks.after = marks.after.max(end);
        let mut next = Some(Vec::new());
        while let Some(after) = next {
            let sweep = move |tables: &mut dyn Tables| {
                while marks.read(tables)? {}
                marks.after = tables.reached()?;
                let mut hashes = tables.hashes(&after)?;
                let last = hashes.last().map(|hash| hash.to_vec());
                hashes.retain(|hash| !marks.used.contains(hash));
                if !hashes.is_empty() {
                    tables.sweep(&hashes)?;
                }
                Ok((last, marks))
            };
            (next, marks) = self.store.tables(Access::Write, sweep).await?;
        }
        Ok(())
    }
}

/// The nodes that the records up to the place `after` use.
#[derive(Default)]
struct Marks {
    after: i64,
    used: HashSet<Hash>,
}

impl Marks {
    /// Takes in the next stretch, and says whether there was one.
    fn read(&mut self, tables: &dyn Tables) -> Result<bool> {
        let rows = tables.log(self.after, Only::WithContent)?;
        let Some(last) = rows.last() else { return Ok(false) };
        self.after = last.seq;
        let roots = rows.iter().filter_map(|row| row.record()).flat_map(|record| record.trees());
        let mut new: Vec<_> = roots.filter(|hash| self.used.insert(*hash)).collect();
        while !new.is_empty() {
            for node in tables.lists(&new.split_off(new.len().saturating_sub(STRETCH.0)))? {
                new.extend(node.children().iter().filter(|hash| self.used.insert(**hash)));
            }
        }
        Ok(true)
    }
}
