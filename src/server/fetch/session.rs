//! The partitions that a connection is fetching. A fetch without a session has one that ends with
//! the request.
//!
//! A session belongs to its connection. Clients that reconnect start a new one anyway.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use slab::Slab;

use crate::io::sync::Permit;
use crate::metadata::{Image, Topic};
use crate::protocol::fetch::{FetchPartition, FetchRequest};
use crate::protocol::{ErrorCode, Str, Uuid};
use crate::record::Offset;
use crate::security::{Operation, Resource};
use crate::server::Endpoint;
use crate::server::api::Client;
use crate::shard::{Fetched, Locality, Shard, SubscriptionId, Want};
use crate::storage::LogId;

/// What one partition costs here and on its owner.
pub const PARTITION_BYTES: usize = 300;
/// What a topic costs beyond its name, which is as long as the client likes if no topic has it.
const TOPIC_BYTES: usize = 150;

/// A topic as the client names it: by name, or from version 13 by id.
pub type TopicKey = (Str, Uuid);
/// For each core, what it must be told.
pub type Changes = Vec<Vec<(usize, Option<Want>)>>;

/// One partition of a session.
pub struct Entry {
    pub topic: TopicKey,
    pub asked: FetchPartition,
    owner: Option<usize>,
    /// The high watermark and the log start that the client was last told.
    pub told: Option<(Offset, Offset)>,
}

/// A fetch session: the partitions that a client has named, and which core owns each.
pub struct Session {
    shard: Rc<Shard>,
    pub subscription: SubscriptionId,
    /// Zero unless the session outlives its request.
    pub id: i32,
    pub next_epoch: i32,
    pub by_id: bool,
    /// As of the last request.
    pub locality: Option<Locality>,
    pub entries: Slab<Entry>,
    slots: HashMap<TopicKey, HashMap<i32, usize>>,
    topic_bytes: usize,
    /// Entries that are new or changed, or that failed and must be looked up again.
    pub unsent: Vec<usize>,
    /// Which cores have a subscription for it.
    pub subscribed: Vec<bool>,
    /// The version of the metadata whose ACLs allowed the entries.
    checked_version: u64,
    memory: Permit,
    counted_in: Option<Arc<Endpoint>>,
}

impl Session {
    pub fn new(shard: &Rc<Shard>, by_id: bool, memory: Permit) -> Box<Self> {
        Box::new(Self {
            shard: shard.clone(),
            subscription: shard.subscriptions().new_id(),
            id: 0,
            next_epoch: 1,
            by_id,
            locality: None,
            entries: Slab::new(),
            slots: HashMap::new(),
            topic_bytes: 0,
            unsent: Vec::new(),
            subscribed: vec![false; shard.node.cores()],
            checked_version: 0,
            memory,
            counted_in: None,
        })
    }

    /// Whether sessions still leave half of the fetches' memory to those without one.
    pub fn fits(&self) -> bool {
        let budget = &self.shard.memory.fetches;
        !self.entries.is_empty() && budget.used() <= budget.limit() / 2
    }

    /// Gives the session an id, if the broker has room for it.
    pub fn persist(&mut self, endpoint: &Arc<Endpoint>) {
        let limit = self.shard.settings().fetch_session_slots;
        let take_slot = |count: usize| (count < limit).then_some(count + 1);
        if self.fits() && endpoint.fetch_sessions.fetch_update(Relaxed, Relaxed, take_slot).is_ok()
        {
            self.counted_in = Some(endpoint.clone());
            self.id = (self.shard.runtime.random() >> 33).max(1) as i32;
        }
    }

    /// Takes in a request's partitions. It gives what their owners must be told, and an error for
    /// each that has none.
    pub fn update(&mut self, request: FetchRequest, client: &Client) -> (Changes, Vec<Fetched>) {
        let (image, mut changes) = (self.shard.image(), vec![Vec::new(); self.subscribed.len()]);
        let is_new = self.entries.is_empty();
        if self.locality.as_ref().map_or("", |it| &it.rack) != &*request.rack_id {
            self.locality = self.locate(&image, &request.rack_id, client);
        }
        if is_new {
            self.entries.reserve(request.topics.iter().map(|topic| topic.partitions.len()).sum());
        }
        for topic in request.topics.into_iter().filter(|topic| !topic.partitions.is_empty()) {
            let known = image.topic(&topic.topic).map(|known| known.name.clone());
            let key = (known.unwrap_or_else(|| topic.topic.detached()), topic.topic_id);
            let place = self.slots.entry(key);
            let (key, slots) = (place.key().clone(), place.or_default());
            if slots.is_empty() {
                self.topic_bytes += TOPIC_BYTES + key.0.len();
            }
            if is_new {
                slots.reserve(topic.partitions.len());
            }
            for asked in topic.partitions {
                let slot = *slots.entry(asked.partition).or_insert_with(|| {
                    let (topic, asked) = (key.clone(), asked.clone());
                    self.entries.insert(Entry { topic, asked, owner: None, told: None })
                });
                self.entries[slot].asked = asked;
                self.unsent.push(slot);
            }
            shed_slack(slots);
        }
        // Room for a partition that was named many times is not charged, so it must not stay.
        if is_new {
            self.entries.shrink_to_fit();
        }
        for topic in request.forgotten_topics_data {
            let key = (topic.topic, topic.topic_id);
            let Some(slots) = self.slots.get_mut(&key) else { continue };
            for slot in topic.partitions.iter().filter_map(|partition| slots.remove(partition)) {
                if let Some(owner) = self.entries.remove(slot).owner {
                    changes[owner].push((slot, None));
                }
            }
            if slots.is_empty() {
                self.slots.remove(&key);
                self.topic_bytes -= TOPIC_BYTES + key.0.len();
            } else {
                shed_slack(slots);
            }
        }
        self.memory.resize(self.entries.len() * PARTITION_BYTES + self.topic_bytes);
        let failed = self.route(client, &mut changes);
        self.unsent.shrink_to(2 * self.entries.len());
        (changes, failed)
    }

