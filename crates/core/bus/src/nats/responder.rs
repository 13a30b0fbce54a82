//! The serving side: requests come from the broker, and frames go back to `reply_to`.

use std::sync::{Arc, OnceLock};

use async_nats::{Message, StatusCode, Subject};
use bytes::Bytes;
use pillion_wire::{Envelope, Error, Name, Payload, Text, event_type};
use serde::Deserialize;
use tokio::sync::{Mutex, watch};
use tokio::task::coop;

use super::Nats;
use super::inbox::Mailbox;
use super::signals::{self, ALIVE, BEAT, CREDIT, LAST, SILENCE, signal};
use super::subscription::Subscription;
use crate::routes::Served;
use crate::{Bus, Kind, exchange};

/// Takes requests for `served` until the subscription is dropped or the bus drains. The broker then
/// chooses other nodes, and what it has already sent here is still served.
pub async fn listen(
    nats: &Arc<Nats>,
    bus: &Bus,
    served: Arc<Served>,
) -> Result<Subscription, Error> {
    let subject = bus.subject(None, "invoke", &served.target.name)?;
    let (queue_group, gate) = (served.target.queue_group.clone(), bus.gate().clone());
    let (own, bus, listening) = (nats.clone(), bus.clone(), bus.shared.responders.token());
    let take = move |message: Message| {
        // An empty message only asks whether anyone is here.
        if !message.payload.is_empty() {
            let respond = respond(own.clone(), bus.clone(), served.clone(), message);
            listening.task_tracker().spawn(Box::pin(respond));
        }
    };
    nats.subscribe(subject, queue_group.as_ref(), async move { gate.draining().await }, take).await
}

async fn respond(nats: Arc<Nats>, bus: Bus, served: Arc<Served>, message: Message) {
    let target = &served.target.name;
    let mut envelope = match Envelope::decode(message.payload.clone()) {
        Ok(envelope) => envelope,
        Err(error) => {
            tracing::warn!("refused a request to {target}: {}", error.message);
            let request = salvage(&message);
            if let Ok(Some(to)) = reply_subject(&bus, &request) {
                let outlet = Outlet::new(nats, to, None, true);
                outlet.refuse(&bus, &request, &Error::invalid(error.message)).await;
            }
            return;
        }
    };
    let to = match reply_subject(&bus, &envelope) {
        Ok(to) => to,
        Err(error) => return tracing::warn!("refused a request to {target}: {}", error.message),
    };
    // The subject decided the tenant, whatever the envelope claims.
    envelope.tenant_id = bus.tenant().map(|tenant| tenant.text().clone());
    let (request, lineage, window) = signals::accept(envelope);
    let Some(to) = to else {
        if let Ok(call) = bus.admit(target.clone(), Some(served.clone()), request, lineage).await {
            call.invoke().await.ok();
        }
        return;
    };

    // A plain caller takes the first frame for an invoke's result, so it gets no progress of a tool.
    let last_only = window.is_none() && served.target.kind == Kind::Tool;
    let outlet = Arc::new(Outlet::new(nats, to, window, last_only));
    let work = async {
        let asked = request.envelope.clone();
        let call = bus.admit(target.clone(), Some(served.clone()), request, lineage).await;
        let mut admitted = match call {
            Ok(call) => call.admitted,
            Err(error) => return outlet.refuse(&bus, &asked, &error).await,
        };
        admitted.deliver_to(exchange::Outlet::Nats(outlet.clone()));
        let exchange = &admitted.exchange;
        let last = admitted.run().await;
        outlet.finish(last, |error| exchange.failure(error), |last| exchange.end(last)).await;
    };
    tokio::select! {
        biased;
        () = work => {}
        // A busy handler uses up the task's budget, which must not hide a cancel.
        () = coop::unconstrained(async { Box::pin(outlet.caller_gone()).await }), if window.is_some() => {}
    }
    outlet.read.send_replace(u64::MAX);
}

/// Where the reply goes. A request must not make us publish requests, events or broker commands.
fn reply_subject(bus: &Bus, request: &Envelope) -> Result<Option<Subject>, Error> {
    let Some(reply_to) = &request.reply_to else { return Ok(None) };
    let subject = Name::new(reply_to.clone())?;
    let ours = subject.strip_prefix(&*bus.shared.settings.prefix);
    if subject.starts_with('$') || ours.is_some_and(|rest| rest.starts_with('.')) {
        return Err(Error::invalid(format!("reply_to {subject} is not an inbox")));
    }
    Ok(Some(Subject::from(&*subject)))
}

