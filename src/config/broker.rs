//! The table of the broker's settings, and the struct that it fills.

use std::path::PathBuf;
use std::time::Duration;

use super::kind::Kind::{self, Auto, Count, Flag, Millis, Periods, Size};
use super::kind::{Description, INT, Input, KIB, LONG, MIB, MINUTE_MS, Source, Value};
use super::listener::{NamedListeners, SecurityProtocol};
use super::units::CPUS_MAX;
use super::{
    Address, ConfigError, JoinToken, Kraft, Overrides, Problems, TopicConfig, Voter, bad_value,
    kafka, topic_table,
};
use crate::io::Secret;
use crate::io::shared_port::ADDRESS_SUFFIX;
use crate::io::tls::ClientAuth;

const RACK_AWARE: &str = "org.apache.kafka.common.replica.RackAwareReplicaSelector";

/// A row of the table of the broker's settings.
pub(super) struct BrokerSetting {
    pub name: &'static str,
    pub kind: Kind,
    pub default: &'static str,
    pub doc: &'static str,
    get: fn(&Settings) -> Value,
    pub set: fn(&mut Settings, Value),
}

/// Declares [`Settings`], its defaults and the table from one list.
macro_rules! settings {
    ($(#[doc = $doc:literal] $name:literal => $field:ident: $type:ty = $default:literal, $kind:expr;)*) => {
        /// The broker's settings, typed. `None` leaves the choice to the broker.
        #[derive(Clone, Debug, PartialEq)]
        pub struct Settings {
            $(#[doc = $doc] pub $field: $type,)*
            /// What topics get for the settings that they do not override.
            pub topic_defaults: Overrides,
            /// The further listeners, each with what it does not inherit.
            pub named_listeners: NamedListeners,
            /// What `join.token.file` holds, once the broker has read it.
            pub join_token: Option<JoinToken>,
            /// What Kafka's settings say of the node that none of corelog's can.
            pub kraft: Kraft,
        }

        impl Default for Settings {
            fn default() -> Self {
                Self {
                    $($field: Field::from_value($kind.parse_default($default)),)*
                    topic_defaults: Overrides::default(),
                    named_listeners: NamedListeners::default(),
                    join_token: None,
                    kraft: Kraft::default(),
                }
            }
        }

        pub(super) static TABLE: &[BrokerSetting] = &[$(BrokerSetting {
            name: $name,
            kind: $kind,
            default: $default,
            doc: $doc.trim_ascii(),
            get: |settings| settings.$field.to_value(),
            set: |settings, value| settings.$field = Field::from_value(value),
        }),*];
    };
}

settings! {
    /// The data directories, one for each drive.
    "log.dirs" => data_dirs: Vec<PathBuf> = "./corelog-data", Kind::Paths;
    /// The address to accept clients on. Port 0 takes any free port.
    "listen" => listen: Address = "127.0.0.1:9092", Kind::Address;
    /// The address that clients are told to connect to; by default, the one listened on.
    "advertise" => advertise: Option<Address> = "auto", Auto(&Kind::Address);
    /// Whether clients use TLS (SSL), log in (SASL_PLAINTEXT), or do both (SASL_SSL).
    "security.protocol" => security_protocol: SecurityProtocol = "PLAINTEXT", SecurityProtocol::KIND;
    /// A PEM file of the certificate that clients are shown, and then its chain.
    "ssl.certificate.file" => certificate_file: Option<PathBuf> = "off", Kind::Optional(&Kind::Path);
    /// A PEM file of the private key for ssl.certificate.file.
    "ssl.key.file" => key_file: Option<PathBuf> = "off", Kind::Optional(&Kind::Path);
    /// A PEM file of the authorities that sign clients' certificates.
    "ssl.ca.file" => authorities_file: Option<PathBuf> = "off", Kind::Optional(&Kind::Path);
    /// One file with the private key and its chain, in place of ssl.certificate.file and ssl.key.file: PKCS12, JKS or PEM.
    "ssl.keystore.location" => keystore: Option<PathBuf> = "off", Kind::Optional(&Kind::Path);
    /// The password of ssl.keystore.location.
    "ssl.keystore.password" => keystore_password: Secret = "", Kind::Secret;
    /// In place of a file, the private key itself, in PEM.
    "ssl.keystore.key" => key_text: Secret = "", Kind::Secret;
    /// The certificate for ssl.keystore.key, and its chain, in PEM.
    "ssl.keystore.certificate.chain" => certificate_text: Secret = "", Kind::Secret;
    /// The password of an encrypted key; by default, its store's.
    "ssl.key.password" => key_password: Secret = "", Kind::Secret;
    /// In place of ssl.ca.file, a file of the certificates to trust: PKCS12, JKS or PEM.
    "ssl.truststore.location" => truststore: Option<PathBuf> = "off", Kind::Optional(&Kind::Path);
    /// The password of ssl.truststore.location.
    "ssl.truststore.password" => truststore_password: Secret = "", Kind::Secret;
    /// In place of a file, the certificates themselves, in PEM.
    "ssl.truststore.certificates" => authorities_text: Secret = "", Kind::Secret;
    /// The versions of TLS to speak. Older ones are never spoken.
    "ssl.enabled.protocols" => tls_protocols: Vec<String> = "TLSv1.2,TLSv1.3", Kind::List;
    /// The cipher suites to allow, by Java's names; by default, all that corelog has.
    "ssl.cipher.suites" => cipher_suites: Vec<String> = "", Kind::List;
    /// How a certificate's subject becomes a user's name: RULE:PATTERN/REPLACEMENT/[L or U], or DEFAULT for the subject itself. The first that fits counts.
    "ssl.principal.mapping.rules" => principal_rules: String = "DEFAULT", Kind::Text;
    /// Whether clients are asked for certificates, and whether they must have one.
    "ssl.client.auth" => client_auth: ClientAuth = "none", ClientAuth::KIND;
    /// How clients may log in.
    "sasl.enabled.mechanisms" => sasl_mechanisms: Vec<String> = "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512", Kind::AnyOf(&["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"]);
    /// A file of NAME=PASSWORD lines, read at the start: users of this broker beside the cluster's own.
    "sasl.users.file" => users_file: Option<PathBuf> = "off", Kind::Optional(&Kind::Path);
    /// JAAS login modules. If a PlainLoginModule has user_NAME options, PLAIN takes those users and no others.
    "sasl.jaas.config" => jaas: Secret = "", Kind::Secret;
    /// A JAAS file, whose KafkaServer section takes the place of sasl.jaas.config.
    "sasl.jaas.file" => jaas_file: Option<PathBuf> = "off", Kind::Optional(&Kind::Path);
    /// For OAUTHBEARER, the https, http or file URL of the keys that sign tokens.
    "sasl.oauthbearer.jwks.endpoint.url" => jwks_url: String = "", Kind::Text;
    /// How often the keys that sign tokens are fetched. A token with an unknown key id has them fetched at once.
    "sasl.oauthbearer.jwks.endpoint.refresh.ms" => jwks_refresh: Duration = "1h", Millis(1, LONG);
    /// A token must be for one of these audiences.
    "sasl.oauthbearer.expected.audience" => token_audiences: Vec<String> = "", Kind::List;
    /// A token must be from this issuer.
    "sasl.oauthbearer.expected.issuer" => token_issuer: String = "", Kind::Text;
    /// Whether the broker may start with no expected audience, and so take tokens that are meant for others.
    "sasl.oauthbearer.allow.unverified.audience" => allows_any_audience: bool = "false", Flag;
    /// Whether the broker may start with no expected issuer, and so take tokens from any.
    "sasl.oauthbearer.allow.unverified.issuer" => allows_any_issuer: bool = "false", Flag;
    /// How long before its start a token is taken. None is taken after its end.
    "sasl.oauthbearer.clock.skew.seconds" => token_skew: Duration = "30s", Periods(1000, 0);
    /// The claim that has the user's name.
    "sasl.oauthbearer.sub.claim.name" => token_user_claim: String = "sub", Kind::Name;
    /// A client must log in again on its connection within this time. With 0, only when its token ends.
    "connections.max.reauth.ms" => session_max: Duration = "0", Millis(0, LONG);
    /// Whether this node may start with a listener that asks for no login, where another node's of that name does.
    "login.mismatch.enable" => login_mismatch: bool = "false", Flag;
    /// How long a new connection has to finish TLS's handshake and log in.
    "connection.handshake.timeout.ms" => handshake_timeout: Duration = "10s", Millis(1, INT);
    /// Whether a client may do only what an ACL allows.
    "acl.enable" => acl_enable: bool = "false", Flag;
    /// The principals that may do anything whatever the ACLs say, separated by semicolons.
    "super.users" => super_users: Vec<String> = "", Kind::Principals;
    /// Whether a resource that no ACL covers is open to everyone.
    "allow.everyone.if.no.acl.found" => allow_if_no_acl: bool = "false", Flag;
    /// The address to serve /metrics, /healthz and /readyz on, over HTTP. Port 0 takes any free port.
    "metrics" => metrics: Option<Address> = "off", Kind::Optional(&Kind::Address);
    /// Whether the metrics port speaks HTTPS, with the main listener's certificate.
    "metrics.ssl.enable" => metrics_tls: bool = "false", Flag;
    /// This broker's id. The data directories record it at first use.
    "node.id" => node_id: i32 = "1", Count(0, INT);
    /// The nodes that keep the cluster's metadata, as ID@HOST:PORT. With none, the broker is alone.
    "voters" => voters: Vec<Voter> = "", Kind::Voters;
    /// The address to accept other brokers on; by default, this node's entry in voters.
    "peer.listen" => peer_listen: Option<Address> = "auto", Auto(&Kind::Address);
    /// A copy of join.token from another node's data directory. A node with empty disks needs it to join a cluster whose clients log in.
    "join.token.file" => join_token_file: Option<PathBuf> = "off", Kind::Optional(&Kind::Path);
    /// A PEM file of the certificate that other nodes are shown. With it, links between nodes use TLS.
    "peer.ssl.certificate.file" => peer_certificate_file: Option<PathBuf> = "off", Kind::Optional(&Kind::Path);
    /// A PEM file of the private key for peer.ssl.certificate.file.
    "peer.ssl.key.file" => peer_key_file: Option<PathBuf> = "off", Kind::Optional(&Kind::Path);
    /// A PEM file of the authorities that sign nodes' certificates. Whoever they have signed for is taken for a node.
    "peer.ssl.ca.file" => peer_authorities_file: Option<PathBuf> = "off", Kind::Optional(&Kind::Path);
    /// Whether links between nodes must use TLS. With false they use it where both ends can, so that it can be turned on one node at a time.
    "peer.ssl.required" => peer_tls_required: bool = "true", Flag;
    /// This broker's rack or zone. A partition's replicas are spread over as many as there are.
    "broker.rack" => rack: Option<String> = "off", Kind::Optional(&Kind::Name);
    /// Whether a consumer with client.rack reads from an in-sync replica in its rack, or always from the leader.
    "replica.selector.class" => replica_selector: &'static str = "org.apache.kafka.common.replica.RackAwareReplicaSelector", Kind::OneOf(&[RACK_AWARE, "org.apache.kafka.common.replica.LeaderSelector"]);
    /// The object store for tiered topics, the same on every node: s3://BUCKET/PREFIX or file:///PATH.
    "remote.storage.url" => remote_url: String = "", Kind::Text;
    /// The address of a store other than AWS, such as https://minio:9000.
    "remote.storage.endpoint" => remote_endpoint: String = "", Kind::Text;
    /// The bucket's region; by default that of AWS_REGION, or else us-east-1.
    "remote.storage.region" => remote_region: String = "", Kind::Text;
    /// The access key for the object store. Without one, the credentials file is used, or else the environment.
    "remote.storage.access.key.id" => remote_key_id: Secret = "", Kind::Secret;
    /// The secret of remote.storage.access.key.id.
    "remote.storage.secret.access.key" => remote_secret_key: Secret = "", Kind::Secret;
    /// A credentials file in AWS's form. It is read again every few minutes.
    "remote.storage.credentials.file" => remote_credentials_file: Option<PathBuf> = "off", Kind::Optional(&Kind::Path);
    /// How long one call to the store may take.
    "remote.storage.timeout.ms" => remote_timeout: Duration = "1min", Millis(100, INT);
    /// How often each core looks for records to upload or to expire from the store.
    "remote.storage.interval.ms" => remote_interval: Duration = "1s", Millis(10, INT);
    /// Whether replicas and leaders move unasked between nodes, drives and cores. With false, `corelog cluster rebalance` still works.
    "balance.enable" => balance_enable: bool = "true", Flag;
    /// Whether the balancer is kept from starting any move. `corelog cluster rebalance --pause` sets it.
    "balance.paused" => balance_paused: bool = "false", Flag;
    /// How often load is measured. Moves begin when the cluster has been healthy for twice as long.
    "balance.interval.ms" => balance_interval: Duration = "10s", Millis(100, INT);
    /// A node that has been away for this long has its replicas rebuilt on others.
    "balance.node.timeout.ms" => balance_node_timeout: Duration = "15min", Millis(1000, LONG);
    /// A difference in traffic between two nodes, drives or cores that is smaller than this moves nothing.
    "balance.min.bytes.per.second" => balance_rate_floor: u64 = "2MiB", Size(1, LONG);
    /// The controller moves partitions away from a broker that has been silent for this long.
    "broker.session.timeout.ms" => session_timeout: Duration = "2s", Millis(1000, INT);
    /// The bytes a second that this node's throttled leaders send to followers that are not in sync.
    "leader.replication.throttled.rate" => leader_throttle: u64 = "9223372036854775807", Size(0, LONG);
    /// The bytes a second that this node's throttled followers copy while they are not in sync.
    "follower.replication.throttled.rate" => follower_throttle: u64 = "9223372036854775807", Size(0, LONG);
    /// The bytes a second that this node copies between its own drives.
    "replica.alter.log.dirs.io.max.bytes.per.second" => drive_throttle: u64 = "9223372036854775807", Size(0, LONG);
    /// A follower leaves the in-sync set when it has not caught up for this long.
    "replica.lag.time.max.ms" => replica_lag_time_max: Duration = "10s", Millis(1000, LONG);
    /// Whether the controller gives partitions back to their first replicas.
    "auto.leader.rebalance.enable" => auto_leader_rebalance: bool = "true", Flag;
    /// How often the controller gives partitions back to their first replicas.
    "leader.imbalance.check.interval.seconds" => leader_rebalance_interval: Duration = "30s", Periods(1000, 1);
    /// How many cores to run on; by default, all that the affinity mask and cgroup allow.
    "cores" => cores: Option<usize> = "auto", Auto(&Count(1, CPUS_MAX as i64));
    /// The CPUs to pin the cores to, such as 0-3,8.
    "cpus" => cpus: Option<Vec<usize>> = "auto", Auto(&Kind::Cpus);
    /// The budget for all queues, caches and buffers; by default, from the cgroup or machine size.
    "memory" => memory: Option<u64> = "auto", Auto(&Size(32 * MIB, LONG));
    /// The most that the journals on one drive may hold; by default, from the drive's size.
    "journal.max.bytes" => journal_max_bytes: Option<u64> = "auto", Auto(&Size(4 * MIB, LONG));
    /// A partition that gathers this much for one commit is written straight to its segments. With little memory, a quarter of it may do.
    "journal.direct.bytes" => journal_direct_bytes: u64 = "256KiB", Size(1, LONG);
    /// The longest time between checkpoints while there are writes.
    "checkpoint.interval.ms" => checkpoint_interval: Duration = "5min", Millis(1, LONG);
    /// How much recent data each core keeps in memory for consumers, up to a sixth of its memory.
    "tail.cache.bytes" => tail_cache_bytes: u64 = "32MiB", Size(0, LONG);
    /// Writes are refused when a drive has less than this free; by default, from its size.
    "disk.reserve.bytes" => disk_reserve_bytes: Option<u64> = "auto", Auto(&Size(0, LONG));
    /// The most segment and index files open at once; by default, from the process's limit.
    "max.open.files" => max_open_files: Option<usize> = "auto", Auto(&Count(16, INT));
    /// The partitions of a topic that is created without a count.
    "num.partitions" => num_partitions: i32 = "1", Count(1, INT);
    /// The replicas of a topic that is created without a replication factor; by default, one on each broker, up to three.
    "default.replication.factor" => default_replication_factor: Option<i16> = "auto", Auto(&Count(1, 32767));
    /// Whether a client that asks for an unknown topic may thereby create it.
    "auto.create.topics.enable" => auto_create_topics: bool = "true", Flag;
    /// Whether topics can be deleted.
    "delete.topic.enable" => delete_topic_enable: bool = "true", Flag;
    /// The most partitions that all topics together may have.
    "max.partitions" => max_partitions: usize = "1000000", Count(1, INT);
    /// The largest request. A larger one closes its connection.
    "socket.request.max.bytes" => socket_request_max_bytes: usize = "100MiB", Size(1, INT);
    /// How long a client may make no progress in sending a request or taking a reply.
    "socket.request.timeout.ms" => socket_request_timeout: Duration = "30s", Millis(1, INT);
    /// The most that one compressed batch may expand to.
    "message.max.decompressed.bytes" => max_decompressed_bytes: usize = "128MiB", Size(1, INT);
    /// The most client connections at once.
    "max.connections" => max_connections: usize = "100000", Count(0, INT);
    /// The most client connections from one address.
    "max.connections.per.ip" => max_connections_per_ip: usize = "2147483647", Count(0, INT);
    /// A connection that is idle for this long is closed.
    "connections.max.idle.ms" => connections_max_idle: Duration = "10min", Millis(1, LONG);
    /// The most record bytes in one fetch reply, unless its first batch is larger.
    "fetch.max.bytes" => fetch_max_bytes: usize = "55MiB", Size(KIB, INT);
    /// The most incremental fetch sessions at once.
    "max.incremental.fetch.session.cache.slots" => fetch_session_slots: usize = "1000", Count(0, INT);
    /// A partition forgets an idempotent producer that has been silent for this long.
    "producer.id.expiration.ms" => producer_id_expiration: Duration = "1d", Millis(1, INT);
    /// How many of a partition's idempotent producers stay in memory; the rest are kept on disk.
    "max.producers.per.partition" => max_producers_per_partition: usize = "10000", Count(1, INT);
    /// How often retention looks for segments to delete.
    "log.retention.check.interval.ms" => retention_check_interval: Duration = "5min", Millis(1, LONG);
    /// How long compaction rests when it finds nothing to do.
    "log.cleaner.backoff.ms" => cleaner_backoff: Duration = "15s", Millis(0, LONG);
    /// How fast the scrub, a background check, reads each drive's segments to look for damage. 0 turns it off.
    "scrub.bytes.per.second" => scrub_bytes_per_second: u64 = "4MiB", Size(0, LONG);
    /// How long the scrub rests between passes. The first starts after a hundredth of this.
    "scrub.pause.ms" => scrub_pause: Duration = "1d", Millis(1, LONG);
    /// The partitions of the offsets topic. It has no effect once that topic exists.
    "offsets.topic.num.partitions" => offsets_topic_partitions: i32 = "50", Count(1, INT);
    /// The replicas that the offsets topic grows to, as the cluster gains brokers.
    "offsets.topic.replication.factor" => offsets_topic_replication_factor: i16 = "3", Count(1, 32767);
    /// The segment size that the offsets topic is created with.
    "offsets.topic.segment.bytes" => offsets_topic_segment_bytes: u64 = "100MiB", Size(KIB, INT);
    /// How long a group's offsets outlive its last member.
    "offsets.retention.minutes" => offsets_retention: Duration = "7d", Periods(MINUTE_MS, 1);
    /// How often expired offsets are looked for.
    "offsets.retention.check.interval.ms" => offsets_retention_check_interval: Duration = "10min", Millis(1, LONG);
    /// The most metadata that may be committed with an offset.
    "offset.metadata.max.bytes" => offset_metadata_max_bytes: usize = "4KiB", Size(0, INT);
    /// The shortest session timeout that a group member may ask for.
    "group.min.session.timeout.ms" => group_min_session_timeout: Duration = "6s", Millis(0, INT);
    /// The longest session timeout that a group member may ask for.
    "group.max.session.timeout.ms" => group_max_session_timeout: Duration = "30min", Millis(0, INT);
    /// How long a new group waits for more members before its first rebalance.
    "group.initial.rebalance.delay.ms" => group_initial_rebalance_delay: Duration = "3s", Millis(0, INT);
    /// The most members of one group that uses the classic protocol.
    "group.max.size" => group_max_size: usize = "10000", Count(1, INT);
    /// The most members of one group that uses the consumer protocol.
    "group.consumer.max.size" => consumer_max_size: usize = "10000", Count(1, INT);
    /// A member that uses the consumer protocol is removed when it has been silent for this long.
    "group.consumer.session.timeout.ms" => consumer_session_timeout: Duration = "45s", Millis(1, INT);
    /// How often a member that uses the consumer protocol is told to send a heartbeat, which is how it learns of a change.
    "group.consumer.heartbeat.interval.ms" => consumer_heartbeat_interval: Duration = "5s", Millis(1, INT);
    /// The least time between two assignments of one group, so that a crowd of joins costs few.
    "group.consumer.assignment.interval.ms" => consumer_assignment_interval: Duration = "1s", Millis(0, INT);
    /// The least consumer.session.timeout.ms that a group may be given.
    "group.consumer.min.session.timeout.ms" => consumer_session_timeout_min: i32 = "45s", Millis(1, INT);
    /// The most consumer.session.timeout.ms that a group may be given.
    "group.consumer.max.session.timeout.ms" => consumer_session_timeout_max: i32 = "1min", Millis(1, INT);
    /// The least consumer.heartbeat.interval.ms that a group may be given.
    "group.consumer.min.heartbeat.interval.ms" => consumer_heartbeat_interval_min: i32 = "5s", Millis(1, INT);
    /// The most consumer.heartbeat.interval.ms that a group may be given.
    "group.consumer.max.heartbeat.interval.ms" => consumer_heartbeat_interval_max: i32 = "15s", Millis(1, INT);
    /// The least consumer.assignment.interval.ms that a group may be given.
    "group.consumer.min.assignment.interval.ms" => consumer_assignment_interval_min: i32 = "0", Millis(0, INT);
    /// The most consumer.assignment.interval.ms that a group may be given.
    "group.consumer.max.assignment.interval.ms" => consumer_assignment_interval_max: i32 = "15s", Millis(0, INT);
    /// The assignors that members may ask for. The first serves groups whose members ask for none.
    "group.consumer.assignors" => consumer_assignors: Vec<String> = "uniform,range", Kind::AnyOf(&["uniform", "range"]);
    /// Which way a group that has members may be converted: up to the consumer protocol, or down to the classic one.
    "group.consumer.migration.policy" => consumer_migration_policy: &'static str = "bidirectional", Kind::OneOf(&["bidirectional", "upgrade", "downgrade", "disabled"]);
    /// The longest timeout that a transactional producer may ask for.
    "transaction.max.timeout.ms" => transaction_max_timeout: Duration = "15min", Millis(1, INT);
    /// A transactional id that has been unused for this long is forgotten.
    "transactional.id.expiration.ms" => transactional_id_expiration: Duration = "7d", Millis(1, INT);
    /// The partitions of the transactions topic. It has no effect once that topic exists.
    "transaction.state.log.num.partitions" => transactions_topic_partitions: i32 = "50", Count(1, INT);
    /// The replicas that the transactions topic grows to, as the cluster gains brokers.
    "transaction.state.log.replication.factor" => transactions_topic_replication_factor: i16 = "3", Count(1, 32767);
    /// The segment size that the transactions topic is created with.
    "transaction.state.log.segment.bytes" => transactions_topic_segment_bytes: u64 = "100MiB", Size(KIB, INT);
    /// The min.insync.replicas that the transactions topic is created with; by default, that of other topics.
    "transaction.state.log.min.isr" => transactions_topic_min_isr: Option<i32> = "auto", Auto(&Count(1, INT));
    /// The most groups.
    "max.groups" => max_groups: usize = "100000", Count(1, INT);
}

impl Settings {
    /// Changes a setting and returns a name that is the same for all of its aliases.
    pub(super) fn set(&mut self, key: &str, input: &Input) -> Result<String, ConfigError> {
        if let Some(setting) = TABLE.iter().find(|setting| setting.name == key) {
            let value =
                setting.kind.parse_any_case(input).map_err(|why| bad_value(key, input, &why))?;
            (setting.set)(self, value);
            return Ok(setting.name.to_owned());
        }
        if let Some(outcome) = self.topic_defaults.set_default(key, input) {
            return outcome.map(str::to_owned);
        }
        if let Some(outcome) = self.named_listeners.set(key, input) {
            return outcome.map(|()| key.to_owned());
        }
        Err(Self::unknown(key))
    }

    /// The error for a key that is no setting's name.
    pub(super) fn unknown(key: &str) -> ConfigError {
        let own = TABLE.iter().map(|setting| setting.name);
        let names = own.chain(topic_table::TABLE.iter().flat_map(|setting| setting.names()));
        kafka::not_live(key)
            .unwrap_or_else(|| super::unknown_key("setting", key, names.chain(kafka::names())))
    }

    /// Each setting once. A default for topics goes by Kafka's broker name.
    pub(super) fn main_names() -> impl Iterator<Item = &'static str> {
        let own = TABLE.iter().map(|setting| setting.name);
        own.chain(topic_table::TABLE.iter().map(|setting| setting.broker_name))
    }

    pub(super) fn main_name(key: &str) -> Option<&'static str> {
        let own = TABLE.iter().map(|setting| setting.name).find(|name| *name == key);
        let mut defaults = topic_table::TABLE.iter();
        own.or_else(|| Some(defaults.find(|it| it.names().any(|name| name == key))?.broker_name))
    }

    /// A setting's value with no unit, by its main name. `None` leaves the choice to the broker.
    pub(super) fn plain(&self, name: &str) -> Option<String> {
        match TABLE.iter().find(|setting| setting.name == name) {
            Some(setting) => setting.kind.show(&(setting.get)(self)),
            None => self.topic_defaults.plain_default(name),
        }
    }

    /// The items of a setting that is a list, by its main name.
    pub fn items(&self, name: &str) -> Result<Vec<String>, ConfigError> {
        let default = topic_table::TABLE.iter().find(|setting| setting.broker_name == name);
        match (TABLE.iter().find(|it| it.name == name).map(|it| (it.get)(self)), default) {
            (Some(Value::Words(items)), _) => Ok(items),
            (_, Some(default)) => self.topic_defaults.items(&self.topic_defaults, default.name),
            _ => Err(ConfigError(format!("{name} is not a list: set it as a whole"))),
        }
    }

    /// Checks the settings against each other. Call it once they are all set.
    pub fn check(&self) -> Result<(), ConfigError> {
        let mut problems = Problems::default();
        let has_no_peer_port = self.peer_listen.is_none() && !self.kraft.shares_port;
        for (applies, problem) in [
            (
                self.group_min_session_timeout > self.group_max_session_timeout,
                "group.min.session.timeout.ms is above group.max.session.timeout.ms: lower it",
            ),
            (
                self.consumer_heartbeat_interval >= self.consumer_session_timeout,
                "group.consumer.heartbeat.interval.ms is not below group.consumer.session.timeout.ms: lower it",
            ),
            (
                self.consumer_assignors.is_empty(),
                "group.consumer.assignors is empty: name uniform, range or both",
            ),
            (
                self.num_partitions as usize > self.max_partitions,
                "num.partitions is above max.partitions: lower it",
            ),
            (
                self.voters.is_empty() && self.peer_listen.is_some(),
                "peer.listen is set, but voters is not: name the cluster's voters with --voters",
            ),
            (
                has_no_peer_port && !self.is_voter(),
                "node.id is not among the voters: correct it, or give --peer-listen to join without a vote",
            ),
            (
                self.peer_listen.as_ref().is_some_and(|address| address.port == 0),
                "peer.listen cannot have port 0, because a node is known by its address: choose a port",
            ),
        ] {
            problems.note(if applies { Err(problem) } else { Ok(()) });
        }
        problems.note(self.listeners());
        problems.note(self.peer_tls());
        problems.note(self.metrics_profile());
        problems.note(TopicConfig::resolve(&self.topic_defaults, &Overrides::default()).check());
        problems.finish()
    }

    /// Whether consumers are sent to replicas in their own racks.
    pub fn reads_by_rack(&self) -> bool {
        self.replica_selector == RACK_AWARE
    }

    /// Whether any could be sent to this node.
    pub fn serves_own_rack(&self) -> bool {
        self.rack.is_some() && self.reads_by_rack()
    }

    /// A node's address as `voters` gives it.
    pub fn voter_address(&self, node_id: i32) -> Option<&Address> {
        self.voters.iter().find(|voter| voter.node_id == node_id).map(|voter| &voter.address)
    }

    /// Where the other nodes reach this one, given the address that clients are told.
    pub fn peer_address(&self, advertised: &Address) -> String {
        match (self.voter_address(self.node_id), &self.peer_listen) {
            (Some(address), _) => address.to_string(),
            (None, Some(listen)) if listen.is_wildcard() => {
                Address { port: listen.port, ..advertised.clone() }.to_string()
            }
            (None, None) if self.kraft.shares_port => format!("{advertised}{ADDRESS_SUFFIX}"),
            (None, listen) => listen.as_ref().unwrap_or(advertised).to_string(),
        }
    }

    /// Whether this node is to have a vote. A lone one has the only one.
    pub fn is_voter(&self) -> bool {
        self.voters.is_empty() || self.voter_address(self.node_id).is_some()
    }

    /// Every setting of the broker, with topics' defaults under Kafka's broker names.
    pub fn describe(&self) -> Vec<Description> {
        let own = TABLE.iter().map(|setting| {
            let value = setting.kind.show(&(setting.get)(self));
            let default = setting.kind.show(&setting.kind.parse_default(setting.default));
            let mut synonyms = vec![(setting.name, default.clone(), Source::Default)];
            if (setting.get)(self) != setting.kind.parse_default(setting.default) {
                synonyms.insert(0, (setting.name, value.clone(), Source::Broker));
            }
            let (source, value_type) = (synonyms[0].2, setting.kind.value_type());
            Description {
                name: setting.name,
                value,
                source,
                value_type,
                doc: setting.doc,
                synonyms,
            }
        });
        own.chain(self.topic_defaults.describe_as_defaults()).collect()
    }
}

