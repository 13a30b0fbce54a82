use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use pillion_bus::{Bus, Call, Outcome, Request, Target};
use pillion_wire::{Code, Envelope, Error, Payload, event_type};
use serde_json::json;
use tokio::runtime::Handle;
use tokio::sync::Barrier;

use crate::support::{Count, Log, Net, Stuck, begin, echo, empty, filler, serve, until};

on_both_transports!(
    a_reply_answers_its_request,
    a_stream_is_numbered_and_an_invoke_reads_it_to_the_end,
    an_error_keeps_its_code,
    handlers_overlap,
    a_target_at_its_limit_refuses,
    a_missing_handler_is_an_error_at_once,
    cancelling_reaches_the_handler,
    deadlines_end_the_handler,
    the_longest_timeout_is_no_overflow,
    a_slow_reader_slows_the_writer,
    nothing_is_left_of_finished_calls,
    handlers_of_one_name_share_the_calls,
);

async fn three_frames(call: Call) -> Result<Payload, Error> {
    call.send(Envelope::new("progress", json!(0))).await?;
    call.delta(json!(1)).await?;
    call.delta(json!(2)).await?;
    assert!(call.started(json!({})).await.is_err());
    Ok(json!(3).into())
}

async fn a_reply_answers_its_request(net: &Net) {
    let (caller, server) = net.pair().await;
    let _served = serve(&server, "echo", echo).await;
    let mut request = Request::new(json!({"a": 1})).session("s");
    request.envelope.metadata.insert("colour", "red");
    let asked = request.envelope.clone();

    let reply = caller.invoke("echo", request).await.unwrap();
    assert_eq!((reply.event_type, reply.is_final, reply.seq), (event_type::FINAL, true, 0));
    assert_eq!((reply.payload, reply.metadata), (asked.payload, asked.metadata));
    assert_eq!((reply.correlation_id, reply.session_id), (Some(asked.event_id), asked.session_id));
    assert_eq!((reply.from, reply.to.as_ref()), (Some("server".into()), Some(caller.agent_id())));
}

async fn a_stream_is_numbered_and_an_invoke_reads_it_to_the_end(net: &Net) {
    let (caller, server) = net.pair().await;
    let _served = serve(&server, "count", three_frames).await;
    let frames = caller.stream("count", empty()).await.unwrap();
    let frames = frames.map(|it| (it.seq, it.payload.decode().unwrap(), it.is_final));
    let expected = [(0, 0, false), (1, 1, false), (2, 2, false), (3, 3, true)];
    assert_eq!(frames.collect::<Vec<(u64, u8, bool)>>().await, expected);
    assert_eq!(caller.invoke("count", empty()).await.unwrap().payload.as_str(), "3");
}

async fn an_error_keeps_its_code(net: &Net) {
    let (caller, server) = net.pair().await;
    let error = || Error::new(Code::AuthFailure, "no").retryable(true).with_cause("status", 403);
    let _served = serve(&server, "fail", move |_| async move { Err::<(), _>(error()) }).await;
    assert_eq!(caller.invoke("fail", empty()).await, Err(error()));
}

async fn handlers_overlap(net: &Net) {
    let (caller, server) = net.pair().await;
    let all_running = Arc::new(Barrier::new(50));
    let _served = serve(&server, "meet", move |call| {
        let all_running = all_running.clone();
        async move {
            all_running.wait().await;
            echo(call).await
        }
    })
    .await;
    let replies = join_all((0..50).map(|n| caller.invoke("meet", json!(n)))).await;
    assert!(replies.into_iter().map(|it| it.unwrap().payload.decode::<u8>().unwrap()).eq(0..50));
}

async fn a_target_at_its_limit_refuses(net: &Net) {
    let (caller, server) = net.pair().await;
    let stuck = Stuck::with(&server, |target| target.concurrency(1)).await;
    for _ in 0..2 {
        let first = begin(&caller, "stuck");
        stuck.running.reaches(1).await;
        assert_eq!(caller.invoke("stuck", empty()).await.unwrap_err().code, Code::BackpressureDrop);
        first.abort();
        stuck.running.reaches(0).await;
    }
}

async fn a_missing_handler_is_an_error_at_once(net: &Net) {
    let (caller, server) = net.pair().await;
    assert_eq!(caller.invoke("nobody", empty()).await.unwrap_err().code, Code::NoHandler);
    let frames: Vec<_> = caller.stream("nobody", empty()).await.unwrap().collect().await;
    assert!(matches!(&frames[..], [last] if last.error().unwrap().code == Code::NoHandler));
    assert_eq!(caller.invoke("no body", empty()).await.unwrap_err().code, Code::InvalidRequest);

    drop(serve(&server, "echo", echo).await);
    let error = loop {
        if let Err(error) = caller.invoke("echo", empty()).await {
            break error;
        }
    };
    assert_eq!((error.code, server.targets().len()), (Code::NoHandler, 0));
}

