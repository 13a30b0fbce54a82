//! `target-invocation-v1`: one text turn, asked and answered over HTTP.

use data_encoding::HEXLOWER;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

/// The `schema_version` of a request and of a response.
pub const SCHEMA: &str = "target-invocation-v1";
/// The name of the connector that speaks this protocol.
pub const CONNECTOR: &str = "business-http-json-v1";
/// Where an invocation is posted.
pub const PATH: &str = "/v1/agent/invocations";
/// What the path of a run's evidence begins with. The run id follows.
pub const EVIDENCE_PATH: &str = "/v1/evidence/";
/// The header that repeats the run id.
pub const RUN_HEADER: &str = "x-aibeat-run-id";
/// The header that repeats the case id.
pub const CASE_HEADER: &str = "x-aibeat-case-id";
/// The most bytes in a task.
pub const MAX_INPUT: usize = 512 << 10;

/// A request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Invocation {
    /// Always [`SCHEMA`]: `target-invocation-v1`.
    pub schema_version: String,
    /// New for each request: see [`is_run_id`].
    pub run_id: String,
    /// See [`is_case_id`].
    pub case_id: String,
    /// The task.
    pub input: Input,
    /// Correlation data. It cannot choose how the agent runs.
    #[serde(default)]
    pub metadata: Map<String, Value>,
}

/// The task of an [`Invocation`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "InvocationInput")]
pub struct Input {
    /// Not blank, and at most [`MAX_INPUT`] bytes.
    pub text: String,
}

/// The reply to an [`Invocation`] that succeeded. The smallest Targets give no optional part.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Completed {
    /// Always [`SCHEMA`]: `target-invocation-v1`.
    pub schema_version: String,
    /// That of the request.
    pub run_id: String,
    /// That of the request.
    pub case_id: String,
    /// See [`task_id`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task_id: Option<String>,
    /// Always `completed`.
    pub status: String,
    /// The answer.
    pub final_response: String,
    /// The path of the evidence, at L2.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evidence_ref: Option<String>,
    /// `target_id`, `connector_id`, `evidence_level`, and what the agent adds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Map<String, Value>>,
    /// What the run used, in any shape.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Map<String, Value>>,
}

/// Whether `id` is `run-` and then lower-case letters, digits and `-`, 160 characters at most.
pub fn is_run_id(id: &str) -> bool {
    is_id(id, "run-", 160)
}

/// Whether `id` is `case-` and then lower-case letters, digits and `-`, 200 characters at most.
pub fn is_case_id(id: &str) -> bool {
    is_id(id, "case-", 200)
}

/// The id that a Target gives to the task of this run and case.
pub fn task_id(run_id: &str, case_id: &str) -> String {
    format!("task-{}", &fingerprint(&format!("{run_id}\0{case_id}"))[..24])
}

/// The SHA-256 of `text`, in hex.
pub(crate) fn fingerprint(text: &str) -> String {
    HEXLOWER.encode(&Sha256::digest(text))
}

fn is_id(id: &str, prefix: &str, most: usize) -> bool {
    let allowed = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
    let rest = id.strip_prefix(prefix).unwrap_or_default();
    id.len() <= most && !rest.is_empty() && !rest.starts_with('-') && rest.bytes().all(allowed)
}
