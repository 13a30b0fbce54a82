//! Peers that speak only the plain protocol, played by a bare NATS client.

use std::sync::Arc;
use std::time::Duration;

use async_nats::{Client, Subscriber};
use futures_util::StreamExt;
use pillion_bus::{Bus, Call, Target};
use pillion_wire::{Code, Envelope, Error, Payload, event_type};
use serde_json::{Value, json};

use crate::broker::Broker;
use crate::support::{Log, begin, connect, echo, empty, filler, serve};

with_broker!(
    a_plain_caller_gets_no_extra_frames,
    a_plain_responder_gets_no_extra_messages,
    frames_are_put_in_order,
    a_plain_peer_is_told_both_sizes_of_an_oversized_message,
    a_plain_subscriber_gets_a_durable_event_once,
    a_lost_frame_ends_the_call,
    a_plain_responder_gets_the_default_deadline,
    a_bad_request_is_answered_and_a_bad_reply_to_is_not,
    a_call_is_recorded_by_the_first_node_only,
);

/// Longer than the time between two signals.
const WHILE: Duration = Duration::from_millis(1200);

struct Peer {
    client: Client,
    messages: Subscriber,
}

impl Peer {
    async fn on(broker: &Broker, subject: &'static str) -> Self {
        let client = async_nats::connect(&broker.address).await.unwrap();
        let messages = client.subscribe(subject).await.unwrap();
        let peer = Self { client, messages };
        peer.client.request("nobody", "".into()).await.unwrap_err();
        peer
    }

    async fn next(&mut self) -> Envelope {
        Envelope::decode(self.messages.next().await.unwrap().payload).unwrap()
    }

    async fn send(&self, subject: &str, message: Value) {
        self.client.publish(subject.to_owned(), message.to_string().into()).await.unwrap();
    }

    /// Answers the next request with `frames`.
    async fn answer(&mut self, frames: impl IntoIterator<Item = Value>) {
        let inbox = self.next().await.reply_to.unwrap();
        for frame in frames {
            self.send(&inbox, frame).await;
        }
    }
}

fn delta(seq: u64) -> Value {
    json!({"event_type": event_type::DELTA, "seq": seq, "payload": seq})
}

fn last(seq: u64) -> Value {
    json!({"event_type": event_type::FINAL, "seq": seq, "payload": seq, "is_final": true})
}

async fn a_plain_caller_gets_no_extra_frames(broker: &Broker) {
    let slow = |call: Call| async move {
        call.delta(json!(1)).await?;
        tokio::time::sleep(WHILE).await;
        Ok(())
    };
    let server = connect(&broker.address).await;
    let _agent = serve(&server, "agent", slow).await;
    let _tool = server.serve(Target::tool("tool").unwrap(), slow).await.unwrap();
    let mut peer = Peer::on(broker, "_INBOX.k").await;

    let (delta, last) = (event_type::DELTA, event_type::FINAL);
    for (target, expected) in [("agent", vec![delta, last.clone()]), ("tool", vec![last])] {
        let request = json!({"event_id": "A", "reply_to": "_INBOX.k"});
        peer.send(&format!("acp.v1.invoke.{target}"), request).await;
        for (seq, event_type) in (0..).zip(expected) {
            let message = peer.messages.next().await.unwrap();
            let frame = Envelope::decode(message.payload).unwrap();
            assert_eq!((frame.seq, frame.event_type, message.reply), (seq, event_type, None));
            assert_eq!(frame.correlation_id.unwrap(), "A");
        }
    }
}

async fn a_plain_responder_gets_no_extra_messages(broker: &Broker) {
    let (caller, mut peer) =
        (connect(&broker.address).await, Peer::on(broker, "acp.v1.invoke.>").await);
    for _ in 0..2 {
        let call = begin(&caller, "plain");
        let mut request = peer.next().await;
        assert_eq!(request.event_type, event_type::REQUEST);
        tokio::time::sleep(WHILE).await;
        // A handler may return an envelope of its own, which is not marked final.
        let inbox = request.reply_to.clone().unwrap().to_string();
        request.payload = json!("own").into();
        let reply = request.encode().into();
        peer.client.publish_with_reply(inbox.clone(), inbox.clone(), reply).await.unwrap();
        assert_eq!(call.await.unwrap().unwrap().payload, request.payload);

        // The call's mailbox is gone with it.
        let asked = peer.client.request(inbox, "".into()).await.unwrap();
        assert_eq!(Envelope::decode(asked.payload).unwrap().event_type, "acp.cancel");
    }
}

const MAX_PAYLOAD: usize = 1 << 20;

fn assert_oversized(error: &Error) {
    let cause = error.cause.as_ref().unwrap_or_else(|| panic!("{error}"));
    assert!(cause["size"].as_u64().unwrap() > MAX_PAYLOAD as u64 && !error.retryable);
    assert_eq!(cause["max_payload"], MAX_PAYLOAD);
    let said = |key: &str| error.message.contains(&cause[key].to_string());
    assert!(said("size") && said("max_payload"), "{error}");
}

