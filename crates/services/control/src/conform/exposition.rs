//! Prometheus's text format, version 0.0.4.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::verdict::quote;
use super::{Finding, Halt};

#[derive(Debug, Default)]
pub struct Metrics {
    pub types: HashMap<String, String>,
    pub samples: Vec<Sample>,
}

#[derive(Debug)]
pub struct Sample {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub value: f64,
}

impl Metrics {
    pub fn parse(text: &str) -> Finding<Self> {
        require!(text.is_empty() || text.ends_with('\n'), "the last line has no line feed");
        let mut metrics = Self::default();
        let (mut names, mut series) = (HashSet::new(), HashSet::new());
        for (index, line) in text.split('\n').map(|l| l.trim_matches([' ', '\t'])).enumerate() {
            let bad = |why| Halt::Fail(format!("line {}: {why}: {}", index + 1, quote(line)));
            if let Some(comment) = line.strip_prefix('#') {
                let words: Vec<_> = comment.split_ascii_whitespace().collect();
                let (name, kind) = match words[..] {
                    ["TYPE", name, kind] if is_name(name) && TYPES.contains(&kind) => (name, kind),
                    ["TYPE", ..] => return Err(bad("not a name and a type of 0.0.4")),
                    _ => continue,
                };
                if metrics.types.insert(name.into(), kind.into()).is_some() || names.contains(name)
                {
                    return Err(bad("a TYPE must come once, before its samples"));
                }
            } else if !line.is_empty() {
                let sample = sample(line).ok_or_else(|| bad("not a sample"))?;
                if !series.insert((sample.name.clone(), sample.labels.clone())) {
                    return Err(bad("this series came before"));
                }
                names.insert(sample.name.clone());
                metrics.samples.push(sample);
            }
        }
        Ok(metrics)
    }

    /// The sum of a metric's series, or of those with one label's value. It is 0 if there is none.
    pub fn sum(&self, name: &str, label: Option<(&str, &str)>) -> f64 {
        let named = self.samples.iter().filter(|sample| sample.name == name);
        let fits = |sample: &&Sample| {
            label.is_none_or(|(key, value)| sample.labels.get(key).is_some_and(|v| v == value))
        };
        named.filter(fits).fold(0.0, |sum, sample| sum + sample.value)
    }
}

const TYPES: [&str; 5] = ["counter", "gauge", "histogram", "summary", "untyped"];

fn is_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | ':'))
}

fn sample(line: &str) -> Option<Sample> {
    let (name, rest) = line.split_at(line.find(['{', ' ', '\t'])?);
    let (labels, rest) = match rest.trim_start().strip_prefix('{') {
        Some(rest) => labels(rest)?,
        None => (BTreeMap::new(), rest),
    };
    let value = match rest.split([' ', '\t']).filter(|w| !w.is_empty()).collect::<Vec<_>>()[..] {
        [value] => value,
        [value, timestamp] if timestamp.parse::<i64>().is_ok() => value,
        _ => return None,
    };
    is_name(name).then_some(Sample { name: name.into(), labels, value: value.parse().ok()? })
}

/// Reads up to the closing brace, and gives what follows it.
fn labels(mut rest: &str) -> Option<(BTreeMap<String, String>, &str)> {
    let mut labels = BTreeMap::new();
    loop {
        if let Some(after) = rest.trim_start().strip_prefix('}') {
            return Some((labels, after));
        }
        let (key, quoted) = rest.split_once('=')?;
        let (key, mut value) = (key.trim(), String::new());
        let mut chars = quoted.trim_start().strip_prefix('"')?.chars();
        loop {
            value.push(match chars.next()? {
                '"' => break,
                '\\' => match chars.next()? {
                    'n' => '\n',
                    escaped @ ('"' | '\\') => escaped,
                    _ => return None,
                },
                plain => plain,
            });
        }
        if !is_name(key) || key.contains(':') || labels.insert(key.into(), value).is_some() {
            return None;
        }
        rest = chars.as_str().trim_start();
        if !rest.starts_with('}') {
            rest = rest.strip_prefix(',')?;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_escapes_and_timestamps_are_read() {
        let text =
            "# HELP a A.\n# TYPE a counter\n\na{x=\"1}\\\",\", y=\"\",} 2 17\na{x=\"2\"} 1e1\n";
        let metrics = Metrics::parse(text).unwrap();
        assert_eq!(metrics.sum("a", None), 12.0);
        assert_eq!(metrics.sum("a", Some(("x", "1}\","))), 2.0);
        assert_eq!(metrics.types["a"], "counter");
    }

    #[test]
    fn what_prometheus_refuses_is_refused() {
        for text in [
            "a 1",
            "a\n",
            "a one\n",
            "a 1\r\n",
            "1a 1\n",
            "a 1\na 2\n",
            "a 1 1.5\n",
            "a{x=1} 1\n",
            "a{x=\"1} 1\n",
            "a{x=\"1\" y=\"2\"} 1\n",
            "a{x=\"1\",x=\"2\"} 1\n",
            "a{x=\"\\t\"} 1\n",
            "# TYPE a info\n",
            "a 1\n# TYPE a gauge\n",
        ] {
            assert!(Metrics::parse(text).is_err(), "{text:?}");
        }
    }
}
