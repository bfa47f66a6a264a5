//! What brokers say to each other. A link opens with a [`Hello`] and a [`Welcome`], whose form
//! never changes, and which agree the version of everything after them.
//!
//! A field that older releases may ignore is added as a tag. Any other change takes a new version,
//! which is spoken only on links where both ends know it.

use std::ops::RangeInclusive;

use bytes::Bytes;

use super::alter_replica_log_dirs::AlterReplicaLogDir;
use super::create_topics::CreatableTopic;
use super::{ErrorCode, Nodes, Records, Str, Uuid, messages};

/// The versions that this release speaks.
pub const VERSIONS: RangeInclusive<i16> = 1..=1;
/// The first bytes of a hello. A Kafka request has its API key there.
pub const MAGIC: u32 = u32::from_be_bytes(*b"clog");

/// What a link is for.
pub mod purpose {
    /// Nothing follows the welcome.
    pub const PROBE: i8 = 0;
    /// A stream of [`super::RaftMessage`], one way.
    pub const QUORUM: i8 = 1;
    /// One [`super::EnvelopeRequest`] for the controller, and its [`super::EnvelopeResponse`].
    pub const QUESTION: i8 = 2;
    /// [`super::Pull`] one way and [`super::Pulled`] the other.
    pub const REPLICATION: i8 = 3;
    /// [`super::TransactionRequest`] one way and [`super::TransactionResponse`] the other, in any order.
    pub const TRANSACTIONS: i8 = 4;
    /// A voter of a cluster that is forming asks for the join token, which the welcome has.
    pub const TOKEN: i8 = 5;
    /// One [`super::LagRequest`] for a leader, and its [`super::LagResponse`].
    pub const LAG: i8 = 6;
    /// One [`crate::protocol::balance::NodeLoad`] follows the welcome.
    pub const LOAD: i8 = 7;
}

