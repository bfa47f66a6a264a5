//! The group coordinators of this core's partitions of `__consumer_offsets`.

use std::rc::Rc;

use bytes::Bytes;

use super::context::CoreContext;
use super::coordinator::{CoordinatorAccess, CoordinatorRuntime, StateMachine};
use super::partitions::PartitionHost;
use crate::group::{self, Coordinator, Output, Time, TopicInfo, Topics};
use crate::metadata::{Image, OFFSETS_TOPIC};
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

fn group_settings(core: &CoreContext) -> group::Settings {
    let mut settings = group::Settings::from(&*core.settings());
    settings.consumer.overrides = core.image().group_settings().all().clone();
    settings
}

impl StateMachine for Coordinator {
    const TOPIC: &'static str = OFFSETS_TOPIC;

    fn new(core: &CoreContext) -> Self {
        Self::new(group_settings(core), core.coordinator_memory.clone(), core.runtime.random())
    }

    fn new_copy(core: &CoreContext) -> Self {
        Self::new(group_settings(core), core.coordinator_memory.for_copies(), 0)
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

/// Hosts the group coordinators of this core.
pub struct GroupHost {
    core: Rc<CoreContext>,
    coordinators: CoordinatorRuntime<Coordinator>,
}

impl GroupHost {
    pub(super) fn new(core: Rc<CoreContext>, partitions: Rc<PartitionHost>) -> Rc<Self> {
        Rc::new(Self { coordinators: CoordinatorRuntime::new(core.clone(), partitions), core })
    }

    /// The partition of `__consumer_offsets` that holds a group, and the core that owns it.
    pub fn locate(&self, group_id: &str) -> Result<(i32, usize), ErrorCode> {
        self.coordinators.locate(group_id)
    }

    /// The partitions of `__consumer_offsets` that this core leads.
    pub fn partitions(&self) -> Vec<i32> {
        self.coordinators.partitions()
    }

    /// Runs `handle` on a coordinator of this core's, in the order of the calls. The future gives
    /// its result once everything that led to it is committed.
    pub fn coordinate<T: 'static, H: FnOnce(&mut CoordinatorAccess<'_>) -> T + 'static>(
        &self,
        partition: i32,
        handle: H,
    ) -> impl Future<Output = Result<T, ErrorCode>> + use<T, H> {
        self.coordinators.coordinate(partition, handle)
    }

    /// Likewise for a handler that changes nothing. It is answered from what is committed if the
    /// coordinator's newest records lack replicas.
    pub fn read<T: 'static, H: Fn(&Coordinator, &Image) -> T + 'static>(
        &self,
        partition: i32,
        look: H,
    ) -> impl Future<Output = Result<T, ErrorCode>> + use<T, H> {
        self.coordinators.read(partition, move |coordinator, topics, _| look(coordinator, topics))
    }

    /// Looks at a coordinator at once, if it is in service. It may see what is not committed.
    pub(super) fn inspect<T>(
        &self,
        partition: i32,
        look: impl FnOnce(&Coordinator) -> T,
    ) -> Option<T> {
        self.coordinators.inspect(partition, look)
    }

    /// Refuses unless a handler would run at once.
    pub(super) fn check_loaded(&self, partition: i32) -> Result<(), ErrorCode> {
        let host = self.coordinators.get(partition).ok_or(ErrorCode::NOT_COORDINATOR)?;
        host.inspect(|_| ()).ok_or(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS)
    }

    /// Starts and ends coordinators as the image says, and tells them of the settings now in force
    /// and of deleted topics.
    pub(super) fn apply_image(&self, topics_deleted: bool) {
        self.coordinators.update(None);
        self.core.coordinator_memory.set_max_groups(self.core.settings().max_groups);
        let settings = Rc::new(group_settings(&self.core));
        self.coordinators.change_all(move |access| {
            access.coordinator.configure(&settings);
            if topics_deleted {
                access.coordinator.forget_deleted_topics(access.topics);
            }
        });
    }
}
