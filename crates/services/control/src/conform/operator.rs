//! Requests as the control plane sends them, with replies read as strictly as it reads them.

use std::error::Error;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use pillion_edge::client::{self, Client, Response, Tls, Url};
use pillion_edge::sse;
use reqwest::RequestBuilder;
use serde_json::{Value, json};

use super::exposition::Metrics;
use super::peers::Play;
use super::running::Running;
use super::stage::Stage;
use super::verdict::quote;
use super::{Finding, Halt};

const REPLY_LIMIT: usize = 16 << 20;

#[derive(Clone)]
pub struct Operator {
    client: Client,
    url: Url,
    patience: Duration,
    pub port: u16,
}

impl Operator {
    /// Trusts the CA `trusted` of [`Stage::issue`], and shows a certificate of the CA `issuer`.
    pub fn new(stage: &Stage, port: u16, trusted: &str, issuer: Option<&str>) -> Finding<Self> {
        let url = Url::parse(&format!("https://127.0.0.1:{port}/mcp")).map_err(Halt::setup)?;
        let file = |issuer, ending| stage.path(&format!("{issuer}-client.{ending}"));
        let tls = Tls {
            ca: Some(stage.path(&format!("{trusted}.crt"))),
            identity: issuer.map(|issuer| (file(issuer, "crt"), file(issuer, "key"))),
            any_name: true,
        };
        let client = tls.client(&url).map_err(Halt::setup)?;
        Ok(Self { client, url, patience: stage.suite.patience, port })
    }

    /// The same port, without TLS.
    pub fn in_plaintext(&self) -> Self {
        let mut plain = self.clone();
        plain.url.set_scheme("http").expect("both schemes are special");
        plain
    }

    /// A bare POST: no handshake before it, and no header but the content type.
    pub fn post(&self, body: impl ToString) -> RequestBuilder {
        let request = self.client.post(self.url.clone()).timeout(self.patience);
        request.header("content-type", "application/json").body(body.to_string())
    }

    pub fn request(&self, method: &str, params: Value) -> RequestBuilder {
        self.post(json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))
    }

    /// The whole reply, whether it holds a result or an error.
    pub async fn ask(&self, method: &str, params: Value) -> Finding<Value> {
        reply(self.request(method, params)).await.map_err(|halt| halt.during(method))
    }

    pub async fn call(&self, method: &str, params: Value) -> Finding<Value> {
        result(self.ask(method, params).await?).map_err(|halt| halt.during(method))
    }

    pub async fn verb(&self, name: &str) -> Finding<Value> {
        self.call(name, json!({})).await
    }

    pub async fn refuses(&self, method: &str, params: Value, code: i64) -> Finding {
        let asked = format!("{method} with {params}");
        let reply = self.ask(method, params).await?;
        require!(reply["error"]["code"] == code, "{asked} is due {code}, and got {}", quote(reply));
        Ok(())
    }

    /// The JSON of a resource.
    pub async fn read(&self, uri: &str) -> Finding<Value> {
        let read = self.call("resources/read", json!({"uri": uri})).await;
        let read = read.map_err(|halt| halt.during(uri))?;
        let text = read["contents"][0]["text"].as_str().unwrap_or_default();
        serde_json::from_str(text).ok().filter(Value::is_object).ok_or_else(|| {
            Halt::Fail(format!("{uri}: contents[0].text is no JSON object in {}", quote(&read)))
        })
    }

    /// Sends work, and gives the task: as it ended if `wait`, else as it began.
    pub async fn send(&self, play: Play, wait: bool) -> Finding<Value> {
        self.call("SendMessage", work(play, wait)).await.map(task)
    }

    pub async fn get(&self, sent: &Value) -> Finding<Value> {
        self.call("GetTask", json!({"id": sent["id"]})).await.map(task)
    }

    /// Polls a task until it has ended.
    pub async fn outcome(&self, process: &Running, sent: &Value) -> Finding<Value> {
        let ended = || async { Ok(Some(self.get(sent).await?).filter(has_ended)) };
        process.until("the task to end", ended).await
    }
}

/// The params of `SendMessage`.
pub fn work(play: Play, wait: bool) -> Value {
    let id = format!("message-{:x}", fastrand::u64(..));
    json!({
        "message": {"messageId": id, "role": "ROLE_USER", "parts": [{"text": play.text()}]},
        "configuration": {"returnImmediately": !wait},
    })
}

/// The task in a result, which has either of two shapes.
pub fn task(mut result: Value) -> Value {
    result.get_mut("task").map(Value::take).unwrap_or(result)
}

/// The state of a task or of a status update, without its prefix.
pub fn state(task: &Value) -> &str {
    let state = task["status"]["state"].as_str().unwrap_or_default();
    state.strip_prefix("TASK_STATE_").unwrap_or("not a TASK_STATE_* value")
}

