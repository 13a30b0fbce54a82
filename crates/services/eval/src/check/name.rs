//! Whether two names mean one tool. Each framework joins a server's name to a tool's in its own way.

use pillion_wire::alias;

use super::text::fold;
use super::tools::Fit;

/// Keeps the work on a name of endless prefixes in step with its length.
const MOST_PARTS: usize = 8;

/// A tool's name, with each run of punctuation written as `_`.
#[derive(Debug)]
pub(super) struct Name {
    written: String,
    /// The whole name, and then what is left as each prefix is taken off.
    tails: Vec<String>,
}

impl Name {
    pub fn new(name: &str) -> Self {
        let plain = fold(name).to_lowercase().replace("__", ".");
        let parts: Vec<_> = plain.split(['.', '/', ':']).collect();
        let tail = |from: usize| {
            let words =
                parts[from..].iter().flat_map(|it| it.split(|c: char| !c.is_alphanumeric()));
            words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_")
        };
        let starts =
            [0].into_iter().chain(parts.len().saturating_sub(MOST_PARTS).max(1)..parts.len());
        Self { written: name.trim().into(), tails: starts.map(tail).collect() }
    }

    pub fn as_str(&self) -> &str {
        &self.written
    }

    /// Whether a check that gives this name means the tool that was `called`. Either may lack the
    /// other's prefix. The name of a tool on the bus `is_own`: no framework has added to it.
    pub fn fit(&self, called: &Self, is_own: bool) -> Fit {
        let (wanted, given) = (&self.tails[0], &called.tails[0]);
        let ends = |long: &str, short: &str| {
            long.strip_suffix(short).is_some_and(|prefix| prefix.ends_with('_'))
        };
        if called.tails.contains(wanted)
            || self.tails.contains(given)
            || alias(&self.written) == called.written
            || alias(&called.written) == self.written
        {
            return Fit::Yes;
        }
        // An alias that ends in a digest has lost the marks between its parts.
        let readable = called.written.rsplit_once("---").map(|(start, _)| Self::new(start));
        let doubts = [
            // `shop_refund` may be the shop's `refund`, and `check_refund` another tool.
            !is_own && ends(given, wanted),
            readable.is_some_and(|start| self.fit(&start, false) > Fit::No),
            // A client may know a server by another name than the record does.
            wanted.starts_with("mcp_") && called.tails.iter().any(|tail| ends(wanted, tail)),
        ];
        if doubts.contains(&true) { Fit::Maybe } else { Fit::No }
    }
}
