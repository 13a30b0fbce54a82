//! Every request to a model repeats the conversation. A case writes each part once, and afterwards
//! `$earlier: call 3` for a whole field, or `$earlier: call 3 items 0-7` within a list.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::{Map, Value, json};

const KEY: &str = "$earlier";

/// A shorter field is easier to read than a reference to it.
const SHORT: usize = 80;

/// References to references could otherwise double a list with each call.
const MOST_ITEMS: usize = 100_000;

/// A request that shares its parts with earlier ones.
#[derive(Clone, Debug)]
pub enum Request {
    Plain(Arc<Value>),
    Fields(Arc<[(String, Field)]>),
}

#[derive(Clone, Debug)]
pub enum Field {
    One(Arc<Value>),
    List(Vec<Arc<Value>>),
}

/// Remembers where each part was seen last, which keeps a growing history in one range.
#[derive(Default)]
pub struct Writer {
    fields: HashMap<(String, String), usize>,
    items: HashMap<(String, usize), (usize, usize)>,
    lists: HashMap<(usize, String), Vec<usize>>,
    ids: HashMap<String, usize>,
}

impl Request {
    pub fn read(
        fields: Map<String, Value>,
        earlier: &HashMap<usize, Self>,
    ) -> Result<Self, String> {
        let field = |(key, value): (String, Value)| {
            let find = |text: &str| {
                let found = follow(text, &key, earlier);
                found.ok_or_else(|| format!("`{KEY}: {text}` names no earlier part of `{key}`"))
            };
            let field = match (reference(&value).map(find), value) {
                (Some(found), _) => found?,
                (None, Value::Array(items)) => {
                    let mut list = Vec::new();
                    for item in items {
                        match reference(&item).map(find).transpose()? {
                            Some(Field::List(items)) => list.extend(items),
                            Some(Field::One(item)) => list.push(item),
                            None => list.push(item.into()),
                        }
                        if list.len() > MOST_ITEMS {
                            return Err(format!("`{key}` has over {MOST_ITEMS} items"));
                        }
                    }
                    Field::List(list)
                }
                (None, value) => Field::One(value.into()),
            };
            Ok((key, field))
        };
        fields.into_iter().map(field).collect::<Result<_, _>>().map(Self::Fields)
    }

    pub fn whole(&self) -> Value {
        let whole = |(key, field): &(String, Field)| match field {
            Field::One(value) => (key.clone(), Value::clone(value)),
            Field::List(items) => (key.clone(), items.iter().map(|it| Value::clone(it)).collect()),
        };
        match self {
            Self::Plain(value) => Value::clone(value),
            Self::Fields(fields) => fields.iter().map(whole).collect(),
        }
    }

    /// The items of the list under `key`.
    pub fn items(&self, key: &str) -> impl Iterator<Item = &Value> + use<'_> {
        let items = if let Some(Field::List(items)) = self.field(key) { &items[..] } else { &[] };
        items.iter().map(|item| &**item)
    }

    fn field(&self, key: &str) -> Option<&Field> {
        let Self::Fields(fields) = self else { return None };
        fields.iter().find(|(name, _)| name == key).map(|(_, field)| field)
    }
}

impl Writer {
    /// Replaces what the request of `call` repeats.
    pub fn shorten(&mut self, call: usize, request: &mut Value) {
        for (key, value) in request.as_object_mut().into_iter().flatten() {
            if let Value::Array(items) = value {
                *items = self.list(call, key, std::mem::take(items));
                continue;
            }
            let text = value.to_string();
            if text.len() > SHORT
                && let Some(earlier) = self.fields.insert((key.clone(), text), call)
            {
                *value = json!({KEY: format!("call {earlier}")});
            }
        }
    }

    fn list(&mut self, call: usize, key: &str, items: Vec<Value>) -> Vec<Value> {
        let mut id = |item: &Value| {
            let next = self.ids.len();
            *self.ids.entry(item.to_string()).or_insert(next)
        };
        let ids: Vec<_> = items.iter().map(&mut id).collect();
        let (mut written, mut at) = (Vec::new(), 0);
        while at < ids.len() {
            let Some(&(earlier, first)) = self.items.get(&(key.into(), ids[at])) else {
                written.push(items[at].clone());
                at += 1;
                continue;
            };
            let theirs = &self.lists[&(earlier, key.into())][first..];
            let same = theirs.iter().zip(&ids[at..]).take_while(|(a, b)| a == b).count();
            written
                .push(json!({KEY: format!("call {earlier} items {first}-{}", first + same - 1)}));
            at += same;
        }
        // In reverse, so that an item that a list repeats is known by its first place there.
        let places = ids.iter().enumerate().rev();
        self.items.extend(places.map(|(at, id)| ((key.into(), *id), (call, at))));
        self.lists.insert((call, key.into()), ids);
        written
    }
}

fn reference(value: &Value) -> Option<&str> {
    value.as_object().filter(|fields| fields.len() == 1)?.get(KEY)?.as_str()
}

fn follow(text: &str, key: &str, earlier: &HashMap<usize, Request>) -> Option<Field> {
    let field = |call: &str| earlier.get(&call.parse().ok()?)?.field(key);
    match text.split_whitespace().collect::<Vec<_>>()[..] {
        ["call", call] => field(call).cloned(),
        ["call", call, "items", range] => {
            let (Field::List(items), (first, last)) = (field(call)?, range.split_once('-')?) else {
                return None;
            };
            let range = first.parse::<usize>().ok()?..=last.parse::<usize>().ok()?;
            Some(Field::List(items.get(range)?.to_vec()))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sliding_history_is_written_once_and_read_back() {
        let (mut writer, mut read, mut size) = (Writer::default(), HashMap::new(), 0);
        for call in 1..=200_usize {
            let turns =
                (call.saturating_sub(50)..call).flat_map(|n| [format!("{n:100}"), "ok".into()]);
            let whole = json!({"system": "s".repeat(5000), "messages": turns.collect::<Vec<_>>()});
            let mut short = whole.clone();
            writer.shorten(call, &mut short);
            size += short.to_string().len();
            let request = Request::read(short.as_object().unwrap().clone(), &read).unwrap();
            assert_eq!(request.whole(), whole);
            read.insert(call, request);
        }
        assert!(size < 5000 + 200 * 300, "{size} bytes");
    }

    #[test]
    fn a_reference_to_nothing_is_named() {
        let request = json!({"messages": [{KEY: "call 9 items 0-1"}]});
        let why = Request::read(request.as_object().unwrap().clone(), &HashMap::new()).unwrap_err();
        assert!(why.contains("call 9 items 0-1"), "{why}");
    }
}
