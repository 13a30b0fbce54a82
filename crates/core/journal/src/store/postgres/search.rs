//! Lists events in order of time, reading only the records that the postings cannot rule out.

use std::collections::BTreeMap;

use tokio_postgres::types::ToSql;

use super::{Connection, Session, decode};
use crate::Event;
use crate::error::Result;
use crate::list::{Filter, Page, Position};
use crate::store::found::Found;
use crate::store::terms::{self, Posting};

/// How many postings of the rarest condition the first window holds. Each next one holds more.
const WINDOW: i64 = 128;

/// The most records that are fetched at once.
const FETCH: usize = 1024;

impl Session {
    pub fn events(&mut self, filter: &Filter, page: Page) -> Result<Vec<(Position, Event)>> {
        self.repeatable(|db| {
            let mut found = Found::new(filter, page);
            db.script(super::READ)?;
            search(db, &mut found)?;
            db.script("COMMIT").map(|()| found.finish())
        })
    }
}

pub(super) fn search(db: &Connection, found: &mut Found<'_>) -> Result<()> {
    if let Some(keys) = found.keys() {
        let sql = "SELECT seq, received, shape, body FROM log WHERE key BETWEEN $1 AND $2";
        return keys.iter().try_for_each(|keys| fetch(db, found, sql, &[keys.start(), keys.end()]));
    }
    let (conditions, back) = (found.conditions(), found.filter.descending);
    let (mut first, mut last) = found.periods().into_inner();
    let mut window = WINDOW;
    while first <= last && !found.is_full() {
        let edge = match found.page.fetch {
            usize::MAX => None,
            _ => edge(db, &conditions[0], (first, last), window, back)?,
        };
        let (from, to) =
            if back { (edge.unwrap_or(first), last) } else { (first, edge.unwrap_or(last)) };
        let mut candidates =
            found.candidates(blocks(db, &conditions, from, to)?).into_iter().peekable();
        while candidates.peek().is_some_and(|(best, ..)| !found.is_settled(*best)) {
            let mut places = Vec::new();
            while places.len() < found.page.fetch.clamp(32, FETCH)
                && let Some((_, block, members)) = candidates.next()
            {
                places.extend(terms::members(block, members));
            }
            let known = found.filter.known_at.map_or(i64::MAX, crate::event::nanos);
            let sql = "SELECT seq, received, shape, body FROM log
                       WHERE seq = ANY($1) AND received <= $2";
            fetch(db, found, sql, &[&places, &known])?;
        }
        (first, last) = if back { (first, from - 1) } else { (to + 1, last) };
        window = (window * 4).min(1 << 15);
    }
    Ok(())
}

fn fetch(
    db: &Connection,
    found: &mut Found<'_>,
    sql: &str,
    params: super::connection::Params<'_>,
) -> Result<()> {
    for (seq, record, received) in db.query(sql, params)?.iter().filter_map(decode) {
        found.consider(seq, record, received);
    }
    Ok(())
}

/// The period in which one of `terms` has its next `count` postings behind it, if any has so many.
fn edge(
    db: &Connection,
    terms: &[i64],
    (first, last): (i64, i64),
    count: i64,
    back: bool,
) -> Result<Option<i64>> {
    let (nearest, order) = if back { ("max", "DESC") } else { ("min", "ASC") };
    let sql = format!(
        "SELECT {nearest}((SELECT period FROM postings WHERE term = wanted
             AND period BETWEEN $2 AND $3 ORDER BY period {order} OFFSET $4 LIMIT 1))
         FROM unnest($1::bigint[]) wanted"
    );
    Ok(db.query(&sql, &[&terms, &first, &last, &count])?[0].get(0))
}

/// The records that meet every condition within one of these periods, by block.
fn blocks(
    db: &Connection,
    conditions: &[Vec<i64>],
    from: i64,
    to: i64,
) -> Result<impl Iterator<Item = (i64, Posting)>> {
    let others = (4..).zip(&conditions[1..]).map(|(number, _)| {
        format!(
            " & coalesce((SELECT bit_or(members) FROM postings
                 WHERE term = ANY(${number}) AND period = own.period AND block = own.block), 0)"
        )
    });
    let sql = format!(
        "SELECT * FROM (SELECT period, block, members{} AS members, earliest, latest
             FROM postings own WHERE period BETWEEN $1 AND $2 AND term = ANY($3) OFFSET 0) met
         WHERE members <> 0",
        others.collect::<String>()
    );
    let mut params: Vec<&(dyn ToSql + Sync)> = vec![&from, &to];
    params.extend(conditions.iter().map(|terms| terms as &(dyn ToSql + Sync)));
    let mut blocks = BTreeMap::<(i64, i64), Posting>::new();
    for row in db.query(&sql, &params)? {
        let posting = Posting { members: row.get(2), earliest: row.get(3), latest: row.get(4) };
        blocks.entry((row.get(0), row.get(1))).or_insert(posting).include(posting);
    }
    Ok(blocks.into_iter().map(|((_, block), posting)| (block, posting)))
}
