//! The transaction coordinators of this core's partitions of `__transaction_state`.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;

use crate::group::{Output, Time};
use crate::metadata::{Image, TRANSACTIONS_TOPIC};
use crate::protocol::list_transactions::TransactionState;
use crate::protocol::peer::{PartitionKey, Verification};
use crate::protocol::{ErrorCode, Str, describe_transactions};
use crate::record::Batch;
use crate::shard::context::CoreContext;
use crate::shard::coordinator::{AfterWrite, CoordinatorAccess, CoordinatorRuntime, StateMachine};
use crate::shard::partitions::PartitionHost;
use crate::shard::producer_ids::ProducerIdManager;
use crate::transaction::{Coordinator, Filter, Identity, NEEDS_PRODUCER_ID};

/// How long a request waits for the markers of its id's last transaction. Kafka refuses it at once,
/// and the client's pause before it tries again is then most of a short transaction's time.
const MARKERS_TIMEOUT: Duration = Duration::from_secs(1);

impl StateMachine for Coordinator {
    const TOPIC: &'static str = TRANSACTIONS_TOPIC;

    fn new(core: &CoreContext) -> Self {
        Self::new((&*core.settings()).into(), core.coordinator_memory.clone())
    }

    fn replay(&mut self, _: &Batch, key: &Bytes, value: Option<&Bytes>) -> Result<(), String> {
        self.replay(key, value).map_err(|error| error.to_string())
    }

    fn loaded(&mut self, _: &Image, now: Time) {
        self.loaded(now);
    }

    fn expire(&mut self, _: &Image, now: Time) {
        self.expire(now);
    }

    fn next_deadline(&self) -> Option<u64> {
        self.next_deadline()
    }

    fn drain(&mut self) -> Output {
        Output { records: self.take_records(), ..Output::default() }
    }
}

/// CoordinatorRuntime the transaction coordinators of this core, and finds those of the broker's other cores.
pub struct TransactionHost {
    core: Rc<CoreContext>,
    coordinators: CoordinatorRuntime<Coordinator>,
    producer_ids: Rc<ProducerIdManager>,
}

impl TransactionHost {
    pub(in crate::shard) fn new(
        core: Rc<CoreContext>,
        partitions: Rc<PartitionHost>,
        producer_ids: Rc<ProducerIdManager>,
    ) -> Rc<Self> {
        Rc::new(Self {
            coordinators: CoordinatorRuntime::new(core.clone(), partitions),
            core,
            producer_ids,
        })
    }

    /// Starts and ends coordinators as the image says, and tells them of the settings now in force.
    /// New ones give their decisions to `markers`.
    pub(in crate::shard) fn apply_image(&self, markers: Rc<dyn AfterWrite<Coordinator>>) {
        self.coordinators.update(Some(&markers));
        let settings = (&*self.core.settings()).into();
        self.coordinators
            .change_all(move |access| access.coordinator.configure(settings, access.now));
    }

    /// Runs `handle` on the id's coordinator if this broker has that, and gives its result once
    /// everything that led to it is committed. It runs again if it was refused for a moment only.
    pub async fn transact<T: Send + 'static>(
        self: &Rc<Self>,
        id: &Str,
        handle: impl Fn(&mut CoordinatorAccess<'_, Coordinator>, &Str) -> Result<T, ErrorCode>
        + Send
        + 'static,
    ) -> Result<T, ErrorCode> {
        let (id, (partition, core)) = (id.clone(), self.coordinators.locate(id)?);
        self.core
            .calls
            .call(self, core, move |host| {
                host.clone().run_with_retries(partition, id, Rc::new(handle))
            })
            .await
    }

    async fn run_with_retries<T: 'static>(
        self: Rc<Self>,
        partition: i32,
        id: Str,
        handle: Rc<
            impl Fn(&mut CoordinatorAccess<'_, Coordinator>, &Str) -> Result<T, ErrorCode> + 'static,
        >,
    ) -> Result<T, ErrorCode> {
        let (coordinators, deadline) =
            (&self.coordinators, self.core.runtime.now() + MARKERS_TIMEOUT);
        let mut producer_id = None;
        loop {
            let (handle, own_id, spare) = (handle.clone(), id.clone(), producer_id.take());
            let outcome = coordinators.coordinate(partition, move |access| {
                spare.inspect(|spare| access.coordinator.supply_producer_id(*spare));
                handle(access, &own_id)
            });
            match outcome.await? {
                Err(NEEDS_PRODUCER_ID) => {
                    producer_id =
                        Some(self.producer_ids.generate().await.or(Err(NEEDS_PRODUCER_ID))?);
                }
                Err(ErrorCode::CONCURRENT_TRANSACTIONS) if self.core.runtime.now() < deadline => {
                    let host = coordinators.get(partition).ok_or(ErrorCode::NOT_COORDINATOR)?;
                    let ended = host.wait_while(|it| it.is_ending(&id));
                    self.core
                        .runtime
                        .timeout(deadline.saturating_sub(self.core.runtime.now()), ended)
                        .await;
                }
                outcome => return outcome,
            }
        }
    }

    /// The transactional ids that this broker coordinates.
    pub async fn list(
        self: &Rc<Self>,
        filter: Arc<Filter>,
    ) -> Result<Vec<TransactionState>, ErrorCode> {
        let lists = self.core.calls.call_all(self, move |host| {
            let coordinators = &host.coordinators;
            join_all(coordinators.partitions().into_iter().map(|partition| {
                let filter = filter.clone();
                coordinators
                    .read(partition, move |coordinator, _, now| coordinator.list(&filter, now))
            }))
        });
        let lists: Vec<_> = lists.await.into_iter().flatten().collect::<Result<_, _>>()?;
        Ok(lists.into_iter().flatten().collect())
    }

    /// The state of a transactional id that this broker coordinates.
    pub async fn describe(
        self: &Rc<Self>,
        id: Str,
    ) -> Result<describe_transactions::TransactionState, ErrorCode> {
        let (partition, core) = self.coordinators.locate(&id)?;
        let described = self.core.calls.call(self, core, move |host| {
            host.coordinators.read(partition, move |it, _, _| it.describe(&id))
        });
        described.await?
    }

    /// Says whether each partition is in the transaction, and gives the coordinator's epoch.
    pub(super) async fn verify(
        self: &Rc<Self>,
        verification: Verification,
        keys: Vec<PartitionKey>,
    ) -> Result<(Vec<ErrorCode>, i32), ErrorCode> {
        let sender = Identity { id: verification.producer_id, epoch: verification.producer_epoch };
        let verified = self.transact(&verification.transactional_id, move |access, id| {
            // Markers go by name, so the coordinator must know the very topic that the leader has.
            let named = keys.iter().map(|key| {
                let topic = access.topics.topic_by_id(key.topic_id)?;
                topic.partition(key.partition).map(|_| (topic.name.clone(), key.partition))
            });
            let partitions =
                named.collect::<Option<Vec<_>>>().ok_or(ErrorCode::UNKNOWN_TOPIC_ID)?;
            if verification.adds {
                access.coordinator.add(id, sender, &partitions, access.now)?;
            }
            let members = access.coordinator.verify(id, sender, &partitions)?.into_iter();
            let code =
                |is_in| if is_in { ErrorCode::NONE } else { ErrorCode::TRANSACTION_ABORTABLE };
            Ok((members.map(code).collect(), access.leader.epoch.0))
        });
        verified.await.map_err(|code| match code {
            ErrorCode::PRODUCER_FENCED => ErrorCode::INVALID_PRODUCER_EPOCH,
            other => other,
        })
    }
}
