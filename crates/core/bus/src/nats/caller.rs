//! The calling side. A target that is served elsewhere has this as its handler here.

use std::sync::Arc;
use std::time::Duration;

use async_nats::{StatusCode, Subject};
use bytes::Bytes;
use pillion_wire::{Envelope, Error, event_type};
use tokio::time::{Instant, sleep_until};

use super::fleet::Fleet;
use super::inbox::Mailbox;
use super::parcel::{Keep, Label};
use super::reorder::Reorder;
use super::signals::{
    self, ALIVE, BEAT, CANCEL, CREDIT, PASS, SEPARATOR, SILENCE, WINDOW, is_address, signal,
};
use super::{Content, Nats};
use crate::call::Handler;
use crate::exchange::timed_out;
use crate::{Call, Reply};

/// How long a missing frame is waited for once later ones have come.
const GAP_WAIT: Duration = Duration::from_secs(2);

/// How long a request may get no signal before it counts as lost with a node that has gone.
const SIGNAL_WAIT: Duration = Duration::from_secs(3);

pub fn remote(nats: &Arc<Nats>, timeout: Option<Duration>, recorded: bool) -> Handler {
    let nats = nats.clone();
    Arc::new(move |call| Box::pin(request(nats.clone(), call, timeout, recorded)))
}

/// Sends the request to one place after another, for as long as it is certain that none has begun
/// the call. As a rule the first is the target's own subject, where the broker chooses a node.
async fn request(
    nats: Arc<Nats>,
    call: Call,
    timeout: Option<Duration>,
    recorded: bool,
) -> Result<Reply, Error> {
    let (bus, info) = (call.bus(), call.info());
    let (fleet, target) = (bus.fleet(&nats), &info.target);
    let anyone = Subject::from(bus.subject(None, "invoke", target)?);
    let (mut tried, mut refusal) = (Vec::new(), None);
    loop {
        let mailbox = nats.inbox.mailbox();
        let message = {
            let mut request = info.request.clone();
            request.reply_to = Some(mailbox.subject.as_str().into());
            signals::offer(&mut request.metadata, info, timeout, recorded);
            Bytes::from(request.encode())
        };
        let (size, fits) = (message.len(), nats.fits(message.len()));
        // The broker might deal a parcel to a plain peer, so that goes only to a node by name.
        let mut subject = fleet.next_place(target, fits.then_some(&anyone), &tried);
        if subject.is_none() && tried.is_empty() {
            Box::pin(fleet.refresh()).await;
            subject = fleet.next_place(target, None, &tried);
        }
        let Some(subject) = subject else {
            let nobody = || if fits { bus.no_handler(target) } else { nats.too_large(size) };
            return Err(refusal.unwrap_or_else(nobody));
        };
        let (content, _parcel) = match fits {
            true => (Content::from(message), None),
            false => nats.parcel(message, Keep::Always).map(|(label, kept)| (label, Some(kept)))?,
        };
        let connects = nats.connects();
        nats.publish(subject.clone(), Some(mailbox.subject.clone()), content).await?;

        let now = Instant::now();
        let mut reader = Reader {
            nats: &nats,
            fleet: &fleet,
            subject: &subject,
            by_name: subject != anyone,
            connects,
            mailbox,
            packed: Bytes::new(),
            order: Reorder::default(),
            responder: None,
            pillion: false,
            listed: false,
            probed: false,
            passed: false,
            patience: timeout.is_none().then_some(bus.shared.settings.timeout),
            began: now,
            heard: now,
            next_beat: now + BEAT,
            read: 0,
            credited: 0,
        };
        let last = reader.relay(&call).await?;
        reader.responder = None;
        match last {
            Some(last) if reader.passed => refusal = last.error(),
            Some(last) => {
                nats.peers.answered(&subject, reader.pillion);
                return Ok(last.into());
            }
            None => {}
        }
        drop(reader);
        tried.push(subject);
    }
}

/// Reads one reply. Dropped before the end, it tells a Pillion responder to stop.
struct Reader<'a> {
    nats: &'a Arc<Nats>,
    fleet: &'a Fleet,
    /// Where the request went, whether that is one node's subject, and on which of our connections.
    subject: &'a Subject,
    by_name: bool,
    connects: u64,
    mailbox: Mailbox,
    /// The unread frames of a message that held several.
    packed: Bytes,
    order: Reorder,
    /// Where a Pillion responder takes signals.
    responder: Option<Subject>,
    /// Whether a Pillion node is known to be answering.
    pillion: bool,
    /// Whether the fleet has listed the target while we waited.
    listed: bool,
    /// Whether we have asked if anyone still serves the target.
    probed: bool,
    /// Whether the last frame says that the call never began.
    passed: bool,
    /// The bus's default deadline. It is for plain peers: a Pillion responder keeps its target's.
    patience: Option<Duration>,
    began: Instant,
    heard: Instant,
    next_beat: Instant,
    /// Bytes of frames passed on, and how many of those the responder has been told of.
    read: u64,
    credited: u64,
}

