//! Looks at the replicas that need it, and tells the controller what it finds: changes to in-sync
//! sets, damage, and the ends of logs that have no leader.
//!
//! A replica is looked at only from when something happens to it until it is at rest again.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use super::follow::Mend;
use super::{Replica, Role};
use crate::io::sync::Notify;
use crate::io::{Pacer, Runtime};
use crate::metadata::Partition;
use crate::protocol::peer::{LogEndReport, PartitionKey, Proposal, Report};
use crate::shard::Shard;
use crate::storage::LogId;

/// The pause between looks, and so how long a follower waits after an error.
const INTERVAL: Duration = Duration::from_millis(200);
const PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Attention {
    pub runtime: Rc<dyn Runtime>,
    listed: RefCell<Vec<LogId>>,
    wake: Notify,
    started: Cell<bool>,
    reporting: Cell<bool>,
}

impl Attention {
    pub fn new(runtime: Rc<dyn Runtime>) -> Rc<Self> {
        let (listed, wake, started, reporting) = Default::default();
        Rc::new(Self { runtime, listed, wake, started, reporting })
    }
}

impl Replica {
    pub(super) fn attend(&self) {
        if !self.listed.replace(true) {
            self.attention.listed.borrow_mut().push(self.log.id);
            self.attention.wake.notify();
        }
    }
}

impl Shard {
    pub(super) fn start_upkeep(self: &Rc<Self>) {
        if !self.replicas.attention.started.replace(true) {
            self.spawn(self.clone().keep_up());
        }
    }

    async fn keep_up(self: Rc<Self>) {
        let attention = &self.replicas.attention;
        loop {
            attention.wake.until(|| !attention.listed.borrow().is_empty()).await;
            self.runtime.sleep(INTERVAL).await;
            let (registration, mut pacer) = (self.registration(), Pacer::new(&*self.runtime));
            let mut report = Report::default();
            for (count, id) in attention.listed.take().into_iter().enumerate() {
                if let Some(replica) = self.replicas.get(id) {
                    self.review(&replica, &mut report);
                }
                if count % 64 == 63 {
                    pacer.breathe().await;
                }
            }
            // What cannot be sent now is still so at the next look.
            if let Some(broker_epoch) = registration.filter(|_| report != Report::default())
                && !attention.reporting.replace(true)
            {
                self.spawn(self.clone().send_report(Report {
                    node_id: self.node_id(),
                    broker_epoch,
                    ..report
                }));
            }
        }
    }

    fn review(self: &Rc<Self>, replica: &Rc<Replica>, report: &mut Report) {
        let is_damaged = replica.log.state().is_incomplete();
        if is_damaged || matches!(*replica.role.borrow(), Role::Idle) {
            self.assume_role(replica);
        }
        replica.listed.set(false);
        let partition = replica.partition.borrow().clone();
        let Some(partition) =
            partition.filter(|_| self.registration().is_some() && !replica.mending.get())
        else {
            return;
        };
        let LogId { topic: topic_id, partition: index } = replica.log.id;
        let key =
            PartitionKey { topic_id, partition: index, leader_epoch: partition.leader_epoch.0 };

        let (image, lag_max) = (self.image(), self.settings().replica_lag_time_max);
        let proposal = replica.steer(|leadership, moment| {
            leadership
                .review(moment, lag_max, |node| image.serving(&partition, node).map(|it| it.epoch));
            leadership.proposal().cloned()
        });
        if let Some((isr, joiner_epoch)) = proposal.flatten() {
            let partition_epoch = partition.partition_epoch;
            report.proposals.push(Proposal {
                key: key.clone(),
                partition_epoch,
                isr,
                joiner_epoch,
            });
        }
        if is_damaged {
            self.review_damage(replica, &partition, key.clone(), report);
        }
        if partition.awaits_log_end(self.node_id()) {
            let state = replica.log.state();
            let last_epoch = state.epochs.latest().map_or(-1, |epoch| epoch.0);
            report.log_ends.push(LogEndReport { key, last_epoch, end: state.end.0 });
            replica.attend();
        }
    }

    /// A damaged log is thrown away only when another replica leads, and so has all of it.
    fn review_damage(
        self: &Rc<Self>,
        replica: &Rc<Replica>,
        partition: &Partition,
        key: PartitionKey,
        report: &mut Report,
    ) {
        let node = self.node_id();
        if partition.leader == node {
            replica.released.set(false);
        }
        if !replica.released.get() && partition.is_replicated() {
            report.damaged.push(key);
            replica.attend();
        } else if partition.leader >= 0 && !partition.isr.contains(&node) {
            tracing::warn!(partition = %replica.log, "copying the damaged replica afresh from node {}", partition.leader);
            replica.released.set(false);
            drop(self.mend(replica, Mend::Discard));
        }
    }

    async fn send_report(self: Rc<Self>, report: Report) {
        let outcome = self.consult(report, PATIENCE).await.unwrap_or_default();
        for key in outcome.released {
            let replica =
                self.replicas.get(LogId { topic: key.topic_id, partition: key.partition });
            if let Some(replica) =
                replica.filter(|it| it.log.state().is_incomplete() && !it.mending.get())
            {
                replica.released.set(true);
                replica.attend();
            }
        }
        self.replicas.attention.reporting.set(false);
    }
}
