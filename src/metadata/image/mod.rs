//! The metadata at one point of the log. Its maps are persistent, so a copy costs almost nothing
//! and shares all that a later record does not touch.

mod nodes;

use std::sync::Arc;

use imbl::OrdMap;
use imbl::ordmap::DiffItem;
use imbl::shared_ptr::DefaultSharedPtr;
use rustc_hash::FxBuildHasher;

use super::groups::GroupSettings;
use super::load::Load;
use super::name::{check_topic_name, collision_key};
use super::record::{
    AclsChanged, Broker, Member, MembersChanged, Partition, PartitionsChanged, PurgesChanged,
    Record, Setting, SnapshotEnded, TopicCreated,
};
use super::settings::SharedSettings;
use crate::config::{Effective, Layers, Overrides, Settings, TopicConfig};
use crate::protocol::{Str, Uuid};
use crate::security::{Acl, Policy};

type HashMap<K, V> = imbl::GenericHashMap<K, V, FxBuildHasher, DefaultSharedPtr>;

/// A topic with its settings and its partitions.
#[derive(Clone, Debug, PartialEq)]
pub struct Topic {
    pub id: Uuid,
    pub name: Str,
    pub internal: bool,
    pub overrides: Overrides,
    /// The overrides laid over the broker's defaults.
    pub config: Arc<TopicConfig>,
    /// Shared, so that a change to a few costs little, and shows which they are.
    pub partitions: Vec<Arc<Partition>>,
}

/// The topics that differ between two images.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Changes {
    pub deleted: Vec<Uuid>,
    /// Those created are among them.
    pub changed: Vec<Uuid>,
}

/// A record that does not fit the image. The controller makes none, so it means a damaged log.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ApplyError(String);

/// A topic that equals only itself, so that comparing images never looks inside one.
#[derive(Clone, Debug)]
struct Shared(Arc<Topic>);

impl PartialEq for Shared {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// The cluster's topics, brokers, settings and security, as of one record of the metadata log.
#[derive(Clone, Debug)]
pub struct Image {
    version: u64,
    /// What the file and the flags say, of the node that has this image.
    own_settings: Arc<Settings>,
    shared_settings: Option<Arc<SharedSettings>>,
    effective: Arc<Effective>,
    default_config: Arc<TopicConfig>,
    by_id: OrdMap<u128, Shared>,
    by_name: HashMap<Str, Arc<Topic>>,
    in_order: OrdMap<Str, Arc<Topic>>,
    by_collision_key: HashMap<String, Str>,
    brokers: OrdMap<i32, Broker>,
    members: Arc<[Member]>,
    load: Arc<Load>,
    policy: Arc<Policy>,
    groups: GroupSettings,
    purges: imbl::OrdSet<Uuid>,
    partition_count: usize,
    partitions_made: u32,
    next_producer_id: i64,
}

impl Topic {
    /// The partition with an index from the wire, if there is one.
    pub fn partition(&self, index: i32) -> Option<&Partition> {
        self.partitions.get(usize::try_from(index).ok()?).map(|partition| &**partition)
    }
}

impl Image {
    /// An empty image, for the node that has these settings.
    pub fn new(own_settings: Arc<Settings>) -> Self {
        let effective = Arc::new(Effective::new(&own_settings, Layers::default()));
        let defaults = &effective.settings().topic_defaults;
        Self {
            version: 0,
            default_config: Arc::new(TopicConfig::resolve(defaults, &Overrides::default())),
            own_settings,
            shared_settings: None,
            effective,
            by_id: OrdMap::new(),
            by_name: HashMap::default(),
            in_order: OrdMap::new(),
            by_collision_key: HashMap::default(),
            brokers: OrdMap::new(),
            members: Arc::default(),
            load: Arc::default(),
            policy: Arc::default(),
            groups: GroupSettings::default(),
            purges: imbl::OrdSet::new(),
            partition_count: 0,
            partitions_made: 0,
            next_producer_id: 0,
        }
    }

    /// How many records have been applied since the cluster began.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn topic(&self, name: &str) -> Option<&Arc<Topic>> {
        self.by_name.get(name)
    }

    pub fn topic_by_id(&self, id: Uuid) -> Option<&Arc<Topic>> {
        self.by_id.get(&key(id)).map(|shared| &shared.0)
    }

