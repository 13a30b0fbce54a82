//! `business-http-json-v1`: asks a Target over HTTP, and trusts nothing that comes back.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Method, StatusCode};
use parking_lot::Mutex;
use pillion_edge::client::{network_error, read_body, success, without_redirects};
use pillion_wire::Error;
use reqwest::RequestBuilder;
use serde_json::{Map, Value};
use tokio::sync::{Notify, RwLock};

use crate::agent::{Agent, Observation, Trial};
use crate::evidence::{self, Evidence};
use crate::invocation::{self, Completed, Input, Invocation};
use crate::suite::Endpoint;

/// The most bytes in a reply. Evidence may be indented, so this is above its limit.
pub(crate) const REPLY_LIMIT: usize = 2 * evidence::MAX_BYTES;

/// How long a Target may stay busy with work that is not ours.
const PATIENCE: Duration = Duration::from_secs(15);

/// An agent behind `target-invocation-v1`.
pub struct Connector {
    endpoint: Endpoint,
    pub(crate) run_path: String,
    pub(crate) health_path: String,
    /// Whether the Target is declared to have evidence. Without a declaration, each reply says.
    pub(crate) has_evidence: Option<bool>,
    /// How many invocations have been sent and not turned away as busy.
    pub(crate) invocations: AtomicU64,
    /// Since when every reply has been a 503. Trials share it, so a dead Target costs one wait.
    busy_since: Mutex<Option<Instant>>,
    /// Held for reading by each invocation on its way.
    in_flight: RwLock<()>,
    freed: Notify,
    /// Whether an invocation was given up, which the Target may still be working on.
    abandoned: AtomicBool,
}

impl Connector {
    /// For the Target at `endpoint`, with the usual paths.
    pub fn new(mut endpoint: Endpoint) -> Self {
        // People also write the URL that they would post to.
        if let Some(base) = endpoint.url.path().strip_suffix(invocation::PATH).map(String::from) {
            endpoint.url.set_path(&base);
        }
        Self {
            endpoint,
            run_path: invocation::PATH.into(),
            health_path: "/healthz".into(),
            has_evidence: None,
            invocations: AtomicU64::new(0),
            busy_since: Mutex::default(),
            in_flight: RwLock::default(),
            freed: Notify::new(),
            abandoned: AtomicBool::new(false),
        }
    }

    async fn observe(&self, trial: &Trial<'_>) -> Observation {
        let asked = Invocation {
            schema_version: invocation::SCHEMA.into(),
            run_id: trial.run.to_string(),
            case_id: trial.case.protocol_id(),
            input: Input { text: trial.case.prompt.clone() },
            metadata: Map::new(),
        };
        let (reply, elapsed) = self.invoke(&asked, trial.timeout).await;
        let unanswered = |why| Observation::answered(Err(why), elapsed);
        let done = match reply.map(|body| completed(&asked, &body)) {
            Ok(Ok(done)) => done,
            Ok(Err(why)) => return unanswered(format!("the Target's reply {why}")),
            Err(error) => {
                let ran = status(&error) == Some(StatusCode::BAD_GATEWAY);
                let mut seen = unanswered(error.message);
                // A Pillion node keeps the evidence of a run that failed.
                if ran && self.has_evidence != Some(false) {
                    seen.evidence = self.evidence(&asked, trial.timeout).await.or(seen.evidence);
                }
                return seen;
            }
        };
        let used = |key: &str| done.usage.as_ref()?.get(key)?.as_u64();
        let sum = |input, output| used(input)?.checked_add(used(output)?);
        let mut seen = Observation {
            model_calls: used("model_calls"),
            tokens: used("total_tokens")
                .or(sum("input_tokens", "output_tokens"))
                .or(sum("prompt_tokens", "completion_tokens")),
            evidence: Err("the Target gives no evidence of its tool calls (L1)".into()),
            ..Observation::answered(Ok(done.final_response), elapsed)
        };
        if self.has_evidence.unwrap_or(done.evidence_ref.is_some()) {
            match self.evidence(&asked, trial.timeout).await {
                Ok(evidence) => seen.evidence = Ok(evidence),
                // A Target that breaks the protocol is not believed in any part.
                Err(why) => {
                    return unanswered(format!("the Target's evidence cannot be used: {why}"));
                }
            }
        }
        seen
    }

