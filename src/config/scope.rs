//! Who has the say in each of the broker's settings, and which of two values is the safer.

use super::topic_table;

/// How far a setting reaches. All but [`Scope::Start`] can be changed while the broker runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// The node's own, and read only as it starts.
    Start,
    /// The node's own.
    Node,
    /// The cluster's, though a node may be given another value while it runs.
    Shared,
    /// The same on every node, because it deletes, admits, or is applied by the controller.
    Cluster,
}

/// Which of several values keeps most and admits least.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Safer {
    Higher,
    /// A negative value is no limit, and so the highest.
    HigherLimit,
    Lower,
    Word(&'static str),
    /// The items, with this separator, that every value has.
    Common(char),
}

/// Who is let in. A change to one can lock out whoever might undo it.
pub const ACCESS: [&str; 3] = ["acl.enable", "super.users", "allow.everyone.if.no.acl.found"];

/// The settings of [`Scope::Cluster`], by their main names.
const CLUSTER: &[(&str, Option<Safer>)] = &[
    ("acl.enable", Some(Safer::Word("true"))),
    ("super.users", Some(Safer::Common(';'))),
    ("allow.everyone.if.no.acl.found", Some(Safer::Word("false"))),
    ("auto.create.topics.enable", Some(Safer::Word("false"))),
    ("delete.topic.enable", Some(Safer::Word("false"))),
    ("default.replication.factor", Some(Safer::Higher)),
    ("min.insync.replicas", Some(Safer::Higher)),
    ("unclean.leader.election.enable", Some(Safer::Word("false"))),
    ("durability", Some(Safer::Word("fsync"))),
    ("log.flush.interval.ms", Some(Safer::Lower)),
    ("log.flush.interval.messages", Some(Safer::Lower)),
    ("log.cleanup.policy", Some(Safer::Common(','))),
    ("log.retention.ms", Some(Safer::HigherLimit)),
    ("log.retention.bytes", Some(Safer::HigherLimit)),
    ("log.cleaner.delete.retention.ms", Some(Safer::Higher)),
    ("log.cleaner.min.compaction.lag.ms", Some(Safer::Higher)),
    ("log.cleaner.max.compaction.lag.ms", Some(Safer::Higher)),
    ("producer.id.expiration.ms", Some(Safer::Higher)),
    ("offsets.retention.minutes", Some(Safer::Higher)),
    ("transactional.id.expiration.ms", Some(Safer::Higher)),
    ("offsets.topic.replication.factor", Some(Safer::Higher)),
    ("transaction.state.log.replication.factor", Some(Safer::Higher)),
    ("offsets.topic.num.partitions", None),
    ("offsets.topic.segment.bytes", None),
    ("transaction.state.log.num.partitions", None),
    ("transaction.state.log.segment.bytes", None),
    ("transaction.state.log.min.isr", None),
    ("num.partitions", None),
    ("max.partitions", None),
    ("broker.session.timeout.ms", None),
    ("auto.leader.rebalance.enable", None),
    ("leader.imbalance.check.interval.seconds", None),
    ("replica.selector.class", None),
    ("balance.enable", Some(Safer::Word("false"))),
    ("balance.paused", Some(Safer::Word("true"))),
    ("balance.interval.ms", None),
    ("balance.node.timeout.ms", Some(Safer::Higher)),
    ("balance.min.bytes.per.second", None),
];

/// Beside these, every default for topics and every `group.` setting is shared.
const SHARED: [&str; 4] = [
    "max.groups",
    "offset.metadata.max.bytes",
    "transaction.max.timeout.ms",
    "message.max.decompressed.bytes",
];

/// None of these can keep out the request that would undo it, as a limit on requests could.
const NODE: [&str; 8] = [
    "fetch.max.bytes",
    "follower.replication.throttled.rate",
    "leader.replication.throttled.rate",
    "log.cleaner.backoff.ms",
    "log.retention.check.interval.ms",
    "max.incremental.fetch.session.cache.slots",
    "replica.alter.log.dirs.io.max.bytes.per.second",
    "replica.lag.time.max.ms",
];

impl Scope {
    /// The scope of the setting with this main name.
    pub fn of(name: &str) -> Self {
        let is_topic_default = || topic_table::TABLE.iter().any(|it| it.broker_name == name);
        if CLUSTER.iter().any(|(known, _)| *known == name) {
            Self::Cluster
        } else if SHARED.contains(&name) || name.starts_with("group.") || is_topic_default() {
            Self::Shared
        } else if NODE.contains(&name) {
            Self::Node
        } else {
            Self::Start
        }
    }
}

impl Safer {
    pub fn of(name: &str) -> Option<Self> {
        CLUSTER.iter().find(|(known, _)| *known == name)?.1
    }

    /// Takes and gives plain values.
    pub fn choose(self, one: &str, other: &str) -> String {
        let (a, b) = (one.parse().unwrap_or(0_i64), other.parse().unwrap_or(0_i64));
        let prefers_other = match self {
            Self::Higher => b > a,
            Self::HigherLimit => a >= 0 && (b < 0 || b > a),
            Self::Lower => b < a,
            Self::Word(word) => other == word,
            Self::Common(separator) => {
                let is_common = |item: &&str| other.split(separator).any(|it| it == *item);
                let common: Vec<_> = one.split(separator).filter(is_common).collect();
                return common.join(&separator.to_string());
            }
        };
        if prefers_other { other } else { one }.to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Values;

    #[test]
    fn every_listed_name_is_the_main_name_of_a_setting() {
        for name in CLUSTER.iter().map(|it| it.0).chain(SHARED).chain(NODE) {
            assert_eq!(Values::main_name(name), Ok(name));
        }
    }

    #[test]
    fn the_safer_value_keeps_most_and_admits_least() {
        for (name, one, other, safer) in [
            ("log.retention.ms", "1000", "-1", "-1"),
            ("log.retention.ms", "1000", "20", "1000"),
            ("log.flush.interval.ms", "1000", "20", "20"),
            ("log.cleanup.policy", "compact", "delete", ""),
            ("log.cleanup.policy", "compact,delete", "delete", "delete"),
            ("super.users", "User:a,b;User:c", "User:a,b", "User:a,b"),
            ("acl.enable", "false", "true", "true"),
            ("min.insync.replicas", "1", "3", "3"),
        ] {
            let order = Safer::of(name).unwrap();
            assert_eq!([order.choose(one, other), order.choose(other, one)], [safer; 2], "{name}");
        }
    }
}
