//! Changes that keep JSON valid, wherever in an input it stands. Random bytes seldom get past a JSON
//! parser to the code behind it.

use std::ops::Range;

use fastrand::Rng;
use serde::Deserialize;
use serde_json::value::RawValue;

const VALUES: &[&str] = &[
    "null",
    "true",
    "0",
    "-1",
    "0.5",
    "1e308",
    "1e999",
    "4294967296",
    "9223372036854775807",
    "-9223372036854775808",
    "18446744073709551615",
    "[]",
    "{}",
    "[[],null]",
    r#""""#,
    r#"" ""#,
    r#""18446744073709551615""#,
    r#""\ud800""#,
    r#""a\u0000é😀""#,
    r#""{\"password\":\"é\"}""#,
    r#""1678-01-01T00:00:00Z""#,
    r#""2261-12-31T23:59:59Z""#,
    r#""9999-12-30T00:00:00Z""#,
    r#""-009999-01-03T00:00:00Z""#,
];

const TEXTS: &[&str] =
    &["é", "😀", "İ", "\u{feff}", "\u{a0}", "\r", "\r\n", "\\u0000", "%00", "9223372036854775807"];

/// A changed copy of `input`, or nothing where libFuzzer should make its own change.
pub fn mutate(input: &[u8], seed: u64) -> Option<Vec<u8>> {
    let (text, mut random) = (str::from_utf8(input).ok()?, Rng::with_seed(seed));
    let (place, new) = match random.u8(..8) {
        0..3 => return None,
        3 => {
            let at = text.floor_char_boundary(random.usize(..=text.len()));
            (at..at, (*random.choice(TEXTS)?).to_owned())
        }
        4 => (value(text, &mut random)?, text[value(text, &mut random)?].to_owned()),
        5 => {
            let place = value(text, &mut random)?;
            let old = &text[place.clone()];
            let is_item = text[..place.start].ends_with('[');
            (place, if is_item { format!("{old},{old}") } else { format!("[{old}]") })
        }
        _ => {
            let place = value(text, &mut random)?;
            let new = within_string(&text[place.clone()], random.u64(..));
            (place, new.unwrap_or((*random.choice(VALUES)?).to_owned()))
        }
    };
    Some([&text[..place.start], &new, &text[place.end..]].concat().into())
}

/// Changes what a string holds. Stored rows and a tool's arguments are JSON in a string.
fn within_string(json: &str, seed: u64) -> Option<String> {
    let changed = mutate(serde_json::from_str::<String>(json).ok()?.as_bytes(), seed)?;
    serde_json::to_string(str::from_utf8(&changed).ok()?).ok()
}

/// The place of some member's value, or of some array's first item.
fn value(text: &str, random: &mut Rng) -> Option<Range<usize>> {
    let marks: Vec<_> = text.match_indices([':', '[']).map(|(at, _)| at + 1).collect();
    (0..4).find_map(|_| {
        let rest = text[*random.choice(&marks)?..].trim_ascii_start();
        let value = <&RawValue>::deserialize(&mut serde_json::Deserializer::from_str(rest)).ok()?;
        let start = text.len() - rest.len();
        Some(start..start + value.get().len())
    })
}
