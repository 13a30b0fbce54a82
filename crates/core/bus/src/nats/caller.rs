//! The calling side. A target that is served elsewhere has this as its handler here.

use std::sync::Arc;
use std::time::Duration;

use async_nats::{StatusCode, Subject};
use bytes::Bytes;
use pillion_wire::{Envelope, Error, event_type};
use tokio::time::{Instant, sleep_until};

use super::Nats;
use super::inbox::Mailbox;
use super::reorder::Reorder;
use super::signals::{self, ALIVE, BEAT, CANCEL, CREDIT, SILENCE, WINDOW, signal};
use crate::call::Handler;
use crate::exchange::timed_out;
use crate::{Call, Reply};

/// How long a missing frame is waited for once later ones have come.
const GAP_WAIT: Duration = Duration::from_secs(2);

pub fn remote(nats: &Arc<Nats>, timeout: Option<Duration>, recorded: bool) -> Handler {
    let nats = nats.clone();
    Arc::new(move |call| Box::pin(request(nats.clone(), call, timeout, recorded)))
}

async fn request(
    nats: Arc<Nats>,
    call: Call,
    timeout: Option<Duration>,
    recorded: bool,
) -> Result<Reply, Error> {
    let (bus, info) = (call.bus(), call.info());
    let mailbox = nats.inbox.mailbox();
    let message = {
        let mut request = info.request.clone();
        request.reply_to = Some(mailbox.subject.as_str().into());
        signals::offer(&mut request.metadata, info, timeout, recorded);
        nats.encode(&request)?
    };
    let subject = Subject::from(bus.subject(None, "invoke", &info.target)?);
    let connects = nats.connects();
    nats.publish(subject.clone(), Some(mailbox.subject.clone()), message).await?;

    let now = Instant::now();
    let mut reader = Reader {
        nats,
        subject,
        connects,
        mailbox,
        order: Reorder::default(),
        responder: None,
        pillion: false,
        probed: false,
        patience: timeout.is_none().then_some(bus.shared.settings.timeout),
        began: now,
        heard: now,
        next_beat: now + BEAT,
        read: 0,
        credited: 0,
    };
    let last = reader.relay(&call).await?;
    reader.responder = None;
    reader.nats.peers.answered(&reader.subject, reader.pillion);
    Ok(last.into())
}

/// Reads one reply. Dropped before the end, it tells a Pillion responder to stop.
struct Reader {
    nats: Arc<Nats>,
    /// Where the request went, and on which of our connections.
    subject: Subject,
    connects: u64,
    mailbox: Mailbox,
    order: Reorder,
    /// Where a Pillion responder takes signals.
    responder: Option<Subject>,
    /// Whether a Pillion node is known to be answering.
    pillion: bool,
    /// Whether we have asked if anyone still serves the target.
    probed: bool,
    /// The bus's default deadline. It is for plain peers: a Pillion responder keeps its target's.
    patience: Option<Duration>,
    began: Instant,
    heard: Instant,
    next_beat: Instant,
    /// Bytes of frames passed on, and how many of those the responder has been told of.
    read: u64,
    credited: u64,
}

impl Reader {
    async fn relay(&mut self, call: &Call) -> Result<Envelope, Error> {
        loop {
            let frame = self.next_frame(call).await?;
            if frame.is_final || (!self.pillion && is_plain_result(&frame)) {
                return Ok(frame);
            }
            // Our reader may be slow, and the responder must not take that for our death.
            let mut sent = std::pin::pin!(call.send(frame));
            loop {
                let next_beat = self.next_beat;
                tokio::select! {
                    biased;
                    sent = &mut sent => break sent?,
                    () = async { sleep_until(next_beat).await } => self.credit().await?,
                }
            }
        }
    }

