//! The Pillion nodes on one broker, prefix and tenant.
//!
//! Each says on `_fleet.all` every second that it is there, and takes questions and requests under
//! `_fleet.{node}`. Nothing is stored, and no node leads.

mod directory;
mod membership;

use std::sync::Arc;
use std::time::Duration;

use async_nats::Subject;
use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use pillion_wire::{Name, RunId, Text, Uuid};
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::directory::{Directory, Presence};
use super::Nats;
use crate::routes::Served;
use crate::{Bus, Gate, Target};

/// How long the other nodes may take to answer.
const ANSWER_WAIT: Duration = Duration::from_secs(3);

/// The fleet of each tenant that a bus has served, called or listed in.
#[derive(Default)]
pub struct Fleets(RwLock<HashMap<Text, Arc<Fleet>>>);

pub struct Fleet {
    nats: Arc<Nats>,
    gate: Gate,
    /// The start of its subjects, with the dot.
    root: String,
    node: Name,
    project: Text,
    offered: Mutex<Offered>,
    /// Says that there is news for the others.
    news: Notify,
    directory: RwLock<Directory>,
    target_changes: watch::Sender<()>,
    joined: CancellationToken,
    left: CancellationToken,
    /// The subscription to its own subjects, and the answers to what came by it.
    answering: TaskTracker,
}

#[derive(Default)]
struct Offered {
    version: u64,
    served: HashMap<Text, Vec<Arc<Served>>>,
}

/// Keeps a target in the fleet's list until it is dropped.
pub struct Offer(Arc<Fleet>, Arc<Served>);

/// What goes to every node.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Notice {
    Here(Presence),
    Gone(Name),
    /// Is answered with the nodes that the receiver knows, and itself.
    Who,
    /// Is answered with the receiver's name and the number of calls that it has ended.
    Cancel {
        from: Name,
        project: Text,
        run: RunId,
        reason: String,
        if_open: bool,
    },
}

impl Bus {
    /// Resolves once [`Self::targets`] has those of the nodes that are on the broker now. It follows
    /// them from then on.
    pub async fn discover(&self) {
        if let Some(nats) = &self.shared.nats {
            self.fleet(nats).refresh().await;
        }
    }

    /// The fleet of this handle's tenant. The first use joins it.
    pub(crate) fn fleet(&self, nats: &Arc<Nats>) -> Arc<Fleet> {
        let fleets = &self.shared.fleets.0;
        if let Some(fleet) = fleets.read().get(self.tenant_key()) {
            return fleet.clone();
        }
        let join = || {
            let fleet = Arc::new(Fleet {
                nats: nats.clone(),
                gate: self.gate().clone(),
                root: self.subject(None, "_fleet", "").expect("the tenant is a checked one"),
                node: Name::new(Uuid::now_v7().simple().to_string()).expect("hex digits"),
                project: self.shared.settings.project.clone(),
                offered: Mutex::default(),
                news: Notify::new(),
                directory: RwLock::default(),
                target_changes: self.shared.routes.changes.clone(),
                joined: CancellationToken::new(),
                left: CancellationToken::new(),
                answering: TaskTracker::new(),
            });
            nats.runtime.spawn(fleet.clone().take_part(self.downgrade()));
            fleet
        };
        fleets.write().entry(self.tenant_key().into()).or_insert_with(join).clone()
    }
}

impl Fleets {
    /// Answers what the broker has already sent to this node by name, and then tells the other nodes
    /// that it is gone.
    pub async fn leave(&self) {
        let fleets: Vec<_> = self.0.read().values().cloned().collect();
        for fleet in fleets {
            fleet.left.cancel();
            fleet.answering.close();
            tokio::time::timeout(ANSWER_WAIT, fleet.answering.wait()).await.ok();
            let gone = json(&Notice::Gone(fleet.node.clone()));
            fleet.nats.publish(fleet.all(), None, gone).await.ok();
        }
    }
}

impl Drop for Fleets {
    fn drop(&mut self) {
        self.0.get_mut().values().for_each(|fleet| fleet.left.cancel());
    }
}

