//! Starts and stops the cores together. The first core leads, and the others do as it asks.

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::{join, join_all};

use super::background;
use super::balance::Balancer;
use super::cluster::{
    BrokerLifecycle, ClusterError, ClusterMonitor, MetadataPublisher, PeerListener, discovery,
    token,
};
use super::context::Storage;
use super::controller::ControllerHost;
use super::front::Shard;
use super::replica::ReplicaReviewer;
use super::stores::RecoveryError;
use super::tiering::{AccessCheck, TieringScheduler};
use crate::io::Disk;
use crate::protocol::Uuid;
use crate::quorum::log::{MetadataLog, MetadataLogError};
use crate::storage::identity::{self, IdentityError};
use crate::storage::{self, SharedDrive, Stats, recovery};

type Roots = [(Rc<dyn Disk>, PathBuf)];

/// Why a broker could not start.
#[derive(Debug, thiserror::Error)]
pub enum BootError {
    #[error(transparent)]
    Identity(#[from] IdentityError),
    #[error(transparent)]
    Metadata(#[from] MetadataLogError),
    #[error(transparent)]
    Recovery(#[from] RecoveryError),
    #[error(transparent)]
    Cluster(#[from] ClusterError),
}

/// Recovers every drive, registers the broker, and leaves every core ready to serve. Call it on the
/// first core. In a cluster it waits for as long as there is no controller.
pub async fn boot(shard: &Rc<Shard>) -> Result<(), BootError> {
    boot_without_background_work(shard).await?;
    // Not before now, or retention would go by settings that have since changed.
    let start = |shard: &Rc<Shard>| {
        let access = AccessCheck::start(shard.core(), shard.partitions().remote().clone());
        background::start(shard.core(), shard.stores(), &access);
        TieringScheduler::start(
            shard.core(),
            shard.partitions().clone(),
            shard.partitions().remote().clone(),
        );
        let shard = shard.clone();
        // With a block of ids in hand, the core admits producers even while there is no controller.
        async move {
            if shard.is_clustered() {
                let _ = shard.producer_ids().generate().await;
            }
        }
    };
    shard.call_all(start).await;
    let host = shard.controller().host().expect("the node has joined the quorum").clone();
    Balancer::start(shard.core(), host, shard.load_meter().clone(), shard.core_mover().clone());
    Ok(())
}

/// Like [`boot`], but nothing will expire, be compacted, be scrubbed or be balanced.
pub async fn boot_without_background_work(shard: &Rc<Shard>) -> Result<(), BootError> {
    let roots: Vec<_> = shard.disks.iter().cloned().zip(shard.node.roots.iter().cloned()).collect();
    for (disk, root) in &roots {
        recovery::make_room(&**disk, root).await;
    }
    let listener = PeerListener::new(
        shard.core().clone(),
        shard.controller().clone(),
        shard.feeds().clone(),
        shard.transaction_channel().clone(),
        shard.lag_channel(),
        shard.load_meter().clone(),
    );
    let mut log = find_metadata(shard, &roots, &listener).await?;
    let (image, cluster_id) = (log.state().image.clone(), shard.node.storage().cluster_id);
    let (own, token) = (image.clone(), shard.join_token());
    let prepare = move |shard: &Rc<Shard>| {
        if let Some(dialer) = shard.dialer() {
            dialer.cluster_id.set(cluster_id);
        }
        shard.set_login_rules(&own, token);
        shard.metadata().set_image(Rc::new(own));
        ReplicaReviewer::start(shard.core(), shard.replicas().clone(), shard.controller().clone());
        async {}
    };
    shard.call_all(prepare).await;
    let (recovered, checked) =
        join(recover(shard, &mut log), discovery::check_peers(shard, &image)).await;
    checked?;
    recovered?;
    let lifecycle = shard.lifecycle().get_or_init(|| join_quorum(shard, log, listener));
    lifecycle.register().await?;
    report_missing_drives(shard);
    Ok(())
}

/// Joins in keeping the metadata log, and has the cores follow it.
fn join_quorum(shard: &Shard, log: MetadataLog, listener: Rc<PeerListener>) -> Rc<BrokerLifecycle> {
    let (core, controller) = (shard.core(), shard.controller());
    let last_epoch = log.state().image.broker(core.node_id()).map(|it| it.epoch);
    let last_epoch = last_epoch.filter(|it| *it != log.state().ballot.doubted_epoch).unwrap_or(-1);
    assert_eq!(
        core.image().version(),
        log.state().image.version(),
        "the cores have the log's image"
    );
    let host = ControllerHost::start(core.clone(), log);
    let publisher =
        MetadataPublisher::start(core.clone(), host.clone(), shard.metadata().clone(), listener);
    controller.open(host.clone(), publisher.progress().clone());
    shard.core_mover().open(publisher.progress().clone());
    if core.is_clustered() {
        ClusterMonitor::start(core, host);
    }
    let (stores, replicas) = (shard.stores().clone(), shard.replicas().clone());
    BrokerLifecycle::new(core.clone(), stores, replicas, controller.clone(), publisher, last_epoch)
}

fn report_missing_drives(shard: &Shard) {
    let (image, drives) = (shard.image(), &shard.node.storage().drives);
    let known = image.broker(shard.node_id()).into_iter().flat_map(|broker| &broker.directories);
    let absent = known.filter(|known| drives.iter().all(|drive| drive.id() != known.id));
    let partitions = || image.topics().flat_map(|topic| &topic.partitions);
    for absent in absent.filter(|known| partitions().any(|it| it.directories.contains(&known.id))) {
        let drive = &absent.path;
        tracing::error!(%drive, "a data directory is missing; its partitions are offline until it is back");
    }
}

/// Recovers the drives. If that drops a torn tail, the node is no longer sure to have all that it
/// acknowledged. Recovery leaves no trace of one, so the doubt is stored first and lifted afterwards.
async fn recover(shard: &Rc<Shard>, log: &mut MetadataLog) -> Result<(), BootError> {
    let (image, ballot) = (log.state().image.clone(), log.state().ballot.clone());
    let epoch = image.broker(shard.node_id()).map(|it| it.epoch).filter(|_| shard.is_clustered());
    let crashed = epoch.filter(|it| ![ballot.stopped_epoch, ballot.doubted_epoch].contains(it));
    if let Some(epoch) = crashed {
        log.doubt(epoch).await?;
    }
    shard.stores().recover(&image).await?;
    if crashed.is_some() && !shard.node.storage().drives.iter().any(|it| it.had_torn_tail()) {
        log.doubt(ballot.doubted_epoch).await?;
    }
    Ok(())
}

/// Opens the metadata log. A node that has none yet looks for its cluster, or founds it.
async fn find_metadata(
    shard: &Rc<Shard>,
    roots: &Roots,
    listener: &Rc<PeerListener>,
) -> Result<MetadataLog, BootError> {
    let kept = match identity::is_claimed(roots).await? {
        true => Some(open_metadata(shard, roots, None).await?),
        false => None,
    };
    // A node with metadata must never be seen without it, or the others might found a new cluster.
    let has_members = kept.as_ref().is_some_and(|log| !log.state().image.members().is_empty());
    if has_members {
        listener.note_metadata();
    }
    listener.start();
    let kept = match kept {
        Some(log) if has_members => return Ok(log),
        kept => kept,
    };
    let found = discovery::find_cluster(shard, !identity::holds_data(roots).await?).await?;
    if let Some((cluster_id, dialer)) = found.zip(shard.dialer()) {
        dialer.cluster_id.set(cluster_id);
        let token = token::obtain(shard, dialer, |hash| listener.show_ticket_hash(hash)).await?;
        shard.set_login_rules(&shard.image(), token);
    }
    let mut log = match kept {
        Some(log) => log,
        None => open_metadata(shard, roots, found).await?,
    };
    let own = shard.node.storage().cluster_id;
    match found {
        Some(theirs) if theirs != own => Err(ClusterError::Foreign { own, theirs })?,
        Some(_) => {}
        None => {
            log.append(&discovery::founding_records(shard, log.state().ballot.member_id)).await?;
            listener.note_metadata();
        }
    }
    Ok(log)
}

async fn open_metadata(
    shard: &Shard,
    roots: &Roots,
    cluster_id: Option<Uuid>,
) -> Result<MetadataLog, BootError> {
    let (settings, first_id) = (&shard.node.settings, std::cell::Cell::new(cluster_id));
    let new_id = || first_id.take().unwrap_or_else(|| shard.new_id());
    let identity = identity::establish(roots, settings.node_id, &new_id).await?;
    let (mut log, _) = MetadataLog::open(roots, &identity, shard.runtime.random()).await?;
    log.set_own_settings(Arc::new(settings.clone()));
    let drive = |(id, root): (_, &PathBuf)| Arc::new(SharedDrive::new(id, root.clone()));
    let drives = identity.directories.iter().copied().zip(&shard.node.roots).map(drive).collect();
    shard.node.storage.get_or_init(|| Storage { cluster_id: identity.cluster_id, drives });
    Ok(log)
}

/// Hands the broker's partitions over, and stops every store cleanly. Call it on the first core. It
/// gives what each store had done.
pub async fn stop(shard: &Rc<Shard>) -> (Vec<Stats>, storage::Result<()>) {
    let lifecycle = shard.lifecycle().get().expect("only a broker that has booted is stopped");
    lifecycle.controlled_shutdown().await;
    let stop_stores = |shard: &Rc<Shard>| {
        shard.replicas().retire();
        join_all(shard.stores().all().into_iter().map(|store| async move {
            let stopped = store.stop().await;
            (store.stats(), stopped)
        }))
    };
    let (stats, results): (_, Vec<_>) =
        shard.call_all(stop_stores).await.into_iter().flatten().unzip();
    let stopped: storage::Result<()> = results.into_iter().collect();
    lifecycle.close(stopped.is_ok()).await;
    (stats, stopped)
}