async fn a_plain_peer_is_told_both_sizes_of_an_oversized_message(broker: &Broker) {
    let bus = connect(&broker.address).await;
    let _responder = Peer::on(broker, "acp.v1.invoke.plain").await;
    assert_oversized(&bus.invoke("plain", filler(MAX_PAYLOAD)).await.unwrap_err());

    let mut subscriber = Peer::on(broker, "acp.v1.events.a").await;
    bus.publish(Envelope::new("a", filler(MAX_PAYLOAD))).await.unwrap();
    assert_oversized(&subscriber.next().await.error().unwrap());
    bus.publish_durable(Envelope::new("a", filler(MAX_PAYLOAD))).await.unwrap();
    assert_oversized(&subscriber.next().await.error().unwrap());

    let _served = serve(&bus, "big", |call| async move {
        assert_oversized(&call.delta(filler(MAX_PAYLOAD)).await.unwrap_err());
        call.delta(filler(MAX_PAYLOAD - 1000)).await?;
        Ok(filler(MAX_PAYLOAD))
    })
    .await;
    let mut caller = Peer::on(broker, "_INBOX.k").await;
    caller.send("acp.v1.invoke.big", json!({"reply_to": "_INBOX.k"})).await;
    let (delta, last) = (caller.next().await, caller.next().await);
    assert_eq!((&delta.event_type, delta.seq, last.seq), (&event_type::DELTA, 0, 1));
    assert_oversized(&last.error().unwrap());
}

async fn a_plain_subscriber_gets_a_durable_event_once(broker: &Broker) {
    let (bus, mut peer) = (connect(&broker.address).await, Peer::on(broker, "*.*.events.>").await);
    let (first, second) = (Envelope::new("a.b", json!(1)), Envelope::new("c", json!(2)));
    for event in [&first, &first, &second] {
        bus.publish_durable(event.clone()).await.unwrap();
    }
    assert_eq!([peer.next().await, peer.next().await], [first, second]);
}

async fn frames_are_put_in_order(broker: &Broker) {
    let (caller, mut peer) =
        (connect(&broker.address).await, Peer::on(broker, "acp.v1.invoke.>").await);
    let frames = caller.stream("plain", empty()).await.unwrap();
    peer.answer([last(3), delta(1), delta(1), delta(0), delta(0), delta(2)]).await;
    let payloads = frames.map(|frame| frame.payload.decode::<u8>().unwrap());
    assert_eq!(payloads.collect::<Vec<u8>>().await, [0, 1, 2, 3]);
}

async fn a_lost_frame_ends_the_call(broker: &Broker) {
    let (caller, mut peer) =
        (connect(&broker.address).await, Peer::on(broker, "acp.v1.invoke.>").await);
    let failed = json!({
        "event_type": event_type::ERROR, "seq": 2, "is_final": true,
        "payload": Error::invalid("too large"),
    });
    for (after_gap, code) in [
        (last(2), Code::TransportFailure),
        (failed, Code::InvalidRequest),
        (delta(2000), Code::BackpressureDrop),
        (json!([]), Code::CodecFailure),
    ] {
        let call = begin(&caller, "plain");
        peer.answer([delta(0), after_gap]).await;
        assert_eq!(call.await.unwrap().unwrap_err().code, code);
    }
}

async fn a_plain_responder_gets_the_default_deadline(broker: &Broker) {
    let caller = Bus::builder().timeout(Duration::from_millis(10));
    let caller = caller.nats(&broker.address).await.unwrap();
    let _silent = Peer::on(broker, "acp.v1.invoke.>").await;
    assert_eq!(caller.invoke("plain", empty()).await.unwrap_err().code, Code::AgentTimeout);
}

async fn a_bad_request_is_answered_and_a_bad_reply_to_is_not(broker: &Broker) {
    let server = connect(&broker.address).await;
    let _served = serve(&server, "echo", echo).await;
    let mut peer = Peer::on(broker, "*.*.events.>").await;
    for reply_to in ["acp.v1.events.forged", "$SYS.v1.events.x", "a.b.events.c d"] {
        peer.send("acp.v1.invoke.echo", json!({"reply_to": reply_to})).await;
    }
    let bad = json!({"event_id": "A", "reply_to": "own.inbox.events.k", "seq": "one"});
    peer.send("acp.v1.invoke.echo", bad).await;
    let reply = peer.next().await;
    assert_eq!(reply.error().unwrap().code, Code::InvalidRequest);
    assert_eq!(reply.correlation_id.unwrap(), "A");
}

async fn a_call_is_recorded_by_the_first_node_only(broker: &Broker) {
    let logs = [Log::default(), Log::default()];
    let [caller, server] = logs.clone().map(|log| Bus::builder().recorder(Arc::new(log)));
    let caller = caller.nats(&broker.address).await.unwrap();
    let server = server.nats(&broker.address).await.unwrap();
    let _served = serve(&server, "echo", echo).await;
    caller.invoke("echo", Payload::default()).await.unwrap();
    assert_eq!(logs.each_ref().map(|log| log.ended().len()), [1, 0]);

    let mut peer = Peer::on(broker, "_INBOX.k").await;
    peer.send("acp.v1.invoke.echo", json!({"reply_to": "_INBOX.k"})).await;
    peer.next().await;
    assert_eq!(logs.map(|log| log.ended().len()), [1, 1]);
}
