//! What can go wrong for a client, and which of it is worth another try.

use std::io;
use std::time::Duration;

use crate::config::Address;
use crate::protocol::{ApiKey, ErrorCode};
use crate::record::BatchError;

/// The outcome of a client's call.
pub type Result<T, E = ClientError> = std::result::Result<T, E>;

/// Why a call to a cluster has failed, in words for the user of a command.
#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("cannot connect to {address}: {cause}")]
    Connect { address: Address, cause: io::Error },
    #[error(
        "{0}; check the bootstrap address, that the broker is running, and whether it wants --tls"
    )]
    Bootstrap(String),
    #[error(
        "{address}: {cause}; check --tls-ca, --tls-cert, and that the broker's certificate names this host"
    )]
    Tls { address: Address, cause: io::Error },
    #[error("cannot log in as {login}: {reason}")]
    Login { login: String, reason: String },
    #[error(
        "{0} closed the connection after the handshake, as a listener that wants SASL does; give --user"
    )]
    LoginWanted(Address),
    #[error(
        "the cluster answers, but it advertises broker {node} at {address}, which does not lead \
         to that broker from here ({cause}); if the broker is running, set its advertised address \
         (corelog's --advertise, Kafka's advertised.listeners) to one that clients can reach"
    )]
    Advertised { node: i32, address: Address, cause: String, may_recover: bool },
    #[error("{api} to {address} failed: {cause}")]
    Exchange { address: Address, api: ApiKey, cause: io::Error },
    #[error("{address} did not answer {api} as a Kafka broker on a plaintext port does: {reason}")]
    Malformed { address: Address, api: ApiKey, reason: String },
    #[error("the broker serves no version of {0} that this client speaks")]
    Unsupported(ApiKey),
    #[error("{message} ({code})")]
    Refused { code: ErrorCode, message: String },
    #[error("the broker's reply to {0} leaves out something that was asked for")]
    Incomplete(ApiKey),
    #[error("topic {0:?} does not exist")]
    NoTopic(String),
    #[error("topic {topic:?} has no partition {partition}: its partitions are 0 to {last}")]
    NoPartition { topic: String, partition: i32, last: i32 },
    #[error("group {0:?} does not exist")]
    NoGroup(String),
    #[error("offset {offset} is outside partition {partition}, which runs from {start} to {end}")]
    OutOfRange { partition: i32, offset: i64, start: i64, end: i64 },
    #[error("cannot read partition {partition} at offset {offset}: {cause}")]
    Batch { partition: i32, offset: i64, cause: BatchError },
    /// The broker refused a batch on account of the record that was sent with this tag.
    #[error("{cause}")]
    Record { tag: u64, cause: Box<ClientError> },
    #[error("gave up after {}: {last}", humantime::format_duration(*.timeout))]
    GaveUp { timeout: Duration, last: Box<ClientError> },
    #[error("interrupted")]
    Interrupted,
}

impl ClientError {
    /// The code, if this is a broker's refusal.
    pub fn code(&self) -> Option<ErrorCode> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }

    pub fn is_hang_up(&self) -> bool {
        use io::ErrorKind::{ConnectionReset, UnexpectedEof};
        matches!(self, Self::Exchange { cause, .. } if [UnexpectedEof, ConnectionReset].contains(&cause.kind()))
    }

    pub fn is_retriable(&self) -> bool {
        match self {
            Self::Connect { .. } | Self::Exchange { .. } => true,
            Self::Advertised { may_recover, .. } => *may_recover,
            Self::Refused { code, .. } => code.is_retriable(),
            _ => false,
        }
    }
}

/// Turns a reply's code into a result. `message` is the broker's own explanation, if it gave one.
pub fn check(code: ErrorCode, message: Option<&str>) -> Result<()> {
    if code.is_ok() {
        return Ok(());
    }
    let message = message.filter(|message| !message.is_empty()).unwrap_or_else(|| explain(code));
    Err(ClientError::Refused { code, message: message.trim_end_matches('.').to_owned() })
}

/// Sentences for the refusals that people meet in replies that carry none.
fn explain(code: ErrorCode) -> &'static str {
    match code {
        ErrorCode::NON_EMPTY_GROUP => "the group has members; stop them first",
        ErrorCode::GROUP_ID_NOT_FOUND => "the group does not exist",
        ErrorCode::INVALID_GROUP_ID => "that is not a valid group name",
        ErrorCode::INCONSISTENT_GROUP_PROTOCOL => {
            "the group's members do not offer the range assignor; use another group"
        }
        ErrorCode::UNKNOWN_TOPIC_OR_PARTITION => "the topic or partition does not exist",
        ErrorCode::INVALID_TOPIC_EXCEPTION => {
            "the topic is internal, or its name is not 1 to 249 letters, digits, '.', '_' and '-'"
        }
        ErrorCode::MESSAGE_TOO_LARGE => "the record is larger than the topic's max.message.bytes",
        ErrorCode::RECORD_LIST_TOO_LARGE => "the record is larger than the topic's segment.bytes",
        ErrorCode::LEADER_NOT_AVAILABLE => "the partition has no leader",
        ErrorCode::TOPIC_AUTHORIZATION_FAILED => "no ACL allows this user that on the topic",
        ErrorCode::GROUP_AUTHORIZATION_FAILED => "no ACL allows this user that on the group",
        ErrorCode::CLUSTER_AUTHORIZATION_FAILED => "no ACL allows this user that on the cluster",
        ErrorCode::LOG_DIR_NOT_FOUND => {
            "the broker has no such data directory; see `corelog drive list`"
        }
        ErrorCode::REPLICA_NOT_AVAILABLE => "the broker has no replica of that partition",
        ErrorCode::KAFKA_STORAGE_ERROR => "a drive has failed or is full",
        _ => "the broker refused",
    }
}
