//! The group coordinators of this core's partitions of `__consumer_offsets`.

use std::rc::Rc;

use bytes::Bytes;

use super::Shard;
use super::host::{Machine, Turn};
use crate::group::{self, Coordinator, Output, Time, TopicInfo, Topics};
use crate::metadata::{Image, OFFSETS_TOPIC};
use crate::protocol::describe_transactions::TransactionState;
use crate::protocol::{ErrorCode, Str, Uuid};
use crate::record::Batch;
use crate::security::{Asker, Operation, Resource};

impl Topics for Image {
    fn find(&self, name: &str) -> Option<TopicInfo> {
        self.topic(name)
            .map(|topic| TopicInfo { id: topic.id, partitions: topic.partitions.len() as i32 })
    }

    fn name_of(&self, id: Uuid) -> Option<Str> {
        self.topic_by_id(id).map(|topic| topic.name.clone())
    }

    fn names(&self) -> Box<dyn Iterator<Item = &Str> + '_> {
        Box::new(self.topics().map(|topic| &topic.name))
    }

    fn version(&self) -> u64 {
        Image::version(self)
    }

    fn allows(&self, asker: Asker<'_>, operation: Operation, topic: &str) -> Option<bool> {
        self.policy().acls.allows(asker, operation, Resource::Topic, topic)
    }
}

fn group_settings(shard: &Shard) -> group::Settings {
    group::Settings::from(&*shard.settings())
}

impl Machine for Coordinator {
    const TOPIC: &'static str = OFFSETS_TOPIC;

    fn new(shard: &Shard) -> Self {
        Self::new(group_settings(shard), shard.coordinator_memory.clone(), shard.runtime.random())
    }

    fn new_copy(shard: &Shard) -> Self {
        Self::new(group_settings(shard), shard.coordinator_memory.for_copies(), 0)
    }

    fn replay(&mut self, batch: &Batch, key: &Bytes, value: Option<&Bytes>) -> Result<(), String> {
        let header = &batch.header;
        let replayed = if header.is_control() {
            batch.marker().inspect(|it| self.end_transaction(header.producer_id, it.committed));
            Ok(())
        } else if header.is_transactional() {
            self.replay_pending(header.producer_id, key, value)
        } else {
            self.replay(key, value)
        };
        replayed.map_err(|error| error.to_string())
    }

    fn loaded(&mut self, topics: &Image, now: Time) {
        self.loaded(now);
        self.forget_deleted_topics(topics);
    }

    fn expire(&mut self, topics: &Image, now: Time) {
        self.expire(topics, now);
    }

    fn next_deadline(&self) -> Option<u64> {
        self.next_deadline()
    }

    fn drain(&mut self) -> Output {
        self.drain()
    }
}

impl Shard {
    /// The partition of `__consumer_offsets` that holds a group, and the core that owns it.
    pub fn locate_group(&self, group_id: &str) -> Result<(i32, usize), ErrorCode> {
        self.groups.locate(self, group_id)
    }

    /// The partitions of `__consumer_offsets` that this core leads.
    pub fn group_partitions(&self) -> Vec<i32> {
        self.groups.partitions()
    }

    /// Runs `handle` on a coordinator of this core's, in the order of the calls. The future gives
    /// its result once everything that led to it is committed.
    pub fn coordinate<T: 'static, H: FnOnce(&mut Turn<'_>) -> T + 'static>(
        &self,
        partition: i32,
        handle: H,
    ) -> impl Future<Output = Result<T, ErrorCode>> + use<T, H> {
        self.groups.coordinate(partition, handle)
    }

    /// Likewise for a handler that changes nothing. It is answered from what is committed if the
    /// coordinator's newest records lack replicas.
    pub fn read_groups<T: 'static, H: Fn(&Coordinator, &Image) -> T + 'static>(
        &self,
        partition: i32,
        look: H,
    ) -> impl Future<Output = Result<T, ErrorCode>> + use<T, H> {
        self.groups.read(partition, move |coordinator, topics, _| look(coordinator, topics))
    }

    pub async fn describe_transaction(
        self: &Rc<Self>,
        id: Str,
    ) -> Result<TransactionState, ErrorCode> {
        let (partition, core) = self.transactions.hosts.locate(self, &id)?;
        let described = self.call(core, move |shard| {
            shard.transactions.hosts.read(partition, move |it, _, _| it.describe(&id))
        });
        described.await?
    }

    /// Starts and ends coordinators as the image says, and tells them of the settings now in force
    /// and of deleted topics.
    pub(super) fn update_coordinators(self: &Rc<Self>, topics_deleted: bool) {
        self.groups.update(self);
        self.transactions.hosts.update(self);
        self.coordinator_memory.set_max_groups(self.settings().max_groups);
        let (groups, transactions) = (Rc::new(group_settings(self)), (&*self.settings()).into());
        self.groups.change_all(move |turn| {
            turn.coordinator.configure(&groups);
            if topics_deleted {
                turn.coordinator.forget_deleted_topics(turn.topics);
            }
        });
        let hosts = &self.transactions.hosts;
        hosts.change_all(move |turn| turn.coordinator.configure(transactions, turn.now));
    }
}
