//! Answers reads from what is committed, while a coordinator's newest records cannot be.
//!
//! A coordinator's state includes every record that it has appended, so it can say nothing while
//! one of them lacks replicas. A second copy is then loaded, up to the high watermark.

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::time::Duration;

use bytes::Bytes;

use super::machine::StateMachine;
use crate::io::sync::Budget;
use crate::record::{Batch, Offset};
use crate::shard::context::CoreContext;
use crate::shard::partitions::LeaderLog;

/// How often a copy is looked at, to be dropped if it is out of date.
const REVIEW_INTERVAL: Duration = Duration::from_secs(1);

/// A coordinator as of an offset.
pub struct Snapshot<M> {
    coordinator: M,
    /// It has the records before this.
    end: Offset,
}

impl<M> Snapshot<M> {
    pub fn coordinator(&self) -> &M {
        &self.coordinator
    }
}

/// The latest copy of one coordinator, for as long as it is up to date.
pub struct CommittedCopy<M> {
    latest: RefCell<Weak<Snapshot<M>>>,
    loading: Rc<Budget>,
}

impl<M> Default for CommittedCopy<M> {
    fn default() -> Self {
        Self { latest: RefCell::default(), loading: Budget::new(1) }
    }
}

impl<M: StateMachine> CommittedCopy<M> {
    /// The copy, if it has the records before `end`.
    pub fn reaching(&self, end: Offset) -> Option<Rc<Snapshot<M>>> {
        self.latest.borrow().upgrade().filter(|snapshot| snapshot.end >= end)
    }

    /// A copy that has all that is committed now. It is kept only while `is_in_service`.
    pub async fn load(
        &self,
        core: &CoreContext,
        leader: LeaderLog,
        is_in_service: impl Fn() -> bool + 'static,
    ) -> Option<Rc<Snapshot<M>>> {
        let wanted = leader.log.high_watermark();
        let _loading = self.loading.reserve(1).await;
        if let Some(snapshot) = self.reaching(wanted) {
            return Some(snapshot);
        }
        let (mut coordinator, end) = (M::new_copy(core), leader.log.high_watermark());
        let replay = |batch: &Batch, key: &[u8], value: Option<&[u8]>| {
            let copy = Bytes::copy_from_slice;
            match batch.header.base_offset < end {
                true => coordinator.replay(batch, &copy(key), value.map(copy).as_ref()),
                false => Ok(()),
            }
        };
        leader.store.replay_records(&leader.log, replay).await.ok()?;
        let snapshot = Rc::new(Snapshot { coordinator, end });
        self.latest.replace(Rc::downgrade(&snapshot));
        let (runtime, kept) = (core.runtime.clone(), snapshot.clone());
        core.spawn(async move {
            while is_in_service() && leader.log.high_watermark() == kept.end {
                runtime.sleep(REVIEW_INTERVAL).await;
            }
        });
        Some(snapshot)
    }
}
