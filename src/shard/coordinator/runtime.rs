//! This core's coordinators of one kind, by partition.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};

use super::hosted::{AfterWrite, HostedCoordinator};
use super::loaded::{Answer, Barrier, CoordinatorAccess, when_committed};
use super::machine::StateMachine;
use crate::group::{self, Time};
use crate::io::sync::Promise;
use crate::metadata::Image;
use crate::protocol::ErrorCode;
use crate::shard::context::CoreContext;
use crate::shard::partitions::PartitionHost;
use crate::storage::LogId;

/// Starts and ends the coordinators of one internal topic, and routes requests to them.
pub struct CoordinatorRuntime<M> {
    core: Rc<CoreContext>,
    partitions: Rc<PartitionHost>,
    /// By partition.
    hosted: RefCell<BTreeMap<i32, Weak<HostedCoordinator<M>>>>,
}

impl<M: StateMachine> CoordinatorRuntime<M> {
    pub fn new(core: Rc<CoreContext>, partitions: Rc<PartitionHost>) -> Self {
        Self { core, partitions, hosted: RefCell::default() }
    }

    /// The partition that holds a key, and the core that owns it.
    pub fn locate(&self, key: &str) -> Result<(i32, usize), ErrorCode> {
        let image = self.core.image();
        let topic = image.topic(M::TOPIC).ok_or(ErrorCode::NOT_COORDINATOR)?;
        let partition = group::partition_for(key, topic.partitions.len() as i32);
        let id = LogId { topic: topic.id, partition };
        Ok((partition, self.core.owner(id, &topic.partitions[partition as usize])))
    }

    pub fn partitions(&self) -> Vec<i32> {
        self.hosted.borrow().keys().copied().collect()
    }

    pub fn get(&self, partition: i32) -> Option<Rc<HostedCoordinator<M>>> {
        self.hosted.borrow().get(&partition)?.upgrade()
    }

    /// Looks at a coordinator at once, if it is in service.
    pub fn inspect<T>(&self, partition: i32, look: impl FnOnce(&M) -> T) -> Option<T> {
        self.get(partition)?.inspect(look)
    }

    /// Runs `handle` on a coordinator, in the order of the calls. The future gives its result once
    /// everything that led to it is committed.
    pub fn coordinate<T: 'static, H: FnOnce(&mut CoordinatorAccess<'_, M>) -> T + 'static>(
        &self,
        partition: i32,
        handle: H,
    ) -> impl Future<Output = Result<T, ErrorCode>> + use<M, T, H> {
        when_committed(self.submit(partition, handle))
    }

    /// Like [`Self::coordinate`], for a handler that changes nothing.
    pub fn read<T: 'static, H: Fn(&M, &Image, Time) -> T + 'static>(
        &self,
        partition: i32,
        look: H,
    ) -> impl Future<Output = Result<T, ErrorCode>> + use<M, T, H> {
        let (host, look) = (self.get(partition), Rc::new(look));
        let first = look.clone();
        let answer = self
            .submit(partition, move |access| first(access.coordinator, access.topics, access.now));
        async move {
            let (value, Barrier { pending, .. }) = answer.take().await?;
            let host = host.ok_or(ErrorCode::NOT_COORDINATOR)?;
            host.finish_read(value, pending, &*look).await
        }
    }

    /// Runs `change` on every coordinator, also on those that are still loading.
    pub fn change_all(&self, change: impl Fn(&mut CoordinatorAccess<'_, M>) + Clone + 'static) {
        self.partitions().into_iter().for_each(|it| drop(self.submit(it, change.clone())));
    }

    fn submit<T: 'static>(
        &self,
        partition: i32,
        handle: impl FnOnce(&mut CoordinatorAccess<'_, M>) -> T + 'static,
    ) -> Rc<Answer<T>> {
        let answer = Promise::new();
        match self.get(partition) {
            Some(host) => {
                let promise = answer.clone();
                host.submit(Box::new(move |host| promise.fulfil(host.run(handle))));
            }
            None => answer.fulfil(Err(ErrorCode::NOT_COORDINATOR)),
        }
        answer
    }

    /// Starts and ends coordinators as the image says.
    pub fn update(&self, after_write: Option<&Rc<dyn AfterWrite<M>>>) {
        let image = self.core.image();
        let Some(topic) = image.topic(M::TOPIC) else { return };
        for (partition, index) in topic.partitions.iter().zip(0..) {
            if self.core.owner(LogId { topic: topic.id, partition: index }, partition)
                != self.core.index
            {
                continue;
            }
            let leads =
                partition.leader == self.core.node_id() && self.core.registration().is_some();
            let epoch = leads.then_some(partition.leader_epoch);
            match self.get(index).filter(|host| !host.is_retired()) {
                Some(host) if Some(host.epoch()) == epoch => continue,
                Some(host) => host.retire(),
                None => {}
            }
            self.hosted.borrow_mut().remove(&index);
            let Some(epoch) = epoch else { continue };
            let (core, partitions) = (self.core.clone(), self.partitions.clone());
            let host =
                HostedCoordinator::start(core, partitions, after_write.cloned(), index, epoch);
            self.hosted.borrow_mut().insert(index, host);
        }
    }
}
