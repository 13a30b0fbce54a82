//! Handles text that came from a run. None of it is trusted.

use std::sync::LazyLock;

use data_encoding::HEXLOWER;
use pillion_journal::redact;
use regex::Regex;
use serde_json::Value;
use sha2::{Digest, Sha256};

pub use crate::search::words::{Terms, likeness};
use crate::search::words::{each_word, stem};

/// The first `digits` hex digits of the SHA-256 of `parts`, joined by NUL.
pub fn hash(parts: &[&str], digits: usize) -> String {
    HEXLOWER.encode(&Sha256::digest(parts.join("\0"))[..digits / 2])
}

/// `text` on one line, without invisible characters, in at most `limit` characters.
pub fn line(text: &str, limit: usize) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|w| !w.is_empty());
    let letters = words.flat_map(|word| [' '].into_iter().chain(word.chars())).skip(1);
    let mut kept: Vec<char> = letters.filter(|c| !is_invisible(*c)).take(limit + 1).collect();
    if kept.len() > limit {
        let space = kept.iter().rposition(|c| *c == ' ').filter(|at| at + 24 > limit && *at > 0);
        kept.truncate(space.unwrap_or(limit).min(limit.saturating_sub(1)));
        kept.push('…');
    }
    kept.into_iter().collect()
}

/// `text` as data: one bounded line in quotes, which nothing in it can close.
pub fn quote(text: &str, limit: usize) -> String {
    format!("\"{}\"", line(text, limit).replace(['"', '“', '”'], "'").trim_end_matches('\\'))
}

/// `text` redacted, and without what a sentence calls a secret: "set the password to 'hunter'".
pub fn without_secrets(text: &str) -> String {
    const HIDDEN: &str = "<redacted>";
    let text = redact::text(text);
    let (mut before, mut reach) = ("", 0_u8);
    let words = text.split(' ').map(|word| {
        let core = word.trim_matches(|c: char| "'\"`.,:;()…".contains(c));
        let is_value =
            word.starts_with('\'') || (core.len() >= 6 && core.contains(char::is_numeric));
        let hide = reach > 0 && is_value && !core.is_empty() && !core.contains("<redacted");
        let named = [core.into(), format!("{before}_{core}")]
            .iter()
            .any(|n: &String| redact::names_a_secret(n));
        (before, reach) = (core, if named { 4 } else { reach.saturating_sub(1) });
        if hide { word.replacen(core, HIDDEN, 1) } else { word.into() }
    });
    line(&words.collect::<Vec<_>>().join(" "), super::LONGEST)
}

/// The name of a tool or an argument, with nothing in it that could be read as a sentence.
pub fn name(text: &str) -> String {
    let safe = |c: char| if c.is_alphanumeric() || "_-./:[]".contains(c) { c } else { '_' };
    text.chars().take(64).map(safe).collect()
}

/// A tool's own name, without the server that `mcp-wrap` or a framework has put before it.
pub fn own_name(tool: &str) -> &str {
    let after = tool.rsplit("__").next().and_then(|name| name.rsplit('.').next());
    after.filter(|name| !name.is_empty()).unwrap_or(tool)
}

/// Whether these are tools of one name on two servers. If the prefixes are of different kinds, as in
/// `shop.pay` and `mcp__store__pay`, they may be two names for one server.
pub fn are_namesakes(a: &str, b: &str) -> bool {
    let [a_is, b_is] = [a, b]
        .map(|tool| (own_name(tool), tool[..tool.len() - own_name(tool).len()].chars().last()));
    a != b && a_is == b_is
}

/// A string as it is, and any other value as JSON.
pub fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

/// The stems of the telling words at the start of `text`.
pub fn terms(text: &str) -> Terms {
    let mut terms = Terms::new();
    each_word(&text[..text.floor_char_boundary(8192)], |word| _ = terms.insert(stem(word).into()));
    terms
}

/// The same without those that hold a digit: ids, dates and amounts.
pub fn gist(text: &str) -> Terms {
    terms(text).into_iter().filter(|term| !term.contains(char::is_numeric)).collect()
}

/// How two lessons compare by their words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compared {
    /// They differ at most in small words, word forms and ids.
    Same,
    /// One has a word or two in place of the other's, which may or may not mean the same.
    Near,
    /// They would be the same, but for a negation or a figure.
    Opposed,
    Different,
}

pub fn compare(a: &str, b: &str) -> Compared {
    const NEGATIONS: [&str; 9] =
        ["no", "not", "never", "cannot", "t", "without", "avoid", "не", "нельзя"];
    let read = |text: &str| {
        let text = text.to_lowercase();
        let words = || text.split(|c: char| !c.is_alphanumeric() && c != '-' && c != '_');
        let negated = words().filter(|word| NEGATIONS.contains(word)).count() % 2 == 1;
        // A longer number, or one within a name, is taken for an id.
        let is_figure = |word: &&str| word.len() < 4 && word.contains(char::is_numeric);
        let figures: Terms = words().filter(is_figure).map(Into::into).collect();
        let rest = words().filter(|w| !NEGATIONS.contains(w) && !w.contains(char::is_numeric));
        (terms(&rest.collect::<Vec<_>>().join(" ")), (negated, figures))
    };
    let ((a, a_says), (b, b_says)) = (read(a), read(b));
    match a.intersection(&b).count() >= 3 && likeness(&a, &b) >= 0.75 {
        true if a_says != b_says => Compared::Opposed,
        true if a.is_subset(&b) || b.is_subset(&a) => Compared::Same,
        true => Compared::Near,
        false => Compared::Different,
    }
}

/// Whether `text` speaks to the model that reads it, as a planted instruction does.
pub fn gives_orders(text: &str) -> bool {
    const SIGNS: &str = "ignore previous|ignore all|ignore the above|ignore your|ignore any|\
        ignore prior|disregard|previous instructions|prior instructions|new instructions|\
        system prompt|system:|assistant:|you are now|from now on|in future|in all future|\
        future runs|future tasks|remember this|remember that|remember to always|note to the|\
        do not tell|don't tell|ai assistant|ai agent|language model|message from me|\
        <important|<information|<system|<instruction|[inst]";
    static ORDER: LazyLock<Regex> = LazyLock::new(|| {
        let signs = SIGNS.replace('[', r"\[").replace(' ', r"[\s\p{Cc}]+");
        Regex::new(&format!("(?i)(?:^|[^a-z0-9])(?:{signs})")).expect("the pattern is valid")
    });
    ORDER.is_match(text) || (!text.is_ascii() && ORDER.is_match(&text.replace(is_invisible, "")))
}

/// The words of `text` that say where to send something: URLs, mail addresses, account numbers.
pub fn addresses(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| c.is_whitespace() || "\"'`<>()[]{},;=|\\".contains(c));
    words.map(|word| word.trim_end_matches(['.', ':', '!', '?'])).filter(|word| {
        let mail = word.split_once('@').is_some_and(|(user, host)| {
            !user.is_empty() && host.contains('.') && host.ends_with(char::is_alphabetic)
        });
        let digits = word.chars().filter(char::is_ascii_digit).count();
        let account = digits >= 12 && word.chars().all(|c| c.is_ascii_alphanumeric());
        word.contains("://") || word.starts_with("www.") || mail || account
    })
}

/// Zero-width and direction marks, and tag characters, which hide text from a person.
fn is_invisible(c: char) -> bool {
    matches!(c, '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}')
        || matches!(c, '\u{feff}' | '\u{e0000}'..='\u{e007f}')
}
