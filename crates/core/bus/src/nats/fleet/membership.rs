//! Joining a fleet, answering its nodes, and noticing when they change or die.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use async_nats::{Message, Subject};
use bytes::Bytes;
use futures_util::future::join_all;
use pillion_wire::{Envelope, Error, Name};
use tokio::time::{Instant, sleep, timeout};

use super::directory::{Catalogue, Directory, Listed, Presence};
use super::{ANSWER_WAIT, Fleet, Notice, json};
use crate::Intake;
use crate::bus::WeakBus;
use crate::nats::parcel::Label;
use crate::nats::responder::respond;
use crate::nats::signals::{LAST, PASS};
use crate::nats::subscription::Subscription;
use crate::nats::{Content, is_inbox};

const BEAT: Duration = Duration::from_secs(1);

/// How long a node may miss its beat before we ask the broker whether it is still connected.
const QUIET: Duration = Duration::from_millis(1500);

/// The least time between two beats, so that many targets added in a row are fetched together.
const PAUSE: Duration = Duration::from_millis(50);

impl Fleet {
    /// Resolves once the first attempt to join is over.
    pub async fn joined(&self) {
        self.joined.cancelled().await;
    }

    /// Asks each node for what has changed.
    pub async fn refresh(&self) {
        self.joined().await;
        let nodes = self.directory.read().nodes();
        self.consult_all(&nodes).await;
    }

    pub(super) async fn take_part(self: Arc<Self>, bus: WeakBus) {
        let member = async {
            let _subscriptions = loop {
                let joined = self.join(&bus).await;
                self.joined.cancel();
                match joined {
                    Ok(subscriptions) => break subscriptions,
                    Err(_) => sleep(BEAT).await,
                }
            };
            let mut draining = false;
            loop {
                tokio::select! {
                    () = sleep(BEAT) => {}
                    () = self.news.notified() => {}
                    () = self.gate.draining(), if !draining => draining = true,
                }
                self.beat().await.ok();
                self.consult_due();
                sleep(PAUSE).await;
            }
        };
        self.left.run_until_cancelled(member).await;
        self.joined.cancel();
    }

    async fn join(self: &Arc<Self>, bus: &WeakBus) -> Result<[Subscription; 2], Error> {
        // Before we subscribe ourselves, the broker says at once if nobody else is there.
        let known = self.nats.ask(self.all(), json(&Notice::Who), ANSWER_WAIT).await;
        let known = known.ok().flatten().and_then(|it| serde_json::from_slice(&it.payload).ok());

        let (own, fleet, bus) = (format!("{}{}.", self.root, self.node), self.clone(), bus.clone());
        let (subject, listening) = (format!("{own}>"), self.answering.token());
        let take = move |message| {
            let _held = &listening;
            fleet.take_own(&own, message, &bus);
        };
        let own = self.nats.subscribe(subject, None, pending(), take).await?;
        let fleet = self.clone();
        let take = move |message| fleet.take_notice(message);
        let all = self.nats.subscribe(self.all().to_string(), None, pending(), take).await?;

        self.beat().await?;
        self.consult_all(&known.unwrap_or_else(Vec::new)).await;
        Ok([own, all])
    }

    async fn beat(&self) -> Result<(), Error> {
        let presence = self.presence(self.offered.lock().version);
        self.nats.publish(self.all(), None, json(&Notice::Here(presence))).await
    }

    fn presence(&self, version: u64) -> Presence {
        let draining = self.gate.intake() == Intake::Draining;
        Presence { node: self.node.clone(), version, draining, connects: self.nats.connects() }
    }

    fn take_notice(self: &Arc<Self>, message: Message) {
        match serde_json::from_slice(&message.payload) {
            Ok(Notice::Here(presence)) if presence.node != self.node => {
                let word = Catalogue { presence, targets: None };
                self.update(|directory| directory.hear(word, Instant::now()));
                self.consult_due();
            }
            Ok(Notice::Gone(node)) => self.update(|directory| directory.remove(&node)),
            Ok(Notice::Who) => {
                let mut nodes = self.directory.read().nodes();
                nodes.push(self.node.clone());
                self.answer(message.reply, LAST, json(&nodes));
            }
            Ok(Notice::Cancel { from, project, run, reason, if_open }) if from != self.node => {
                // A run's id is unique only within its project.
                let meant = project == self.project && (!if_open || self.gate.has(&run));
                let ended = meant.then(|| self.gate.cancel(&run, &reason));
                self.answer(message.reply, LAST, json(&(&self.node, ended.flatten())));
            }
            _ => {}
        }
    }

