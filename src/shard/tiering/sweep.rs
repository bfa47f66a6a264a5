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

/// Ends an error about a store that does not match the metadata.
pub const OTHER_HISTORY: &str = "this broker reaches another store, or the cluster has started from a backup \
    or a copy: see \"When the store does not match\" in docs/tiered-storage.md";

/// Fails if a partition has objects that no leader at this revision can have made.
pub async fn check_not_ahead(storage: &RemoteStorage, log: LogId, revision: u64) -> io::Result<()> {
    let listing = storage.client.list(&storage.client.home(log).prefix(), None).await?;
    let is_ahead =
        |key: &&String| layout::parse(key).is_some_and(|it| it.1.revision > revision + 1);
    match listing.keys.iter().find(is_ahead) {
        Some(key) => {
            Err(io::Error::other(format!("{key} is newer than the metadata; {OTHER_HISTORY}")))
        }
        None => Ok(()),
    }
}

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
    if remote.manifest.is_none() {
        check_not_ahead(storage, log, remote.revision).await?;
    }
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
