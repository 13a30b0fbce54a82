//! The shapes of the contract's documents. Objects are open: a field not named here may be anything.

use jiff::Timestamp;
use serde_json::Value;

use super::Finding;
use super::verdict::quote;
use Shape::*;

pub enum Shape {
    Text,
    Id,
    Flag,
    False,
    Null,
    Integer,
    Count,
    /// `major.minor`.
    Version,
    /// RFC 3339, in UTC.
    Time,
    /// This many lower-case hex digits.
    Hex(usize),
    Starting(&'static str),
    Word(&'static [&'static str]),
    Number(&'static [i64]),
    List(&'static Shape),
    /// A name that ends in `?` may be left out.
    Object(&'static [(&'static str, Shape)]),
    Either(&'static [Shape]),
}

impl Shape {
    /// Fails with the path, from `at`, of the first value that does not fit.
    pub fn check(&self, at: &str, value: &Value) -> Finding {
        let text = |fits: &dyn Fn(&str) -> bool| value.as_str().is_some_and(fits);
        let digits = |text: &str| !text.is_empty() && text.bytes().all(|b| b.is_ascii_digit());
        let fits = match (self, value) {
            (List(shape), Value::Array(items)) => {
                let check = |(index, item)| shape.check(&format!("{at}[{index}]"), item);
                return items.iter().enumerate().try_for_each(check);
            }
            (Object(fields), Value::Object(object)) => {
                for (name, shape) in *fields {
                    let key = name.trim_end_matches('?');
                    if let Some(field) = object.get(key) {
                        shape.check(&format!("{at}.{key}"), field)?;
                    } else {
                        require!(name.ends_with('?'), "{at}.{key} is missing");
                    }
                }
                true
            }
            (List(_) | Object(_), _) => false,
            (Either(shapes), _) => match shapes.iter().find(|shape| matches!(shape, Object(_))) {
                Some(object) if value.is_object() => return object.check(at, value),
                _ => shapes.iter().any(|shape| shape.check(at, value).is_ok()),
            },
            (Text, _) => value.is_string(),
            (Id, _) => text(&|text| !text.is_empty()),
            (Flag, _) => value.is_boolean(),
            (False, _) => value == false,
            (Null, _) => value.is_null(),
            (Integer, _) => value.is_i64() || value.is_u64(),
            (Count, _) => value.is_u64(),
            (Version, _) => {
                text(&|t| t.split_once('.').is_some_and(|(a, b)| digits(a) && digits(b)))
            }
            (Time, _) => text(&|t| {
                t.parse::<Timestamp>().is_ok() && (t.ends_with('Z') || t.ends_with("+00:00"))
            }),
            (Hex(length), _) => text(&|t| {
                t.len() == *length && t.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'))
            }),
            (Starting(prefix), _) => text(&|text| text.starts_with(prefix)),
            (Word(words), _) => text(&|text| words.contains(&text)),
            (Number(numbers), _) => value.as_i64().is_some_and(|n| numbers.contains(&n)),
        };
        require!(fits, "{at} is {}, where {} is due", quote(value), self.describe());
        Ok(())
    }

