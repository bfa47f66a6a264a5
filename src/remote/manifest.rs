//! How a manifest grows and expires. Its old segments move to pages, so a revision rewrites a few
//! kilobytes however long the partition is.

use super::objects::{Manifest, Page};
use crate::config::TopicConfig;
use crate::protocol::remote::{ObjectId, RemoteLog, RemoteSegment};

/// A page has this many segments.
pub const PAGE_SEGMENTS: usize = 512;

/// What decides whether a partition's oldest remote segment goes.
#[derive(Clone, Copy)]
pub struct Expiry<'a> {
    pub config: &'a TopicConfig,
    pub now_ms: i64,
    /// The partition's bytes that are only local.
    pub pending_bytes: u64,
}

impl Expiry<'_> {
    /// For a log that starts at `start` and has `bytes` in the store.
    pub fn takes(&self, oldest: &RemoteSegment, start: i64, bytes: u64) -> bool {
        let TopicConfig { retention_ms, retention_bytes, cleanup_delete, .. } = *self.config;
        let is_old =
            retention_ms >= 0 && self.now_ms.saturating_sub(oldest.newest_ms) > retention_ms;
        let left = bytes.saturating_sub(oldest.bytes) + self.pending_bytes;
        let is_surplus = u64::try_from(retention_bytes).is_ok_and(|limit| left >= limit);
        oldest.end <= start || (cleanup_delete && (is_old || is_surplus))
    }
}

/// The one that has `offset`, or the first after it.
pub fn reaching(segments: &[RemoteSegment], offset: i64) -> &[RemoteSegment] {
    &segments[segments.partition_point(|it| it.end <= offset)..]
}

impl Manifest {
    /// One that leaves a gap makes all before it expire.
    pub fn push(&mut self, segment: RemoteSegment, last_epoch: i32) {
        if segment.id.start > self.end {
            self.start = self.start.max(segment.id.start);
        }
        (self.end, self.last_epoch, self.bytes) =
            (segment.end, last_epoch, self.bytes + segment.bytes);
        self.segments.push(segment);
    }

    /// Moves the first `count` segments to a page, if it has so many. The page is to be stored under `id`.
    pub fn seal(&mut self, count: usize, id: ObjectId) -> Option<(ObjectId, Page)> {
        let segments =
            Vec::from_iter((self.segments.len() >= count).then(|| self.segments.drain(..count))?);
        let most = |of: fn(&RemoteSegment) -> i64| segments.iter().map(of).max().unwrap_or(-1);
        let id = ObjectId { start: segments.first()?.id.start, ..id };
        self.pages.push(RemoteSegment {
            id,
            end: most(|it| it.end),
            bytes: segments.iter().map(|it| it.bytes).sum(),
            peak_ms: most(|it| it.peak_ms),
            newest_ms: most(|it| it.newest_ms),
        });
        Some((id, Page { segments }))
    }

    /// Drops its oldest segment, and gives the page that has gone with it, if one has.
    pub fn drop_oldest(&mut self, oldest: &RemoteSegment) -> Option<ObjectId> {
        (self.dropped_end, self.start) = (oldest.end, self.start.max(oldest.end));
        self.bytes = self.bytes.saturating_sub(oldest.bytes);
        if self.pages.is_empty() {
            self.segments.retain(|it| it.end > oldest.end);
        }
        self.pages
            .first()
            .is_some_and(|page| page.end <= oldest.end)
            .then(|| self.pages.remove(0).id)
    }

    /// What the metadata is to say once this is stored under `id`.
    pub fn summary(&self, id: ObjectId, oldest: Option<RemoteSegment>) -> RemoteLog {
        RemoteLog {
            revision: id.revision,
            resets: 0,
            manifest: Some(id),
            start: self.start,
            end: self.end,
            last_epoch: self.last_epoch,
            bytes: self.bytes,
            peak_ms: self
                .pages
                .iter()
                .chain(&self.segments)
                .map(|it| it.peak_ms)
                .max()
                .unwrap_or(-1),
            oldest,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::remote::objects::encode;

    fn segment(start: i64) -> RemoteSegment {
        let id = ObjectId { start, ..ObjectId::default() };
        RemoteSegment { id, end: start + 1, bytes: 10, peak_ms: start, newest_ms: start }
    }

    #[test]
    fn a_million_segments_make_a_small_manifest() {
        let mut manifest = Manifest::default();
        for start in 0..1_000_000 {
            manifest.push(segment(start), 0);
            manifest.seal(PAGE_SEGMENTS, ObjectId::default());
        }
        assert!(encode(&manifest).len() < 150_000);
        assert_eq!(reaching(&manifest.pages, 1000)[0].id.start, 512);
        let gone = (0..513).filter_map(|start| manifest.drop_oldest(&segment(start)));
        assert_eq!(gone.count(), 1);
        assert_eq!((manifest.start, manifest.bytes), (513, 9_994_870));
    }

    #[test]
    fn retention_counts_both_tiers() {
        let config =
            TopicConfig { retention_ms: 100, retention_bytes: 50, ..TopicConfig::default() };
        let takes = |now_ms, pending_bytes, start| {
            Expiry { config: &config, now_ms, pending_bytes }.takes(&segment(0), start, 30)
        };
        assert!(!takes(100, 29, 0));
        assert!(takes(101, 0, 0) && takes(0, 30, 0) && takes(0, 0, 1));
    }
}
