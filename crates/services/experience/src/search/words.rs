//! Cuts text into the words that are compared.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::LazyLock;

use foldhash::HashSet;
use rust_stemmers::{Algorithm, Stemmer};

/// Visits the telling words of `text`, in lower case. A name such as `order_id` counts whole and
/// in its parts, and text without spaces in pairs of characters.
pub fn each_word(text: &str, mut visit: impl FnMut(&str)) {
    let mut term = |word: &str| {
        if is_telling(word) {
            visit(word);
        }
    };
    for token in tokens(&text.to_lowercase()) {
        if token.contains(['_', '-']) {
            term(token);
        }
        for part in token.split(['_', '-']) {
            if !part.contains(is_unspaced) {
                term(part);
                continue;
            }
            let letters: Vec<char> = part.chars().collect();
            for run in letters.chunk_by(|a, b| is_unspaced(*a) == is_unspaced(*b)) {
                let width = if is_unspaced(run[0]) { 2 } else { run.len() };
                run.windows(width).for_each(|word| term(&String::from_iter(word)));
            }
        }
    }
}

pub fn stem(word: &str) -> Cow<'_, str> {
    let russian = word.starts_with(|c| ('а'..='ё').contains(&c));
    let language = if russian { Algorithm::Russian } else { Algorithm::English };
    // No language has longer words, and stemming is slow on them.
    if word.len() > 64 { word.into() } else { Stemmer::create(language).stem(word) }
}

pub type Terms = BTreeSet<String>;

/// The share of the terms of either that are in both.
pub fn likeness(a: &Terms, b: &Terms) -> f32 {
    let shared = a.intersection(b).count();
    shared as f32 / (a.len() + b.len() - shared).max(1) as f32
}

/// The distinct words of a text, for telling whether two texts say nearly the same. Unlike a
/// search, this keeps lone digits: they may be all that tells two lessons apart.
pub fn wording(text: &str) -> Terms {
    let text = text.to_lowercase();
    let telling = tokens(&text).filter(|t| is_telling(t) || t.starts_with(char::is_numeric));
    telling.map(Into::into).collect()
}

fn tokens(text: &str) -> impl Iterator<Item = &str> {
    let runs = text.split(|c: char| !c.is_alphanumeric() && c != '_' && c != '-');
    runs.map(|run| run.trim_matches(['_', '-'])).filter(|token| !token.is_empty())
}

fn is_telling(word: &str) -> bool {
    static COMMON: LazyLock<HashSet<&str>> = LazyLock::new(|| STOP.split_whitespace().collect());
    word.chars().nth(1).is_some() && !COMMON.contains(word)
}

/// Thai, Japanese, Chinese and Korean.
fn is_unspaced(letter: char) -> bool {
    matches!(letter, '\u{e00}'..='\u{e7f}' | '\u{3040}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}')
}

/// English and Russian words that only hold a sentence together. Negations are not among them.
const STOP: &str = "about after again all also am an and any are as at be because been before being
    both but by can could did do does doing each for from had has have having he her here him his
    how if in into is it its just ll me more most my of on only or other our please re she should
    so some such than that the their them then there these they this those to too us ve very was we
    were what when where which while who whom why will with would you your
    бы был была были было во вы да для до его её если же за из или их как ко ли мы на но об он она
    они от по при со так то ты уже что это";
