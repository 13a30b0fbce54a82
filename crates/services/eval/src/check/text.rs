//! Text as a reader sees it. Models write no-break spaces and curly quotes where people type plain ones.

use icu_normalizer::ComposingNormalizerBorrowed;
use regex::Regex;

/// A question about an answer.
#[derive(Debug)]
pub(super) enum Test {
    Contains(String),
    Equals(String),
    Matches(Regex),
}

impl Test {
    pub fn is_met_by(&self, answer: &str) -> bool {
        let read = fold(answer);
        match self {
            Self::Contains(text) => {
                let folded = fold(text);
                answer.contains(text) || (!folded.is_empty() && read.contains(&folded))
            }
            Self::Equals(text) => read.trim() == fold(text).trim(),
            Self::Matches(pattern) => pattern.is_match(answer) || pattern.is_match(&read),
        }
    }
}

/// One spelling for texts that look the same. Compatibility forms stay apart: 10² is not 102.
pub(super) fn fold(text: &str) -> String {
    let text = text.replace("\r\n", "\n");
    let plain = text.chars().filter_map(|c| match c {
        '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' => None,
        '\u{2060}'..='\u{2069}' | '\u{fe0e}' | '\u{fe0f}' | '\u{feff}' => None,
        '\u{85}' | '\u{2028}' | '\u{2029}' => Some('\n'),
        '\u{2010}'..='\u{2013}' | '\u{2212}' => Some('-'),
        '\u{2018}' | '\u{2019}' | '\u{2bc}' => Some('\''),
        '\u{201c}' | '\u{201d}' => Some('"'),
        _ if c.is_whitespace() && !c.is_ascii() => Some(' '),
        _ => Some(c),
    });
    ComposingNormalizerBorrowed::new_nfc().normalize_iter(plain).collect()
}
