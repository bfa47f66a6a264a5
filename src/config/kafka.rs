//! Kafka's broker settings that corelog does not have, so that each is refused as what it is and
//! not mistaken for a slip of the hand.

use super::{ConfigError, quote};

/// Kafka's setting, and the one that does its job here.
const REPLACED: &[(&str, &str)] = &[
    ("advertised.listeners", "advertise"),
    ("authorizer.class.name", "acl.enable"),
    ("background.threads", "cores"),
    ("broker.id", "node.id"),
    ("controller.quorum.bootstrap.servers", "voters"),
    ("controller.quorum.voters", "voters"),
    ("listeners", "listen"),
    ("log.cleaner.dedupe.buffer.size", "memory"),
    ("log.dir", "log.dirs"),
    ("log.flush.offset.checkpoint.interval.ms", "checkpoint.interval.ms"),
    ("log.flush.scheduler.interval.ms", "flush.ms"),
    ("metadata.log.dir", "log.dirs"),
    ("num.io.threads", "cores"),
    ("num.network.threads", "cores"),
    ("queued.max.request.bytes", "memory"),
    ("queued.max.requests", "memory"),
    ("sasl.jaas.config", "sasl.users.file, or `corelog user`"),
    ("security.inter.broker.protocol", "peer.ssl.certificate.file"),
    ("ssl.keystore.location", "ssl.certificate.file and ssl.key.file"),
    ("ssl.truststore.location", "ssl.ca.file"),
    ("transaction.state.log.min.isr", "min.insync.replicas"),
];

/// The beginnings of whole families of names.
const FAMILIES: &str = "
    add.partitions.to.txn. alter. controller. delegation.token. errors.deadletterqueue.
    group.consumer. group.coordinator. group.share. group.streams. internal. kafka.metrics.
    log.cleaner.io. metadata. metrics. quota. remote.log. replica. replication.quota.
    sasl.client. sasl.kerberos. sasl.login. sasl.mechanism. sasl.oauthbearer. sasl.server. share.
    ssl.allow. ssl.endpoint. ssl.engine. ssl.keymanager. ssl.keystore. ssl.principal. ssl.secure.
    ssl.trustmanager. ssl.truststore. transaction. unstable. zookeeper.";

const OTHERS: &str = "
    broker.heartbeat.interval.ms
    client.quota.callback.class config.providers
    connection.failed.authentication.delay.ms connections.max.reauth.ms
    controlled.shutdown.enable cordoned.log.dirs create.topic.policy.class.name
    delete.records.purgatory.purge.interval.requests early.start.listeners
    fetch.purgatory.purge.interval.requests follower.fetch.last.tiered.offset.enable
    initial.broker.registration.timeout.ms inter.broker.listener.name
    log.cleaner.enable log.cleaner.threads
    log.dir.failure.timeout.ms log.flush.start.offset.checkpoint.interval.ms
    log.initial.task.delay.ms max.connection.creation.rate max.connections.per.ip
    max.connections.per.ip.overrides max.request.partition.size.limit metric.reporters
    num.recovery.threads.per.data.dir num.replica.alter.log.dirs.threads num.replica.fetchers
    offsets.commit.timeout.ms offsets.load.buffer.size offsets.topic.compression.codec
    principal.builder.class process.roles
    producer.id.expiration.check.interval.ms producer.purgatory.purge.interval.requests
    remote.fetch.max.wait.ms remote.list.offsets.request.timeout.ms request.timeout.ms
    server.max.startup.time.ms socket.connection.setup.timeout.max.ms
    socket.connection.setup.timeout.ms socket.listen.backlog.size socket.receive.buffer.bytes
    socket.send.buffer.bytes security.providers ssl.cipher.suites ssl.enabled.protocols
    ssl.key.password ssl.protocol ssl.provider telemetry.max.bytes
    unclean.leader.election.interval.ms";

/// The error for `key`, if it is one of Kafka's.
pub(super) fn refusal(key: &str) -> Option<ConfigError> {
    let remedy = match REPLACED.iter().find(|(theirs, _)| *theirs == key) {
        Some((_, ours)) => format!("use {ours}"),
        None if FAMILIES.split_whitespace().any(|family| key.starts_with(family))
            || OTHERS.split_whitespace().any(|name| name == key) =>
        {
            "remove it".to_owned()
        }
        None => return None,
    };
    let key = quote(key);
    Some(ConfigError(format!("{key} is a Kafka setting that corelog does not have: {remedy}")))
}
