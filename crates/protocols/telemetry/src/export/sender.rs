//! Gathers finished calls into batches, and posts them.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use http::header::CONTENT_TYPE;
use pillion_edge::client;
use pillion_journal::Journal;
use pillion_wire::Error;
use prost::Message;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::Settings;
use super::span::Finished;
use crate::otlp::{
    Any, ExportRequest, ExportResponse, KeyValue, Resource, ResourceSpans, Scope, ScopeSpans, Span,
};

/// A request is sent once it has this many spans, or this many bytes.
const BATCH_SPANS: usize = 512;
const BATCH_BYTES: usize = 2 << 20;

/// About how many bytes of calls are read from the record at once.
const READ_BYTES: usize = 16 << 20;

/// The waits before further tries, give or take a quarter, where the collector names none.
const BACKOFF: [Duration; 3] =
    [Duration::from_secs(1), Duration::from_secs(3), Duration::from_secs(9)];

pub struct Sender {
    pub settings: Settings,
    pub journal: Journal,
    pub dropped: Arc<AtomicU64>,
    pub closing: CancellationToken,
}

impl Sender {
    pub async fn run(self, mut waiting: mpsc::Receiver<Finished>) {
        let mut failing = false;
        loop {
            let calls = self.gather(&mut waiting).await;
            if calls.is_empty() {
                return;
            }
            let sent = self.export(calls).await;
            if let Some(error) = sent.as_ref().err().filter(|_| !failing) {
                let grpc = self.settings.url.port() == Some(4317);
                let advice =
                    if grpc { "; port 4317 is for gRPC, and Pillion speaks OTLP/HTTP" } else { "" };
                tracing::warn!("cannot export spans: {}{advice}", error.message);
            }
            failing = sent.is_err();
            if !failing && let dropped @ 1.. = self.dropped.swap(0, Relaxed) {
                tracing::warn!("{dropped} spans were not exported; the record has their calls");
            }
        }
    }

    /// The next batch, which is empty only at the end.
    async fn gather(&self, waiting: &mut mpsc::Receiver<Finished>) -> Vec<Finished> {
        let mut calls = Vec::new();
        let fill = async {
            calls.extend(waiting.recv().await);
            let more = async {
                while let room @ 1.. = BATCH_SPANS - calls.len()
                    && waiting.recv_many(&mut calls, room).await > 0
                {}
            };
            tokio::time::timeout(self.settings.delay, more).await
        };
        self.closing.run_until_cancelled(fill).await;
        let room = BATCH_SPANS - calls.len();
        calls.extend(std::iter::from_fn(|| waiting.try_recv().ok()).take(room));
        calls
    }

    async fn export(&self, calls: Vec<Finished>) -> Result<(), Error> {
        let mut left = calls.len();
        // Each read waits for the recorder's next commit, so as many as possible share one.
        let at_once = READ_BYTES / calls.iter().map(|call| call.size).fold(1, usize::max) + 1;
        let spans = calls.into_iter().map(|call| call.span(&self.journal, self.settings.content));
        let mut spans = stream::iter(spans.collect::<Vec<_>>()).buffered(at_once);
        while left > 0 {
            let (mut batch, mut size) = (Vec::new(), 0);
            while size < BATCH_BYTES
                && let Some(span) = spans.next().await
            {
                size += span.encoded_len();
                batch.push(span);
            }
            let count = batch.len();
            self.deliver(batch)
                .await
                .inspect_err(|_| _ = self.dropped.fetch_add(left as u64, Relaxed))?;
            left -= count;
        }
        Ok(())
    }

    async fn deliver(&self, spans: Vec<Span>) -> Result<(), Error> {
        let Settings { url, headers, encoding, timeout, .. } = &self.settings;
        let body = encoding.encode(&self.request(spans));
        let mut backoff = BACKOFF.into_iter().map(|it| it.mul_f64(0.75 + fastrand::f64() / 2.));
        let response = loop {
            let request = client::for_url(url)?.post(url.clone()).headers(headers.clone());
            let request = request.header(CONTENT_TYPE, encoding.media_type()).timeout(*timeout);
            let sent = request.body(body.clone()).send().await;
            let wait = match &sent {
                Ok(response) if matches!(response.status().as_u16(), 429 | 502..=504) => {
                    backoff.next().map(|usual| retry_after(response).unwrap_or(usual))
                }
                Ok(_) => None,
                Err(_) => backoff.next(),
            };
            // A shutdown cuts the wait short, and allows no further one.
            match wait.filter(|_| !self.closing.is_cancelled()) {
                Some(wait) => _ = tokio::time::timeout(wait, self.closing.cancelled()).await,
                None => break sent.map_err(|error| client::network_error(&error))?,
            }
        };
        let reply = client::read_body(client::success(response).await?, 1 << 20).await?;
        let partial =
            encoding.decode::<ExportResponse>(&reply).ok().and_then(|reply| reply.partial_success);
        if let Some(partial) = partial.filter(|partial| *partial != Default::default()) {
            let why = pillion_journal::redact::text(&partial.error_message);
            tracing::warn!("the collector refused {} spans: {why}", partial.rejected_spans);
        }
        Ok(())
    }

    fn request(&self, spans: Vec<Span>) -> ExportRequest {
        let resource = self.settings.resource.iter();
        let attributes =
            resource.map(|(key, value)| KeyValue::new(key, Any::Text(value.clone().into())));
        let resource = Some(Resource { attributes: attributes.collect() });
        let scope =
            Some(Scope { name: crate::SCOPE.into(), version: env!("CARGO_PKG_VERSION").into() });
        let scope_spans = vec![ScopeSpans { scope, spans }];
        ExportRequest { resource_spans: vec![ResourceSpans { resource, scope_spans }] }
    }
}

fn retry_after(response: &client::Response) -> Option<Duration> {
    Some(client::retry_after(response.headers())?.min(Duration::from_secs(60)))
}