pub fn has_ended(task: &Value) -> bool {
    !matches!(state(task), "SUBMITTED" | "WORKING")
}

pub fn in_state(task: &Value, due: &str) -> Finding {
    require!(state(task) == due, "the task is due to be TASK_STATE_{due}: {}", quote(task));
    Ok(())
}

pub async fn send(request: RequestBuilder) -> Finding<Response> {
    request.send().await.map_err(|error| {
        let mut cause: &dyn Error = &error;
        while let Some(source) = cause.source() {
            cause = source;
        }
        Halt::Fail(format!("no reply: {cause}"))
    })
}

pub async fn text(response: Response) -> Finding<String> {
    let body = client::read_body(response, REPLY_LIMIT).await;
    let body = body.map_err(|error| Halt::Fail(format!("the reply broke off: {error}")))?;
    Ok(String::from_utf8_lossy(&body).into_owned())
}

/// A unary reply. The control plane ignores the HTTP status, and so does this.
pub async fn reply(request: RequestBuilder) -> Finding<Value> {
    let response = send(request).await?;
    let (status, body) = (response.status(), text(response).await?);
    let reply: Value = serde_json::from_str(&body).map_err(|_| {
        Halt::Fail(format!("the reply ({status}) is not plain JSON: {:?}", quote(&body)))
    })?;
    // A request that was refused unread has no id to repeat.
    let fits = reply["id"] == 1 || reply["id"].is_null() && reply["error"].is_object();
    require!(fits, "the reply does not repeat the request's id: {}", quote(reply));
    Ok(reply)
}

/// Any `error` key is a failure to the control plane, even a null one.
pub fn result(mut reply: Value) -> Finding<Value> {
    require!(reply.get("error").is_none(), "the reply has an error key: {}", quote(reply));
    require!(reply.get("result").is_some(), "the reply has no result: {}", quote(reply));
    Ok(reply["result"].take())
}

/// The JSON of each server-sent event.
pub async fn frames(request: RequestBuilder) -> Finding<BoxStream<'static, Finding<Value>>> {
    let response = send(request).await?;
    let kind = response.headers().get("content-type");
    let is_stream = kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
    require!(is_stream, "the reply is no event stream: {}", quote(text(response).await?));
    let frames = sse::read(response, REPLY_LIMIT).filter_map(|event| {
        std::future::ready(match event {
            Err(error) => Some(Err(Halt::Fail(format!("the stream did not end well: {error}")))),
            Ok(event) => event.data.filter(|data| !data.is_empty()).map(|data| {
                let broken = |_| Halt::Fail(format!("a frame is not JSON: {}", quote(&data)));
                serde_json::from_str(&data).map_err(broken)
            }),
        })
    });
    Ok(frames.boxed())
}

/// The result of each frame of an A2A stream, up to its close.
pub async fn results(mut frames: BoxStream<'static, Finding<Value>>) -> Finding<Vec<Value>> {
    let mut results = Vec::new();
    while let Some(frame) = frames.next().await {
        let frame = frame?;
        require!(frame["id"] == 1, "a frame does not repeat the request's id: {}", quote(frame));
        require!(results.len() < 10_000, "the stream has over 10000 frames");
        results.push(result(frame)?);
    }
    Ok(results)
}

/// The plain HTTP port of `AGENT_METRICS_ADDR`.
pub struct Probes {
    client: &'static Client,
    url: Url,
    patience: Duration,
}

impl Probes {
    pub fn new(stage: &Stage, port: u16) -> Finding<Self> {
        let url = Url::parse(&format!("http://127.0.0.1:{port}")).map_err(Halt::setup)?;
        let client = client::without_redirects(&url).map_err(Halt::setup)?;
        Ok(Self { client, url, patience: stage.suite.patience })
    }

    pub async fn get(&self, path: &str) -> Finding<Response> {
        let url = self.url.join(path).map_err(Halt::setup)?;
        // A kept connection would outlive its agent, and the port may be used again.
        let request = self.client.get(url).header("connection", "close");
        send(request.timeout(self.patience)).await.map_err(|halt| halt.during(path))
    }

    pub async fn ready(&self) -> Finding<bool> {
        let status = self.get("/readyz").await?.status();
        require!(matches!(status.as_u16(), 200 | 503), "/readyz answered {status}");
        Ok(status == 200)
    }

    pub async fn metrics(&self) -> Finding<Metrics> {
        let response = self.get("/metrics").await?;
        require!(response.status() == 200, "/metrics answered {}", response.status());
        Metrics::parse(&text(response).await?).map_err(|halt| halt.during("/metrics"))
    }
}
