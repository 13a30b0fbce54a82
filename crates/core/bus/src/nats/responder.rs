//! The serving side: requests come from the broker, and frames go back to `reply_to`.

use std::sync::Arc;
use std::time::Duration;

use async_nats::{Message, Subject};
use pillion_wire::{Code, Envelope, Error, Name, Payload, Text, event_type};
use serde::Deserialize;
use tokio::task::coop;

use super::Nats;
use super::outlet::Outlet;
use super::parcel::Label;
use super::signals::{self, LAST, PASS};
use crate::routes::Served;
use crate::{Bus, Intake, Kind, exchange};

/// How long a draining node stays in its queue groups on a cluster. A server drops what another has
/// forwarded to a subscriber that has just left, so callers get this time to go round the node.
const HANDOVER: Duration = Duration::from_millis(500);

/// Takes requests for `served` and lists it in the fleet, until what it returns is dropped. Once
/// the bus drains, the broker chooses other nodes, and what it has already sent here is still served.
pub async fn listen(
    nats: &Arc<Nats>,
    bus: &Bus,
    served: Arc<Served>,
) -> Result<impl Send + Sync + use<>, Error> {
    let subject = bus.subject(None, "invoke", &served.target.name)?;
    let (gate, client) = (bus.gate().clone(), nats.client.clone());
    let stop = async move {
        gate.draining().await;
        if client.server_info().cluster.is_some() {
            tokio::time::sleep(HANDOVER).await;
        }
    };
    let take = {
        let (nats, bus, served) = (nats.clone(), bus.clone(), served.clone());
        let listening = bus.shared.responders.token();
        move |message: Message| {
            // An empty message only asks whether anyone is here.
            if !message.payload.is_empty() {
                let respond = respond(nats.clone(), bus.clone(), served.clone(), message, true);
                listening.task_tracker().spawn(Box::pin(respond));
            }
        }
    };
    let fleet = bus.fleet(nats);
    fleet.joined().await;
    let subscription = nats.subscribe(subject, served.target.queue_group.as_ref(), stop, take);
    Ok((subscription.await?, fleet.offer(served)))
}

/// Answers one request. A drain lets in those that the broker has `dealt` to this node, and of
/// those that were sent to it by name only the ones whose run is open here.
pub(super) async fn respond(
    nats: Arc<Nats>,
    bus: Bus,
    served: Arc<Served>,
    message: Message,
    dealt: bool,
) {
    let target = &served.target.name;
    let body = match message.headers.as_ref().and_then(Label::read) {
        Some(label) => Box::pin(nats.fetch(&label)).await,
        None => Ok(message.payload.clone()),
    };
    let decode = |body| Envelope::decode(body).map_err(|error| Error::invalid(error.message));
    let mut envelope = match body.and_then(decode) {
        Ok(envelope) => envelope,
        Err(error) => {
            tracing::warn!("refused a request to {target}: {}", error.message);
            let request = salvage(&message);
            if let Ok(Some(to)) = reply_subject(&bus, &request) {
                let outlet = Outlet::new(nats, to, None, true);
                Box::pin(outlet.refuse(&bus, &request, &error, LAST)).await;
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
    let (request, mut lineage, window) = signals::accept(envelope);
    lineage.accepted = dealt;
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
        // A call that another node may still take must not be recorded as failed by this one.
        let slot =
            (window.is_some() && served.is_shared()).then(|| served.slot(asked.from.as_ref()));
        let call = match slot {
            Some(Err(full)) if bus.gate().intake() != Intake::Paused => Err((full, PASS)),
            slot => {
                lineage.slot = slot.and_then(Result::ok);
                let call = bus.admit(target.clone(), Some(served.clone()), request, lineage).await;
                call.map_err(|error| {
                    let draining = error.code == Code::AgentUnavailable && error.retryable;
                    (error, if draining { PASS } else { LAST })
                })
            }
        };
        let mut admitted = match call {
            Ok(call) => call.admitted,
            Err((error, mark)) => return Box::pin(outlet.refuse(&bus, &asked, &error, mark)).await,
        };
        admitted.deliver_to(exchange::Outlet::Nats(outlet.clone()));
        let exchange = &admitted.exchange;
        let last = admitted.run().await;
        outlet.finish(last, LAST, |error| exchange.failure(error), |last| exchange.end(last)).await;
    };
    tokio::select! {
        biased;
        () = work => {}
        // A busy handler uses up the task's budget, which must not hide a cancel.
        () = coop::unconstrained(async { Box::pin(outlet.caller_gone()).await }), if window.is_some() => {}
    }
    outlet.close();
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