async fn cancelling_reaches_the_handler(net: &Net) {
    let log = Log::default();
    let (caller, server) = net.pair_with(Bus::builder().observer(Arc::new(log.clone()))).await;
    let stuck = Stuck::on(&server).await;
    let invoke = begin(&caller, "stuck");
    let frames = caller.stream("stuck", empty()).await.unwrap();
    stuck.running.reaches(2).await;
    invoke.abort();
    drop(frames);
    stuck.running.reaches(0).await;
    let outcomes: Vec<_> = log.ended().iter().map(|ended| ended.1).collect();
    assert_eq!(outcomes, [Outcome::Cancelled; 2]);
}

async fn deadlines_end_the_handler(net: &Net) {
    let (caller, server) = net.pair().await;
    let short = Duration::from_millis(20);
    let stuck = Stuck::on(&server).await;
    for request in [empty().timeout(short), empty().idle_timeout(short)] {
        let last = caller.stream("stuck", request).await.unwrap().next().await.unwrap();
        assert_eq!(last.error().unwrap().code, Code::AgentTimeout);
    }
    stuck.running.reaches(0).await;

    let busy = |call: Call| async move {
        while call.delta(json!(1)).await.is_ok() {}
        Ok(())
    };
    let _served = server.serve(Target::agent("busy").unwrap().timeout(short), busy).await.unwrap();
    assert_eq!(caller.invoke("busy", empty()).await.unwrap_err().code, Code::AgentTimeout);
}

async fn the_longest_timeout_is_no_overflow(net: &Net) {
    let (caller, server) = net.pair().await;
    let _served = serve(&server, "nap", |_| async {
        tokio::time::sleep(Duration::from_millis(5)).await;
        Ok(())
    })
    .await;
    for long in [Duration::MAX, Duration::from_millis(u64::MAX), Duration::from_secs(1 << 62)] {
        let request = empty().timeout(long).idle_timeout(long);
        let last = caller.stream("nap", request).await.unwrap().next().await.unwrap();
        assert_eq!(last.event_type, event_type::FINAL);
    }
    assert!(server.close(Duration::MAX).await);
}

async fn a_slow_reader_slows_the_writer(net: &Net) {
    const FRAMES: usize = 600;
    let (caller, server) = net.pair().await;
    let sent = Count::default();
    let count = sent.clone();
    let _served = serve(&server, "flood", move |call| {
        let (count, piece) = (count.clone(), filler(16 << 10));
        async move {
            for _ in 0..FRAMES {
                call.delta(piece.clone()).await?;
                count.add();
            }
            Ok(())
        }
    })
    .await;
    let mut frames = caller.stream("flood", empty()).await.unwrap();
    for read in 0..FRAMES {
        assert_eq!(frames.next().await.unwrap().seq, read as u64);
        if read % 200 == 0 {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        assert!(sent.get() < read + 110, "{} sent, {read} read", sent.get());
    }
    assert_eq!(frames.next().await.unwrap().event_type, event_type::FINAL);
}

async fn nothing_is_left_of_finished_calls(net: &Net) {
    let log = Log::default();
    let (caller, server) = net.pair_with(Bus::builder().observer(Arc::new(log.clone()))).await;
    let subscriptions = async || match net {
        Net::Memory => 0,
        Net::Nats(broker) => broker.count("subscriptions").await,
    };
    let tasks = || Handle::current().metrics().num_alive_tasks();
    let _served = serve(&server, "count", three_frames).await;
    caller.discover().await;
    caller.invoke("nobody", empty()).await.unwrap_err();
    let before = (tasks(), subscriptions().await);

    let stuck = Stuck::on(&server).await;
    for _ in 0..25 {
        caller.invoke("count", empty()).await.unwrap();
        assert_eq!(caller.stream("count", empty()).await.unwrap().count().await, 4);
        let abandoned = caller.stream("stuck", empty()).await.unwrap();
        until(|| stuck.running.get() > 0).await;
        drop(abandoned);
        stuck.running.reaches(0).await;
    }
    drop(stuck);
    until(|| tasks() <= before.0).await;
    while subscriptions().await != before.1 {}
    assert_eq!((caller.gate().open_runs(), server.gate().open_runs()), (0, 0));
    let seen =
        |outcome, frames| log.ended().iter().filter(|it| (it.1, it.2) == (outcome, frames)).count();
    assert_eq!((seen(Outcome::Completed, 3), seen(Outcome::Cancelled, 0)), (50, 25));
}

async fn handlers_of_one_name_share_the_calls(net: &Net) {
    let (caller, server) = net.pair().await;
    let (counts, mut served) = ([Count::default(), Count::default()], Vec::new());
    for count in counts.clone() {
        served.push(
            serve(&server, "work", move |_| std::future::ready(Ok(json!(count.add())))).await,
        );
    }
    for _ in 0..100 {
        caller.invoke("work", empty()).await.unwrap();
    }
    let [first, second] = counts.map(|count| count.get());
    assert!(first + second == 100 && first > 0 && second > 0, "{first} and {second}");
}
