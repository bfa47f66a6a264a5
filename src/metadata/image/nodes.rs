//! The image's brokers, and the members of the metadata log's group.

use std::sync::Arc;

use super::{Image, Topic};
use crate::metadata::load::Load;
use crate::metadata::{Broker, BrokerState, Directory, Member, Partition};
use crate::protocol::peer::{Advertised, OwnSettings, Setting};

impl Image {
    pub fn brokers(&self) -> impl Iterator<Item = &Broker> {
        self.brokers.values()
    }

    pub fn broker(&self, node_id: i32) -> Option<&Broker> {
        self.brokers.get(&node_id)
    }

    pub fn members(&self) -> &[Member] {
        &self.members
    }

    pub fn member(&self, node_id: i32) -> Option<&Member> {
        self.members.iter().find(|member| member.node_id == node_id)
    }

    /// The broker of a replica that may lead or be in sync: it is active, and has the directory.
    pub fn serving(&self, partition: &Partition, node_id: i32) -> Option<&Broker> {
        let (broker, directory) = (self.broker(node_id)?, partition.directory_on(node_id)?);
        (broker.state == BrokerState::Active && broker.has_online(directory)).then_some(broker)
    }

    pub(super) fn start(&mut self, broker: &Broker) {
        let leads = |partition: &Arc<Partition>| partition.leader == broker.node_id;
        let before = self.in_order.clone();
        for topic in before.values().filter(|topic| topic.partitions.iter().any(leads)) {
            let mut topic = Topic::clone(topic);
            for partition in topic.partitions.iter_mut().filter(|partition| leads(partition)) {
                let partition = Arc::make_mut(partition);
                partition.leader_epoch.0 = partition.leader_epoch.0.saturating_add(1);
                partition.partition_epoch = partition.partition_epoch.saturating_add(1);
            }
            self.put(topic);
        }
        self.put_broker(broker);
    }

    /// Text is detached here and below, so that the image keeps no entry of the log alive.
    pub(super) fn put_broker(&mut self, broker: &Broker) {
        let detach = |known: &Directory| Directory { path: known.path.detached(), ..*known };
        let listener = |it: &Advertised| Advertised {
            name: it.name.detached(),
            host: it.host.detached(),
            ..*it
        };
        let setting =
            |it: &Setting| Setting { name: it.name.detached(), value: it.value.detached() };
        let settings = |it: &OwnSettings| OwnSettings {
            values: it.values.iter().map(setting).collect(),
            login_listeners: it.login_listeners.iter().map(|it| it.detached()).collect(),
            remote_url: it.remote_url.detached(),
            secret_hash: bytes::Bytes::copy_from_slice(&it.secret_hash),
            ..*it
        };
        let detached = Broker {
            settings: broker.settings.as_ref().map(settings),
            listeners: broker.listeners.iter().map(listener).collect(),
            directories: broker.directories.iter().map(detach).collect(),
            host: broker.host.detached(),
            rack: broker.rack.as_ref().map(|rack| rack.detached()),
            ..*broker
        };
        self.brokers.insert(broker.node_id, detached);
        self.update_settings();
        if !self.load.suits(broker) {
            let mut load = Load::on(self.brokers());
            self.topics().flat_map(|topic| &topic.partitions).for_each(|each| load.add(each));
            self.load = Arc::new(load);
        }
    }

    pub(super) fn set_members(&mut self, members: &[Member]) {
        let detach = |member: &Member| Member { address: member.address.detached(), ..*member };
        self.members = members.iter().map(detach).collect();
    }
}