impl Reader<'_> {
    /// Passes the frames on, and gives the last one, or `None` if the request reached nobody.
    async fn relay(&mut self, call: &Call) -> Result<Option<Envelope>, Error> {
        while let Some(frame) = self.next_frame(call).await? {
            if frame.is_final || (!self.pillion && is_plain_result(&frame)) {
                return Ok(Some(frame));
            }
            self.beating(call.send(frame)).await?;
        }
        Ok(None)
    }

    /// Does `work`, which may be slow, so that the responder does not take that for our death.
    async fn beating<T>(
        &mut self,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let mut work = std::pin::pin!(work);
        loop {
            let next_beat = self.next_beat;
            tokio::select! {
                biased;
                done = &mut work => return done,
                () = async { sleep_until(next_beat).await } => self.credit().await?,
            }
        }
    }

    async fn next_frame(&mut self, call: &Call) -> Result<Option<Envelope>, Error> {
        loop {
            if let Some(frame) = self.order.poll() {
                return Ok(Some(frame));
            }
            let (text, reply) = match self.unpack() {
                Some(text) => (text, None),
                None => match self.next_message(call).await? {
                    Some((packed, reply)) if packed.first() == Some(&SEPARATOR) => {
                        self.packed = packed;
                        self.met(reply);
                        continue;
                    }
                    Some(message) => message,
                    None => return Ok(None),
                },
            };
            let size = text.len() as u64;
            let frame = Envelope::decode(text)?;
            // A plain peer sets a reply subject only to repeat the envelope's `reply_to`.
            self.met(reply.filter(|_| frame.reply_to.is_none()));
            match frame.event_type.as_str() {
                ALIVE if frame.seq > self.order.expected() => return Err(self.order.lost()),
                ALIVE => {}
                CANCEL => return Err(died(call)),
                _ => {
                    self.read += size;
                    if let Some(frame) = self.order.handle(frame)? {
                        return Ok(Some(frame));
                    }
                }
            }
        }
    }

    fn unpack(&mut self) -> Option<Bytes> {
        let rest = self.packed.get(1..)?;
        let end = 1 + memchr::memchr(SEPARATOR, rest).unwrap_or(rest.len());
        Some(self.packed.split_to(end).slice(1..))
    }

    /// The next message's body and NATS reply subject.
    async fn next_message(
        &mut self,
        call: &Call,
    ) -> Result<Option<(Bytes, Option<Subject>)>, Error> {
        loop {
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
                return if self.pillion || probed { Err(died(call)) } else { Ok(None) };
            }
            let Some(label) = message.headers.as_ref().and_then(Label::read) else {
                return Ok(Some((message.payload, message.reply)));
            };
            self.met(message.reply);
            let nats = self.nats;
            let body = Box::pin(self.beating(nats.fetch(&label))).await?;
            self.heard = Instant::now();
            return Ok(Some((body, None)));
        }
    }

    /// Notes what the NATS reply subject of a message says of its sender.
    fn met(&mut self, reply: Option<Subject>) {
        let Some(reply) = reply else { return };
        (self.pillion, self.passed) = (true, reply == PASS);
        if is_address(&reply) && self.responder.replace(reply).is_none() {
            self.nats.peers.answered(self.subject, true);
        }
    }

    /// Fails a call that has waited too long.
    fn check(&mut self, call: &Call, now: Instant) -> Result<(), Error> {
        let quiet = if self.mailbox.is_empty() { now - self.heard } else { Duration::ZERO };
        if self.order.has_gap() && quiet >= GAP_WAIT {
            return Err(self.order.lost());
        }
        if self.responder.is_none() && self.connects != self.nats.connects() && !quiet.is_zero() {
            return Err(Error::transport("the connection to NATS broke during the call"));
        }
        if !self.pillion {
            self.listed |= self.fleet.target(&call.info().target).is_some();
            // Others still serve the target, so the broker cannot tell that the one it chose is gone.
            let only_pillion = self.only_pillion().unwrap_or(self.listed);
            if quiet >= SIGNAL_WAIT && only_pillion && self.fleet.disturbed_since(self.began) {
                return Err(died(call));
            }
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
        self.next_beat = Instant::now() + self.nats.inbox.beat();
        self.credited = self.read;
        // What was sent to us while the connection was down is gone, so waiting on is no use.
        self.nats.connected()?;
        let reply = Some(self.mailbox.subject.clone());
        if let Some(responder) = self.responder.clone() {
            return self.nats.publish(responder, reply, signal(CREDIT, self.read)).await;
        }
        // A Pillion node would have spoken by now, unless it died as the request came.
        if !self.pillion && self.mailbox.is_empty() && self.only_pillion() == Some(true) {
            self.probed = true;
            return self.nats.publish(self.subject.clone(), reply, Bytes::new()).await;
        }
        Ok(())
    }

    fn only_pillion(&self) -> Option<bool> {
        if self.by_name { Some(true) } else { self.nats.peers.only_pillion(self.subject) }
    }
}

impl Drop for Reader<'_> {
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

fn died(call: &Call) -> Error {
    Error::unavailable(format!("the handler of {} went away mid-call", call.info().target))
}

/// A plain invoke handler may answer with an envelope of its own that is not marked final.
fn is_plain_result(frame: &Envelope) -> bool {
    let more_follows = [event_type::STARTED, event_type::DELTA, event_type::TOOL_CALL];
    frame.seq == 0 && !more_follows.contains(&frame.event_type)
}
