//! The rules for topic names. A name becomes part of a path, so they also guard the file system.

use crate::config::quote;
use crate::protocol::{ApiError, ErrorCode};

/// The internal topic that holds groups and their offsets.
pub const OFFSETS_TOPIC: &str = "__consumer_offsets";
/// The internal topic that holds the state of each transactional id.
pub const TRANSACTIONS_TOPIC: &str = "__transaction_state";

const NAME_LEN_MAX: usize = 249;

/// Accepts the names that Kafka accepts.
pub fn check_topic_name(name: &str) -> Result<(), ApiError> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    let rule = if matches!(name, "" | "." | "..") {
        "it cannot be empty, \".\" or \"..\""
    } else if !name.bytes().all(allowed) {
        "use only ASCII letters, digits, '.', '_' and '-'"
    } else if name.len() > NAME_LEN_MAX {
        "use at most 249 characters"
    } else {
        return Ok(());
    };
    let message = format!("{} is not a valid topic name: {rule}", quote(name));
    Err(ApiError::new(ErrorCode::INVALID_TOPIC_EXCEPTION, message))
}

/// Whether only the broker may create a topic of this name, or of one that would collide with it.
pub(super) fn is_reserved(name: &str) -> bool {
    [OFFSETS_TOPIC, TRANSACTIONS_TOPIC, "__share_group_state", "__cluster_metadata"]
        .contains(&collision_key(name).as_str())
}

/// Kafka's metrics do not tell '.' from '_', so it lets no two topics share this key.
pub(super) fn collision_key(name: &str) -> String {
    name.replace('.', "_")
}
