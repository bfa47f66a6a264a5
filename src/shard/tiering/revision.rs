//! One step of a partition's remote log: new segments, what has expired, and the manifest of both.
//!
//! The order is upload, verify, commit, delete. Local retention goes by the committed revision
//! alone, and an object is deleted only once a committed revision has dropped it.

use std::io;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::try_join;

use super::policy::{Sizes, due_end};
use super::sweep::{OTHER_HISTORY, check_not_ahead};
use crate::io::sync::Permit;
use crate::io::{Chunk, Pacer};
use crate::protocol::ErrorCode;
use crate::protocol::peer::Setting;
use crate::protocol::remote::{ObjectId, RemoteLog, RemoteSegment};
use crate::record::Offset;
use crate::remote::layout::{Home, Kind};
use crate::remote::manifest::{Expiry, PAGE_SEGMENTS};
use crate::remote::objects::{Indexes, Manifest, SegmentBuilder, encode};
use crate::shard::context::CoreContext;
use crate::shard::partitions::LeaderLog;
use crate::shard::remote::Backoff;
use crate::storage::{ReadLimit, Reader};

/// The most that one revision adds and drops, so that other partitions get their turns.
const UPLOADS_MAX: usize = 16;
const DROPS_MAX: usize = 1024;
const READ_BYTES_MAX: usize = 1 << 20;

/// The next revision of a partition that this core leads.
pub struct Revision {
    core: Rc<CoreContext>,
    leader: LeaderLog,
    /// The committed one.
    old: Arc<RemoteLog>,
    sizes: Sizes,
}

impl Revision {
    pub fn new(core: Rc<CoreContext>, leader: LeaderLog) -> Self {
        let (old, sizes) = (
            core.remote_log(&leader.log).unwrap_or_default(),
            Sizes::within(core.memory.uploads.limit()),
        );
        Self { core, leader, old, sizes }
    }

    /// Whether it would change anything. It reads no file and makes no call.
    pub fn is_due(&self) -> bool {
        self.due_end(self.first_pending()).is_some() || self.would_drop()
    }

    /// Whether records have expired or been deleted that the manifest still offers.
    pub fn would_drop(&self) -> bool {
        let expires = |oldest| {
            self.with_expiry(self.old.end, |it| it.takes(oldest, self.start(), self.old.bytes))
        };
        self.old.manifest.is_some_and(|id| id.start < self.old.start)
            || self.old.oldest.as_ref().is_some_and(expires)
    }

    fn start(&self) -> i64 {
        self.old.log_start(self.leader.log.state().start.0)
    }

    fn first_pending(&self) -> Offset {
        self.leader.log.state().start.max(Offset(self.old.floor()))
    }

    fn due_end(&self, from: Offset) -> Option<Offset> {
        let log = &self.leader.log;
        // A relaxed topic's high watermark may be ahead of the disk.
        let stable = log.last_stable().min(log.durable_end());
        due_end(
            &log.state(),
            &log.config(),
            (from, stable),
            self.sizes.object_bytes,
            self.core.runtime.wall_ms(),
        )
    }

