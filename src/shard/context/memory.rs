//! How a core divides its share of the `memory` setting.
//!
//! Each use has a share of its own, so that none can starve another that it depends on: stalled
//! producers cannot keep out a heartbeat, nor slow readers a drain.

use std::rc::Rc;

use crate::io::sync::Budget;

/// The shares of one core's memory.
pub struct Memory {
    /// Produce requests that had wholly arrived when they were reached, until they are answered.
    pub produce: Rc<Budget>,
    /// Other requests that had wholly arrived.
    pub control: Rc<Budget>,
    /// Requests of any kind that were still arriving. Only these depend on a client's pace.
    pub arriving: Rc<Budget>,
    /// The same for a connection's first request, so that strangers wait only for each other.
    pub first_requests: Rc<Budget>,
    /// Replies that a socket has not taken yet.
    pub replies: Rc<Budget>,
    /// What fetches are reading for their replies. It only counts: the limit is that of `replies`.
    pub reading: Rc<Budget>,
    /// The partitions that fetches and their sessions watch.
    pub fetches: Rc<Budget>,
    /// The buffers of clients' TLS. Once it is spent, each connection makes do with one record.
    pub tls: Rc<Budget>,
    /// Batches on their way to followers.
    pub to_followers: Rc<Budget>,
    /// Batches that leaders have been asked for.
    pub from_leaders: Rc<Budget>,
    /// Segments on their way to the object store.
    pub uploads: Rc<Budget>,
    /// What has been read from there.
    pub remote_reads: Rc<Budget>,
    /// The most that one request may decode into. It then counts against that request's share.
    pub decode_bytes: usize,
    /// Groups, their offsets, and transactional ids.
    pub group_bytes: usize,
    /// For the core's stores together, which divide it further.
    pub storage_bytes: usize,
}

impl Memory {
    /// The most that one fetch may return.
    pub fn reply_max_bytes(&self) -> usize {
        self.replies.limit().max(1 << 20)
    }

    /// How much more may be read for replies just now.
    pub fn room_to_read(&self) -> usize {
        self.reply_max_bytes().saturating_sub(self.replies.used() + self.reading.used())
    }

    /// Divides `bytes`. A lone broker keeps none for replication, and one with no object store none for that.
    pub fn new(bytes: usize, is_clustered: bool, is_tiered: bool) -> Self {
        let percent = |share: usize| bytes / 100 * share;
        let replication = if is_clustered { 2 } else { 0 };
        let remote = if is_tiered { 5 } else { 0 };
        Self {
            produce: Budget::new(percent(3)),
            control: Budget::new(percent(2)),
            arriving: Budget::new(percent(5)),
            first_requests: Budget::new(percent(1)),
            replies: Budget::new(percent(4)),
            reading: Budget::new(0),
            fetches: Budget::new(percent(8)),
            tls: Budget::new(percent(1)),
            to_followers: Budget::new(percent(replication)),
            from_leaders: Budget::new(percent(replication)),
            uploads: Budget::new(percent(remote)),
            remote_reads: Budget::new(percent(remote)),
            decode_bytes: percent(25).max(4 << 20),
            group_bytes: percent(8),
            storage_bytes: percent(68 - 2 * (replication + remote)),
        }
    }
}
