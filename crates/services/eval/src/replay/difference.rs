//! How a request differs from the recorded one, in words.

use serde_json::Value;

/// In a recorded string it stands for any text, and as a whole value for any value.
const ANY: &str = "<any-text>";

/// How many characters are shown before the first that differs, and in all.
const BEFORE: usize = 60;
const SHOWN: usize = 240;

/// Up to `most` differences. The order of keys is none, nor is the spelling of a number.
pub fn between(recorded: &Value, now: &Value, most: usize) -> Vec<String> {
    let mut walk = Walk { found: Vec::new(), most };
    walk.compare("", Some(recorded), Some(now));
    walk.found
}

/// The start of `value`, on one line.
pub fn brief(value: &Value) -> String {
    window(&value.to_string(), 0)
}

struct Walk {
    found: Vec<String>,
    most: usize,
}

impl Walk {
    fn compare(&mut self, path: &str, recorded: Option<&Value>, now: Option<&Value>) {
        match (recorded, now) {
            _ if self.found.len() >= self.most || recorded == now => {}
            (Some(any), _) if any == ANY => {}
            (Some(Value::Object(recorded)), Some(Value::Object(now))) => {
                for key in recorded.keys().chain(now.keys().filter(|k| !recorded.contains_key(*k)))
                {
                    self.compare(&format!("{path}.{key}"), recorded.get(key), now.get(key));
                }
            }
            (Some(Value::Array(recorded)), Some(Value::Array(now))) => {
                self.lists(path, recorded, now);
            }
            (Some(Value::String(recorded)), Some(Value::String(now))) if fits(recorded, now) => {}
            (Some(Value::Number(a)), Some(Value::Number(b)))
                if (a.is_f64() || b.is_f64()) && a.as_f64() == b.as_f64() => {}
            // The record of a stream does not say which kind of nothing a model said.
            _ if path.ends_with("].content") && is_nothing(recorded) && is_nothing(now) => {}
            _ => self.found.push(describe(path, recorded, now)),
        }
    }

    /// Ends that agree are set aside, so that one new item is not shown as a change to all after it.
    fn lists(&mut self, path: &str, recorded: &[Value], now: &[Value]) {
        let ends = recorded.iter().rev().zip(now.iter().rev());
        let tail = ends.take_while(|(recorded, now)| recorded == now).count();
        let (recorded, now) = (&recorded[..recorded.len() - tail], &now[..now.len() - tail]);
        for at in 0..recorded.len().max(now.len()) {
            self.compare(&format!("{path}[{at}]"), recorded.get(at), now.get(at));
        }
    }
}

fn is_nothing(value: Option<&Value>) -> bool {
    value.is_none_or(|value| value.is_null() || value == "")
}

fn fits(pattern: &str, text: &str) -> bool {
    let Some((first, pattern)) = pattern.split_once(ANY) else { return false };
    let (middle, last) = pattern.rsplit_once(ANY).unwrap_or(("", pattern));
    let inner = text.strip_prefix(first).and_then(|text| text.strip_suffix(last));
    inner.is_some_and(|inner| {
        middle.split(ANY).try_fold(inner, |rest, part| Some(rest.split_once(part)?.1)).is_some()
    })
}

fn describe(path: &str, recorded: Option<&Value>, now: Option<&Value>) -> String {
    let [recorded, now] =
        [recorded, now].map(|value| value.map_or("(nothing)".into(), Value::to_string));
    let same = recorded.chars().zip(now.chars()).take_while(|(a, b)| a == b).count();
    let [recorded, now] = [recorded, now].map(|text| window(&text, same.saturating_sub(BEFORE)));
    let path = if path.is_empty() { "the request" } else { path.trim_start_matches('.') };
    format!("{path}\n  recorded: {recorded}\n  now:      {now}")
}

fn window(text: &str, from: usize) -> String {
    let mut chars = text.chars().skip(from);
    let shown: String = chars.by_ref().take(SHOWN).collect();
    let dots = |cut| if cut { "…" } else { "" };
    format!("{}{shown}{}", dots(from > 0), dots(chars.next().is_some()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn spelling_and_wildcards_are_no_difference() {
        let recorded = json!({"a": 1.0, "b": "On <any-text> at <any-text>.", "c": "<any-text>"});
        let now = |b: &str| json!({"c": [1], "b": b, "a": 1});
        assert_eq!(between(&recorded, &now("On Monday at 9."), 5), [""; 0]);
        assert_eq!(between(&recorded, &now("On Monday."), 5).len(), 1);
    }

    #[test]
    fn an_inserted_item_is_one_difference() {
        let found = between(&json!({"m": [1, 2, 3]}), &json!({"m": [1, 9, 2, 3]}), 5);
        assert_eq!(found, ["m[1]\n  recorded: (nothing)\n  now:      9"]);
    }

    #[test]
    fn a_long_text_is_shown_where_it_changes() {
        let text = |word: &str| json!(format!("{0}{word}{0}", "é".repeat(5000)));
        let found = between(&text("kind"), &text("rude"), 5).concat();
        assert!(found.contains("kind") && found.contains("rude") && found.len() < 1200, "{found}");
    }
}
