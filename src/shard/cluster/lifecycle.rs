//! Keeps the controller's record of this node true, from its start to its stop.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::error::ClusterError;
use super::publisher::MetadataPublisher;
use super::token;
use crate::config::{Effective, Role, Settings};
use crate::metadata::{Image, SharedSettings, own_settings};
use crate::protocol::peer::{
    JoinRequest, OpenDirectory, Outcome, PartitionKey, RegisterRequest, Report,
};
use crate::protocol::{ApiError, ErrorCode};
use crate::shard::context::CoreContext;
use crate::shard::controller::{ControllerChannel, ControllerHost};
use crate::shard::replica::ReplicaManager;
use crate::shard::stores::Stores;

const INTERVAL: Duration = Duration::from_millis(200);
const TIMEOUT: Duration = Duration::from_secs(1);
/// How long a stopping broker looks for a controller. The last ones of a cluster find none.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(1);

fn accepted(outcome: Result<Outcome, ApiError>) -> Result<(), ApiError> {
    let Outcome { error_code, error_message, .. } = outcome?;
    if error_code.is_ok() { Ok(()) } else { Err(ApiError::new(error_code, &*error_message)) }
}

/// Registers the broker, reports what changes about it, and hands its partitions over as it stops.
pub struct BrokerLifecycle {
    core: Rc<CoreContext>,
    stores: Rc<Stores>,
    replicas: Rc<ReplicaManager>,
    controller: Rc<ControllerChannel>,
    host: Rc<ControllerHost>,
    publisher: Rc<MetadataPublisher>,
    /// The last registration of which the disks had every write at the start, or -1.
    last_epoch: i64,
    is_stopping: Cell<bool>,
}

impl BrokerLifecycle {
    /// The channel to the controller must be open.
    pub fn new(
        core: Rc<CoreContext>,
        stores: Rc<Stores>,
        replicas: Rc<ReplicaManager>,
        controller: Rc<ControllerChannel>,
        publisher: Rc<MetadataPublisher>,
        last_epoch: i64,
    ) -> Rc<Self> {
        let host = controller.host().expect("the channel is open").clone();
        let is_stopping = Cell::new(false);
        Rc::new(Self {
            core,
            stores,
            replicas,
            controller,
            host,
            publisher,
            last_epoch,
            is_stopping,
        })
    }

    /// Returns once every core has an image in which this run is registered, and the cluster has
    /// formed.
    pub async fn register(self: &Rc<Self>) -> Result<(), ClusterError> {
        let progress = self.publisher.progress();
        if !self.core.is_clustered() {
            let (outcome, committed) =
                self.controller.forward(self.registration_request().await, 0).await;
            self.core.node.controller_id.store(self.core.node_id(), Relaxed);
            Disagreement::default().report(&self.core.node.settings, &self.core.image());
            return accepted(committed.map(|()| outcome))
                .map_err(|error| ClusterError::Refused(error.message));
        }
        let mut last_warning = None;
        let is_forming =
            || self.core.image().shared_settings().is_some_and(SharedSettings::is_forming);
        while self.core.registration().is_none() || is_forming() {
            let version = progress.version();
            // A new node is refused before it is registered. Others may know only what is out of date.
            if self.core.image().broker(self.core.node_id()).is_none() {
                token::check_listeners(&self.core.node.settings, &self.core.image())?;
            }
            match self.correct_record().await {
                Err(error) if error.code == ErrorCode::DUPLICATE_BROKER_REGISTRATION => {
                    return Err(ClusterError::Refused(error.message));
                }
                outcome => warn_once(&mut last_warning, outcome),
            }
            self.core
                .runtime
                .timeout(INTERVAL, progress.until(|| progress.version() > version))
                .await;
        }
        progress.await_version(self.core.image().version()).await;
        token::check_listeners(&self.core.node.settings, &self.core.image())?;
        let mut disagreement = Disagreement::default();
        disagreement.report(&self.core.node.settings, &self.core.image());
        if let Some(key) = self.core.image().cluster_key() {
            token::save(&self.core, key).await;
        }
        self.core.spawn(self.clone().stay_registered(disagreement));
        Ok(())
    }

    async fn stay_registered(self: Rc<Self>, mut disagreement: Disagreement) {
        let (mut last_warning, mut has_key) = (None, self.core.image().cluster_key().is_some());
        while !self.is_stopping.get() {
            let image = self.core.image();
            disagreement.report(&self.core.node.settings, &image);
            if let Some(key) = image.cluster_key().filter(|_| !has_key) {
                token::save(&self.core, key).await;
                has_key = true;
            }
            drop(image);
            warn_once(&mut last_warning, self.correct_record().await);
            self.core.runtime.sleep(INTERVAL).await;
        }
    }

