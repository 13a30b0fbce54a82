//! Removes secrets, by the shape of a value and by the name that it stands under.
//!
//! The work is done on JSON text, so whatever holds no secret is kept byte for byte.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use pillion_wire::Payload;
use regex::{Captures, Regex};
use serde_json::value::RawValue;

use crate::json::{self, Fields};
use crate::secrets;

/// Redacts `json`, which must be one valid JSON value. The result is one too.
pub fn json(json: &str) -> Cow<'_, str> {
    if suspect(json) { walk(json, 0) } else { Cow::Borrowed(json) }
}

/// Redacts plain text.
pub fn text(text: &str) -> Cow<'_, str> {
    let text = then(secrets::scrub(text), |text| VALUE.replace_all(text, mask_value));
    then(then(text, mask_assignments), mask_labelled)
}

/// Whether what stands under `name`, in any letter case and with any separators, is a secret.
pub fn names_a_secret(name: &str) -> bool {
    if !NAME.is_match(name.trim_ascii_end()) {
        return false;
    }
    let name = name.trim_ascii_end().to_ascii_lowercase();
    let qualifier =
        name.strip_suffix("token").map(|rest| rest.trim_end_matches(['_', '-', '.', ' ']));
    !qualifier.is_some_and(|rest| PLAIN_TOKENS.iter().any(|word| rest.ends_with(word)))
}

/// Redacts the content of a string, which may itself be JSON.
pub(crate) fn string(content: &str) -> Cow<'_, str> {
    if suspect(content) { inside_string(content, 0) } else { Cow::Borrowed(content) }
}

/// The redacted copy of a payload, which is valid JSON or empty.
pub(crate) fn to_store(payload: &str) -> Box<RawValue> {
    RawValue::from_string(json(payload).into_owned()).unwrap_or_default()
}

/// Redacts a value in place.
pub(crate) fn in_place(value: &mut Box<RawValue>) {
    if let Cow::Owned(clean) = json(value.get()) {
        *value = RawValue::from_string(clean).expect("redaction swaps whole values for strings");
    }
}

/// Each kind of secret, with a pattern whose one group is the part to remove.
const VALUES: &[(&str, &str)] = &[
    ("github_token", r"(gh[pousr]_[A-Za-z0-9]{20,})"),
    ("pillion_token", r"(pillion_[0-9a-f]{48})"),
    ("github_pat", r"(github_pat_\w{20,})"),
    ("aws_access_key", r"\b(A[KS]IA[0-9A-Z]{16})"),
    ("slack_token", r"(xox[baprs]-[A-Za-z0-9-]{10,})"),
    ("anthropic_key", r"(?:\b|_|\\[nrt]|%[0-9A-F]{2})(sk-ant-[\w-]{20,})"),
    ("openai_key", r"(?:\b|_|\\[nrt]|%[0-9A-F]{2})(sk-[\w-]{20,})"),
    ("google_api_key", r"(AIza[\w-]{30,})"),
    (
        "private_key_block",
        r"(-----BEGIN [A-Z0-9 ]*PRIVATE KEY[A-Z ]*-----(?su:.)*?(?:-----END [A-Z0-9 ]*-----|\z))",
    ),
    ("bearer_header", r"((?i:bearer) +[\w.~+/=-]{20,})"),
    // A header's JSON seldom encodes to a dash. Were dashes unlimited, one long word could hold many
    // starts, and the search would run to its end from each.
    ("jwt", r"\b(eyJ[\w-]{8}\w*(?:-\w*){0,4}\.eyJ[\w-]{8,}\.[\w-]*)"),
    ("url_password", r#"://[\w.%+-]*:((?u:[^\s/"'<>\\])+)@"#),
    ("authorization", r"(?i:authorization: *(?:basic|bearer|token)) +([\w.~+/=-]+)"),
    ("cookie", r#"(?i:cookie): *([\w.-]+=(?u:[^\r\n"'])+)"#),
];

/// How the names of secrets end.
const NAMES: &str = "password|passwd|passphrase|secrets?|credentials?|authorization|cookie|token\
    |(?:api|access|secret|private|signing|encryption)[-_. ]?key";

/// Words that make a `token` a position or a piece of text, not a credential.
const PLAIN_TOKENS: &[&str] = &[
    "page",
    "next",
    "paging",
    "pagination",
    "continuation",
    "cursor",
    "sync",
    "progress",
    "idempotency",
    "first",
    "eos",
    "bos",
    "pad",
    "unk",
    "stop",
];

/// Strings nested deeper than this are redacted as plain text.
const MAX_NESTING: usize = 8;

fn pattern(source: &str) -> Regex {
    Regex::new(&format!("(?-u){source}")).expect("the pattern is valid")
}

static VALUE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&VALUES.iter().map(|(_, source)| *source).collect::<Vec<_>>().join("|"))
});

static NAME: LazyLock<Regex> = LazyLock::new(|| pattern(&format!(r"(?i:{NAMES})\z")));