    /// Handles a message on a subject that starts with `own`.
    fn take_own(self: &Arc<Self>, own: &str, message: Message, bus: &WeakBus) {
        let rest = message.subject.strip_prefix(own).unwrap_or_default();
        let Some(target) = rest.strip_prefix("invoke.") else {
            let known = serde_json::from_slice(&message.payload).unwrap_or_default();
            return self.answer(message.reply, LAST, json(&self.catalogue(known)));
        };
        // An empty message only asks whether anyone is here.
        let Some(bus) =
            bus.upgrade().filter(|_| !message.payload.is_empty() || message.headers.is_some())
        else {
            return;
        };
        let served =
            self.offered.lock().served.get(target).and_then(|all| fastrand::choice(all).cloned());
        match served {
            Some(served) => {
                let respond = respond(self.nats.clone(), bus.clone(), served, message, false);
                bus.shared.responders.spawn(self.answering.track_future(Box::pin(respond)));
            }
            None => {
                let request = Envelope::new("", pillion_wire::Payload::default());
                let refusal = Envelope::failure(&request, bus.agent_id(), &bus.no_handler(target));
                self.answer(message.reply, PASS, refusal.encode().into());
            }
        }
    }

    fn catalogue(&self, known: u64) -> Catalogue {
        let offered = self.offered.lock();
        let listed = offered.served.values().map(|served| Listed {
            target: served[0].target.clone(),
            timeout: served[0].target.timeout,
            shared: served[0].is_shared(),
        });
        let targets = (known != offered.version).then(|| listed.collect());
        Catalogue { presence: self.presence(offered.version), targets }
    }

    fn answer(&self, to: Option<Subject>, mark: Subject, answer: Bytes) {
        let (Some(to), nats) = (to.filter(|to| is_inbox(to)), self.nats.clone()) else { return };
        self.answering.spawn(async move {
            let content = match nats.fits(answer.len()) {
                true => Content::from(answer),
                false => nats.put_out(answer).await?,
            };
            nats.publish(to, Some(mark), content).await
        });
    }

    fn consult_due(self: &Arc<Self>) {
        for node in self.directory.write().due(Instant::now(), QUIET) {
            let fleet = self.clone();
            tokio::spawn(async move {
                let then = Instant::now();
                if let Err(error) = fleet.consult(&node).await {
                    tracing::debug!("node {node} did not list its targets: {error}");
                    sleep(BEAT).await;
                }
                fleet.update(|directory| directory.asked(&node, then, Instant::now()));
            });
        }
    }

    async fn consult_all(&self, nodes: &[Name]) {
        let others = nodes.iter().filter(|node| **node != self.node);
        timeout(ANSWER_WAIT, join_all(others.map(|node| self.consult(node)))).await.ok();
    }

    async fn consult(&self, node: &Name) -> Result<(), Error> {
        let subject = format!("{}{node}.targets", self.root).into();
        let known = json(&self.directory.read().version(node));
        let Some(answer) = self.nats.ask(subject, known, ANSWER_WAIT).await? else {
            self.lose(node);
            return Ok(());
        };
        let body = match answer.headers.as_ref().and_then(Label::read) {
            Some(label) => self.nats.fetch(&label).await?,
            None => answer.payload,
        };
        let catalogue = serde_json::from_slice(&body).map_err(crate::nats::failed)?;
        self.update(|directory| directory.hear(catalogue, Instant::now()));
        Ok(())
    }

    fn lose(&self, node: &Name) {
        self.update(|directory| {
            directory.disturbed = Some(Instant::now());
            directory.remove(node)
        });
    }

    /// `change` returns whether the list of targets has changed.
    fn update(&self, change: impl FnOnce(&mut Directory) -> bool) {
        if change(&mut self.directory.write()) {
            self.target_changes.send_replace(());
        }
    }
}