    /// A rack that no broker is in makes no difference.
    fn locate(&self, image: &Image, rack: &str, client: &Client) -> Option<Locality> {
        let rack = image.brokers().find_map(|it| it.rack.as_ref().filter(|it| **it == rack))?;
        let listener = client.gate.name.as_str().into();
        self.shard.settings().reads_by_rack().then(|| Locality { rack: rack.clone(), listener })
    }

    /// The partitions among these answers that their owners have refused because they are moving, or
    /// have moved, to other cores.
    pub fn find_moved(&self, answers: &[Fetched]) -> Vec<(usize, LogId)> {
        let is_refused = |it: &&Fetched| matches!(it.read, Err(ErrorCode::NOT_LEADER_OR_FOLLOWER));
        let moved = answers.iter().filter(is_refused).filter_map(|answer| {
            let (image, entry) = (self.shard.image(), &self.entries[answer.slot]);
            let topic = image.topic(&entry.topic.0).or(image.topic_by_id(entry.topic.1))?;
            let id = LogId { topic: topic.id, partition: entry.asked.partition };
            let is_moving = self.shard.owners.holds_any(std::iter::once(id));
            (is_moving || self.shard.find_owner(id) != entry.owner).then_some((answer.slot, id))
        });
        moved.collect()
    }

    /// Like [`Session::update`], for entries that must be looked up again.
    pub fn route_again(
        &mut self,
        slots: impl Iterator<Item = usize>,
        client: &Client,
    ) -> (Changes, Vec<Fetched>) {
        let mut changes = vec![Vec::new(); self.subscribed.len()];
        self.unsent.extend(slots);
        let failed = self.route(client, &mut changes);
        (changes, failed)
    }

    /// An ACL may have gone while the fetch was waiting.
    pub fn withhold_revoked<'a>(
        &self,
        client: &Client,
        answers: impl Iterator<Item = &'a mut Fetched>,
    ) {
        let image = self.shard.image();
        if client.is_restricted() && self.checked_version != image.version() {
            for answer in answers {
                let topic = &self.entries[answer.slot].topic;
                if let Err(code) = find_readable(&image, client, topic, self.by_id) {
                    *answer = Fetched::error(answer.slot, code);
                }
            }
        }
    }

    /// Finds the owner of each entry that is unsent, or that the client may no longer read.
    fn route(&mut self, client: &Client, changes: &mut Changes) -> Vec<Fetched> {
        let (image, by_id) = (self.shard.image(), self.by_id);
        let find = |key: &TopicKey| find_readable(&image, client, key, by_id);
        if client.is_restricted()
            && std::mem::replace(&mut self.checked_version, image.version()) != image.version()
        {
            let denied = self
                .entries
                .iter()
                .filter(|(_, it)| it.owner.is_some() && find(&it.topic).is_err());
            self.unsent.extend(denied.map(|(slot, _)| slot));
        }
        self.unsent.sort_unstable();
        self.unsent.dedup();
        let mut failed = Vec::new();
        for slot in self.unsent.drain(..) {
            let Some(entry) = self.entries.get_mut(slot) else { continue };
            let found = find(&entry.topic).and_then(|topic| {
                let partition = topic
                    .partition(entry.asked.partition)
                    .ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?;
                let id = LogId { topic: topic.id, partition: entry.asked.partition };
                Ok((topic.id, self.shard.owner(id, partition)))
            });
            let owner = found.ok().map(|(_, owner)| owner);
            if let Some(old) =
                std::mem::replace(&mut entry.owner, owner).filter(|old| Some(*old) != owner)
            {
                changes[old].push((slot, None));
            }
            match found {
                Ok((topic, owner)) => {
                    self.subscribed[owner] = true;
                    changes[owner].push((slot, Some(entry.want(topic))));
                }
                Err(code) => failed.push(Fetched::error(slot, code)),
            }
        }
        failed
    }
}

fn shed_slack(slots: &mut HashMap<i32, usize>) {
    if slots.len() < slots.capacity() / 4 {
        slots.shrink_to_fit();
    }
}

fn find_readable<'a>(
    image: &'a Image,
    client: &Client,
    (name, id): &TopicKey,
    by_id: bool,
) -> Result<&'a Topic, ErrorCode> {
    let topic = if by_id { image.topic_by_id(*id) } else { image.topic(name) };
    let name = topic.map(|topic| &topic.name).or((!by_id).then_some(name));
    client.need(Operation::Read, Resource::Topic, name.ok_or(ErrorCode::UNKNOWN_TOPIC_ID)?)?;
    Ok(topic.ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?)
}

impl Entry {
    pub fn max_bytes(&self) -> usize {
        self.asked.partition_max_bytes.max(0) as usize
    }

    fn want(&self, topic: Uuid) -> Want {
        Want {
            log: LogId { topic, partition: self.asked.partition },
            offset: Offset(self.asked.fetch_offset),
            max_bytes: self.max_bytes(),
            leader_epoch: self.asked.current_leader_epoch,
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let id = self.subscription;
        for core in (0..self.subscribed.len()).filter(|core| self.subscribed[*core]) {
            self.shard.tell(core, move |shard| shard.subscriptions().unsubscribe(id));
        }
        if let Some(endpoint) = &self.counted_in {
            endpoint.fetch_sessions.fetch_sub(1, Relaxed);
        }
    }
}
