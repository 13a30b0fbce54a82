//! The bus from a shell: `targets`, `invoke`, `publish` and `tail`.

use std::io::{self, Read, Write};
use std::pin::pin;

use anyhow::{anyhow, bail};
use clap::Args;
use futures_util::{Stream, TryStreamExt};
use pillion_bus::bridge::{Health, Report};
use pillion_bus::{Start, Stored, Target};
use pillion_edge::client::Response;
use pillion_edge::context::RUN_ID;
use pillion_wire::{Envelope, Error, Name, Pattern, Payload, RunId, event_type};
use reqwest::RequestBuilder;
use reqwest::header::CONTENT_TYPE;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::client::{Api, Connect, Needs, fetch, send, unreachable};
use super::{Exit, Usage, durable, output};

/// The most bytes in one frame that we print.
const FRAME_LIMIT: usize = 64 << 20;

#[derive(Args)]
pub struct Targets {
    #[command(flatten)]
    connect: Connect,
}

#[derive(Serialize, Deserialize)]
struct Listing {
    targets: Vec<Target>,
    bridges: Vec<Report>,
}

impl Targets {
    pub async fn run(self) -> anyhow::Result<()> {
        let json = self.connect.json;
        let list = |api: Api| async move {
            let listing: Listing = fetch(api.get(&["v1", "targets"])?).await?;
            if json {
                return output::json(&listing);
            }
            for bridge in listing.bridges.iter().filter(|bridge| bridge.health != Health::Healthy) {
                let why = output::printable(bridge.last_error.as_ref().unwrap_or(&bridge.message));
                match bridge.health {
                    Health::Unknown => eprintln!("bridge {} is {why}", bridge.name),
                    health => eprintln!("bridge {} is {}: {why}", bridge.name, health.as_str()),
                }
            }
            if listing.targets.is_empty() {
                return Ok(output::line("No targets. Add a bridge to pillion.yaml.")?);
            }
            let row = |Target { name, kind, description, .. }: &Target| {
                [name.to_string(), kind.as_str().into(), output::brief(description, 80)]
            };
            Ok(output::table(["TARGET", "KIND", "DESCRIPTION"], listing.targets.iter().map(row))?)
        };
        self.connect.with(Needs::Bus, list).await
    }
}

/// What a call or an event carries.
#[derive(Args)]
struct Message {
    /// JSON, or `-` to read it from stdin
    #[arg(allow_negative_numbers = true)]
    payload: Option<String>,
    /// The session that it belongs to
    #[arg(long, value_name = "ID")]
    session: Option<String>,
}

