//! The owner's half of a fetch: the partitions that one connection wants from this core.
//!
//! A commit marks its partitions ready, and a poll looks only at those, so a partition with
//! nothing new costs nothing. A partition stays ready until its reader has caught up.

mod poll;
mod share;
mod slots;
mod state;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use self::state::Subscription;
use super::context::CoreContext;
use super::partitions::PartitionHost;

pub use poll::{Fetched, Isolation, Poll, SubscriptionId, Want};
pub use share::FetchShare;
pub use slots::BySlot;

/// Every connection's subscription to this core's partitions.
pub struct Subscriptions {
    core: Rc<CoreContext>,
    partitions: Rc<PartitionHost>,
    open: RefCell<FxHashMap<SubscriptionId, Rc<Subscription>>>,
    made: Cell<u64>,
}

impl Subscriptions {
    pub(super) fn new(core: Rc<CoreContext>, partitions: Rc<PartitionHost>) -> Rc<Self> {
        Rc::new(Self { core, partitions, open: RefCell::default(), made: Cell::new(0) })
    }

    /// An id that no core has used.
    pub fn new_id(&self) -> SubscriptionId {
        self.made.update(|made| made + 1);
        SubscriptionId(self.core.index, self.made.get())
    }

    /// A poll that is a whole fetch by itself.
    #[cfg(feature = "unstable-internals")]
    pub fn poll(self: &Rc<Self>, poll: Poll) -> impl Future<Output = Vec<Fetched>> + use<> {
        let answers = self.poll_for(FetchShare::new(false, false), poll);
        async { answers.await.unwrap_or_default() }
    }

    /// Applies the changes now. The future waits as asked, and then reads what is ready, unless the
    /// fetch no longer wants it.
    pub fn poll_for(
        self: &Rc<Self>,
        share: Arc<FetchShare>,
        mut poll: Poll,
    ) -> impl Future<Output = Option<Vec<Fetched>>> + use<> {
        let subscription = self.open.borrow_mut().entry(poll.id).or_default().clone();
        let (host, number) = (
            self.clone(),
            subscription.begin_poll(&self.core, &self.partitions, &mut poll, &share),
        );
        async move {
            subscription.arrival_of(poll.wait_bytes, number).await?;
            if poll.wait_bytes > 0 && !share.begin() {
                return None;
            }
            Some(subscription.read(&host.core, &host.partitions, number, poll, &share).await)
        }
    }

    /// Waits until `bytes` have arrived since the last read, and says how many have. It reads
    /// nothing, and gives up when a later poll or count takes over.
    pub fn count_arrivals(
        &self,
        id: SubscriptionId,
        bytes: usize,
    ) -> impl Future<Output = Option<usize>> + use<> {
        let subscription = self.open.borrow_mut().entry(id).or_default().clone();
        let number = subscription.overtake();
        async move { subscription.arrival_of(bytes, number).await }
    }

    /// Ends a subscription, and any poll of it that waits.
    pub fn unsubscribe(&self, id: SubscriptionId) {
        if let Some(subscription) = self.open.borrow_mut().remove(&id) {
            subscription.overtake();
        }
    }
}
