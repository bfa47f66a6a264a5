//! Keeps the controller's record of this node true, from its start to its stop.

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::{ClusterError, Phase, token};
use crate::config::{Effective, Settings};
use crate::metadata::{Image, SharedSettings, own_settings};
use crate::protocol::peer::{
    JoinRequest, OpenDirectory, Outcome, PartitionKey, RegisterRequest, Report,
};
use crate::protocol::{ApiError, ErrorCode};
use crate::shard::Shard;

const INTERVAL: Duration = Duration::from_millis(200);
const PATIENCE: Duration = Duration::from_secs(1);
/// How long a stopping broker looks for a controller. The last ones of a cluster find none.
const FAREWELL_PATIENCE: Duration = Duration::from_secs(2);
const HAND_OVER_PATIENCE: Duration = Duration::from_secs(1);

fn accepted(outcome: Result<Outcome, ApiError>) -> Result<(), ApiError> {
    let Outcome { error_code, error_message, .. } = outcome?;
    if error_code.is_ok() { Ok(()) } else { Err(ApiError::new(error_code, &*error_message)) }
}

impl Shard {
    /// Returns once every core has an image in which this run is registered, and the cluster has
    /// formed.
    pub(in crate::shard) async fn enrol(self: &Rc<Self>) -> Result<(), ClusterError> {
        let seat = self.seat();
        if !self.is_clustered() {
            let (outcome, committed) = self.ask(self.registration_request().await, 0).await;
            self.node.controller_id.store(self.node_id(), Relaxed);
            Disagreement::default().report(&self.node.settings, &self.image());
            return accepted(committed.map(|()| outcome))
                .map_err(|error| ClusterError::Refused(error.message));
        }
        let mut complaint = None;
        let is_forming = || self.image().shared_settings().is_some_and(SharedSettings::is_forming);
        while self.registration().is_none() || is_forming() {
            let version = seat.published.get();
            // A new node is refused before it is registered. Others may know only what is out of date.
            if self.image().broker(self.node_id()).is_none() {
                token::check_listeners(&self.node.settings, &self.image())?;
            }
            match self.correct_record().await {
                Err(error) if error.code == ErrorCode::DUPLICATE_BROKER_REGISTRATION => {
                    return Err(ClusterError::Refused(error.message));
                }
                outcome => complain(&mut complaint, outcome),
            }
            self.runtime
                .timeout(INTERVAL, seat.progress.until(|| seat.published.get() > version))
                .await;
        }
        self.await_published(self.image().version()).await;
        token::check_listeners(&self.node.settings, &self.image())?;
        let mut disagreement = Disagreement::default();
        disagreement.report(&self.node.settings, &self.image());
        if let Some(key) = self.image().cluster_key() {
            token::save(self, key).await;
        }
        self.spawn(self.clone().stay_enrolled(disagreement));
        Ok(())
    }

    async fn stay_enrolled(self: Rc<Self>, mut disagreement: Disagreement) {
        let (mut complaint, mut has_key) = (None, self.image().cluster_key().is_some());
        while self.seat().phase.get() == Phase::Serving {
            let image = self.image();
            disagreement.report(&self.node.settings, &image);
            if let Some(key) = image.cluster_key().filter(|_| !has_key) {
                token::save(&self, key).await;
                has_key = true;
            }
            drop(image);
            complain(&mut complaint, self.correct_record().await);
            self.runtime.sleep(INTERVAL).await;
        }
    }

    /// Takes the next step, if any is needed: join, register, or report a failed drive or the
    /// node's settings.
    async fn correct_record(self: &Rc<Self>) -> Result<(), ApiError> {
        let (quorum, node_id) = (&self.seat().quorum, self.node_id());
        let (image, member_id, wants_vote) =
            (quorum.image(), quorum.ballot().member_id, self.settings().is_voter());
        let address = self.dialer.get().map(|dialer| dialer.address.clone()).unwrap_or_default();
        let member = image.member(node_id).map(|it| (it.id, &it.address, it.wants_vote));
        // A node that hears no controller may have been dropped from the group without knowing.
        if member != Some((member_id, &address, wants_vote)) || quorum.controller_id().is_none() {
            return accepted(
                self.consult(JoinRequest { member_id, node_id, address, wants_vote }, PATIENCE)
                    .await,
            );
        }
        let Some(broker) =
            image.broker(node_id).filter(|it| it.incarnation == self.node.incarnation)
        else {
            return accepted(self.consult(self.registration_request().await, PATIENCE).await);
        };
        let failed_directories = self.failed_directories();
        // Until the cluster has settings, a controller may have had its image from a release that
        // keeps none, so it is told again and again.
        let is_told = broker.settings.as_ref().is_some_and(|it| it.has_key);
        if !is_told || failed_directories.iter().any(|id| broker.has_online(*id)) {
            let report = Report {
                node_id,
                broker_epoch: broker.epoch,
                failed_directories,
                settings: Some(own_settings(&self.node.settings, image.cluster_key().is_some())),
                ..Report::default()
            };
            return accepted(self.consult(report, PATIENCE).await);
        }
        Ok(())
    }

