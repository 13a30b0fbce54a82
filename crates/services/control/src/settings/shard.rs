//! One instance's share of a fleet's work.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    pub index: u64,
    pub count: u64,
}

impl Shard {
    pub const ALONE: Self = Self { index: 0, count: 1 };

    /// Reads `K/N`, or `auto/N`, where K is the number that ends the name of the `pod`.
    pub fn parse(text: &str, pod: Option<&str>) -> Result<Self, String> {
        let wrong = || format!("--shard {text}: expected K/N with K from 0 to below N, or auto/N");
        let (index, count) = text.trim().split_once('/').ok_or_else(wrong)?;
        let count = count.parse().map_err(|_| wrong())?;
        let index = match index.eq_ignore_ascii_case("auto") {
            true => pod.and_then(|pod| pod.rsplit('-').next()?.parse().ok()).ok_or_else(|| {
                format!("--shard {text}: AGENT_POD_NAME must end in a number, as worker-2 does")
            })?,
            false => index.parse().map_err(|_| wrong())?,
        };
        if index >= count {
            return Err(format!("--shard {text}: shard {index} is not below {count}"));
        }
        Ok(Self { index, count })
    }

    pub fn owns(self, key: &str) -> bool {
        fnv(key) % self.count == self.index
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

/// 64-bit FNV-1a, on which all releases and all members of a fleet agree.
pub fn fnv(text: &str) -> u64 {
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    text.bytes().fold(0xcbf2_9ce4_8422_2325, step)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pod_gives_the_index() {
        assert_eq!(Shard::parse("auto/3", Some("a-b-2")), Ok(Shard { index: 2, count: 3 }));
        for (text, pod) in [("auto/3", "a-3"), ("auto/3", "a-7f9c"), ("0/0", ""), ("2", "")] {
            assert!(Shard::parse(text, Some(pod)).is_err(), "{text} {pod}");
        }
    }

    #[test]
    fn the_hash_is_the_published_one() {
        assert_eq!(fnv("foobar"), 0x8594_4171_f739_67e8);
    }
}
