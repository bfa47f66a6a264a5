//! The records of `__transaction_state`, in Kafka's format. Each is the whole state of one id.

use bytes::Bytes;

use crate::group::{self, Record};
use crate::protocol::{DecodeError, Decoder, Field, Str, Version, messages};

const RECORD_TYPE: i16 = 0;
const KEY_VERSION: Version = Version::classic(0);
const VALUE_VERSION: Version = Version::flexible(1);

pub const EMPTY: i8 = 0;
pub const ONGOING: i8 = 1;
pub const PREPARE_COMMIT: i8 = 2;
pub const PREPARE_ABORT: i8 = 3;
pub const COMPLETE_COMMIT: i8 = 4;
pub const COMPLETE_ABORT: i8 = 5;

/// The first transaction version that raises the epoch at the end of each transaction.
pub const RAISES_EPOCH_VERSION: i16 = 2;

/// By status. The last two are never stored, but a filter may name them.
pub const STATUS_NAMES: [&str; 8] = [
    "Empty",
    "Ongoing",
    "PrepareCommit",
    "PrepareAbort",
    "CompleteCommit",
    "CompleteAbort",
    "Dead",
    "PrepareEpochFence",
];

messages! {
    /// All that is stored of a transactional id: its producer and its latest transaction.
    pub struct State {
        producer_id: i64,
        /// The id whose epochs ran out.
        previous_producer_id: i64 [1.., tag 0] = -1,
        /// The id that takes over when the markers have been written.
        next_producer_id: i64 [1.., tag 1] = -1,
        epoch: i16,
        timeout_ms: i32,
        status: i8,
        /// Sorted, as are each topic's partitions.
        topics: Option<Vec<Topic>>,
        updated_unix_ms: i64,
        started_unix_ms: i64 = -1,
        /// From 2 on, the epoch was raised when the transaction ended.
        transaction_version: i16 [1.., tag 2],
        /// The epoch of a producer that may have missed the answer which gave it this one. Kafka
        /// keeps it only in memory. The tag is far above Kafka's own, and its readers skip it.
        last_epoch: i16 [1.., tag 10_000] = -1,
    }

    /// The partitions of one topic that are in a transaction.
    pub struct Topic {
        name: Str,
        partitions: Vec<i32>,
    }
}

/// Why a record of a known type cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum ReplayError {
    #[error(
        "a record of __transaction_state is malformed ({0}); restore the partition from a copy"
    )]
    Malformed(#[from] DecodeError),
    #[error("a record of __transaction_state has the unknown {0} {1}; run a newer release")]
    Unknown(&'static str, i16),
}

/// Whether an id may go from one status to the other. A decision is never reversed, and only an
/// open transaction commits.
pub fn is_valid_transition(from: i8, to: i8) -> bool {
    match from {
        ONGOING => matches!(to, ONGOING | PREPARE_COMMIT | PREPARE_ABORT),
        PREPARE_COMMIT => to == COMPLETE_COMMIT,
        PREPARE_ABORT => to == COMPLETE_ABORT,
        _ => to == from || matches!(to, EMPTY | ONGOING | PREPARE_ABORT),
    }
}

impl State {
    pub fn is_ending(&self) -> bool {
        matches!(self.status, PREPARE_COMMIT | PREPARE_ABORT)
    }

    pub fn status_name(&self) -> Str {
        Str::from_static(STATUS_NAMES[self.status as usize])
    }

    pub fn topics(&self) -> &[Topic] {
        self.topics.as_deref().unwrap_or_default()
    }

    pub fn has(&self, topic: &str, partition: i32) -> bool {
        let found = self.topics().binary_search_by(|known| known.name.as_str().cmp(topic));
        found.is_ok_and(|index| self.topics()[index].partitions.binary_search(&partition).is_ok())
    }

    /// The partitions must be sorted, distinct and new.
    pub fn add(&mut self, partitions: &[&(Str, i32)]) {
        let topics = self.topics.get_or_insert_default();
        for run in partitions.chunk_by(|a, b| a.0 == b.0) {
            let name = &run[0].0;
            let index =
                topics.binary_search_by(|known| known.name.cmp(name)).unwrap_or_else(|at| {
                    topics.insert(at, Topic { name: name.detached(), partitions: Vec::new() });
                    at
                });
            topics[index].partitions.extend(run.iter().map(|(_, partition)| partition));
            topics[index].partitions.sort();
        }
    }
}

pub fn encode(transactional_id: &Str, state: Option<&State>) -> Record {
    group::encode_record(RECORD_TYPE, transactional_id, VALUE_VERSION, state)
}

/// `None` for a type of record that is not known here.
pub fn decode(
    key: &Bytes,
    value: Option<&Bytes>,
) -> Result<Option<(Str, Option<State>)>, ReplayError> {
    let mut key = Decoder::new(key);
    if i16::decode(&mut key, KEY_VERSION)? != RECORD_TYPE {
        return Ok(None);
    }
    Ok(Some((Str::decode(&mut key, KEY_VERSION)?, value.map(decode_state).transpose()?)))
}

fn decode_state(value: &Bytes) -> Result<State, ReplayError> {
    let mut value = Decoder::new(value);
    let version = match i16::decode(&mut value, KEY_VERSION)? {
        // Only `import` meets this version, in the logs of Kafka.
        0 => Version::classic(0),
        1 => VALUE_VERSION,
        other => return Err(ReplayError::Unknown("version", other)),
    };
    let state = State::decode(&mut value, version)?;
    match state.status {
        EMPTY..=COMPLETE_ABORT => Ok(state),
        other => Err(ReplayError::Unknown("status", other.into())),
    }
}