    fn with_expiry<T>(&self, end: i64, judge: impl FnOnce(Expiry<'_>) -> T) -> T {
        let (log, now_ms) = (&self.leader.log, self.core.runtime.wall_ms());
        judge(Expiry {
            config: &log.config(),
            now_ms,
            pending_bytes: log.state().bytes_from(Offset(end)),
        })
    }

    fn home(&self) -> Home {
        self.leader.remote.client.home(self.leader.log.id())
    }

    fn new_id(&self, start: i64) -> ObjectId {
        let (leader_epoch, nonce) = (self.leader.epoch.0, self.core.runtime.random());
        ObjectId { start, leader_epoch, revision: self.old.revision + 1, nonce }
    }

    /// Gives the number of the revision, if it was committed and all that it has dropped is deleted.
    /// `abandoned` is left with the keys that it has written in vain.
    pub async fn run(
        self,
        may_upload: bool,
        abandoned: &mut Vec<String>,
    ) -> io::Result<Option<u64>> {
        let (remote, home) = (&self.leader.remote, self.home());
        let mut manifest = self.committed_manifest().await?;
        manifest.start = manifest.start.max(self.start());
        if may_upload {
            self.upload(&mut manifest, abandoned).await?;
        }
        let mut dropped = Vec::from_iter(self.old.manifest.map(|id| home.key(id, Kind::Manifest)));
        let oldest = self.expire(&mut manifest, &mut dropped).await?;
        while let Some((id, page)) = manifest
            .seal(PAGE_SEGMENTS.min(self.sizes.chunk_bytes as usize / 256).max(4), self.new_id(0))
        {
            abandoned.push(home.key(id, Kind::Page));
            remote.client.put(&home.key(id, Kind::Page), vec![encode(&page)]).await?;
        }
        self.describe_topic(&mut manifest);
        let id = self.new_id(manifest.start);
        abandoned.push(home.key(id, Kind::Manifest));
        remote.client.put(&home.key(id, Kind::Manifest), vec![encode(&manifest)]).await?;
        // From here on, only a sweep can tell whether they count.
        abandoned.clear();
        if !self
            .commit(&RemoteLog { resets: self.old.resets, ..manifest.summary(id, oldest) })
            .await
        {
            return Ok(None);
        }
        remote.client.delete(&dropped).await.map(|()| Some(id.revision))
    }

    /// Fails if the store knows a later history than the metadata, since going on would delete that.
    async fn committed_manifest(&self) -> io::Result<Manifest> {
        let (remote, log) = (&self.leader.remote, self.leader.log.id());
        if self.old.manifest.is_none() {
            check_not_ahead(remote, log, self.old.revision).await?;
        }
        match remote.catalog.manifest(log, &self.old).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Err(io::Error::other(format!("{error}; {OTHER_HISTORY}")))
            }
            found => found.map(|it| Manifest::clone(&it)),
        }
    }

    /// One segment is gathered while the last ones are sent.
    async fn upload(&self, manifest: &mut Manifest, written: &mut Vec<String>) -> io::Result<()> {
        let (mut from, mut sending) = (self.first_pending(), Vec::new());
        let failed = Rc::new(std::cell::Cell::new(false));
        while let Some(limit) =
            self.due_end(from).filter(|_| sending.len() < UPLOADS_MAX && !failed.get())
        {
            let pending = self.leader.log.state().bytes_from(from) as usize;
            let mut memory =
                self.core.memory.uploads.reserve(pending.min(self.sizes.object_bytes)).await;
            let Some((segment, parts, indexes)) = self.gather(from, limit, &mut memory).await?
            else {
                break;
            };
            manifest.push(segment, indexes.epochs.last().map_or(0, |it| it.epoch));
            from = Offset(segment.end);
            let [log, index] =
                [Kind::Log, Kind::Indexes].map(|kind| self.home().key(segment.id, kind));
            written.extend([log.clone(), index.clone()]);
            let (client, failed) = (self.leader.remote.client.clone(), failed.clone());
            sending.push(self.core.detach(async move {
                let sent =
                    try_join(client.put(&log, parts), client.put(&index, vec![encode(&indexes)]))
                        .await;
                drop(memory);
                sent.inspect_err(|_| failed.set(true))
            }));
        }
        futures_util::future::join_all(sending)
            .await
            .into_iter()
            .try_for_each(|sent| sent.map(drop))
    }

    /// Reads the log as a follower would, so each batch has been verified.
    async fn gather(
        &self,
        from: Offset,
        limit: Offset,
        memory: &mut Permit,
    ) -> io::Result<Option<(RemoteSegment, Vec<bytes::Bytes>, Indexes)>> {
        let (LeaderLog { store, log, .. }, mut pacer) =
            (&self.leader, Pacer::new(&*self.core.runtime));
        let unreadable = |error| io::Error::other(format!("cannot read the local log: {error}"));
        let (mut builder, mut has_more) =
            (SegmentBuilder::new(self.new_id(from.0), self.sizes.chunk_bytes), true);
        while let (RemoteSegment { end, bytes, .. }, true) = (*builder.segment(), has_more)
            && end < limit.0
            && let room @ 1.. = self.sizes.object_bytes.saturating_sub(bytes as usize)
        {
            // The turn is given up at once: a read from the drive waits for one of its own.
            let max_bytes = store.background().admit_up_to(room.min(READ_BYTES_MAX)).await.bytes();
            let wanted = ReadLimit { max_bytes, at_least_one: true, reader: Reader::Follower };
            let read = store.reader().read(log, Offset(end), wanted).await.map_err(unreadable)?;
            // A slice of the tail cache would keep a whole buffer alive for as long as the store takes.
            let mut copy = Vec::with_capacity(read.bytes);
            for chunk in &read.chunks {
                let Chunk::Memory(bytes) = chunk else { unreachable!("a follower gets copies") };
                copy.extend_from_slice(bytes);
            }
            has_more = read.bytes > 0 && builder.extend(copy.into(), limit.0);
            memory.resize(memory.amount().max(builder.segment().bytes as usize));
            pacer.breathe().await;
        }
        let (segment, parts, mut indexes) = builder.finish(self.core.runtime.wall_ms());
        if segment.bytes == 0 {
            return Ok(None);
        }
        let aborted =
            store.reader().aborted(log, from, Offset(segment.end)).await.map_err(unreadable)?;
        indexes.aborted = aborted.iter().map(Into::into).collect();
        indexes.producers = store.producers().snapshot(log, Offset(segment.end)).await;
        // A deposed leader's log may have been cut and filled again under the reads.
        let deposed = || io::Error::other("it is no longer led here");
        self.leader
            .is_current(&self.core)
            .then_some(Some((segment, parts, indexes)))
            .ok_or_else(deposed)
    }

    /// Drops what has expired, adds its keys to `dropped`, and gives the oldest segment that is left.
    async fn expire(
        &self,
        manifest: &mut Manifest,
        dropped: &mut Vec<String>,
    ) -> io::Result<Option<RemoteSegment>> {
        let (catalog, home) = (&self.leader.remote.catalog, self.home());
        while let Some(oldest) = catalog
            .segment(self.leader.log.id(), manifest, (manifest.dropped_end, i64::MIN))
            .await?
        {
            let expires = self
                .with_expiry(manifest.end, |it| it.takes(&oldest, manifest.start, manifest.bytes));
            if !expires || dropped.len() > 2 * DROPS_MAX {
                return Ok(Some(oldest));
            }
            dropped.extend([Kind::Log, Kind::Indexes].map(|kind| home.key(oldest.id, kind)));
            dropped.extend(manifest.drop_oldest(&oldest).map(|page| home.key(page, Kind::Page)));
        }
        Ok(None)
    }

    fn describe_topic(&self, manifest: &mut Manifest) {
        if let Some(topic) = self.core.image().topic_by_id(self.leader.log.id().topic) {
            let settings = topic
                .overrides
                .iter()
                .map(|(name, value)| Setting { name: name.into(), value: value.into() });
            (manifest.topic, manifest.partition_count) =
                (topic.name.clone(), topic.partitions.len() as i32);
            (manifest.settings, manifest.written_ms) =
                (settings.collect(), self.core.runtime.wall_ms());
        }
    }

    /// It asks until the outcome is known, so that a controller's absence costs no second upload.
    async fn commit(&self, revised: &RemoteLog) -> bool {
        let (remote, log, mut backoff) =
            (&self.leader.remote, self.leader.log.id(), Backoff::default());
        loop {
            match remote.committer.revise((log, self.leader.epoch), revised).await {
                Err(ErrorCode::REQUEST_TIMED_OUT) => {
                    let cause = "the controller has not committed an upload: it is away, or the brokers' remote.storage.url differ";
                    remote.lags.note_failure(log, cause.to_owned());
                    self.core.runtime.sleep(backoff.next(&*self.core.runtime)).await;
                }
                outcome => return outcome == Ok(true),
            }
        }
    }
}
