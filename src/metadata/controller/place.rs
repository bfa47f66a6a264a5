//! Chooses the brokers and the drives of replicas.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::Context;
use crate::metadata::load::Load;
use crate::metadata::{Broker, BrokerState, Image};
use crate::protocol::{ApiError, ErrorCode, Nodes, Uuid};

/// The brokers' drives, with a running count of what has been put on them.
pub(super) struct Drives<'a> {
    image: &'a Image,
    failed: &'a [Uuid],
    load: Cow<'a, Load>,
}

impl<'a> Drives<'a> {
    pub fn new(image: &'a Image, context: &Context<'a>) -> Self {
        Self { image, failed: context.failed_directories, load: Cow::Borrowed(image.load()) }
    }

    /// The directories that work. Cordoned ones count only if there is no other.
    pub fn online(&self, node: i32) -> Vec<Uuid> {
        let known = self.image.broker(node).into_iter().flat_map(|broker| &broker.directories);
        let working = known.filter(|it| it.online && !self.failed.contains(&it.id));
        let cordoned = working.clone().all(|it| it.cordoned);
        working.filter(|it| it.cordoned == cordoned).map(|it| it.id).collect()
    }

    /// Whether a directory may be relied on.
    pub fn works(&self, node: i32, directory: Uuid) -> bool {
        self.image.broker(node).is_some_and(|it| it.has_online(directory))
            && !self.failed.contains(&directory)
    }

    /// A directory for one more replica.
    pub fn choose(&mut self, node: i32, slot: u32) -> Option<Uuid> {
        self.choose_for(&Load::default(), 0, slot, &self.online(node))
    }

    /// The same for one of a topic's `count` replicas on the broker. `topic` is its load so far.
    pub fn choose_for(
        &mut self,
        topic: &Load,
        count: usize,
        slot: u32,
        online: &[Uuid],
    ) -> Option<Uuid> {
        let directory = self.load.choose(topic, count, slot, online)?;
        self.load.to_mut().add_one(directory, slot);
        Some(directory)
    }
}

/// The brokers that may get new replicas, with each rack's taking turns.
pub(super) struct Ring<'a> {
    active: Vec<&'a Broker>,
    /// Those that are away for now. They are used only if the others are too few.
    away: Vec<&'a Broker>,
}

impl<'a> Ring<'a> {
    pub fn new(image: &'a Image, context: &Context<'_>) -> Self {
        let (drives, mut turns) = (Drives::new(image, context), BTreeMap::new());
        let open =
            image.brokers().filter(|it| it.is_open() && !drives.online(it.node_id).is_empty());
        let (mut active, away): (Vec<_>, _) = open.partition(|it| it.state == BrokerState::Active);
        active.sort_by_cached_key(|broker| {
            (*turns.entry(&broker.rack).and_modify(|turn| *turn += 1).or_insert(0), &broker.rack)
        });
        Self { active, away }
    }

    pub fn active(&self) -> usize {
        self.active.len()
    }

    /// How many may get new replicas, whether or not they are running.
    pub fn open(&self) -> usize {
        self.active.len() + self.away.len()
    }

    pub fn check_factor(&self, factor: usize) -> Result<(), ApiError> {
        let count = self.open();
        if self.active.is_empty() {
            let message = "no broker can take a partition: each is away or cordoned, or every data directory is offline";
            return Err(ApiError::new(ErrorCode::KAFKA_STORAGE_ERROR, message));
        }
        if factor > count {
            let count = if count == 1 { "is only one".into() } else { format!("are only {count}") };
            let message = format!(
                "a replication factor of {factor} needs {factor} brokers, and there {count}"
            );
            return Err(ApiError::new(ErrorCode::INVALID_REPLICATION_FACTOR, message));
        }
        Ok(())
    }

    /// Each broker leads one partition of each round, so a round is a slot: every broker's cores
    /// then get equal shares both of what it leads and of what it follows.
    pub fn slot(&self, ordinal: u32) -> u32 {
        ordinal / self.active.len().max(1) as u32
    }

    /// The replicas of the cluster's `ordinal`th partition. Call `check_factor` first.
    pub fn replicas(&self, ordinal: u32, factor: usize) -> Nodes {
        let first = self.active[ordinal as usize % self.active.len()];
        self.extend(&[first.node_id], self.slot(ordinal), factor)
    }

    /// Adds replicas up to `factor`, in racks that have fewest so far. Each round starts further
    /// from the first replica, so that a broker's partitions fail over to all of the others.
    pub fn extend(&self, replicas: &[i32], round: u32, factor: usize) -> Nodes {
        let (mut replicas, mut others) = (Nodes::from_slice(replicas), self.active.clone());
        if let Some(first) = others.iter().position(|it| Some(&it.node_id) == replicas.first()) {
            others.rotate_left(first);
            others.remove(0);
        }
        let shift = round as usize % others.len().max(1);
        others.rotate_left(shift);
        others.extend(&self.away);
        while replicas.len() < factor {
            let all = self.active.iter().chain(&self.away);
            let chosen = all.filter(|broker| replicas.contains(&broker.node_id));
            let free = others.iter().filter(|broker| !replicas.contains(&broker.node_id));
            let best = free.min_by_key(|broker| {
                let in_rack = chosen.clone().filter(|other| other.rack == broker.rack).count();
                (broker.state != BrokerState::Active, in_rack)
            });
            let Some(best) = best else { break };
            replicas.push(best.node_id);
        }
        replicas
    }
}
