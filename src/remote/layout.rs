//! The names of objects: `CLUSTER/TOPIC/PARTITION/START-EPOCH-REVISION-NONCE.KIND`, with ids for
//! the cluster and the topic.

use crate::protocol::Uuid;
use crate::protocol::remote::ObjectId;

/// What an object holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Batches, as in a segment of Kafka's.
    Log,
    /// The indexes of the segment with the same id.
    Indexes,
    /// Older segments of a manifest.
    Page,
    Manifest,
}

const KINDS: [(Kind, &str); 4] = [
    (Kind::Log, "log"),
    (Kind::Indexes, "indexes"),
    (Kind::Page, "page"),
    (Kind::Manifest, "manifest"),
];

/// Where one partition's objects are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Home {
    pub cluster: Uuid,
    pub topic: Uuid,
    pub partition: i32,
}

pub fn topic_prefix(cluster: Uuid, topic: Uuid) -> String {
    format!("{cluster}/{topic}/")
}

impl Home {
    pub fn prefix(self) -> String {
        format!("{}{}/", topic_prefix(self.cluster, self.topic), self.partition)
    }

    pub fn key(self, id: ObjectId, kind: Kind) -> String {
        let ObjectId { start, leader_epoch, revision, nonce } = id;
        format!(
            "{}{start:020}-{leader_epoch}-{revision}-{nonce:016x}.{}",
            self.prefix(),
            KINDS[kind as usize].1
        )
    }
}

/// The reverse of [`Home::key`]. What a store has left unfinished has no kind.
pub fn parse(key: &str) -> Option<(Home, ObjectId, Option<Kind>)> {
    let [cluster, topic, partition, name] =
        <[_; 4]>::try_from(Vec::from_iter(key.split('/'))).ok()?;
    let home = Home {
        cluster: cluster.parse().ok()?,
        topic: topic.parse().ok()?,
        partition: partition.parse().ok()?,
    };
    let (stem, ending) = name.split_once('.')?;
    let [start, epoch, revision, nonce] =
        <[_; 4]>::try_from(Vec::from_iter(stem.split('-'))).ok()?;
    let id = ObjectId {
        start: start.parse().ok()?,
        leader_epoch: epoch.parse().ok()?,
        revision: revision.parse().ok()?,
        nonce: u64::from_str_radix(nonce, 16).ok()?,
    };
    Some((home, id, KINDS.iter().find(|it| it.1 == ending).map(|it| it.0)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_gives_back_what_made_it_and_a_stranger_s_gives_nothing() {
        let home =
            Home { cluster: Uuid::from_random(1, 2), topic: Uuid::from_random(3, 4), partition: 7 };
        let id = ObjectId { start: 90, leader_epoch: 2, revision: 5, nonce: u64::MAX };
        assert_eq!(parse(&home.key(id, Kind::Page)), Some((home, id, Some(Kind::Page))));
        assert_eq!(parse(&(home.key(id, Kind::Log) + ".new")), Some((home, id, None)));
        assert_eq!(parse(&format!("{}notes.txt", home.prefix())), None);
    }
}