    /// The body of the reply, and the time from the request that was not turned away.
    async fn invoke(
        &self,
        asked: &Invocation,
        timeout: Duration,
    ) -> (Result<Bytes, Error>, Duration) {
        let mut pause = Duration::from_millis(5);
        loop {
            let started = Instant::now();
            let reply = {
                let _in_flight = self.in_flight.read().await;
                let request = self.endpoint.request(Method::POST, &self.run_path).map(|request| {
                    let request = request.header(invocation::RUN_HEADER, &asked.run_id);
                    request.header(invocation::CASE_HEADER, &asked.case_id).json(asked)
                });
                send(request, timeout).await
            };
            let refusal = reply.as_ref().err().map(status);
            if refusal != Some(Some(StatusCode::SERVICE_UNAVAILABLE)) {
                self.invocations.fetch_add(1, Relaxed);
                self.abandoned.fetch_or(refusal == Some(None), Relaxed);
                *self.busy_since.lock() = None;
                self.freed.notify_one();
                return (reply, started.elapsed());
            }
            let busy = self.busy_since.lock().get_or_insert(started).elapsed();
            let behind_our_own = self.in_flight.try_write().is_err();
            if busy > timeout.min(PATIENCE) && !behind_our_own && pause > Duration::from_millis(20)
            {
                return (reply, started.elapsed());
            }
            tokio::time::timeout(pause, self.freed.notified()).await.ok();
            pause = (2 * pause).min(Duration::from_secs(1));
        }
    }

    /// `evidence_ref` is never followed: the token goes only to paths that the protocol names.
    async fn evidence(&self, asked: &Invocation, timeout: Duration) -> Result<Evidence, String> {
        let path = format!("{}{}", invocation::EVIDENCE_PATH, asked.run_id);
        let body = send(self.endpoint.request(Method::GET, &path), timeout).await;
        let evidence = Evidence::parse(&body.map_err(|error| error.message)?)?;
        match (&evidence.run_id, &evidence.case_id) == (&asked.run_id, &asked.case_id) {
            true => Ok(evidence),
            false => Err("it is of another run or case".into()),
        }
    }

    /// How many runs the Target says that it is working on.
    async fn active_runs(&self) -> Option<u64> {
        let body =
            send(self.endpoint.request(Method::GET, &self.health_path), PATIENCE).await.ok()?;
        serde_json::from_slice::<Value>(&body).ok()?["active_runs"].as_u64()
    }
}

impl Agent for Connector {
    fn attempt<'a>(&'a self, trial: &'a Trial<'a>) -> BoxFuture<'a, Observation> {
        Box::pin(self.observe(trial))
    }

    fn settle(&self, timeout: Duration) -> BoxFuture<'_, Result<(), String>> {
        Box::pin(async move {
            let started = Instant::now();
            while self.abandoned.load(Relaxed)
                && self.active_runs().await.is_some_and(|runs| runs > 0)
            {
                if started.elapsed() > timeout {
                    return Err("the Target is still working on an earlier trial".into());
                }
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            self.abandoned.store(false, Relaxed);
            Ok(())
        })
    }
}

impl Endpoint {
    pub(crate) fn request(&self, method: Method, path: &str) -> Result<RequestBuilder, Error> {
        let mut url = self.url.clone();
        url.set_path(&format!("{}{path}", self.url.path().trim_end_matches('/')));
        Ok(without_redirects(&self.url)?.request(method, url).headers(self.headers.clone()))
    }
}

/// The whole body of a 2xx reply.
pub(crate) async fn send(
    request: Result<RequestBuilder, Error>,
    timeout: Duration,
) -> Result<Bytes, Error> {
    let exchange = async {
        let response = request?.send().await.map_err(|error| network_error(&error))?;
        read_body(success(response).await?, REPLY_LIMIT).await
    };
    let late = |_| Error::timeout(format!("there was no reply within {timeout:?}"));
    tokio::time::timeout(timeout, exchange).await.map_err(late)?
}

fn status(error: &Error) -> Option<StatusCode> {
    let status = error.cause.as_ref()?.get("status")?.as_u64()?;
    StatusCode::from_u16(status.try_into().ok()?).ok()
}

fn completed(asked: &Invocation, body: &[u8]) -> Result<Completed, String> {
    let done: Completed =
        serde_json::from_slice(body).map_err(|why| format!("cannot be read: {why}"))?;
    let is_ours = done.run_id == asked.run_id && done.case_id == asked.case_id;
    let rules = [
        (done.schema_version == invocation::SCHEMA, "has another `schema_version`"),
        (is_ours, "is for another run or case"),
        (done.status == "completed", "has a `status` other than `completed`"),
        (!done.final_response.trim().is_empty(), "has a blank `final_response`"),
    ];
    match rules.into_iter().find(|(holds, _)| !holds) {
        Some((_, broken)) => Err(broken.into()),
        None => Ok(done),
    }
}