    async fn registration_request(self: &Rc<Self>) -> RegisterRequest {
        let incomplete = self.call_all(|shard| {
            let logs = shard.stores().into_iter().flat_map(|store| store.logs());
            let keys = logs.filter(|log| log.state().is_incomplete()).map(|log| PartitionKey {
                topic_id: log.id.topic,
                partition: log.id.partition,
                leader_epoch: -1,
            });
            std::future::ready(keys.collect::<Vec<_>>())
        });
        let incomplete = incomplete.await.concat();
        let (node, ballot) = (&self.node, self.seat().quorum.ballot());
        let online = node.storage().drives.iter().filter(|drive| !drive.has_failed());
        let directories = online.map(|it| OpenDirectory {
            id: it.id,
            path: it.layout.root().display().to_string().into(),
        });
        RegisterRequest {
            member_id: ballot.member_id,
            node_id: self.node_id(),
            incarnation: node.incarnation,
            stopped_epoch: ballot.stopped_epoch,
            host: node.advertised.host.as_str().into(),
            port: node.advertised.port.into(),
            rack: node.settings.rack.as_deref().map(Into::into),
            cores: node.cores() as u32,
            directories: directories.collect(),
            listeners: node.listeners.clone(),
            settings: Some(own_settings(&node.settings, self.image().cluster_key().is_some())),
            last_epoch: self.seat().last_epoch,
            incomplete,
        }
    }

    /// Lets the writes in flight finish, and gives up the partitions and the controller's role.
    pub(in crate::shard) async fn step_down(self: &Rc<Self>) {
        let seat = self.seat();
        seat.phase.set(Phase::Leaving);
        if let Some(broker_epoch) = self.registration().filter(|_| self.is_clustered()) {
            self.call_all(|shard| shard.clone().quiesce_replicas()).await;
            let report = Report {
                node_id: self.node_id(),
                broker_epoch,
                stopped: true,
                ..Report::default()
            };
            let reported = self
                .runtime
                .timeout(2 * FAREWELL_PATIENCE, self.consult(report, FAREWELL_PATIENCE));
            if reported.await.is_some_and(|outcome| accepted(outcome).is_ok()) {
                // Its clients ask this broker where their partitions have gone.
                let stopped =
                    || self.image().broker(self.node_id()).is_none_or(|it| !it.is_active());
                self.runtime.timeout(PATIENCE, seat.progress.until(stopped)).await;
            }
            seat.quorum.hand_over(HAND_OVER_PATIENCE).await;
        }
        self.close_seat().await;
    }

    /// `cleanly` says that the drives have everything that this run has appended.
    pub(in crate::shard) async fn leave_seat(&self, cleanly: bool) {
        self.seat()
            .quorum
            .close(self.registration().filter(|_| cleanly && self.is_clustered()))
            .await;
    }
}

/// Logs a failure once, however often it repeats.
fn complain(last: &mut Option<ApiError>, outcome: Result<(), ApiError>) {
    let error = outcome.err();
    if let Some(error) = error.as_ref().filter(|_| error != *last) {
        tracing::warn!("{}", error.message);
    }
    *last = error;
}

/// Says when the node's own settings are not the ones that it follows, once for each change.
#[derive(Default)]
struct Disagreement(Option<Arc<Effective>>);

impl Disagreement {
    fn report(&mut self, own: &Settings, image: &Image) {
        let effective = image.effective_settings();
        let before = self.0.replace(effective.clone());
        if before.as_ref().is_some_and(|before| Arc::ptr_eq(before, effective)) {
            return;
        }
        let told = before.map(|before| before.outweighed(own)).unwrap_or_default();
        for (name, [own, taken]) in
            effective.outweighed(own).into_iter().filter(|it| !told.contains(it))
        {
            tracing::warn!(
                "{name} is {own:?} in this node's settings, but it follows the cluster's {taken:?}; \
                 see `corelog cluster config`"
            );
        }
    }
}