    async fn next_frame(&mut self, call: &Call) -> Result<Envelope, Error> {
        let target = &call.info().target;
        let died = || Error::unavailable(format!("the handler of {target} went away mid-call"));
        loop {
            if let Some(frame) = self.order.poll() {
                return Ok(frame);
            }
            let now = Instant::now();
            if now >= self.next_beat || self.read - self.credited >= WINDOW / 4 {
                self.check(call, now)?;
                self.credit().await?;
            }
            let next_beat = self.next_beat;
            let message = tokio::select! {
                biased;
                message = self.mailbox.next() => message?,
                () = async { sleep_until(next_beat).await } => continue,
            };
            self.heard = Instant::now();
            if message.status == Some(StatusCode::NO_RESPONDERS) {
                let probed = std::mem::take(&mut self.probed);
                // A draining node takes no new requests, yet it still works on ours.
                if probed && self.responder.is_some() {
                    continue;
                }
                let was_there = self.pillion || probed;
                return Err(if was_there { died() } else { call.bus().no_handler(target) });
            }
            let size = message.payload.len() as u64;
            let frame = Envelope::decode(message.payload)?;
            // A plain peer sets a reply subject only to repeat the envelope's `reply_to`.
            if let Some(reply) = message.reply.filter(|_| frame.reply_to.is_none()) {
                if !frame.is_final && self.responder.replace(reply).is_none() {
                    self.nats.peers.answered(&self.subject, true);
                }
                self.pillion = true;
            }
            match frame.event_type.as_str() {
                ALIVE if frame.seq > self.order.expected() => return Err(self.order.lost()),
                ALIVE => {}
                CANCEL => return Err(died()),
                _ => {
                    self.read += size;
                    if let Some(frame) = self.order.handle(frame)? {
                        return Ok(frame);
                    }
                }
            }
        }
    }

    /// Fails a call that has waited too long.
    fn check(&self, call: &Call, now: Instant) -> Result<(), Error> {
        let quiet = if self.mailbox.is_empty() { now - self.heard } else { Duration::ZERO };
        if self.order.has_gap() && quiet >= GAP_WAIT {
            return Err(self.order.lost());
        }
        if self.responder.is_none() && self.connects != self.nats.connects() && !quiet.is_zero() {
            return Err(Error::transport("the connection to NATS broke during the call"));
        }
        match (&self.responder, self.patience) {
            (Some(_), _) if quiet >= SILENCE => {
                let target = &call.info().target;
                Err(Error::unavailable(format!("the node of {target} was silent for {SILENCE:?}")))
            }
            (None, Some(limit)) if now - self.began >= limit => Err(timed_out(call.info(), limit)),
            _ => Ok(()),
        }
    }

    async fn credit(&mut self) -> Result<(), Error> {
        self.next_beat = Instant::now() + BEAT;
        self.credited = self.read;
        // What was sent to us while the connection was down is gone, so waiting on is no use.
        self.nats.connected()?;
        let reply = Some(self.mailbox.subject.clone());
        if let Some(responder) = self.responder.clone() {
            return self.nats.publish(responder, reply, signal(CREDIT, self.read)).await;
        }
        // A Pillion node would have spoken by now, unless it died as the request came.
        if !self.pillion && self.mailbox.is_empty() && self.nats.peers.only_pillion(&self.subject) {
            self.probed = true;
            return self.nats.publish(self.subject.clone(), reply, Bytes::new()).await;
        }
        Ok(())
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        // Without this, or before its first signal, the responder learns at its next beat.
        if let Some(responder) = self.responder.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let nats = self.nats.clone();
            runtime.spawn(async move { nats.publish(responder, None, signal(CANCEL, 0)).await });
        }
    }
}

/// A plain invoke handler may answer with an envelope of its own that is not marked final.
fn is_plain_result(frame: &Envelope) -> bool {
    let more_follows = [event_type::STARTED, event_type::DELTA, event_type::TOOL_CALL];
    frame.seq == 0 && !more_follows.contains(&frame.event_type)
}