impl Message {
    /// Checks the payload before anything starts, and gives what adds it to a request.
    fn read(self) -> anyhow::Result<impl FnOnce(RequestBuilder) -> RequestBuilder> {
        let mut text = self.payload.unwrap_or_default().into_bytes();
        if text == b"-" {
            text.clear();
            io::stdin().read_to_end(&mut text)?;
        }
        let payload = Payload::parse(text).map_err(|error| {
            Usage(format!(r#"{}; a payload looks like '{{"text": "hello"}}'"#, error.message))
        })?;
        Ok(move |request: RequestBuilder| {
            let request = request.header(CONTENT_TYPE, "application/json");
            header(request, "x-session-id", self.session).body(payload.into_bytes())
        })
    }
}

#[derive(Args)]
pub struct Invoke {
    /// A name from `pillion targets`
    target: Name,
    #[command(flatten)]
    message: Message,
    /// Print the reply as it comes; with --json, one envelope a line
    #[arg(long)]
    stream: bool,
    /// Record the call in this run
    #[arg(long, value_name = "ID")]
    run: Option<RunId>,
    /// Give up after this long [default: the target's own limit, else 30]
    #[arg(long, value_name = "SECONDS")]
    timeout: Option<f64>,
    #[command(flatten)]
    connect: Connect,
}

impl Invoke {
    pub async fn run(self) -> anyhow::Result<()> {
        let Self { target, message, stream, run, timeout, connect } = self;
        let (message, json) = (message.read()?, connect.json);
        let call = |api: Api| async move {
            let route = if stream { "stream" } else { "invoke" };
            let request = message(api.post(&["v1", "agents", &target, route])?);
            let request = header(header(request, "x-run-id", run), "x-timeout", timeout);
            let response = send(request).await?;
            let run = response.headers().get(RUN_ID).cloned();
            if stream {
                print_frames(response, json).await?;
            } else {
                let body = response.bytes().await.map_err(unreachable)?;
                match str::from_utf8(&body)? {
                    "" if json => output::raw("null")?,
                    "" => {}
                    reply => output::raw(reply)?,
                }
            }
            if let Some(run) = run.filter(|_| !json) {
                eprintln!("recorded in run {}", String::from_utf8_lossy(run.as_bytes()));
            }
            Ok(())
        };
        connect.with(Needs::Target, call).await
    }
}

/// Prints text deltas as running text, and anything else as its JSON.
async fn print_frames(response: Response, json: bool) -> anyhow::Result<()> {
    let mut frames = pin!(envelopes(response));
    let (mut streamed, mut mid_line) = (String::new(), false);
    while let Some((frame, line)) = frames.try_next().await? {
        let body: Value = frame.payload.decode().unwrap_or_default();
        if json {
            output::raw(&line)?;
        } else if let Some(text) = body["delta"].as_str().filter(|_| !frame.is_final) {
            write!(io::stdout(), "{}", output::printable(text))?;
            io::stdout().flush()?;
            streamed += text;
            mid_line |= !text.is_empty();
        } else if frame.event_type != event_type::STARTED {
            let repeats = frame.is_final && repeats(&streamed, &body);
            if std::mem::take(&mut mid_line) {
                output::raw("")?;
            }
            if !repeats && !frame.payload.is_empty() && frame.error().is_none() {
                output::raw(frame.payload.as_str())?;
            }
        }
        if frame.is_final {
            return frame.error().map_or(Ok(()), |error| Err(failed(error)));
        }
    }
    bail!("the stream was cut before its last frame")
}

/// An agent's deltas end with its answer. A tool's are only progress, and its result is news.
fn repeats(streamed: &str, last: &Value) -> bool {
    let text = last["text"].as_str().unwrap_or_default().trim();
    !text.is_empty() && streamed.trim_end().ends_with(text)
}

#[derive(Args)]
pub struct Publish {
    /// The event's type, such as order.created
    #[arg(value_name = "TYPE")]
    event_type: Name,
    #[command(flatten)]
    message: Message,
    /// Have JetStream keep it, and wait until it does
    #[arg(long)]
    durable: bool,
    /// The event's id; a durable event whose id was just published is not stored again
    #[arg(long)]
    id: Option<String>,
    #[command(flatten)]
    connect: Connect,
}

impl Publish {
    pub async fn run(self) -> anyhow::Result<()> {
        let Self { event_type, message, durable, id, connect } = self;
        let (message, json) = (message.read()?, connect.json);
        let publish = |api: Api| async move {
            let request = message(api.post(&["v1", "events", &event_type])?);
            let request = header(request, "x-event-id", id);
            let mut said = serde_json::json!({"published": event_type});
            if durable {
                let Stored { sequence, duplicate, .. } =
                    fetch(request.query(&[("durable", true)])).await?;
                (said["sequence"], said["duplicate"]) = (sequence.into(), duplicate.into());
                if !json {
                    let again = if duplicate { "already " } else { "" };
                    output::line(format!("{again}stored as event {sequence}"))?;
                }
            } else {
                send(request).await?;
            }
            if json { output::json(&said) } else { Ok(()) }
        };
        connect.with(if durable { Needs::Broker } else { Needs::Bus }, publish).await
    }
}

#[derive(Args)]
pub struct Tail {
    /// Event types: `*` stands for one word, and a last `>` for the rest
    #[arg(default_value = ">")]
    pattern: Pattern,
    /// Stop after this many events
    #[arg(long, short = 'n', value_name = "N")]
    count: Option<u64>,
    /// Replay the durable events from `first`, `new`, a sequence number or an RFC 3339 time
    #[arg(long, value_name = "POINT")]
    from: Option<Start>,
    /// Read durable events as this group: each is acknowledged once printed, and comes no more
    #[arg(long, value_name = "NAME")]
    group: Option<Name>,
    #[command(flatten)]
    connect: Connect,
}

impl Tail {
    pub async fn run(self) -> anyhow::Result<()> {
        let Self { pattern, count, from, group, connect } = self;
        let needs =
            if from.is_some() || group.is_some() { Needs::Broker } else { Needs::SharedBus };
        let (json, count) = (connect.json, count.unwrap_or(u64::MAX));
        let follow = |api: Api| async move {
            let from = [("from", from.map(|from| from.to_string()))];
            if let Some(group) = group {
                let pull = api.post(&["v1", "groups", &group, "pull"])?.query(&from);
                let pull = pull.query(&[("pattern", &*pattern)]);
                let print =
                    |line: &str| print_event(&Envelope::decode(line.to_owned())?, line, json);
                return durable::read(&api, pull, count, print).await;
            }
            let request = api.get(&["v1", "events", &pattern])?.query(&from);
            let mut events = pin!(envelopes(send(request).await?));
            eprintln!("waiting for events that match {pattern}");
            for _ in 0..count {
                let Some((event, line)) = events.try_next().await? else {
                    bail!("the node closed the connection");
                };
                match event.error() {
                    Some(error) if event.is_final => return Err(failed(error)),
                    _ => print_event(&event, &line, json)?,
                }
            }
            Ok(())
        };
        match connect.with(needs, follow).await {
            // A signal is how this command is meant to end.
            Err(error) if error.is::<Exit>() => Ok(()),
            ended => ended,
        }
    }
}

fn print_event(event: &Envelope, line: &str, json: bool) -> anyhow::Result<()> {
    if json {
        return Ok(output::raw(line)?);
    }
    let place = event.metadata.get("acp.sequence").map(|at| format!("{at}  ")).unwrap_or_default();
    let (at, payload) = (output::time(event.occurred_at), event.payload.as_str());
    Ok(output::line(format!("{place}{at}  {}  {payload}", event.event_type))?)
}

/// Each envelope of an SSE response, with its text.
fn envelopes(response: Response) -> impl Stream<Item = anyhow::Result<(Envelope, String)>> {
    let decode = |line: String| Ok((Envelope::decode(line.clone())?, line));
    let events = pillion_edge::sse::read(response, FRAME_LIMIT);
    events
        .try_filter_map(move |event| async move { event.data.map(decode).transpose() })
        .map_err(failed)
}

fn failed(error: Error) -> anyhow::Error {
    anyhow!("{} ({})", error.message, error.code)
}

fn header(request: RequestBuilder, name: &str, value: Option<impl ToString>) -> RequestBuilder {
    match value {
        Some(value) => request.header(name, value.to_string()),
        None => request,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::repeats;

    #[test]
    fn a_result_after_progress_is_printed() {
        let last = json!({"text": "Done."});
        assert!(repeats("Looking.\n\nDone.\n", &last));
        assert!(!repeats("step 1 of 2", &last) && !repeats("", &last));
    }
}