/// What can be made out of a request that does not decode: enough to tell its sender so.
fn salvage(message: &Message) -> Envelope {
    #[derive(Default, Deserialize)]
    struct Address {
        event_id: Option<Text>,
        reply_to: Option<Text>,
    }
    let address: Address = serde_json::from_slice(&message.payload).unwrap_or_default();
    let mut request = Envelope::new(event_type::REQUEST, Payload::default());
    request.event_id = address.event_id.unwrap_or_default();
    request.reply_to = address.reply_to.or_else(|| message.reply.as_deref().map(Text::from));
    request
}

/// The way back to one caller.
pub struct Outlet {
    nats: Arc<Nats>,
    to: Subject,
    window: Option<u64>,
    last_only: bool,
    /// Where the caller sends signals. A call that is answered at once needs no such place.
    signals: OnceLock<(Subject, Mutex<Mailbox>)>,
    /// Held while a message is published, so that numbers go out in order and none is skipped.
    sent: Mutex<Sent>,
    /// How many bytes the caller has read; `u64::MAX` once the call is over.
    read: watch::Sender<u64>,
}

#[derive(Default)]
struct Sent {
    frames: u64,
    bytes: u64,
}

impl Outlet {
    fn new(nats: Arc<Nats>, to: Subject, window: Option<u64>, last_only: bool) -> Self {
        let (signals, sent, read) = Default::default();
        Self { nats, to, window, last_only, signals, sent, read }
    }

    pub async fn send(&self, frame: &mut Envelope) -> Result<(), Error> {
        if self.last_only {
            coop::consume_budget().await;
            return Ok(());
        }
        let mut sent = self.sent.lock().await;
        while let Some(needed) = self.window.and_then(|window| sent.bytes.checked_sub(window))
            && *self.read.borrow() < needed
        {
            drop(sent);
            self.read.subscribe().wait_for(|&read| read >= needed).await.ok();
            sent = self.sent.lock().await;
        }
        frame.seq = sent.frames;
        let message = self.nats.encode(frame)?;
        let size = message.len() as u64;
        // A slow reader gets to the first signal only after the frames before it.
        let first = sent.frames == 0 && self.window.is_some();
        self.publish(first.then(|| self.signals().0.clone()), message).await?;
        sent.frames += 1;
        sent.bytes += size;
        Ok(())
    }

    /// Sends the last frame, or `failure` in its place if it is too large. `end` sees the one chosen.
    async fn finish(
        &self,
        mut last: Envelope,
        failure: impl FnOnce(&Error) -> Envelope,
        end: impl FnOnce(&mut Envelope),
    ) {
        let sent = self.sent.lock().await;
        last.seq = sent.frames;
        let message = self.nats.encode(&last).or_else(|error| {
            last = failure(&error);
            last.seq = sent.frames;
            last.metadata = Default::default();
            self.nats.encode(&last)
        });
        end(&mut last);
        if let Err(error) = async { self.publish(self.window.map(|_| LAST), message?).await }.await
        {
            tracing::warn!("a reply was lost: {error}");
        }
    }

    /// Answers a request that never became a call.
    async fn refuse(&self, bus: &Bus, request: &Envelope, error: &Error) {
        let failure = |error: &Error| Envelope::failure(request, bus.agent_id(), error);
        self.finish(failure(error), failure, |_| {}).await;
    }

    /// Exchanges signals with the caller, and resolves when it has cancelled or died.
    async fn caller_gone(&self) {
        let (own, mailbox) = self.signals();
        let mut mailbox = mailbox.lock().await;
        let beat = async {
            loop {
                let sent = self.sent.lock().await;
                if self.publish(Some(own.clone()), signal(ALIVE, sent.frames)).await.is_err() {
                    return;
                }
                drop(sent);
                tokio::time::sleep(BEAT).await;
            }
        };
        let listen = async {
            while let Ok(Ok(message)) = tokio::time::timeout(SILENCE, mailbox.next()).await
                && message.status != Some(StatusCode::NO_RESPONDERS)
                && let Ok(signal) = Envelope::decode(message.payload)
                && signal.event_type == CREDIT
            {
                self.read.send_replace(signal.seq);
            }
        };
        tokio::select! {
            () = beat => {}
            () = listen => {}
        }
    }

    fn signals(&self) -> &(Subject, Mutex<Mailbox>) {
        self.signals.get_or_init(|| {
            let mailbox = self.nats.inbox.mailbox();
            (mailbox.subject.clone(), Mutex::new(mailbox))
        })
    }

    async fn publish(&self, reply: Option<Subject>, message: Bytes) -> Result<(), Error> {
        self.nats.publish(self.to.clone(), reply, message).await
    }
}