/// A type that a field of [`Settings`] may have. The table pairs each with a kind that fits it.
trait Field {
    fn from_value(value: Value) -> Self;
    fn to_value(&self) -> Value;
}

macro_rules! fields {
    ($($type:ty: $variant:ident, $from:expr, $to:expr;)*) => {$(
        impl Field for $type {
            fn from_value(value: Value) -> Self {
                match value {
                    Value::$variant(inner) => $from(inner),
                    other => unreachable!("{other:?} in a field of type {}", stringify!($type)),
                }
            }

            fn to_value(&self) -> Value {
                Value::$variant($to(self.to_owned()))
            }
        }
    )*};
}

fields! {
    bool: Flag, From::from, From::from;
    i16: Number, |number| number as i16, From::from;
    i32: Number, |number| number as i32, From::from;
    u64: Number, |number| number as u64, |number| number as i64;
    usize: Number, |number| number as usize, |number| number as i64;
    Duration: Number, |ms| Duration::from_millis(ms as u64), |time: Self| time.as_millis() as i64;
    Address: Address, From::from, From::from;
    &'static str: Word, From::from, From::from;
    Vec<String>: Words, From::from, From::from;
    PathBuf: Path, From::from, From::from;
    Vec<PathBuf>: Paths, From::from, From::from;
    Vec<Voter>: Voters, From::from, From::from;
    Secret: Secret, From::from, From::from;
    String: Name, From::from, From::from;
    Vec<usize>: Cpus, From::from, From::from;
}

/// A field that is an enum, with a word for each variant.
trait Choice {
    const KIND: Kind;
}

macro_rules! choices {
    ($($type:ty { $($variant:ident: $word:literal),* })*) => {$(
        impl Choice for $type {
            const KIND: Kind = Kind::OneOf(&[$($word),*]);
        }

        impl Field for $type {
            fn from_value(value: Value) -> Self {
                match value {
                    $(Value::Word($word) => Self::$variant,)*
                    other => unreachable!("{other:?} in a field of type {}", stringify!($type)),
                }
            }

            fn to_value(&self) -> Value {
                Value::Word(match self { $(Self::$variant => $word,)* })
            }
        }
    )*};
}

choices! {
    SecurityProtocol {
        Plaintext: "PLAINTEXT", Ssl: "SSL", SaslPlaintext: "SASL_PLAINTEXT", SaslSsl: "SASL_SSL"
    }
    ClientAuth { None: "none", Requested: "requested", Required: "required" }
}

impl<T: Field> Field for Option<T> {
    fn from_value(value: Value) -> Self {
        (value != Value::Automatic).then(|| T::from_value(value))
    }

    fn to_value(&self) -> Value {
        self.as_ref().map_or(Value::Automatic, T::to_value)
    }
}
