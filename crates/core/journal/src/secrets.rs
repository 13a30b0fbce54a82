//! The secret values that this process has resolved, so that no log, error or event repeats one.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::OnceLock;

use parking_lot::RwLock;
use regex::{NoExpand, Regex, RegexBuilder};

/// Removes `secret` from everything that is scrubbed or stored from now on, also where it stands
/// escaped in JSON or in debug output. A value under four bytes is ignored: it would match ordinary
/// text everywhere, and the holes would give it away.
pub fn register(secret: &str) {
    let secret = secret.trim();
    if secret.len() < 4 {
        return;
    }
    let unquote = |quoted: String| quoted[1..quoted.len() - 1].to_owned();
    let escape = |text: &str| unquote(serde_json::Value::from(text).to_string());
    let once = escape(secret);
    let ascii = once.encode_utf16().map(|unit| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    });
    let debug = unquote(format!("{secret:?}"));
    let forms =
        [secret.to_owned(), ascii.collect(), once.replace('/', "\\/"), escape(&once), debug];

    let mut known = KNOWN.write();
    known.has_escapes |= once != secret || !secret.is_ascii();
    for form in forms.into_iter().chain([once]) {
        if known.forms.insert((Reverse(form.len()), form)) {
            known.pattern.take();
        }
    }
}

/// `text` with every registered secret replaced by `<redacted:secret>`.
pub fn scrub(text: &str) -> Cow<'_, str> {
    match KNOWN.read().pattern() {
        Some(pattern) => pattern.replace_all(text, NoExpand("<redacted:secret>")),
        None => Cow::Borrowed(text),
    }
}

/// Whether the JSON text `json` could hold a registered secret. Where that is plain ASCII, it is
/// for the caller to look for ASCII written as `\u00XX`.
pub(crate) fn may_be_in(json: &str) -> bool {
    let known = KNOWN.read();
    let escapes: &[&str] = if known.has_escapes { &[r"\/", r"\u", r"\\"] } else { &[r"\/"] };
    let holds = |escape: &&str| memchr::memmem::find(json.as_bytes(), escape.as_bytes()).is_some();
    known.pattern().is_some_and(|pattern| pattern.is_match(json) || escapes.iter().any(holds))
}

struct Known {
    /// Longest first, so that a secret which begins with another is removed whole.
    forms: BTreeSet<(Reverse<usize>, String)>,
    /// Whether some secret has a character that is not ASCII, or that JSON must escape.
    has_escapes: bool,
    /// Made at its first use, so that a list of many secrets is compiled once.
    pattern: OnceLock<Regex>,
}

impl Known {
    fn pattern(&self) -> Option<&Regex> {
        let compile = || {
            let literals: Vec<_> = self.forms.iter().map(|(_, form)| regex::escape(form)).collect();
            let pattern = RegexBuilder::new(&literals.join("|")).size_limit(usize::MAX).build();
            pattern.expect("escaped literals are a valid pattern")
        };
        (!self.forms.is_empty()).then(|| self.pattern.get_or_init(compile))
    }
}

static KNOWN: RwLock<Known> =
    RwLock::new(Known { forms: BTreeSet::new(), has_escapes: false, pattern: OnceLock::new() });

#[cfg(test)]
mod tests {
    #[test]
    fn plain_secret_is_found_under_escapes_that_it_does_not_need() {
        super::register("Qv5/Qv5");
        for json in [r#""Qv5\/Qv5""#, r#""Qv5/Q\u00765""#, r#""[\"Qv5/Q\\u00765\"]""#] {
            assert!(!crate::redact::json(json).contains("Qv5"), "{json}");
        }
        assert!(!super::may_be_in(r#""C:\\caf\u00e9""#));
    }
}
