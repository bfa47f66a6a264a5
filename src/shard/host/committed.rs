//! Answers questions from what is committed, while a coordinator's newest records cannot be.
//!
//! A coordinator's state includes every record that it has appended, so it can say nothing while
//! one of them lacks replicas. A second copy is then loaded, up to the high watermark.

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::time::Duration;

use bytes::Bytes;

use super::{Host, Hosts, Machine, State};
use crate::group::Time;
use crate::io::sync::Budget;
use crate::metadata::Image;
use crate::protocol::ErrorCode;
use crate::record::{Batch, Offset};
use crate::shard::Led;

/// How long a question waits for the newest records before it is answered without them.
const PATIENCE: Duration = Duration::from_secs(1);
/// How often a copy is looked at, to be dropped if it is out of date.
const REVIEW_INTERVAL: Duration = Duration::from_secs(1);

struct Snapshot<M> {
    coordinator: M,
    /// It has the records before this.
    end: Offset,
}

pub(super) struct Committed<M> {
    latest: RefCell<Weak<Snapshot<M>>>,
    loading: Rc<Budget>,
}

impl<M> Default for Committed<M> {
    fn default() -> Self {
        Self { latest: RefCell::default(), loading: Budget::new(1) }
    }
}

impl<M: Machine> Hosts<M> {
    /// Like [`Hosts::coordinate`], for a handler that changes nothing.
    pub fn read<T: 'static, H: Fn(&M, &Image, Time) -> T + 'static>(
        &self,
        partition: i32,
        look: H,
    ) -> impl Future<Output = Result<T, ErrorCode>> + use<M, T, H> {
        let (host, look) = (self.get(partition), Rc::new(look));
        let first = look.clone();
        let answer =
            self.submit(partition, move |turn| first(turn.coordinator, turn.topics, turn.now));
        async move {
            let (value, (pending, _)) = answer.take().await?;
            let host = host.ok_or(ErrorCode::NOT_COORDINATOR)?;
            let led = host.led()?;
            let end = led.log.high_watermark();
            let patience = host.committed.reaching(end).map_or(PATIENCE, |_| Duration::ZERO);
            match pending.committed(host.shard.runtime.now() + patience).await {
                Ok(()) => return Ok(value),
                Err(error) if error.code == ErrorCode::NOT_LEADER_OR_FOLLOWER => {
                    return Err(ErrorCode::NOT_COORDINATOR);
                }
                // A new leader cannot tell what the last one has acknowledged.
                Err(_) if !led.knows_high_watermark() => {
                    return Err(ErrorCode::COORDINATOR_NOT_AVAILABLE);
                }
                Err(_) => drop(value),
            }
            let snapshot = host.shard.detach(host.clone().snapshot(led)).await;
            let snapshot = snapshot.ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE)?;
            host.led()?;
            Ok(look(&snapshot.coordinator, &host.shard.image(), host.now()))
        }
    }
}

impl<M> Committed<M> {
    fn reaching(&self, end: Offset) -> Option<Rc<Snapshot<M>>> {
        self.latest.borrow().upgrade().filter(|snapshot| snapshot.end >= end)
    }
}

impl<M: Machine> Host<M> {
    fn led(&self) -> Result<Led, ErrorCode> {
        match &*self.state.borrow() {
            State::Ready(loaded) => Ok(loaded.led.clone()),
            State::Retired => Err(ErrorCode::NOT_COORDINATOR),
            State::Loading(_) | State::Away => Err(ErrorCode::COORDINATOR_NOT_AVAILABLE),
        }
    }

    /// A copy that has all that is committed now.
    async fn snapshot(self: Rc<Self>, led: Led) -> Option<Rc<Snapshot<M>>> {
        let wanted = led.log.high_watermark();
        let _turn = self.committed.loading.reserve(1).await;
        if let Some(snapshot) = self.committed.reaching(wanted) {
            return Some(snapshot);
        }
        let (mut coordinator, end) = (M::new_copy(&self.shard), led.log.high_watermark());
        let replay = |batch: &Batch, key: &[u8], value: Option<&[u8]>| {
            let copy = Bytes::copy_from_slice;
            match batch.header.base_offset < end {
                true => coordinator.replay(batch, &copy(key), value.map(copy).as_ref()),
                false => Ok(()),
            }
        };
        led.store.replay_records(&led.log, replay).await.ok()?;
        let snapshot = Rc::new(Snapshot { coordinator, end });
        self.committed.latest.replace(Rc::downgrade(&snapshot));
        let (host, kept) = (self.clone(), snapshot.clone());
        self.shard.spawn(async move {
            while host.led().is_ok() && led.log.high_watermark() == kept.end {
                host.shard.runtime.sleep(REVIEW_INTERVAL).await;
            }
        });
        Some(snapshot)
    }
}
