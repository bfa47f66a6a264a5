//! What Kafka's metadata log says: topics, settings, users, ACLs and quotas.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Context, Result};
use bytes::Bytes;

use super::reader::{Reader, for_each_record};
use super::source::{Replica, Segment, entries};
use crate::protocol::describe_client_quotas::EntityData;
use crate::protocol::{Decoder, Field, Str, Uuid, Version};
use crate::record::Offset;
use crate::security::Acl;
use crate::security::scram::Credential;

pub const TOPIC: &str = "__cluster_metadata";

const BROKER_RECORD: i8 = 0;
const REMOVE_BROKER_RECORD: i8 = 1;
const TOPIC_RECORD: i8 = 2;
const PARTITION_RECORD: i8 = 3;
const CONFIG_RECORD: i8 = 4;
const REMOVE_TOPIC_RECORD: i8 = 9;
const SCRAM_RECORD: i8 = 11;
const QUOTA_RECORD: i8 = 14;
const PRODUCER_IDS_RECORD: i8 = 15;
const ACL_RECORD: i8 = 18;
const REMOVE_ACL_RECORD: i8 = 19;
const REMOVE_SCRAM_RECORD: i8 = 22;
const TOPIC_RESOURCE: i8 = 2;
const BROKER_RESOURCE: i8 = 4;
/// Every version of these records starts with the same fields.
const VERSION: Version = Version::flexible(0);

/// The settings of one of Kafka's topics or brokers, by name.
pub type Configs = BTreeMap<Str, Str>;
/// Each part's type, and its name unless it is the default.
pub type QuotaEntity = BTreeMap<Str, Option<Str>>;

/// What Kafka's metadata log says of its topics, settings, users and ACLs.
#[derive(Default)]
pub struct Catalog {
    /// Each topic's name and partition count.
    pub topics: HashMap<Uuid, (Str, i32)>,
    pub brokers: BTreeSet<i32>,
    /// By the resource's type and name.
    configs: BTreeMap<(i8, Str), Configs>,
    pub next_producer_id: i64,
    /// By the user's name and the mechanism.
    pub credentials: BTreeMap<(Str, i8), Credential>,
    pub acls: BTreeMap<Uuid, Acl>,
    pub quotas: BTreeMap<(QuotaEntity, Str), f64>,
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

    pub fn topic_settings(&self, name: &Str) -> Configs {
        self.configs.get(&(TOPIC_RESOURCE, name.clone())).cloned().unwrap_or_default()
    }

    /// What was set live on the broker with this id, or for the empty name on all.
    pub fn broker_settings(&self, name: &str) -> Configs {
        self.configs.get(&(BROKER_RESOURCE, name.into())).cloned().unwrap_or_default()
    }

    /// The names of the groups and client metrics that have settings.
    pub fn other_resources(&self) -> impl Iterator<Item = &Str> {
        let others = self.configs.iter().filter(|((kind, _), configs)| {
            ![TOPIC_RESOURCE, BROKER_RESOURCE].contains(kind) && !configs.is_empty()
        });
        others.map(|((_, name), _)| name)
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
        // Three varints of one byte each: the frame's version, the type, and the type's version.
        let input = &mut Decoder::new(value);
        let (_, kind, _): (i8, i8, i8) = (next(input)?, next(input)?, next(input)?);
        match kind {
            BROKER_RECORD => drop(self.brokers.insert(next(input)?)),
            REMOVE_BROKER_RECORD => drop(self.brokers.remove(&next(input)?)),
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
                let removed = self.topics.remove(&next(input)?);
                removed.and_then(|(name, _)| self.configs.remove(&(TOPIC_RESOURCE, name)));
            }
            CONFIG_RECORD => {
                let configs = self.configs.entry((next(input)?, next(input)?)).or_default();
                match (next(input)?, next(input)?) {
                    (key, Some(value)) => configs.insert(key, value),
                    (key, None) => configs.remove(&key),
                };
            }
            PRODUCER_IDS_RECORD => {
                let (_broker, _epoch): (i32, i64) = (next(input)?, next(input)?);
                self.next_producer_id = next(input)?;
            }
            _ => self.apply_security(kind, input)?,
        }
        Ok(())
    }

    fn apply_security(&mut self, kind: i8, input: &mut Decoder<'_>) -> Result<()> {
        match kind {
            SCRAM_RECORD => {
                let (name, hash) = (next(input)?, next(input)?);
                let (salt, stored_key, server_key) = (next(input)?, next(input)?, next(input)?);
                let iterations = next(input)?;
                let credential = Credential {
                    hash,
                    iterations,
                    salt,
                    stored_key,
                    server_key,
                    ..Default::default()
                };
                self.credentials.insert((name, hash), credential);
            }
            REMOVE_SCRAM_RECORD => drop(self.credentials.remove(&(next(input)?, next(input)?))),
            ACL_RECORD => {
                let (id, resource) = (next(input)?, next(input)?);
                let name = next::<Option<Str>>(input)?.unwrap_or_default();
                let (pattern, principal, host) = (next(input)?, next(input)?, next(input)?);
                let (operation, permission) = (next(input)?, next(input)?);
                let acl = Acl { resource, name, pattern, principal, host, operation, permission };
                self.acls.insert(id, acl);
            }
            REMOVE_ACL_RECORD => drop(self.acls.remove(&next(input)?)),
            QUOTA_RECORD => {
                let parts = next::<Vec<EntityData>>(input)?.into_iter();
                let key =
                    (parts.map(|it| (it.entity_type, it.entity_name)).collect(), next(input)?);
                match (next(input)?, next(input)?) {
                    (value, false) => self.quotas.insert(key, value),
                    (_, true) => self.quotas.remove(&key),
                };
            }
            _ => {}
        }
        Ok(())
    }
}

fn next<T: Field>(decoder: &mut Decoder<'_>) -> Result<T> {
    Ok(T::decode(decoder, VERSION)?)
}
