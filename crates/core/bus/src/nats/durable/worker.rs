//! Running a handler on the events of a group.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::{join, join_all};
use parking_lot::Mutex;
use pillion_wire::{Error, Text};
use tokio_util::task::AbortOnDropHandle;

use super::group::{Delivery, Group, Member};
use crate::call::{self, Handler};
use crate::{Bus, Call, Intake, Registration, Reply};

/// How long one pull waits, and so how long a drain may wait for it. It must not end just as an
/// event is due again: see `consumer::LONGEST_REQUEST`.
const POLL: Duration = Duration::from_millis(730);

/// How many handled events a subscription remembers.
const REMEMBERED: usize = 4096;

struct Work {
    bus: Bus,
    group: Group,
    handler: Handler,
    /// A broker that is killed may forget its last acknowledgements, and deliver those events again.
    handled: Mutex<BTreeMap<u64, Text>>,
}

impl Bus {
    /// Hands the events of `group` to `handler`, through the bus's middleware. A result acknowledges
    /// the event and an error [rejects](Self::reject) it. If this process dies first, another member
    /// gets it. A paused or draining bus takes no further events, and they wait in the broker.
    pub async fn subscribe_durable<F, Fut, R>(
        &self,
        group: Group,
        handler: F,
    ) -> Result<Registration, Error>
    where
        F: Fn(Call) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<R, Error>> + Send + 'static,
        R: Into<Reply> + 'static,
    {
        let mut first = Some(Member::join(self, &group).await?);
        let handler = self.wrap(call::erase(handler));
        let work = Work { bus: self.clone(), group, handler, handled: Mutex::default() };
        let task = self.shared.consumers.spawn(async move {
            join_all((0..work.group.concurrency).map(|_| work.run(first.take()))).await;
        });
        Ok(Registration::new(AbortOnDropHandle::new(task)))
    }
}

impl Work {
    async fn run(&self, mut member: Option<Member>) {
        let (mut failures, mut receipt) = (0_u64, None::<String>);
        loop {
            // One event's acknowledgement and the pull of the next share a round trip.
            let acknowledge = async {
                let Some(receipt) = receipt.take() else { return Ok(()) };
                self.bus.acknowledge(&receipt).await
            };
            let next = async {
                if self.takes_work().await { Some(self.round(&mut member).await) } else { None }
            };
            let (acknowledged, next) = join(acknowledge, next).await;
            let draining = next.is_none();
            let handled = next.unwrap_or(Ok(None)).map(|handled| receipt = handled);
            match handled.and(acknowledged) {
                Ok(()) => failures = 0,
                Err(error) => {
                    failures += 1;
                    if failures.is_power_of_two() {
                        tracing::warn!("group {} is held up: {error}", self.group.name);
                    }
                    tokio::time::sleep(POLL / 4).await;
                }
            }
            if draining {
                return;
            }
        }
    }

    /// Takes one event, and gives its receipt if it is to be acknowledged. After an error there is
    /// no `member`, and the next round joins anew.
    async fn round(&self, member: &mut Option<Member>) -> Result<Option<String>, Error> {
        let mut joined = match member.take() {
            Some(joined) => joined,
            None => Member::join(&self.bus, &self.group).await?,
        };
        let receipt = match joined.pull(1, POLL).await?.pop() {
            Some(delivery) => self.handle(&joined, delivery).await?,
            None => None,
        };
        *member = Some(joined);
        Ok(receipt)
    }

    /// Waits out a pause, and says whether the bus still takes events.
    async fn takes_work(&self) -> bool {
        let gate = self.bus.gate();
        tokio::select! {
            () = gate.unpaused() => {}
            () = gate.draining() => {}
        }
        gate.intake() != Intake::Draining
    }

    async fn handle(&self, member: &Member, delivery: Delivery) -> Result<Option<String>, Error> {
        let Delivery { event, sequence, receipt } = delivery;
        let id = event.event_id.clone();
        if self.handled.lock().get(&sequence) == Some(&id) {
            return Ok(Some(receipt));
        }
        let extend = async {
            loop {
                tokio::time::sleep(member.ack_wait / 3).await;
                member.extend(&receipt).await.ok();
            }
        };
        let handle = async {
            // The pull may have been under way when the pause came.
            self.takes_work().await;
            self.bus.handle(event, &self.handler).await
        };
        let result = tokio::select! {
            result = handle => result,
            never = extend => never,
        };
        if let Err(error) = result {
            tracing::warn!("group {} failed on event {sequence}: {error}", self.group.name);
            return self.bus.reject(&receipt, &error).await.map(|()| None);
        }
        let mut handled = self.handled.lock();
        handled.insert(sequence, id);
        if handled.len() > REMEMBERED {
            handled.pop_first();
        }
        Ok(Some(receipt))
    }
}
