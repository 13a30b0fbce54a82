//! Any order of calls and verbs, against a plain model of the gate.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use pillion_bus::{Bus, Call, is_cancellation};
use pillion_wire::RunId;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tokio::sync::Notify;

use crate::support::{NEVER, empty, serve};

#[derive(Clone, Copy, Debug)]
enum Step {
    Call(u8),
    Finish(usize),
    Pause,
    Resume,
    Cancel(u8),
    CancelAll,
    Drain,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Held,
    Running,
    Done,
    Cancelled,
    Refused,
}

#[derive(Default)]
struct Model {
    paused: bool,
    draining: bool,
    cancelled: BTreeSet<u8>,
    calls: Vec<(u8, Fate)>,
}

impl Model {
    fn runs(&self, fates: &[Fate]) -> BTreeSet<u8> {
        self.calls.iter().filter(|(_, fate)| fates.contains(fate)).map(|(run, _)| *run).collect()
    }

    fn apply(&mut self, step: Step) {
        match step {
            Step::Call(run) => self.calls.push((run, Fate::Held)),
            Step::Finish(at) => match self.calls.get_mut(at) {
                Some((_, fate @ Fate::Running)) => *fate = Fate::Done,
                _ => return,
            },
            Step::Pause => self.paused = true,
            Step::Resume => self.paused = false,
            Step::Cancel(run) => self.cancelled.extend([run]),
            Step::CancelAll => self.cancelled.extend(self.runs(&[Fate::Held, Fate::Running])),
            Step::Drain => self.draining = true,
        }
        let open = self.runs(&[Fate::Running]);
        for (run, fate) in &mut self.calls {
            *fate = match *fate {
                Fate::Held | Fate::Running if self.cancelled.contains(run) => Fate::Cancelled,
                Fate::Held if self.draining && !open.contains(run) => Fate::Refused,
                Fate::Held if self.draining || !self.paused => Fate::Running,
                fate => fate,
            };
        }
    }
}

/// What one call has come to, and how to let it finish.
#[derive(Clone)]
struct Probe(Arc<(parking_lot::Mutex<Fate>, Notify)>);

fn id(run: u8) -> RunId {
    RunId::new(run.to_string()).unwrap()
}

async fn play(steps: Vec<Step>) {
    let (bus, mut model, mut probes) = (Bus::memory(), Model::default(), Vec::new());
    let _served = serve(&bus, "work", |call: Call| async move {
        let Probe(probe) = call.info().extensions.get().unwrap();
        *probe.0.lock() = Fate::Running;
        probe.1.notified().await;
        Ok(())
    })
    .await;
    let gate = bus.gate();
    for step in steps {
        match step {
            Step::Call(run) => {
                let probe = Probe(Arc::new((Fate::Held.into(), Notify::new())));
                let (bus, mut request) = (bus.clone(), empty().run(id(run)).timeout(NEVER));
                request.extensions.insert(probe.clone());
                probes.push(probe.clone());
                tokio::spawn(async move {
                    let fate = match bus.invoke("work", request).await {
                        Ok(_) => Fate::Done,
                        Err(error) if is_cancellation(&error) => Fate::Cancelled,
                        Err(_) => Fate::Refused,
                    };
                    *probe.0.0.lock() = fate;
                });
            }
            Step::Finish(at) => probes.get(at).iter().for_each(|probe| probe.0.1.notify_waiters()),
            Step::Pause => gate.pause(),
            Step::Resume => gate.resume(),
            Step::Cancel(run) => drop(gate.cancel(&id(run), "")),
            Step::CancelAll => drop(gate.cancel_all("")),
            Step::Drain => gate.drain(),
        }
        // The clock is stopped, and moves only once every task is waiting.
        tokio::time::sleep(Duration::from_millis(1)).await;
        model.apply(step);

        let fates: Vec<_> = probes.iter().map(|probe| *probe.0.0.lock()).collect();
        assert_eq!(fates, model.calls.iter().map(|(_, fate)| *fate).collect::<Vec<_>>());
        let listed: BTreeSet<_> = gate.runs().iter().map(|run| run.id.parse().unwrap()).collect();
        assert_eq!(listed, model.runs(&[Fate::Held, Fate::Running]));
        let open = model.runs(&[Fate::Running]).len();
        assert_eq!(gate.open_runs(), open);
        assert_eq!(gate.drained().now_or_never().is_some(), model.draining && open == 0);
    }
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        12 => (0..6_u8).prop_map(Step::Call),
        8 => (0..12_usize).prop_map(Step::Finish),
        3 => Just(Step::Pause),
        3 => Just(Step::Resume),
        2 => (0..6_u8).prop_map(Step::Cancel),
        1 => Just(Step::CancelAll),
        1 => Just(Step::Drain),
    ]
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn the_gate_follows_its_model(steps in prop::collection::vec(step(), 1..40)) {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_time().start_paused(true).build().unwrap().block_on(play(steps));
    }
}
