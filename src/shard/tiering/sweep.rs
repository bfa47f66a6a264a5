//! Deletes the objects that nothing can need: abandoned uploads, and all of a deleted topic.

use std::io;

use rustc_hash::FxHashSet;

use crate::protocol::Uuid;
use crate::protocol::remote::RemoteLog;
use crate::record::LeaderEpoch;
use crate::remote::layout::{self, topic_prefix};
use crate::remote::manifest::reaching;
use crate::shard::remote::RemoteStorage;
use crate::storage::LogId;

/// `remote` and `epoch` are of one image, however old, so a deposed leader does no harm here.
///
/// A later revision names only what this one does, and objects that were made for it in the epoch that
/// commits it. So an object that is not named here is dead if it was made for this revision or an
/// earlier one, or in an earlier epoch.
pub async fn sweep(
    storage: &RemoteStorage,
    log: LogId,
    remote: &RemoteLog,
    epoch: LeaderEpoch,
) -> io::Result<()> {
    let manifest = storage.catalog.manifest(log, remote).await?;
    let listed = manifest.pages.iter().chain(&manifest.segments).map(|it| it.id);
    let mut named = FxHashSet::from_iter(listed.chain(remote.manifest).map(|id| id.nonce));
    for page in &manifest.pages {
        let page = storage.catalog.page(log, page.id).await?;
        named.extend(reaching(&page.segments, manifest.dropped_end).iter().map(|it| it.id.nonce));
    }
    let is_dead = |key: &String| {
        layout::parse(key).is_some_and(|(_, id, _)| {
            !named.contains(&id.nonce)
                && (id.revision <= remote.revision || id.leader_epoch < epoch.0)
        })
    };
    delete_where(storage, &storage.client.home(log).prefix(), is_dead).await.map(drop)
}

/// Says whether there was nothing to delete.
pub async fn purge(storage: &RemoteStorage, cluster: Uuid, topic: Uuid) -> io::Result<bool> {
    Ok(delete_where(storage, &topic_prefix(cluster, topic), |_| true).await? == 0)
}

async fn delete_where(
    storage: &RemoteStorage,
    prefix: &str,
    is_dead: impl Fn(&String) -> bool,
) -> io::Result<usize> {
    let (mut next, mut count) = (None, 0);
    loop {
        let mut listing = storage.client.list(prefix, next).await?;
        listing.keys.retain(&is_dead);
        storage.client.delete(&listing.keys).await?;
        (next, count) = (listing.next, count + listing.keys.len());
        if next.is_none() {
            return Ok(count);
        }
    }
}
