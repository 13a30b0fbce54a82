//! Text as a reader sees it. Models write no-break spaces and curly quotes where people type plain ones.

use std::borrow::Cow;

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
        match self {
            Self::Contains(text) if answer.contains(text) => true,
            Self::Contains(text) => !fold(text).is_empty() && fold(answer).contains(&*fold(text)),
            Self::Equals(text) => fold(answer).trim() == fold(text).trim(),
            Self::Matches(pattern) => pattern.is_match(answer) || pattern.is_match(&fold(answer)),
        }
    }
}

/// One spelling for texts that look the same. Compatibility forms stay apart: 10² is not 102.
pub(super) fn fold(text: &str) -> Cow<'_, str> {
    let lines =
        if text.contains('\r') { text.replace("\r\n", "\n").into() } else { Cow::from(text) };
    if lines.is_ascii() {
        return lines;
    }
    let plain = lines.chars().filter_map(|c| match c {
        '\0'..='\x7f' => Some(c),
        '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' => None,
        '\u{2060}'..='\u{2069}' | '\u{fe0e}' | '\u{fe0f}' | '\u{feff}' => None,
        '\u{85}' | '\u{2028}' | '\u{2029}' => Some('\n'),
        '\u{2010}'..='\u{2013}' | '\u{2212}' => Some('-'),
        '\u{2018}' | '\u{2019}' | '\u{2bc}' => Some('\''),
        '\u{201c}' | '\u{201d}' => Some('"'),
        _ if c.is_whitespace() => Some(' '),
        _ => Some(c),
    });
    ComposingNormalizerBorrowed::new_nfc().normalize(&String::from_iter(plain)).into_owned().into()
}