static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
    let quoted = r#""((?u:[^"\\\n]|\\.)*)|\\"((?u:[^"\\\n]|\\[^"])*)|'((?u:[^'\n])*)"#;
    let bare = r#"((?u:[^\s"'&,;\\])+)"#;
    pattern(&format!(r#"([\w.-]*(?i:{NAMES}))\\?["']?([ \t]*[:=][ \t]*)(?:{quoted}|{bare})"#))
});

/// A flag and its value, or the `name` and `value` of a pair in YAML or a printed dictionary.
static LABELLED: LazyLock<Regex> = LazyLock::new(|| {
    let name = format!(r"[\w.-]*(?i:{NAMES})");
    let flag = format!(r#"\B--({name})(?:[ \t]+|["'], *)"#);
    let pair = format!(r#"(?i:name|key)["']?: *["']?({name})["']?[,\s]+["']?(?i:value)["']?: *"#);
    let value = r#""((?u:[^"\n])+)|'((?u:[^'\n])+)|((?u:[^\s"'`;&|\\])+)"#;
    pattern(&format!("(?:{flag}|{pair})(?:{value})"))
});

/// Matches all JSON text in which a rule could match: the start of each value pattern, a name, or
/// an escape that could hide a letter of either.
static SUSPECT: LazyLock<Regex> = LazyLock::new(|| {
    let values =
        r"pillion_|gh[pousr]_|github_pat_|A[KS]IA|xox[baprs]-|sk-[\w-]{20}|AIza|PRIVATE KEY|eyJ";
    let url = r":\\*/\\*/[\w.%+-]*:";
    let named = format!(r#"(?:{NAMES}) *\\*(?:["']?\s*(?:[:=\\]|value)|["']\s*[,}}])"#);
    let flag = format!(r"--[\w.-]*(?:{NAMES})\s");
    pattern(&format!(r"{values}|{url}|(?i:bearer |{named}|{flag})|\\u00[2-7]"))
});

fn suspect(json: &str) -> bool {
    SUSPECT.is_match(json) || secrets::may_be_in(json)
}

fn walk(json: &str, nesting: usize) -> Cow<'_, str> {
    let mut edits = Edits::new(json);
    let mut at = 0;
    // Whether the object that `at` is in has so far given a secret's name as its `name`.
    let mut labelled = false;
    while let Some(found) = memchr::memchr(b'"', &json.as_bytes()[at..]) {
        let start = at + found;
        let Some(quoted) = value_at(json, start).map(RawValue::get) else { break };
        labelled &= !json[at..start].contains(['{', '}']);
        at = start + quoted.len();
        let content = || json::string(quoted).unwrap_or_default();
        if suspect(quoted)
            && let Cow::Owned(clean) = inside_string(&content(), nesting)
        {
            edits.replace(start..at, &serde_json::Value::from(clean).to_string());
        }
        let rest = json[at..].trim_ascii_start();
        let next = || {
            let start = json.len() - rest[1..].trim_ascii_start().len();
            value_at(json, start).map(|value| (start, value))
        };
        let secret = match rest.as_bytes().first() {
            Some(b':') => {
                let key = content();
                labelled |= is_label(&key) && next().is_some_and(|(_, name)| is_secret_label(name));
                let is_value = ends_in(&key, "value");
                let next = (is_value || names_a_secret(&key)).then(next).flatten();
                next.filter(|(start, value)| {
                    let after = &json[start + value.get().len()..];
                    (!is_value || labelled || label_follows(after)) && could_be_secret(&key, value)
                })
            }
            // The words of a command, as an array.
            Some(b',') if quoted.starts_with("\"--") && is_secret_flag(&content()) => next()
                .filter(|(start, value)| {
                    let is_key =
                        json[start + value.get().len()..].trim_ascii_start().starts_with(':');
                    !is_key && json::string(value.get()).is_some_and(|word| !word.starts_with("--"))
                }),
            _ => None,
        };
        if let Some((start, value)) = secret {
            at = start + value.get().len();
            // A value's own pattern says more about what was removed than its name does.
            let text = json::string(value.get()).unwrap_or_default();
            let by_value = self::text(&text);
            let whole = by_value.starts_with("<redacted:")
                && by_value.find('>') == Some(by_value.len() - 1);
            let mask = if whole { &by_value } else { "<redacted:secret>" };
            edits.replace(start..at, &serde_json::Value::from(mask).to_string());
        }
    }
    edits.finish()
}

fn ends_in(key: &str, word: &str) -> bool {
    let start = key.len().checked_sub(word.len());
    start.is_some_and(|start| key.as_bytes()[start..].eq_ignore_ascii_case(word.as_bytes()))
}

/// Whether `key` holds the name in a pair such as `{"name":"DB_PASSWORD","value":"…"}`.
fn is_label(key: &str) -> bool {
    ends_in(key, "name") || ends_in(key, "key")
}

fn is_secret_label(name: &RawValue) -> bool {
    json::string(name.get()).is_some_and(|name| names_a_secret(&name))
}

fn is_secret_flag(flag: &str) -> bool {
    !flag.trim_start_matches('-').starts_with("no-")
        && !flag.contains([' ', '='])
        && names_a_secret(flag)
}

/// Whether one of the next few members, which `rest` begins with, gives a secret's name.
fn label_follows(mut rest: &str) -> bool {
    let mut after = |mark: char| {
        let tail = rest.trim_ascii_start().strip_prefix(mark)?.trim_ascii_start();
        let value = value_at(tail, 0)?;
        rest = &tail[value.get().len()..];
        Some(value)
    };
    let mut members =
        std::iter::from_fn(|| Some((json::display(after(',')?), after(':')?))).take(8);
    members.any(|(key, value)| is_label(&key) && is_secret_label(value))
}

fn value_at(json: &str, start: usize) -> Option<&RawValue> {
    serde::Deserialize::deserialize(&mut serde_json::Deserializer::from_str(&json[start..])).ok()
}

fn inside_string(content: &str, nesting: usize) -> Cow<'_, str> {
    // A walk reads a value once for each level that it is in, so the depth has a payload's limit.
    let is_json = nesting < MAX_NESTING
        && content.trim_ascii_start().starts_with(['{', '[', '"'])
        && Payload::parse(content.to_owned()).is_ok();
    if is_json {
        then(secrets::scrub(content), |json| walk(json, nesting + 1))
    } else {
        text(content)
    }
}

fn could_be_secret(name: &str, value: &RawValue) -> bool {
    match value.get().as_bytes() {
        b"null" | b"true" | b"false" | b"\"\"" | b"[]" | b"{}" => false,
        // A tool's schema describes a password without holding one.
        [b'{', ..] => {
            let fields = Fields::of(Some(value));
            let describes = |key| fields.get(key).is_some();
            let schema =
                fields.text("type").is_some_and(|kind| kind == "string" || describes("properties"));
            !(schema && !describes("value") && !describes("default"))
        }
        [b'"' | b'[', ..] => true,
        // A PIN is a secret; a price for each token is not.
        _ => !name.to_ascii_lowercase().ends_with("token"),
    }
}

fn mask_value(found: &Captures<'_>) -> String {
    let mut kinds = VALUES.iter().zip(found.iter().skip(1));
    let (kind, secret) = kinds
        .find_map(|((kind, _), group)| Some((kind, group?)))
        .expect("each alternative has a group");
    let (all, start) = (&found[0], found.get_match().start());
    format!("{}<redacted:{kind}>{}", &all[..secret.start() - start], &all[secret.end() - start..])
}

/// Masks `NAME=value` and `name: "value"` in commands, settings files and JSON that was cut short.
fn mask_assignments(text: &str) -> Cow<'_, str> {
    let mut edits = Edits::new(text);
    for found in ASSIGNMENT.captures_iter(text) {
        // After `password: ` or `token = `, a plain word or a call is prose or code.
        let bare = found.get(6).filter(|value| {
            let value = value.as_str();
            let random = value.len() >= 6 && value.contains(|c: char| c.is_ascii_digit());
            let setting = &found[2] == "=" || !found[1].contains(char::is_lowercase);
            !value.starts_with(['=', ':', '$', '{', '['])
                && !value.contains('(')
                && (random || setting)
        });
        if let Some(value) = (3..=5).find_map(|group| found.get(group)).or(bare)
            && !value.is_empty()
            && !value.as_str().contains("<redacted:")
            && names_a_secret(&found[1])
        {
            edits.replace(value.range(), "<redacted:secret>");
        }
    }
    edits.finish()
}