    pub fn partition(&self, topic: Uuid, index: i32) -> Option<&Partition> {
        self.topic_by_id(topic)?.partition(index)
    }

    /// Every topic, in name order.
    pub fn topics(&self) -> impl ExactSizeIterator<Item = &Arc<Topic>> {
        self.in_order.values()
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    pub fn group_settings(&self) -> &GroupSettings {
        &self.groups
    }

    /// The deleted topics whose objects have yet to be removed from the store.
    pub fn purges(&self) -> impl Iterator<Item = Uuid> {
        self.purges.iter().copied()
    }

    pub fn partition_count(&self) -> usize {
        self.partition_count
    }

    /// The work is in proportion to the changes if this image was made from `older`. If it was
    /// not, every topic counts as changed.
    pub fn changes_since(&self, older: &Self) -> Changes {
        let mut changes = Changes::default();
        for difference in older.by_id.diff(&self.by_id) {
            match difference {
                DiffItem::Remove(_, topic) => changes.deleted.push(topic.0.id),
                DiffItem::Add(_, topic) | DiffItem::Update { new: (_, topic), .. } => {
                    changes.changed.push(topic.0.id);
                }
            }
        }
        changes
    }

    /// This image with some topics gone, as a step on the way to a later one.
    pub fn without(&self, topics: &[Uuid]) -> Self {
        let mut image = self.clone();
        topics.iter().for_each(|id| drop(image.delete(*id)));
        image
    }

    /// An empty image for the same node.
    pub fn emptied(&self) -> Self {
        Self::new(self.own_settings.clone())
    }

    /// The records that turn an empty image into this one.
    pub fn snapshot(&self) -> Vec<Record> {
        let members = Record::MembersChanged(MembersChanged { members: self.members.to_vec() });
        let brokers = self.brokers.values().cloned().map(Record::BrokerChanged);
        let topics = self.topics().map(|topic| {
            Record::TopicCreated(TopicCreated {
                id: topic.id,
                name: topic.name.clone(),
                internal: topic.internal,
                settings: stored_settings(&topic.overrides),
                partitions: topic.partitions.iter().map(|it| Partition::clone(it)).collect(),
            })
        });
        let &Self { version, partitions_made, next_producer_id, .. } = self;
        let end =
            Record::SnapshotEnded(SnapshotEnded { version, partitions_made, next_producer_id });
        let Policy { acls, users, quotas } = &*self.policy;
        let acl = |acl| Record::AclsChanged(AclsChanged { added: vec![acl], removed: Vec::new() });
        let policy = (acls.all().into_iter().map(acl))
            .chain(users.all().map(Record::UserChanged))
            .chain(quotas.all().map(Record::QuotaChanged));
        let settings = self.shared_settings().map(SharedSettings::to_record);
        [members]
            .into_iter()
            .chain(settings)
            .chain(brokers)
            .chain(topics)
            .chain(policy)
            .chain(self.groups.records())
            .chain((!self.purges.is_empty()).then(|| {
                Record::PurgesChanged(PurgesChanged {
                    added: self.purges().collect(),
                    removed: Vec::new(),
                })
            }))
            .chain([end])
            .collect()
    }

    /// The only way in which an image changes. An error leaves it as it was.
    pub fn apply(&mut self, record: &Record) -> Result<(), ApplyError> {
        match record {
            Record::TopicCreated(created) => self.create(created)?,
            Record::PartitionsAdded(added) => {
                let mut topic = Topic::clone(self.existing(added.topic_id)?);
                topic.partitions.extend(self.count_in(&added.partitions)?);
                self.put(topic);
            }
            Record::TopicDeleted(deleted) => self.delete(deleted.topic_id)?,
            Record::TopicSettingsChanged(changed) => {
                let mut topic = Topic::clone(self.existing(changed.topic_id)?);
                (topic.overrides, topic.config) = self.resolve(&changed.settings)?;
                self.put(topic);
            }
            Record::ProducerIdsTaken(taken) => {
                if taken.next_producer_id <= self.next_producer_id {
                    return Err(ApplyError("a block of producer ids is taken twice".to_owned()));
                }
                self.next_producer_id = taken.next_producer_id;
            }
            Record::PartitionsChanged(changed) => self.change(changed)?,
            Record::BrokerStarted(broker) => self.start(broker),
            Record::BrokerChanged(broker) => self.put_broker(broker),
            Record::BrokerRemoved(removed) => {
                self.brokers.remove(&removed.node_id);
                self.update_settings();
            }
            Record::ClusterSettingsChanged(stored) => {
                let shared = SharedSettings::from_record(stored);
                let malformed = || ApplyError("the cluster's key is malformed".to_owned());
                self.shared_settings = Some(Arc::new(shared.ok_or_else(malformed)?));
                self.update_settings();
            }
            Record::MembersChanged(changed) => self.set_members(&changed.members),
            Record::AclsChanged(AclsChanged { added, removed }) => {
                added
                    .iter()
                    .try_for_each(Acl::check)
                    .map_err(|cause| ApplyError(cause.to_owned()))?;
                let acls = &mut Arc::make_mut(&mut self.policy).acls;
                added.iter().for_each(|acl| acls.insert(acl));
                removed.iter().for_each(|acl| acls.remove(acl));
            }
            Record::GroupSettingsChanged(changed) => self.groups.apply(changed),
            Record::PurgesChanged(changed) => {
                self.purges.extend(changed.added.iter().copied());
                changed.removed.iter().for_each(|id| _ = self.purges.remove(id));
            }
            Record::UserChanged(user) => Arc::make_mut(&mut self.policy).users.set(user),
            Record::QuotaChanged(quota) => Arc::make_mut(&mut self.policy).quotas.set(quota),
            Record::SnapshotEnded(end) => {
                self.partitions_made = end.partitions_made;
                self.next_producer_id = end.next_producer_id;
                self.version = end.version;
                return Ok(());
            }
        }
        self.version += 1;
        Ok(())
    }

    pub(super) fn defaults(&self) -> &Overrides {
        &self.effective.settings().topic_defaults
    }

    /// The settings in force on this image's node. They are the same object until they change.
    pub fn effective_settings(&self) -> &Arc<Effective> {
        &self.effective
    }

    /// `None` until every node of an upgraded cluster has told the controller its settings.
    pub fn shared_settings(&self) -> Option<&SharedSettings> {
        self.shared_settings.as_deref()
    }

    /// A secret that every node of the cluster has. Derive from it, and never use it as it is.
    pub fn cluster_key(&self) -> Option<&[u8; 32]> {
        self.shared_settings().map(|shared| &shared.key)
    }

    /// The same metadata, as the node with these settings has it.
    pub fn for_node(&self, own_settings: Arc<Settings>) -> Self {
        let mut image = Self { own_settings, ..self.clone() };
        image.put_in_force(image.layers());
        image
    }

    fn layers(&self) -> Layers {
        let stored = self.shared_settings().map(|it| it.layers(self.own_settings.node_id));
        let brokers = self.brokers().filter(|it| !it.is_controller_only()).count();
        Layers { brokers, ..stored.unwrap_or_default() }
    }

    fn update_settings(&mut self) {
        let layers = self.layers();
        if layers != *self.effective.layers() {
            self.put_in_force(layers);
        }
    }

    fn put_in_force(&mut self, layers: Layers) {
        let effective = Arc::new(Effective::new(&self.own_settings, layers));
        let old = std::mem::replace(&mut self.effective, effective);
        if old.settings().topic_defaults == *self.defaults() {
            return;
        }
        self.default_config =
            Arc::new(TopicConfig::resolve(self.defaults(), &Overrides::default()));
        for topic in self.in_order.clone().values() {
            self.put(Topic { config: self.config_with(&topic.overrides), ..Topic::clone(topic) });
        }
    }

    fn config_with(&self, overrides: &Overrides) -> Arc<TopicConfig> {
        match overrides.is_empty() {
            true => Arc::clone(&self.default_config),
            false => Arc::new(TopicConfig::resolve(self.defaults(), overrides)),
        }
    }

    /// How many there have ever been. It wraps.
    pub(super) fn partitions_made(&self) -> u32 {
        self.partitions_made
    }

    pub fn next_producer_id(&self) -> i64 {
        self.next_producer_id
    }

    /// The topic whose name is `name` but for '.' and '_'.
    pub(super) fn colliding(&self, name: &str) -> Option<&Str> {
        self.by_collision_key.get(&collision_key(name))
    }

    pub(super) fn load(&self) -> &Load {
        &self.load
    }

    fn create(&mut self, created: &TopicCreated) -> Result<(), ApplyError> {
        let TopicCreated { id, name, internal, settings, partitions } = created;
        check_topic_name(name).map_err(|error| ApplyError(error.message))?;
        if self.topic_by_id(*id).is_some() || self.colliding(name).is_some() {
            return Err(ApplyError(format!("topic {name} with id {id} is created twice")));
        }
        let (overrides, config) = self.resolve(settings)?;
        let (name, partitions) = (name.detached(), self.count_in(partitions)?);
        self.by_collision_key.insert(collision_key(&name), name.clone());
        self.put(Topic { id: *id, name, internal: *internal, overrides, config, partitions });
        Ok(())
    }

    fn delete(&mut self, id: Uuid) -> Result<(), ApplyError> {
        let topic = Arc::clone(self.existing(id)?);
        self.by_id.remove(&key(id));
        self.by_name.remove(&topic.name);
        self.in_order.remove(&topic.name);
        self.by_collision_key.remove(&collision_key(&topic.name));
        self.partition_count -= topic.partitions.len();
        let load = Arc::make_mut(&mut self.load);
        topic.partitions.iter().for_each(|partition| load.remove(partition));
        Ok(())
    }

    fn change(&mut self, changed: &PartitionsChanged) -> Result<(), ApplyError> {
        let mut topic = Topic::clone(self.existing(changed.topic_id)?);
        for change in &changed.changes {
            let (name, index) = (&topic.name, change.index);
            topic
                .partition(index)
                .ok_or_else(|| ApplyError(format!("{name} has no partition {index}")))?;
            check_partition(&change.partition)?;
        }
        for change in &changed.changes {
            let old = &mut topic.partitions[change.index as usize];
            if (&old.directories, old.slot)
                != (&change.partition.directories, change.partition.slot)
            {
                Arc::make_mut(&mut self.load).remove(old);
                Arc::make_mut(&mut self.load).add(&change.partition);
            }
            *old = Arc::new(change.partition.clone());
        }
        self.put(topic);
        Ok(())
    }

    fn existing(&self, id: Uuid) -> Result<&Arc<Topic>, ApplyError> {
        self.topic_by_id(id).ok_or_else(|| ApplyError(format!("no topic has the id {id}")))
    }

    fn resolve(&self, settings: &[Setting]) -> Result<(Overrides, Arc<TopicConfig>), ApplyError> {
        let mut overrides = Overrides::default();
        for Setting { name, value } in settings {
            overrides.set(name, value).map_err(|error| ApplyError(error.to_string()))?;
        }
        let config = self.config_with(&overrides);
        Ok((overrides, config))
    }

    fn count_in(&mut self, partitions: &[Partition]) -> Result<Vec<Arc<Partition>>, ApplyError> {
        partitions.iter().try_for_each(check_partition)?;
        self.partition_count += partitions.len();
        self.partitions_made = self.partitions_made.wrapping_add(partitions.len() as u32);
        let load = Arc::make_mut(&mut self.load);
        partitions.iter().for_each(|partition| load.add(partition));
        Ok(partitions.iter().cloned().map(Arc::new).collect())
    }

    fn put(&mut self, topic: Topic) {
        let topic = Arc::new(topic);
        self.by_id.insert(key(topic.id), Shared(Arc::clone(&topic)));
        self.by_name.insert(topic.name.clone(), Arc::clone(&topic));
        self.in_order.insert(topic.name.clone(), topic);
    }
}

fn check_partition(partition: &Partition) -> Result<(), ApplyError> {
    let Partition { replicas, directories, isr, leader, .. } = partition;
    let whole = replicas.len() == directories.len()
        && isr.iter().all(|node| replicas.contains(node))
        && (isr.is_empty() || isr.contains(leader));
    whole.then_some(()).ok_or_else(|| ApplyError(format!("{partition:?} contradicts itself")))
}

/// Integers compare faster than arrays of bytes.
fn key(id: Uuid) -> u128 {
    u128::from_be_bytes(id.0)
}

pub(super) fn stored_settings(overrides: &Overrides) -> Vec<Setting> {
    let setting =
        |(name, value): (_, String)| Setting { name: Str::from_static(name), value: value.into() };
    overrides.iter().map(setting).collect()
}

#[cfg(test)]
mod tests;
