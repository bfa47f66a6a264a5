//! Looks at the replicas that need it, and tells the controller what it finds: changes to in-sync
//! sets, damage, and the ends of logs that have no leader.
//!
//! A replica is looked at only from when something happens to it until it is at rest again.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use super::manager::{ReplicaManager, Truncation};
use super::state::Replica;
use crate::io::Pacer;
use crate::metadata::Partition;
use crate::protocol::peer::{LogEndReport, PartitionKey, Proposal, Report};
use crate::shard::context::CoreContext;
use crate::shard::controller::ControllerChannel;
use crate::storage::LogId;

/// The pause between looks, and so how long a follower waits after an error.
const INTERVAL: Duration = Duration::from_millis(200);
const TIMEOUT: Duration = Duration::from_secs(1);

/// One core's task that reviews its replicas, as Kafka's `AlterPartitionManager` and ISR timer do.
pub struct ReplicaReviewer {
    core: Rc<CoreContext>,
    replicas: Rc<ReplicaManager>,
    controller: Rc<ControllerChannel>,
    /// Whether a report is on its way. There is one at a time.
    is_reporting: Cell<bool>,
}

impl ReplicaReviewer {
    /// The task sleeps, with no timer, while every replica is at rest.
    pub fn start(
        core: &Rc<CoreContext>,
        replicas: Rc<ReplicaManager>,
        controller: Rc<ControllerChannel>,
    ) {
        let is_reporting = Cell::new(false);
        core.spawn(Rc::new(Self { core: core.clone(), replicas, controller, is_reporting }).run());
    }

    async fn run(self: Rc<Self>) {
        let queue = self.replicas.reviews();
        loop {
            queue.until_any().await;
            self.core.runtime.sleep(INTERVAL).await;
            let (registration, mut pacer) =
                (self.core.registration(), Pacer::new(&*self.core.runtime));
            let mut report = Report::default();
            for (count, id) in queue.take().into_iter().enumerate() {
                if let Some(replica) = self.replicas.get(id) {
                    self.review(&replica, &mut report);
                }
                if count % 64 == 63 {
                    pacer.breathe().await;
                }
            }
            // What cannot be sent now is still so at the next look.
            if let Some(broker_epoch) = registration.filter(|_| report != Report::default())
                && !self.is_reporting.replace(true)
            {
                self.core.spawn(self.clone().send_report(Report {
                    node_id: self.core.node_id(),
                    broker_epoch,
                    ..report
                }));
            }
        }
    }

    fn review(&self, replica: &Rc<Replica>, report: &mut Report) {
        let is_damaged = replica.log().state().is_incomplete();
        if is_damaged || replica.is_idle() {
            self.replicas.assume_role(replica);
        }
        replica.begin_review();
        let partition = replica.partition();
        let Some(partition) =
            partition.filter(|_| self.core.registration().is_some() && !replica.is_truncating())
        else {
            return;
        };
        let LogId { topic: topic_id, partition: index } = replica.log().id();
        let key =
            PartitionKey { topic_id, partition: index, leader_epoch: partition.leader_epoch.0 };

        let (image, lag_max) = (self.core.image(), self.core.settings().replica_lag_time_max);
        let proposal = replica.update_leadership(|leadership, moment| {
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
        if partition.awaits_log_end(self.core.node_id()) {
            let state = replica.log().state();
            let last_epoch = state.epochs.latest().map_or(-1, |epoch| epoch.0);
            report.log_ends.push(LogEndReport { key, last_epoch, end: state.end.0 });
            replica.request_review();
        }
    }

    /// A damaged log is thrown away only when another replica leads, and so has all of it.
    fn review_damage(
        &self,
        replica: &Rc<Replica>,
        partition: &Partition,
        key: PartitionKey,
        report: &mut Report,
    ) {
        let node = self.core.node_id();
        if partition.leader == node {
            replica.set_released(false);
        }
        if !replica.is_released() && partition.is_replicated() {
            report.damaged.push(key);
            replica.request_review();
        } else if partition.leader >= 0 && !partition.isr.contains(&node) {
            tracing::warn!(partition = %replica.log(), "copying the damaged replica afresh from node {}", partition.leader);
            replica.set_released(false);
            drop(self.replicas.truncate(replica, Truncation::Discard));
        }
    }

    async fn send_report(self: Rc<Self>, report: Report) {
        let outcome = self.controller.send(report, TIMEOUT).await.unwrap_or_default();
        for key in outcome.released {
            let replica =
                self.replicas.get(LogId { topic: key.topic_id, partition: key.partition });
            if let Some(replica) =
                replica.filter(|it| it.log().state().is_incomplete() && !it.is_truncating())
            {
                replica.set_released(true);
                replica.request_review();
            }
        }
        self.is_reporting.set(false);
    }
}