/// Masks `--password value`, and `name: DB_PASSWORD` followed by `value: …`.
fn mask_labelled(text: &str) -> Cow<'_, str> {
    let mut edits = Edits::new(text);
    for found in LABELLED.captures_iter(text) {
        if let Some(name) = found.get(1).or(found.get(2))
            && let Some(value) = (3..=5).find_map(|group| found.get(group))
            && !["--", "$", "<"].iter().any(|start| value.as_str().starts_with(start))
            && is_secret_flag(name.as_str())
        {
            edits.replace(value.range(), "<redacted:secret>");
        }
    }
    edits.finish()
}

/// Applies `step`, copying only if either step changed something.
fn then<'a>(text: Cow<'a, str>, step: impl Fn(&str) -> Cow<'_, str>) -> Cow<'a, str> {
    match step(&text) {
        Cow::Owned(changed) => Cow::Owned(changed),
        Cow::Borrowed(_) => text,
    }
}

/// Replacements, made from left to right.
struct Edits<'a> {
    source: &'a str,
    done: usize,
    out: String,
}

impl<'a> Edits<'a> {
    fn new(source: &'a str) -> Self {
        Self { source, done: 0, out: String::new() }
    }

    fn replace(&mut self, range: Range<usize>, with: &str) {
        self.out.extend([&self.source[self.done..range.start], with]);
        self.done = range.end;
    }

    fn finish(self) -> Cow<'a, str> {
        if self.done == 0 {
            self.source.into()
        } else {
            (self.out + &self.source[self.done..]).into()
        }
    }
}
