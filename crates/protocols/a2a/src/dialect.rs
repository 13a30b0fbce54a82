//! The three dialects: their method names, and how 0.3 spells the documents of 1.0.

use http::HeaderName;
use pillion_wire::Payload;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

pub const VERSION_HEADER: HeaderName = HeaderName::from_static("a2a-version");

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum Dialect {
    #[serde(rename = "1.0")]
    Official,
    #[serde(rename = "0.3")]
    Old,
    /// The Agent Control Contract's: the names of 1.0, text only, and no version header.
    #[serde(rename = "contract")]
    Contract,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Send,
    Stream,
    Get,
    List,
    Cancel,
    Subscribe,
    /// Any method for push notifications.
    Push,
    ExtendedCard,
}

/// Each method with its name in 1.0 and in 0.3.
const METHODS: [(Method, &str, &str); 11] = [
    (Method::Send, "SendMessage", "message/send"),
    (Method::Stream, "SendStreamingMessage", "message/stream"),
    (Method::Get, "GetTask", "tasks/get"),
    (Method::List, "ListTasks", "tasks/list"),
    (Method::Cancel, "CancelTask", "tasks/cancel"),
    (Method::Subscribe, "SubscribeToTask", "tasks/resubscribe"),
    (Method::Push, "CreateTaskPushNotificationConfig", "tasks/pushNotificationConfig/set"),
    (Method::Push, "GetTaskPushNotificationConfig", "tasks/pushNotificationConfig/get"),
    (Method::Push, "ListTaskPushNotificationConfigs", "tasks/pushNotificationConfig/list"),
    (Method::Push, "DeleteTaskPushNotificationConfig", "tasks/pushNotificationConfig/delete"),
    (Method::ExtendedCard, "GetExtendedAgentCard", "agent/getAuthenticatedExtendedCard"),
];

impl Dialect {
    /// The dialect that a version such as `1.0` or `0.3.0` names.
    pub fn of_version(version: &str) -> Option<Self> {
        let mut numbers = version.trim().split('.');
        match (numbers.next()?, numbers.next().unwrap_or("0")) {
            ("1", "0") => Some(Self::Official),
            ("0", "3") => Some(Self::Old),
            _ => None,
        }
    }

    pub fn method(self, name: &str) -> Option<Method> {
        let name = name.strip_prefix("a2a.").filter(|_| self == Self::Contract).unwrap_or(name);
        let found = METHODS.iter().find(|(_, new, old)| name == self.choose(new, old))?.0;
        // Under the contract, these belong to the gateway.
        let elsewhere = matches!(found, Method::Push | Method::ExtendedCard);
        (self != Self::Contract || !elsewhere).then_some(found)
    }

    pub fn name(self, method: Method) -> &'static str {
        let known = METHODS.iter().find(|known| known.0 == method);
        known.map_or("", |(_, new, old)| self.choose(new, old))
    }

    /// Writes a document of 1.0 in this dialect. `respell` is the function for its type.
    pub fn write(self, document: &impl Serialize, respell: fn(&mut Value)) -> Payload {
        if self != Self::Old {
            return Payload::encode(document).expect("a document holds only JSON values");
        }
        let mut document = json!(document);
        respell(&mut document);
        document.into()
    }

    fn choose(self, new: &'static str, old: &'static str) -> &'static str {
        if self == Self::Old { old } else { new }
    }
}

/// 0.3 has no wrapper around a result, and says in `kind` what it is.
pub fn old_result(result: &mut Value) {
    let Some((key, inner)) = result.as_object_mut().and_then(|one| one.iter_mut().next()) else {
        return;
    };
    match key.as_str() {
        "task" => old_task(inner),
        "message" => old_message(inner),
        "statusUpdate" => {
            old_status(&mut inner["status"]);
            inner["final"] = (inner["status"]["state"] != "working").into();
            inner["kind"] = "status-update".into();
        }
        _ => {
            old_parts(&mut inner["artifact"]);
            inner["kind"] = "artifact-update".into();
        }
    }
    *result = inner.take();
}

pub fn old_list(list: &mut Value) {
    each(list, "tasks", old_task);
}

pub fn old_task(task: &mut Value) {
    old_status(&mut task["status"]);
    each(task, "artifacts", old_parts);
    each(task, "history", old_message);
    task["kind"] = "task".into();
}

pub fn old_message(message: &mut Value) {
    old_name(&mut message["role"], "ROLE_");
    old_parts(message);
    message["kind"] = "message".into();
}

fn old_status(status: &mut Value) {
    old_name(&mut status["state"], "TASK_STATE_");
    status.get_mut("message").into_iter().for_each(old_message);
}

fn old_name(name: &mut Value, prefix: &str) {
    let word = name.as_str().unwrap_or_default().trim_start_matches(prefix);
    *name = word.to_ascii_lowercase().replace('_', "-").into();
}

fn old_parts(holder: &mut Value) {
    each(holder, "parts", |part| {
        let mut take = |key: &str| part.as_object_mut()?.remove(key);
        let (metadata, text, data) = (take("metadata"), take("text"), take("data"));
        *part = match (text, data) {
            (Some(text), _) => json!({"kind": "text", "text": text}),
            (_, Some(data)) if data.is_object() => json!({"kind": "data", "data": data}),
            // In 0.3, data can only be an object.
            (_, Some(data)) => json!({"kind": "data", "data": {"value": data}}),
            (None, None) => {
                let keys = [
                    ("raw", "bytes"),
                    ("url", "uri"),
                    ("filename", "name"),
                    ("mediaType", "mimeType"),
                ];
                let file = keys.iter().filter_map(|(new, old)| Some((old.to_string(), take(new)?)));
                json!({"kind": "file", "file": file.collect::<Map<_, _>>()})
            }
        };
        if let Some(metadata) = metadata {
            part["metadata"] = metadata;
        }
    });
}

fn each(holder: &mut Value, key: &str, change: fn(&mut Value)) {
    holder.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten().for_each(change);
}
