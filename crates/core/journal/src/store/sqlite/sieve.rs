//! A Bloom filter over the index's keys. Nearly every id that arrives is new, and this shows it
//! without a walk down a large tree. It lives in memory, and only in a process that writes a lot.

use std::sync::mpsc::{self, Receiver};

use rusqlite::{Connection, OpenFlags};

/// The size in words: from 4 to 32 MiB.
const WORDS: std::ops::RangeInclusive<usize> = 1 << 19..=1 << 22;

/// With more records than this for each word, too many new ids look known.
const LOAD: usize = 6;

pub(super) struct Sieve(Vec<u64>);

impl Sieve {
    /// Has another thread read the saved keys of a log of `records`, which takes up to seconds. No
    /// sieve comes of a store in memory, or of one with more records than a sieve can help with.
    pub fn build(db: &Connection, records: usize) -> Receiver<Self> {
        let (done, sieve) = mpsc::channel();
        let path = db.path().unwrap_or_default().to_owned();
        if !path.is_empty() && records <= WORDS.end() * LOAD {
            let read = move || -> rusqlite::Result<()> {
                let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
                let db = Connection::open_with_flags(path, flags)?;
                let mut sieve = Self(vec![0; (records / 3).clamp(*WORDS.start(), *WORDS.end())]);
                let all = "SELECT hash FROM keys UNION ALL SELECT hash FROM young_keys";
                for hash in db.prepare(all)?.query_map([], |row| row.get(0))? {
                    sieve.add(hash?);
                }
                drop(db);
                drop(done.send(sieve));
                Ok(())
            };
            let _ = std::thread::Builder::new().name("sieve".into()).spawn(read);
        }
        sieve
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

    /// Four bits within one word, so that a look costs one cache miss, and keys in order cost none.
    fn place(&self, hash: i64) -> (usize, u64) {
        let mixed = xxhash_rust::xxh3::xxh3_64(&hash.to_le_bytes());
        let bits = (0..4).fold(0, |bits, n| bits | 1 << (mixed >> (6 * n) & 63));
        // A key has 47 bits.
        (((u64::from((hash >> 15) as u32) * self.0.len() as u64) >> 32) as usize, bits)
    }
}
