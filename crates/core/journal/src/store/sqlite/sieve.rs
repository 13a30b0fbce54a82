//! A Bloom filter over the index's keys. Nearly every id that arrives is new, and this shows it
//! without a walk down a large tree. It lives in memory, and only in a process that writes a lot.

use rusqlite::Connection;

use crate::error::Result;

/// The size in words: from 4 to 32 MiB.
const WORDS: std::ops::RangeInclusive<usize> = 1 << 19..=1 << 22;

/// With more records than this for each word, too many new ids look known.
const LOAD: usize = 6;

pub(super) struct Sieve(Vec<u64>);

impl Sieve {
    /// Reads the saved keys of a log of `records`, unless that is more than a sieve can help with.
    pub fn build(db: &Connection, records: usize) -> Result<Option<Self>> {
        if records > WORDS.end() * LOAD {
            return Ok(None);
        }
        let mut sieve = Self(vec![0; records.clamp(*WORDS.start(), *WORDS.end())]);
        for hash in db.prepare("SELECT hash FROM keys")?.query_map([], |row| row.get(0))? {
            sieve.add(hash?);
        }
        Ok(Some(sieve))
    }

    pub fn suits(&self, records: usize) -> bool {
        records <= self.0.len() * LOAD
    }

    pub fn add(&mut self, hash: i64) {
        let (word, bits) = self.place(hash);
        self.0[word] |= bits;
    }

    pub fn may_hold(&self, hash: i64) -> bool {
        let (word, bits) = self.place(hash);
        self.0[word] & bits == bits
    }

    /// Four bits within one word, so that a look costs one cache miss.
    fn place(&self, hash: i64) -> (usize, u64) {
        let mixed = xxhash_rust::xxh3::xxh3_64(&hash.to_le_bytes());
        let bits = (0..4).fold(0, |bits, n| bits | 1 << (mixed >> (6 * n) & 63));
        ((mixed >> 32) as usize % self.0.len(), bits)
    }
}
