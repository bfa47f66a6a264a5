//! What corelog does with each of Kafka's broker settings that is not in its own two tables.

use self::Treatment::{Authorizer, RefusedUnless, Renamed, Together, WithoutEffect};
use crate::config::{ConfigError, quote};

const KAFKAS_PACKAGES: [&str; 2] = ["org.apache.kafka.", "kafka.security."];

/// The first three honour a setting.
#[derive(Clone, Copy)]
pub enum Treatment {
    /// It is understood together with others.
    Together,
    /// Its value goes to these settings of corelog's.
    Renamed(&'static [&'static str]),
    Authorizer,
    WithoutEffect,
    /// It may be empty, one of these words, or one of these classes of Kafka's.
    RefusedUnless(&'static [&'static str]),
}

/// Settings that are treated alike.
pub struct Row {
    /// A last `*` stands for anything.
    names: &'static str,
    pub treatment: Treatment,
    pub why: &'static str,
}

impl Row {
    pub fn keys(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.names.split_whitespace()
    }

    /// The value is not quoted, since some such settings hold secrets.
    pub fn check(&self, key: &str, value: &str) -> Result<(), ConfigError> {
        let allowed = match self.treatment {
            Authorizer => &["StandardAuthorizer", "AclAuthorizer"],
            RefusedUnless(allowed) => allowed,
            _ => return Ok(()),
        };
        let is_kafkas = KAFKAS_PACKAGES.iter().any(|package| value.starts_with(package));
        let word = value.rsplit_once('.').filter(|_| is_kafkas).map_or(value, |(_, class)| class);
        match value.is_empty() || allowed.iter().any(|it| it.eq_ignore_ascii_case(word)) {
            true => Ok(()),
            false => Err(ConfigError(format!("{} is refused. {}", quote(key), self.why))),
        }
    }
}

/// The first row that has `key`, and the name that it has it under.
pub fn find(key: &str) -> Option<(&'static str, &'static Row)> {
    let fits =
        |name: &&str| name.strip_suffix('*').map_or(*name == key, |start| key.starts_with(start));
    TABLE.iter().find_map(|row| Some((row.keys().find(fits)?, row)))
}