messages! {
    /// The first message on a link: who calls, and what for.
    pub struct Hello {
        magic: u32 = MAGIC,
        min_version: i16 = *VERSIONS.start(),
        max_version: i16 = *VERSIONS.end(),
        /// Zero from a node that has none yet, which may only probe.
        cluster_id: Uuid,
        node_id: i32,
        /// Where the sender listens.
        address: Str,
        purpose: i8,
        /// The core that is to serve a replication link, or that a link for transactions is from.
        core: u32,
        /// Random, from a sender that can log in.
        nonce: Bytes [0.., tag 0],
        /// With [`purpose::TOKEN`], what the sender's own welcomes have the hash of.
        ticket: Bytes [0.., tag 1],
        /// With [`purpose::TOKEN`], what its settings give in place of the token.
        secret: Bytes [0.., tag 2],
    }

    /// The answer to a hello, which may be a refusal or a challenge.
    pub struct Welcome {
        error_code: ErrorCode,
        error_message: Str,
        version: i16,
        node_id: i32,
        /// Zero until the node has metadata.
        cluster_id: Uuid,
        incarnation: u64,
        /// If there is one, the caller is to send a [`Proof`], and another welcome follows.
        challenge: Bytes [0.., tag 0],
        /// That the sender has the join token.
        proof: Bytes [0.., tag 1],
        /// Whether both ends have shown that they have it.
        logged_in: bool [0.., tag 2],
        /// From a node that has no join token yet, the hash of the ticket that it will ask with.
        ticket_hash: Bytes [0.., tag 3],
        join_token: Bytes [0.., tag 4],
    }

    /// Shows that the caller has the join token.
    pub struct Proof {
        proof: Bytes,
    }

    /// A setting's name and plain value.
    pub struct Setting {
        name: Str,
        value: Str,
    }

    /// What a node's own file and flags say of the settings that a cluster shares.
    pub struct OwnSettings {
        /// Those that are not at their defaults.
        values: Vec<Setting>,
        /// Its listeners that make clients log in. The main one has no name.
        login_listeners: Vec<Str>,
        /// Whether its metadata has the cluster's key.
        has_key: bool,
        /// Whether it has neither clients nor partitions.
        is_controller_only: bool [0.., tag 0],
        /// The hash of the secret that gets a new node the join token, if its settings give one.
        secret_hash: Bytes [0.., tag 1],
        /// Its `remote.storage.url`.
        remote_url: Str [0.., tag 2],
    }

    /// One entry of the metadata log.
    pub struct Entry {
        term: u64,
        index: u64,
        /// Whether it adds, removes, promotes or demotes a member.
        changes_members: bool,
        records: Bytes,
    }

    /// The metadata as of an entry.
    pub struct Snapshot {
        term: u64,
        index: u64,
        voters: Vec<u64>,
        learners: Vec<u64>,
        records: Bytes,
    }

    /// A message between members of the metadata quorum.
    pub struct RaftMessage {
        kind: i8,
        from: u64,
        to: u64,
        term: u64,
        log_term: u64,
        index: u64,
        commit: u64,
        commit_term: u64,
        reject: bool,
        reject_hint: u64,
        context: Bytes,
        entries: Vec<Entry>,
        snapshot: Option<Snapshot>,
        /// The sender's run, as it registers it. Each message is also the broker's heartbeat.
        incarnation: u64,
    }

    /// A request that is forwarded to the controller.
    pub struct EnvelopeRequest {
        /// A Kafka API's key, or a negative number for a broker's own request.
        kind: i16,
        version: i16,
        body: Bytes,
    }

    /// The controller's answer to a forwarded request.
    pub struct EnvelopeResponse {
        /// NOT_CONTROLLER means that nothing was decided, and then there is no body.
        error_code: ErrorCode,
        error_message: Str,
        /// With NOT_CONTROLLER, where the controller is thought to be.
        controller_address: Str,
        /// The version of the metadata that has the outcome.
        metadata_version: u64,
        body: Option<Bytes>,
    }

    /// A follower's changes to its session, which lasts as long as the link.
    pub struct Pull {
        broker_epoch: i64,
        /// The leader is to know at least this much before it looks at `wanted`.
        metadata_version: u64,
        /// How many more replies the leader may send.
        replies: u32,
        max_bytes: u32,
        wanted: Vec<Wanted>,
        progress: Vec<Progress>,
        forgotten: Vec<u64>,
        /// The follower's `follower.replication.throttled.rate`, or 0 if it has none.
        throttle_rate: u64 [0.., tag 0],
        /// How long its throttled replicas are to get nothing. Until that is 0, it repeats it.
        throttle_wait_ms: u32 [0.., tag 1],
        /// The bytes a second that its drive can spare for replicas that are being moved to it, or 0
        /// for no limit.
        move_rate: u64 [0.., tag 2],
        /// Whether consumers may be waiting for it to learn a new high watermark.
        serves_consumers: bool [0.., tag 3],
    }

    /// A partition that a follower begins to fetch, and where its log ends.
    pub struct Wanted {
        topic_id: Uuid,
        partition: i32,
        leader_epoch: i32,
        /// The end of the follower's log, and the epoch of its last batch, or -1 if it is empty.
        end: i64,
        last_epoch: i32,
        progress: Progress,
    }

    /// How far a follower has a partition durably.
    pub struct Progress {
        /// The follower's number for the partition. It is never used again on the link.
        slot: u64,
        start: i64,
        durable_end: i64,
    }

    /// A leader's reply to a follower, with the partitions that have news.
    pub struct Pulled {
        partitions: Vec<PulledPartition>,
    }

    /// The news of one partition. An error or a divergence ends the slot.
    pub struct PulledPartition {
        slot: u64,
        error_code: ErrorCode,
        start: i64,
        high_watermark: i64,
        /// Every replica has what is before this, whether or not it is in sync.
        copied_end: i64,
        /// Where the leader began to read. Compaction may have left a gap after it.
        from: i64,
        records: Records,
        diverging: Option<EpochEnd> [0.., tag 0],
        /// With NOT_LEADER_OR_FOLLOWER, the leader's core that has the partition, if it is another.
        owner: i32 [0.., tag 1] = -1,
        /// For a follower that is to start again at `start`: the producers as of there, as a checkpoint
        /// has them.
        producers: Bytes [0.., tag 2],
    }

    /// Where an epoch ends in the leader's log.
    pub struct EpochEnd {
        epoch: i32,
        end: i64,
    }

    /// A step of a transaction that is for another node. It has a verification or an ending.
    pub struct TransactionRequest {
        id: u64,
        partitions: Vec<PartitionKey>,
        verification: Option<Verification>,
        ending: Option<Ending>,
    }

    /// A leader asks a coordinator whether the partitions are in a producer's transaction.
    pub struct Verification {
        transactional_id: Str,
        producer_id: i64,
        producer_epoch: i16,
        /// Whether those that are not are to be added.
        adds: bool,
    }

    /// A coordinator has a leader write a transaction's marker, if its leader epoch is as given.
    pub struct Ending {
        producer_id: i64,
        producer_epoch: i16,
        committed: bool,
        /// Whether the epoch has been raised past the transaction's own.
        raises_epoch: bool,
        coordinator_epoch: i32,
        /// Rises with each of a producer's transactions, so that a late repeat is known for one.
        /// It is negative if no coordinator has sent this.
        decision: i64,
    }

    /// The answer to the [`TransactionRequest`] with the same id.
    pub struct TransactionResponse {
        id: u64,
        /// One for each partition.
        codes: Vec<ErrorCode>,
        /// Of the coordinator that has answered a verification.
        coordinator_epoch: i32,
    }

    /// Asks that a node be a member of the metadata log's group, as described.
    pub struct JoinRequest {
        member_id: u64,
        node_id: i32,
        address: Str,
        wants_vote: bool,
    }

    /// Registers one run of a broker with the controller.
    pub struct RegisterRequest {
        member_id: u64,
        node_id: i32,
        /// Random for each start of the process.
        incarnation: u64,
        /// The registration under which the broker last stopped cleanly, or -1.
        stopped_epoch: i64,
        host: Str,
        port: i32,
        rack: Option<Str>,
        cores: u32,
        directories: Vec<OpenDirectory>,
        listeners: Vec<Advertised>,
        settings: Option<OwnSettings> [0.., tag 0],
        /// The last registration of which its disks had every synced write as it started, or -1.
        last_epoch: i64 [0.., tag 1] = -1,
        /// Its replicas that are damaged, or from which a repair has dropped records.
        incomplete: Vec<PartitionKey> [0.., tag 2],
    }

    /// Where clients find a named listener.
    pub struct Advertised {
        name: Str,
        host: Str,
        port: i32,
    }

    /// A data directory that a broker has in service.
    pub struct OpenDirectory {
        id: Uuid,
        path: Str,
    }

    /// What a registered broker tells the controller.
    pub struct Report {
        node_id: i32,
        broker_epoch: i64,
        /// Whether it is about to end, and its partitions are to move now.
        stopped: bool,
        failed_directories: Vec<Uuid>,
        proposals: Vec<Proposal>,
        log_ends: Vec<LogEndReport>,
        damaged: Vec<PartitionKey>,
        copies: Vec<Copied>,
        settings: Option<OwnSettings> [0.., tag 0],
        remote: Vec<super::remote::RemoteChange> [0.., tag 1],
        /// Deleted topics of which the object store has nothing left.
        purged: Vec<Uuid> [0.., tag 2],
    }

    /// A directory has all of a replica, which takes no writes until the partition epoch moves on.
    pub struct Copied {
        key: PartitionKey,
        partition_epoch: i32,
        directory: Uuid,
    }

    /// A client's wish to move some of a broker's replicas to other directories.
    pub struct TransferRequest {
        node_id: i32,
        dirs: Vec<AlterReplicaLogDir>,
        /// Whether the balancer may move them again.
        is_unpinned: bool [0.., tag 0],
    }

    /// Makes what an import needs, unless it is there.
    pub struct ImportRequest {
        /// Every producer id below this is taken.
        next_producer_id: i64,
        topics: Vec<ImportedTopic>,
        /// To be set live, for all brokers.
        settings: Vec<Setting> [0.., tag 0],
        /// Records of users, ACLs and quotas.
        security: Bytes [0.., tag 1],
    }

    /// A topic that keeps the id that it had in Kafka.
    pub struct ImportedTopic {
        id: Uuid,
        topic: CreatableTopic,
    }

    /// A partition, and the leader epoch that the sender believes in or -1.
    pub struct PartitionKey {
        topic_id: Uuid,
        partition: i32,
        leader_epoch: i32,
    }

    /// A leader's wish for a partition's in-sync set.
    pub struct Proposal {
        key: PartitionKey,
        partition_epoch: i32,
        isr: Nodes,
        /// The registration under which a replica that joins has fetched.
        joiner_epoch: i64,
    }

    /// Where a replica of a partition without a leader ends, for an election.
    pub struct LogEndReport {
        key: PartitionKey,
        last_epoch: i32,
        end: i64,
    }

    /// The controller's answer to a broker's own request.
    pub struct Outcome {
        error_code: ErrorCode,
        error_message: Str,
        /// The damaged replicas that are no longer counted on.
        released: Vec<PartitionKey>,
    }

    /// Asks how far some committed offsets are behind.
    pub struct LagRequest {
        positions: Vec<Position>,
    }

    /// A group's committed offset in one partition.
    pub struct Position {
        topic_id: Uuid,
        partition: i32,
        offset: i64,
    }

    /// One for each of the request's positions.
    pub struct LagResponse {
        lags: Vec<PartitionLag>,
    }

    /// How far a group is behind in one partition. What is unknown or has no limit is -1.
    pub struct PartitionLag {
        records: i64,
        age_ms: i64,
        expired_records: i64,
        margin_ms: i64,
        margin_bytes: i64,
    }

    /// Asks for a block of producer ids.
    pub struct ProducerIdsRequest {
        node_id: i32,
    }

    /// A block of producer ids, from `first` up to but not including `end`.
    pub struct ProducerIds {
        first: i64,
        end: i64,
    }

    /// Topics that a client has named, to be made with the defaults.
    pub struct AutoCreateRequest {
        names: Vec<Str>,
        /// Whether the broker itself needs them, so that no setting forbids it.
        internal: bool,
    }

    /// The topics that could not be made.
    pub struct Refusals {
        topics: Vec<Refusal>,
    }

    /// Why one topic could not be made.
    pub struct Refusal {
        name: Str,
        error_code: ErrorCode,
        error_message: Str,
    }
}