impl Fleet {
    /// The targets of the other nodes that take new runs.
    pub fn targets(&self) -> Vec<Arc<Target>> {
        self.directory.read().targets.values().cloned().collect()
    }

    pub fn target(&self, name: &str) -> Option<Arc<Target>> {
        self.directory.read().targets.get(name).cloned()
    }

    pub fn offer(self: Arc<Self>, served: Arc<Served>) -> Offer {
        let name = served.target.name.text().clone();
        self.change_offer(|all| all.entry(name).or_default().push(served.clone()));
        Offer(self, served)
    }

    /// Where a request for `target` goes after the places that were `tried`. `anyone` is the
    /// subject on which the broker chooses. Silent nodes come last, and so do draining ones, for
    /// the runs that they hold.
    pub fn next_place(
        &self,
        target: &str,
        anyone: Option<&Subject>,
        tried: &[Subject],
    ) -> Option<Subject> {
        let directory = self.directory.read();
        let anyone = anyone.filter(|anyone| !tried.contains(anyone));
        if anyone.is_some() && !directory.leaving.contains(target) {
            return anyone.cloned();
        }
        let one_that_is = |avoided: bool| {
            let nodes = directory.serving(target).filter(|node| node.1 == avoided);
            let subjects = nodes.map(|(node, _)| format!("{}{node}.invoke.{target}", self.root));
            let untried = subjects.map(Subject::from).filter(|subject| !tried.contains(subject));
            fastrand::choice(untried.collect::<Vec<_>>())
        };
        one_that_is(false).or_else(|| anyone.cloned()).or_else(|| one_that_is(true))
    }

    /// Whether a node has died or lost its connection since `then`.
    pub fn disturbed_since(&self, then: Instant) -> bool {
        self.directory.read().disturbed.is_some_and(|disturbed| disturbed >= then)
    }

    /// Cancels `run` on the other nodes of this project, or `if_open` on those that hold it.
    /// It gives the calls that they have ended, or
    /// `None` if the run was open on none.
    pub async fn cancel(&self, run: &RunId, reason: &str, if_open: bool) -> Option<usize> {
        self.joined().await;
        let (mut awaited, mut ended) = (self.directory.read().nodes(), None);
        let mut mailbox = self.nats.inbox.mailbox();
        let (from, project, reason) = (self.node.clone(), self.project.clone(), reason.into());
        let notice = json(&Notice::Cancel { from, project, run: run.clone(), reason, if_open });
        let answers = async {
            self.nats.publish(self.all(), Some(mailbox.subject.clone()), notice).await.ok()?;
            while !awaited.is_empty() {
                let answer = mailbox.next().await.ok()?.payload;
                let (node, calls): (Name, Option<usize>) = serde_json::from_slice(&answer).ok()?;
                awaited.retain(|other| *other != node);
                ended = ended.into_iter().chain(calls).reduce(usize::saturating_add);
            }
            Some(())
        };
        if !matches!(tokio::time::timeout(ANSWER_WAIT, answers).await, Ok(Some(()))) {
            tracing::warn!("{} nodes did not confirm that run {run} is cancelled", awaited.len());
        }
        ended
    }

    fn change_offer(&self, change: impl FnOnce(&mut HashMap<Text, Vec<Arc<Served>>>)) {
        let mut offered = self.offered.lock();
        change(&mut offered.served);
        offered.version += 1;
        self.news.notify_one();
    }

    fn all(&self) -> Subject {
        format!("{}all", self.root).into()
    }
}

impl Drop for Offer {
    fn drop(&mut self) {
        let name = self.1.target.name.text();
        self.0.change_offer(|all| {
            let Some(served) = all.get_mut(name) else { return };
            served.retain(|served| !Arc::ptr_eq(served, &self.1));
            if served.is_empty() {
                all.remove(name);
            }
        });
    }
}

fn json(value: &impl Serialize) -> Bytes {
    serde_json::to_vec(value).expect("it holds only JSON values").into()
}
