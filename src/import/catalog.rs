//! What Kafka's metadata log says of topics: their ids, partition counts and settings.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Context, Result};
use bytes::Bytes;

use super::reader::{Reader, for_each_record};
use super::source::{Replica, Segment, entries};
use crate::protocol::{Decoder, Field, Str, Uuid, Version};
use crate::record::Offset;

pub const TOPIC: &str = "__cluster_metadata";

const TOPIC_RECORD: i8 = 2;
const PARTITION_RECORD: i8 = 3;
const CONFIG_RECORD: i8 = 4;
const REMOVE_TOPIC_RECORD: i8 = 9;
const SCRAM_RECORD: i8 = 11;
const QUOTA_RECORD: i8 = 14;
const PRODUCER_IDS_RECORD: i8 = 15;
const ACL_RECORD: i8 = 18;
const TOPIC_RESOURCE: i8 = 2;
/// Every version of these records starts with the same fields.
const VERSION: Version = Version::flexible(0);

#[derive(Default)]
pub struct Catalog {
    /// Each topic's name and partition count.
    pub topics: HashMap<Uuid, (Str, i32)>,
    /// By the topic's name.
    pub settings: HashMap<Str, BTreeMap<Str, Str>>,
    pub next_producer_id: i64,
    /// The kinds of thing that it has held, and that are not imported.
    pub others: BTreeSet<String>,
}

impl Catalog {
    /// Reads the latest snapshot, and the log from there on.
    pub fn read(log: &Replica) -> Result<Self> {
        let (mut catalog, mut from) = (Self::default(), Offset(0));
        let snapshot = entries(&log.path)?.into_iter().rev().find_map(|(name, path)| {
            Some((name.strip_suffix(".checkpoint")?.split_once('-')?.0.parse().ok()?, path))
        });
        if let Some((end, path)) = snapshot {
            let file = [Segment { base: Offset(0), bytes: path.metadata()?.len(), path }];
            catalog.replay(Reader::new(&file, false), Offset(0))?;
            from = Offset(end);
        }
        catalog.replay(Reader::from(log, from), from).map(|()| catalog)
    }

    fn replay(&mut self, mut reader: Reader<'_>, from: Offset) -> Result<()> {
        while let Some(batch) = reader.next()? {
            for_each_record(&batch, |offset, _, value| {
                match offset >= from && !batch.header.is_control() {
                    true => self.apply(&value.context("it has no value")?),
                    false => Ok(()),
                }
            })?;
        }
        Ok(())
    }

    fn apply(&mut self, value: &Bytes) -> Result<()> {
        fn next<T: Field>(decoder: &mut Decoder<'_>) -> Result<T> {
            Ok(T::decode(decoder, VERSION)?)
        }
        // Three varints of one byte each: the frame's version, the type, and the type's version.
        let input = &mut Decoder::new(value);
        let (_, kind, _): (i8, i8, i8) = (next(input)?, next(input)?, next(input)?);
        match kind {
            TOPIC_RECORD => {
                let name = next(input)?;
                self.topics.insert(next(input)?, (name, 0));
            }
            PARTITION_RECORD => {
                let index: i32 = next(input)?;
                self.topics
                    .entry(next(input)?)
                    .and_modify(|(_, count)| *count = index.saturating_add(1).max(*count));
            }
            REMOVE_TOPIC_RECORD => {
                self.topics.remove(&next(input)?).and_then(|(name, _)| self.settings.remove(&name));
            }
            CONFIG_RECORD => {
                let (resource, name, key): (i8, Str, Str) =
                    (next(input)?, next(input)?, next(input)?);
                match (resource, next::<Option<Str>>(input)?) {
                    (TOPIC_RESOURCE, Some(value)) => {
                        drop(self.settings.entry(name).or_default().insert(key, value))
                    }
                    (TOPIC_RESOURCE, None) => {
                        drop(self.settings.entry(name).or_default().remove(&key))
                    }
                    // Kafka sets this one by itself.
                    _ if key == "min.insync.replicas" => {}
                    _ => drop(
                        self.others.insert(format!("the setting {key}, which is not a topic's")),
                    ),
                }
            }
            PRODUCER_IDS_RECORD => {
                let (_broker, _epoch): (i32, i64) = (next(input)?, next(input)?);
                self.next_producer_id = next(input)?;
            }
            SCRAM_RECORD => drop(self.others.insert("users; set them with `corelog user`".into())),
            ACL_RECORD => drop(self.others.insert("ACLs; add them with `corelog acl`".into())),
            QUOTA_RECORD => drop(self.others.insert("quotas; set them with kafka-configs".into())),
            _ => {}
        }
        Ok(())
    }
}
