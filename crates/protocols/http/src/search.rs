//! Finds runs by their words.

use pillion_journal::{Error, Journal, Run, RunPage, RunQuery, Scope};

/// The most runs that the journal gives at once.
const PAGE: usize = 500;

/// The most runs that one request looks through. Its cursor leads on to the rest.
const REACH: usize = 10_000;

/// The runs of `query` that have each of `words` in their id, title or target, in any letter case.
pub async fn runs(
    journal: &Journal,
    mut query: RunQuery,
    words: &str,
    scope: &Scope,
) -> Result<RunPage, Error> {
    let words = words.to_lowercase();
    let fits = |run: &Run| {
        let target = run.target.as_deref().unwrap_or_default();
        let text = format!("{} {} {target}", run.id, run.title).to_lowercase();
        words.split_whitespace().all(|word| text.contains(word))
    };
    let limit = *query.limit.get_or_insert(100);
    let (mut runs, mut seen) = (Vec::new(), 0);
    loop {
        let page = journal.runs(query.clone(), scope).await?;
        let mut places = page.runs.iter().enumerate().filter(|(_, run)| fits(run));
        // A cursor points only to the end of a page, so one with too many is read again, shorter.
        if let Some((surplus, _)) = places.nth(limit - runs.len()) {
            query.limit = Some(surplus);
            continue;
        }
        seen += page.count;
        runs.extend(page.runs.into_iter().filter(fits));
        if runs.len() == limit || page.next_cursor.is_empty() || seen >= REACH {
            return Ok(RunPage { count: runs.len(), runs, next_cursor: page.next_cursor });
        }
        (query.limit, query.cursor) = (Some(PAGE), Some(page.next_cursor));
    }
}