    /// Takes the next step, if any is needed: join, register, or report a failed drive or the
    /// node's settings.
    async fn correct_record(&self) -> Result<(), ApiError> {
        let (quorum, node_id) = (self.host.quorum(), self.core.node_id());
        let (image, member_id, wants_vote) =
            (quorum.image(), quorum.ballot().member_id, self.core.settings().is_voter());
        let address = self.core.dialer().map(|dialer| dialer.address.clone()).unwrap_or_default();
        let member = image.member(node_id).map(|it| (it.id, &it.address, it.wants_vote));
        // A node that hears no controller may have been dropped from the group without knowing.
        if member != Some((member_id, &address, wants_vote)) || quorum.controller_id().is_none() {
            return accepted(
                self.controller
                    .send(JoinRequest { member_id, node_id, address, wants_vote }, TIMEOUT)
                    .await,
            );
        }
        let Some(broker) =
            image.broker(node_id).filter(|it| it.incarnation == self.core.node.incarnation)
        else {
            return accepted(
                self.controller.send(self.registration_request().await, TIMEOUT).await,
            );
        };
        let failed_directories = self.core.node.failed_directories();
        // Until the cluster has settings, a controller may have had its image from a release that
        // keeps none, so it is told again and again.
        let is_told = broker.settings.as_ref().is_some_and(|it| it.has_key);
        if !is_told || failed_directories.iter().any(|id| broker.has_online(*id)) {
            let report = Report {
                node_id,
                broker_epoch: broker.epoch,
                failed_directories,
                settings: Some(own_settings(
                    &self.core.node.settings,
                    image.cluster_key().is_some(),
                )),
                ..Report::default()
            };
            return accepted(self.controller.send(report, TIMEOUT).await);
        }
        Ok(())
    }

    async fn registration_request(&self) -> RegisterRequest {
        let incomplete = self.core.calls.call_all(&self.stores, |stores| {
            let logs = stores.all().into_iter().flat_map(|store| store.logs());
            let keys = logs.filter(|log| log.state().is_incomplete()).map(|log| PartitionKey {
                topic_id: log.id().topic,
                partition: log.id().partition,
                leader_epoch: -1,
            });
            std::future::ready(keys.collect::<Vec<_>>())
        });
        let incomplete = incomplete.await.concat();
        let (node, ballot) = (&self.core.node, self.host.quorum().ballot());
        let online = node.storage().drives.iter().filter(|drive| !drive.has_failed());
        let directories = online.map(|it| OpenDirectory {
            id: it.id(),
            path: it.layout().root().display().to_string().into(),
        });
        RegisterRequest {
            member_id: ballot.member_id,
            node_id: self.core.node_id(),
            incarnation: node.incarnation,
            stopped_epoch: ballot.stopped_epoch,
            host: node.advertised.host.as_str().into(),
            port: node.advertised.port.into(),
            rack: node.settings.rack.as_deref().map(Into::into),
            cores: node.cores() as u32,
            directories: directories.collect(),
            listeners: node.listeners.clone(),
            settings: Some(own_settings(&node.settings, self.core.image().cluster_key().is_some())),
            last_epoch: self.last_epoch,
            incomplete,
        }
    }

    /// Lets the writes in flight finish, and gives up the partitions and the controller's role.
    pub async fn controlled_shutdown(&self) {
        self.is_stopping.set(true);
        if let Some(broker_epoch) = self.core.registration().filter(|_| self.core.is_clustered()) {
            self.core.calls.call_all(&self.replicas, |replicas| replicas.clone().quiesce()).await;
            let report = Report {
                node_id: self.core.node_id(),
                broker_epoch,
                stopped: true,
                ..Report::default()
            };
            let reported = self
                .core
                .runtime
                .timeout(2 * SHUTDOWN_TIMEOUT, self.controller.send(report, SHUTDOWN_TIMEOUT));
            if reported.await.is_some_and(|outcome| accepted(outcome).is_ok()) {
                // Its clients ask this broker where their partitions have gone.
                let stopped = || {
                    self.core.image().broker(self.core.node_id()).is_none_or(|it| !it.is_active())
                };
                self.core.runtime.timeout(TIMEOUT, self.publisher.progress().until(stopped)).await;
            }
            self.host.quorum().hand_over(HAND_OVER_TIMEOUT).await;
        }
        let _paused = self.host.pause().await;
        self.publisher.close().await;
        self.host.close();
        self.publisher.progress().await_removals().await;
    }

    /// Closes the metadata log. `cleanly` says that the drives have everything that this run has
    /// appended.
    pub async fn close(&self, cleanly: bool) {
        self.host
            .quorum()
            .close(self.core.registration().filter(|_| cleanly && self.core.is_clustered()))
            .await;
    }
}

/// Logs a failure once, however often it repeats.
fn warn_once(last: &mut Option<ApiError>, outcome: Result<(), ApiError>) {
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
        let has_no_say = own.kraft.role == Role::Controller;
        if has_no_say || before.as_ref().is_some_and(|before| Arc::ptr_eq(before, effective)) {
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
