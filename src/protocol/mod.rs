//! Kafka's wire messages, in both directions. Decoding slices the frame and is bounded by
//! [`DECODE_BUDGET_BYTES`]; encoding shares large payloads and file ranges instead of copying them.
//!
//! Each API has a module, such as [`produce`]. Defaults are Kafka's, so some nullable fields
//! default to an empty value and not to `None`.

mod api;
mod apis;
pub mod consumer;
mod decoder;
mod encoder;
mod error_code;
mod field;
mod frame;
pub(crate) mod schema;
mod string;
mod uuid;

pub use api::{ApiKey, Request};
pub use apis::*;
pub use decoder::{DECODE_BUDGET_BYTES, DecodeError, Decoder};
pub use encoder::Encoder;
pub use error_code::{ApiError, ErrorCode};
pub use field::{Field, Message, Nodes, Records, Version};
pub use frame::{
    RequestHeader, decode_request, decode_response, encode_request, encode_response, split_request,
};
pub(crate) use schema::messages;
pub use string::Str;
pub use uuid::{ParseUuidError, Uuid};