pub static TABLE: &[Row] = &[
    Row {
        names: "listeners advertised.listeners listener.security.protocol.map",
        treatment: Together,
        why: "They give the listeners. An empty host listens on every interface, and advertises the name of the machine.",
    },
    Row {
        names: "inter.broker.listener.name security.inter.broker.protocol",
        treatment: Together,
        why: "They name the main listener. If it has TLS, all links between nodes do, so a node that is only a broker is then refused unless the controllers' listener has TLS too.",
    },
    Row {
        names: "process.roles controller.listener.names controller.quorum.voters
            controller.quorum.bootstrap.servers",
        treatment: Together,
        why: "They give the voters, and the port on which other nodes reach a controller. A node that is only a broker takes them on its main listener's port.",
    },
    Row {
        names: "sasl.mechanism.controller.protocol sasl.mechanism.inter.broker.protocol",
        treatment: Together,
        why: "A new node that has the same JAAS username and password as one of the cluster needs no join token.",
    },
    Row {
        names: "ssl.endpoint.identification.algorithm",
        treatment: Together,
        why: "If it is empty, a node does not check the host name in another's certificate.",
    },
    Row {
        names: "metadata.log.dir",
        treatment: Together,
        why: "It is the data directory if log.dirs is not set. Every data directory has a copy of the metadata.",
    },
    Row { names: "broker.id", treatment: Renamed(&["node.id"]), why: "It is node.id." },
    Row { names: "log.dir", treatment: Renamed(&["log.dirs"]), why: "It is log.dirs." },
    Row {
        names: "log.message.timestamp.difference.max.ms",
        treatment: Renamed(&["message.timestamp.before.max.ms", "message.timestamp.after.max.ms"]),
        why: "It sets both limits on timestamps.",
    },
    Row {
        names: "authorizer.class.name",
        treatment: Authorizer,
        why: "Kafka's StandardAuthorizer or AclAuthorizer sets acl.enable. Any other is refused, since corelog runs no Java: express its rules as ACLs.",
    },
    Row {
        names: "zookeeper.connect zookeeper.metadata.migration.enable",
        treatment: RefusedUnless(&["false"]),
        why: "corelog has no ZooKeeper, and would start without the cluster's topics and ACLs: migrate Kafka to KRaft, and then run `corelog import`.",
    },
    Row {
        names: "principal.builder.class",
        treatment: RefusedUnless(&["DefaultKafkaPrincipalBuilder"]),
        why: "corelog runs no Java, and ACLs would match other names: use ssl.principal.mapping.rules.",
    },
    Row {
        names: "sasl.server.callback.handler.class sasl.oauthbearer.jwt.validator.class",
        treatment: RefusedUnless(&[
            "PlainServerCallbackHandler",
            "ScramServerCallbackHandler",
            "OAuthBearerValidatorCallbackHandler",
            "DefaultJwtValidator",
            "BrokerJwtValidator",
        ]),
        why: "corelog runs no Java, so it cannot check logins that way: use JAAS users, SCRAM, or OAUTHBEARER with Kafka's own validator.",
    },
    Row {
        names: "alter.config.policy.class.name create.topic.policy.class.name
            client.quota.callback.class",
        treatment: RefusedUnless(&[]),
        why: "corelog runs no Java, so its limits would not hold: remove it, and use ACLs, quotas and max.partitions.",
    },
    Row {
        names: "security.providers ssl.engine.factory.class ssl.provider",
        treatment: RefusedUnless(&["DefaultSslEngineFactory"]),
        why: "corelog's TLS is its own, and cannot use a Java provider: remove it, and give the keys in files.",
    },
    Row {
        names: "config.providers config.providers.*",
        treatment: RefusedUnless(&[]),
        why: "A placeholder would be taken for the password itself: give the values by --env.",
    },
    Row {
        names: "log.cleaner.enable",
        treatment: RefusedUnless(&["true"]),
        why: "corelog would compact records that Kafka has kept: remove it, and take compact out of the cleanup.policy of such topics.",
    },
    Row {
        names: "remote.log.storage.system.enable elasticstream.enable",
        treatment: RefusedUnless(&["false"]),
        why: "corelog cannot serve what Kafka has put in remote storage: copy such topics with MirrorMaker, and set remote.storage.url instead.",
    },
    Row {
        names: "cordoned.log.dirs",
        treatment: RefusedUnless(&[]),
        why: "The cluster keeps this, not the file: remove it, and use `corelog drive drain` or kafka-configs.",
    },
    Row {
        names: "max.connections.per.ip.overrides",
        treatment: RefusedUnless(&[]),
        why: "One limit holds for every address: remove it, and set max.connections.per.ip.",
    },
    Row {
        names: "background.threads controller.quorum.append.linger.ms
            delete.records.purgatory.purge.interval.requests
            fetch.purgatory.purge.interval.requests group.coordinator.append.linger.ms
            group.coordinator.background.threads group.coordinator.cached.buffer.max.bytes
            group.coordinator.threads log.cleaner.dedupe.buffer.size
            log.cleaner.io.buffer.load.factor log.cleaner.io.buffer.size
            log.cleaner.io.max.bytes.per.second log.cleaner.threads num.io.threads
            num.network.threads num.recovery.threads.per.data.dir
            num.replica.alter.log.dirs.threads num.replica.fetchers offsets.load.buffer.size
            producer.purgatory.purge.interval.requests queued.max.request.bytes
            queued.max.requests transaction.state.log.load.buffer.size",
        treatment: WithoutEffect,
        why: "Work and buffers are sized by cores and memory.",
    },
    Row {
        names: "group.consumer.assignor.offload.enable group.consumer.regex.refresh.interval.ms
            log.dir.failure.timeout.ms log.flush.offset.checkpoint.interval.ms
            log.flush.scheduler.interval.ms log.flush.start.offset.checkpoint.interval.ms
            log.initial.task.delay.ms producer.id.expiration.check.interval.ms
            transaction.abort.timed.out.transaction.cleanup.interval.ms
            transaction.remove.expired.transaction.cleanup.interval.ms
            unclean.leader.election.interval.ms",
        treatment: WithoutEffect,
        why: "corelog times its own background work, and syncs before every acknowledgement.",
    },
    Row {
        names: "errors.deadletterqueue.auto.create.topics.enable
            errors.deadletterqueue.topic.name.prefix group.coordinator.rebalance.protocols
            group.share.assignment.interval.ms group.share.assignor.offload.enable
            group.share.assignors group.share.delivery.count.limit
            group.share.dlq.manager.class.name group.share.heartbeat.interval.ms
            group.share.initialize.retry.interval.ms group.share.max.assignment.interval.ms
            group.share.max.delivery.count.limit group.share.max.heartbeat.interval.ms
            group.share.max.partition.max.record.locks group.share.max.record.lock.duration.ms
            group.share.max.session.timeout.ms group.share.max.share.sessions
            group.share.max.size group.share.min.assignment.interval.ms
            group.share.min.delivery.count.limit group.share.min.heartbeat.interval.ms
            group.share.min.partition.max.record.locks group.share.min.record.lock.duration.ms
            group.share.min.session.timeout.ms group.share.partition.max.record.locks
            group.share.persister.class.name group.share.record.lock.duration.ms
            group.share.session.timeout.ms group.share.enable
            group.streams.acceptable.recovery.lag group.streams.assignment.interval.ms
            group.streams.assignor.offload.enable group.streams.assignors
            group.streams.heartbeat.interval.ms group.streams.initial.rebalance.delay.ms
            group.streams.max.assignment.interval.ms group.streams.max.heartbeat.interval.ms
            group.streams.max.session.timeout.ms group.streams.max.size
            group.streams.max.standby.replicas group.streams.max.warmup.replicas
            group.streams.min.assignment.interval.ms group.streams.min.heartbeat.interval.ms
            group.streams.min.session.timeout.ms group.streams.min.task.offset.interval.ms
            group.streams.num.standby.replicas group.streams.num.warmup.replicas
            group.streams.rack.aware.assignment.tags group.streams.session.timeout.ms
            group.streams.task.offset.interval.ms
            group.streams.topology.description.plugin.class share.coordinator.append.linger.ms
            share.coordinator.cached.buffer.max.bytes
            share.coordinator.cold.partition.snapshot.interval.ms
            share.coordinator.load.buffer.size
            share.coordinator.snapshot.update.records.per.snapshot
            share.coordinator.state.topic.compression.codec
            share.coordinator.state.topic.min.isr share.coordinator.state.topic.num.partitions
            share.coordinator.state.topic.prune.interval.ms
            share.coordinator.state.topic.replication.factor
            share.coordinator.state.topic.segment.bytes share.coordinator.threads
            share.coordinator.write.timeout.ms share.fetch.purgatory.purge.interval.requests",
        treatment: WithoutEffect,
        why: "There are no share groups or streams groups. Classic and consumer groups are always on.",
    },
    Row {
        names:
            "follower.fetch.last.tiered.offset.enable remote.fetch.max.wait.ms
            remote.list.offsets.request.timeout.ms remote.log.index.file.cache.total.size.bytes
            remote.log.index.file.cache.ttl.ms remote.log.manager.copier.thread.pool.size
            remote.log.manager.copy.max.bytes.per.second
            remote.log.manager.copy.quota.window.num
            remote.log.manager.copy.quota.window.size.seconds
            remote.log.manager.expiration.thread.pool.size
            remote.log.manager.fetch.max.bytes.per.second
            remote.log.manager.fetch.quota.window.num
            remote.log.manager.fetch.quota.window.size.seconds
            remote.log.manager.follower.thread.pool.size remote.log.manager.task.interval.ms
            remote.log.manager.task.retry.backoff.max.ms
            remote.log.manager.task.retry.backoff.ms remote.log.manager.task.retry.jitter
            remote.log.manager.thread.pool.size remote.log.metadata.custom.metadata.max.bytes
            remote.log.metadata.manager.class.name remote.log.metadata.manager.class.path
            remote.log.metadata.manager.impl.prefix remote.log.metadata.manager.listener.name
            remote.log.reader.max.pending.tasks remote.log.reader.threads
            remote.log.storage.manager.class.name remote.log.storage.manager.class.path
            remote.log.storage.manager.impl.prefix remote.log.metadata.* rlmm.config.* rsm.config.*",
        treatment: WithoutEffect,
        why: "Tiered storage has no plug-ins or thread pools to set up: see remote.storage.url.",
    },
    Row {
        names: "delegation.token.expiry.check.interval.ms delegation.token.expiry.time.ms
            delegation.token.max.lifetime.ms delegation.token.secret.key sasl.kerberos.kinit.cmd
            sasl.kerberos.min.time.before.relogin sasl.kerberos.principal.to.local.rules
            sasl.kerberos.service.name sasl.kerberos.ticket.renew.jitter
            sasl.kerberos.ticket.renew.window.factor delegation.token.master.key",
        treatment: WithoutEffect,
        why: "There is no Kerberos, and no delegation token. A listener that has only GSSAPI is refused.",
    },
    Row {
        names: "alter.log.dirs.replication.quota.window.num
            alter.log.dirs.replication.quota.window.size.seconds controller.quota.window.num
            controller.quota.window.size.seconds max.connection.creation.rate quota.window.num
            quota.window.size.seconds replication.quota.window.num
            replication.quota.window.size.seconds",
        treatment: WithoutEffect,
        why: "Quotas allow a burst of one second, throttles on copies allow a fifth of that, and there is none on new connections.",
    },
    Row {
        names: "kafka.metrics.polling.interval.secs kafka.metrics.reporters metric.reporters
            metrics.num.samples metrics.recording.level metrics.sample.window.ms
            telemetry.max.bytes auto.include.jmx.reporter",
        treatment: WithoutEffect,
        why: "Metrics are served over HTTP, at the address in metrics.",
    },
    Row {
        names: "ssl.allow.dn.changes ssl.allow.san.changes ssl.keymanager.algorithm
            ssl.keystore.type ssl.protocol ssl.secure.random.implementation
            ssl.trustmanager.algorithm ssl.truststore.type ssl.enabled.mechanisms",
        treatment: WithoutEffect,
        why: "A store's type is read from its bytes, and the rest is for Java's TLS.",
    },
    Row {
        names: "connection.failed.authentication.delay.ms sasl.client.callback.handler.class
            sasl.login.callback.handler.class sasl.login.class sasl.login.connect.timeout.ms
            sasl.login.read.timeout.ms sasl.login.refresh.buffer.seconds
            sasl.login.refresh.min.period.seconds sasl.login.refresh.window.factor
            sasl.login.refresh.window.jitter sasl.login.retry.backoff.max.ms
            sasl.login.retry.backoff.ms sasl.server.max.receive.size
            sasl.oauthbearer.assertion.algorithm sasl.oauthbearer.assertion.claim.aud
            sasl.oauthbearer.assertion.claim.exp.seconds sasl.oauthbearer.assertion.claim.iss
            sasl.oauthbearer.assertion.claim.jti.include
            sasl.oauthbearer.assertion.claim.nbf.seconds sasl.oauthbearer.assertion.claim.sub
            sasl.oauthbearer.assertion.file sasl.oauthbearer.assertion.private.key.file
            sasl.oauthbearer.assertion.private.key.passphrase
            sasl.oauthbearer.assertion.template.file
            sasl.oauthbearer.client.credentials.client.id
            sasl.oauthbearer.client.credentials.client.secret
            sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms
            sasl.oauthbearer.jwks.endpoint.retry.backoff.ms sasl.oauthbearer.jwt.retriever.class
            sasl.oauthbearer.scope sasl.oauthbearer.scope.claim.name
            sasl.oauthbearer.token.endpoint.url",
        treatment: WithoutEffect,
        why: "They are for Kafka's brokers as each other's clients, or for timings that corelog fixes.",
    },
    Row {
        names: "broker.heartbeat.interval.ms controlled.shutdown.enable
            controller.performance.always.log.threshold.ms
            controller.performance.sample.period.ms controller.quorum.auto.join.enable
            controller.quorum.election.backoff.max.ms controller.quorum.election.timeout.ms
            controller.quorum.fetch.max.bytes controller.quorum.fetch.snapshot.max.bytes
            controller.quorum.fetch.timeout.ms controller.quorum.request.timeout.ms
            controller.quorum.retry.backoff.ms controller.socket.timeout.ms
            early.start.listeners initial.broker.registration.timeout.ms
            internal.metadata.delete.delay.millis internal.metadata.log.segment.bytes
            internal.metadata.max.batch.size.in.bytes
            metadata.log.max.record.bytes.between.snapshots
            metadata.log.max.snapshot.interval.ms metadata.log.segment.bytes
            metadata.log.segment.ms metadata.max.idle.interval.ms metadata.max.retention.bytes
            metadata.max.retention.ms replica.fetch.backoff.ms replica.fetch.max.bytes
            replica.fetch.min.bytes replica.fetch.response.max.bytes replica.fetch.wait.max.ms
            replica.high.watermark.checkpoint.interval.ms replica.socket.receive.buffer.bytes
            replica.socket.timeout.ms request.timeout.ms server.max.startup.time.ms cluster.id
            controlled.shutdown.max.retries controlled.shutdown.retry.backoff.ms
            leader.imbalance.per.broker.percentage control.plane.listener.name
            inter.broker.protocol.version broker.id.generation.enable reserved.broker.max.id
            zookeeper.*",
        treatment: WithoutEffect,
        why: "corelog has its own protocol between nodes and its own metadata log, and makes its own cluster id.",
    },
    Row {
        names: "max.request.partition.size.limit socket.connection.setup.timeout.max.ms
            socket.connection.setup.timeout.ms socket.listen.backlog.size
            socket.receive.buffer.bytes socket.send.buffer.bytes",
        treatment: WithoutEffect,
        why: "The kernel sizes the buffers of sockets, and corelog the pages of replies.",
    },
    Row {
        names: "add.partitions.to.txn.retry.backoff.max.ms add.partitions.to.txn.retry.backoff.ms
            offsets.commit.timeout.ms offsets.topic.compression.codec
            transaction.partition.verification.enable transaction.two.phase.commit.enable
            unstable.api.versions.enable unstable.feature.versions.enable
            offsets.commit.required.acks",
        treatment: WithoutEffect,
        why: "Coordinators always verify transactions and wait for all in-sync replicas. They do not compress, and have no two-phase commit.",
    },
    Row {
        names: "advertised.host.name advertised.port host.name port
            log.message.downconversion.enable log.message.format.version password.encoder.*",
        treatment: WithoutEffect,
        why: "Kafka 4 has none of them either.",
    },
    Row {
        names: "acks bootstrap.servers max.partition.fetch.bytes max.request.size sasl.mechanism
            confluent.* kafka.rest.* autobalancer.* elasticstream.* s3.* log4j.*
            config.storage.* offset.storage.* status.storage.*",
        treatment: WithoutEffect,
        why: "They are for a client, Kafka Connect, a vendor's build or the JVM, and Apache Kafka passes over them too.",
    },
];