    fn describe(&self) -> String {
        match self {
            Text => "a string".into(),
            Id => "a string that is not empty".into(),
            Flag => "a boolean".into(),
            False => "false".into(),
            Null => "null".into(),
            Integer => "an integer".into(),
            Count => "an integer from 0".into(),
            Version => "\"major.minor\"".into(),
            Time => "an RFC 3339 time in UTC".into(),
            Hex(length) => format!("a string of {length} lower-case hex digits"),
            Starting(prefix) => format!("a string that starts with {prefix}"),
            Word(words) => format!("one of {words:?}"),
            Number(numbers) => format!("one of {numbers:?}"),
            List(_) => "an array".into(),
            Object(_) => "an object".into(),
            Either(shapes) => shapes.iter().map(Self::describe).collect::<Vec<_>>().join(" or "),
        }
    }
}

pub const STATUSES: [&str; 9] = [
    "completed",
    "refused",
    "exhausted_steps",
    "exhausted_tokens",
    "deadline",
    "stalled",
    "loop_detected",
    "cancelled",
    "crashed",
];

const TEXT_OR_NULL: Shape = Either(&[Text, Null]);
const ADDRESS: Shape = Either(&[False, Text]);

pub const MANIFEST: Shape = Object(&[
    ("contract_version", Version),
    ("agent_version", Text),
    ("build_features", List(&Text)),
    ("identity", IDENTITY),
    ("mode", Text),
    ("model?", TEXT_OR_NULL),
    ("intelligence", INTELLIGENCE),
    ("intelligence_summary?", SUMMARY),
    ("mcp_servers?", List(&Object(&[("name", Text), ("tags", List(&Text))]))),
    ("a2a_peers?", List(&Object(&[("name", Text), ("transport", Text)]))),
    ("exec_enabled?", Flag),
    ("allow_trifecta?", Flag),
    ("limits?", LIMITS),
    ("surfaces", SURFACES),
]);

const IDENTITY: Shape = Object(&[
    ("run_id", Id),
    ("instance?", TEXT_OR_NULL),
    ("uid?", TEXT_OR_NULL),
    ("node?", TEXT_OR_NULL),
    ("namespace?", TEXT_OR_NULL),
]);

const INTELLIGENCE: Shape = Object(&[
    ("transport", TEXT_OR_NULL),
    ("endpoints", Count),
    ("healthy", Either(&[Flag, Word(&["unknown"])])),
]);

const SUMMARY: Shape =
    Object(&[("toolmode?", Text), ("max_context_hint?", Either(&[Integer, Null]))]);

const LIMITS: Shape = Object(&[
    ("max_depth?", Integer),
    ("max_children?", Integer),
    ("max_total_subagents?", Integer),
    ("max_steps?", Integer),
    ("max_tokens?", Integer),
    ("tree_token_budget?", Integer),
    ("deadline_ms?", Integer),
    ("drain_timeout_ms?", Integer),
]);

const SURFACES: Shape = Object(&[
    ("management?", ADDRESS),
    ("operator_tools?", List(&Text)),
    ("a2a?", Either(&[False, A2A])),
    ("metrics?", ADDRESS),
    ("metrics_schema?", Version),
    ("events?", Flag),
    ("report_schema?", Version),
    ("exit_codes?", Text),
    ("intelligence?", Flag),
    ("hot_reload?", Flag),
    ("config_validate?", Flag),
    ("config_schema?", Flag),
    ("cluster?", Flag),
    ("shard?", TEXT_OR_NULL),
    ("standby?", Flag),
    ("claim?", Either(&[Flag, Object(&[("styles", List(&Text))])])),
    ("workflow?", Either(&[Flag, Object(&[("dialect", Count), ("checkpoint?", Flag)])])),
    ("aauth?", Either(&[False, AAUTH])),
]);

const A2A: Shape =
    Object(&[("version", Text), ("streaming", Flag), ("methods", List(&Text)), ("address?", Text)]);

const AAUTH: Shape = Object(&[("provider", Text), ("draft?", Flag), ("agent?", TEXT_OR_NULL)]);

pub const REPORT: Shape = Object(&[
    ("report_schema", Version),
    ("run_id", Id),
    ("instance?", Text),
    ("mode", Word(&["once", "loop", "schedule"])),
    ("status", Word(&STATUSES)),
    ("exit_code", Number(&[0, 1, 2, 3, 4, 5, 6, 7, 124, 137, 143])),
    ("has_usable_partial", Flag),
    ("usage", USAGE),
    ("duration_ms", Count),
    ("started_at", Time),
    ("ended_at", Time),
    ("distillate_ref", Starting("agent://")),
    ("trace_id?", Hex(32)),
    ("refusals", REFUSALS),
]);

const USAGE: Shape =
    Object(&[("tokens_in", Count), ("tokens_out", Count), ("steps", Count), ("subagents", Count)]);

const REFUSALS: Shape = Object(&[
    ("trifecta", Count),
    ("rate", Count),
    ("budget", Count),
    ("depth", Count),
    ("mcp", Count),
]);

pub const EVENTS: Shape = Object(&[
    ("events_schema", Version),
    ("oldest_seq", Count),
    ("newest_seq", Count),
    ("dropped", Count),
    ("events", List(&EVENT)),
]);

const EVENT: Shape = Object(&[
    ("seq", Count),
    ("ts", Time),
    ("level", Word(&["trace", "debug", "info", "warn", "error"])),
    ("event", Text),
    ("run_id", Id),
    ("agent_id", Text),
    ("agent_path", Text),
    ("comp", Word(&["supervisor", "agent", "mcp", "intel"])),
    ("pid", Count),
    ("span_id?", Hex(16)),
    ("parent_span_id?", Hex(16)),
    ("trace_id?", Hex(32)),
    ("dur_ms?", Count),
    ("err?", Object(&[("type?", Text), ("message?", Text)])),
    ("msg?", Text),
]);

pub const TASK: Shape = Object(&[
    ("id", Id),
    ("contextId?", Text),
    ("status", Object(&[("state", Starting("TASK_STATE_")), ("timestamp?", Time)])),
    ("artifacts?", List(&Object(&[("parts", List(&Object(&[("text?", Text)])))]))),
]);

pub const DRAIN: Shape = Object(&[
    ("draining", Flag),
    ("in_flight", Count),
    ("eta_ms", Count),
    ("drain_timeout_ms", Count),
    ("started_at", Time),
]);

pub const LAME_DUCK: Shape = Object(&[("ready", Flag), ("since", Time), ("in_flight", Count)]);

pub const PAUSE: Shape = Object(&[("paused", Flag), ("affected", Count)]);

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::conform::Halt;

    fn why(shape: &Shape, value: Value) -> Option<String> {
        let (Halt::Fail(why) | Halt::NotApplicable(why)) = shape.check("it", &value).err()?;
        Some(why)
    }

    #[test]
    fn a_misfit_is_named_by_its_path() {
        assert_eq!(why(&SURFACES, json!({"a2a": false, "newer": 1, "shard": null})), None);
        let a2a = json!({"a2a": {"version": "1.0", "streaming": true, "methods": ["GetTask", 7]}});
        assert_eq!(why(&SURFACES, a2a).unwrap(), "it.a2a.methods[1] is 7, where a string is due");
        let metrics = why(&SURFACES, json!({"metrics": true})).unwrap();
        assert_eq!(metrics, "it.metrics is true, where false or a string is due");
        assert_eq!(why(&IDENTITY, json!({})).unwrap(), "it.run_id is missing");
    }

    #[test]
    fn times_are_in_utc() {
        assert_eq!(why(&Time, json!("2027-01-04T10:00:00.123Z")), None);
        assert!(why(&Time, json!("2027-01-04T10:00:00+02:00")).is_some());
        assert!(why(&Time, json!("2027-01-04")).is_some());
    }
}
