//! Kafka's wire messages.

mod error_code;
mod string;
mod uuid;

pub use error_code::{ApiError, ErrorCode};
pub use string::Str;
pub use uuid::{ParseUuidError, Uuid};
