//! Kafka's wire messages, in both directions. Decoding slices the frame and is bounded by
//! a budget of memory; encoding shares large payloads and file ranges instead of copying them.
//!
//! Each API has a module, such as [`produce`]. Defaults are Kafka's, so some nullable fields
//! default to an empty value and not to `None`.

mod api;
mod apis;
pub mod balance;
pub mod consumer;
mod decoder;
mod encoder;
mod error_code;
mod field;
mod frame;
pub mod peer;
pub mod remote;
pub(crate) mod schema;
mod string;
mod uuid;

pub use api::{ApiKey, Request};
pub use apis::*;
#[cfg(any(test, feature = "unstable-internals"))]
pub use decoder::DECODE_BUDGET_BYTES;
pub use decoder::{DecodeError, Decoder};
pub use encoder::Encoder;
pub use error_code::{ApiError, ErrorCode};
pub use field::{Field, Message, Nodes, Records, Version};
#[cfg(feature = "unstable-internals")]
pub use frame::decode_request;
pub use frame::{
    RequestHeader, decode_request_within, decode_response, encode_request, encode_response,
    split_request,
};
pub(crate) use schema::messages;
pub use string::Str;
pub use uuid::Uuid;

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::{DecodeError, Message, Version, messages};

    const VERSION: Version = Version::flexible(0);

    messages! {
        struct Old {
            id: i8,
        }

        struct New {
            id: i8,
            payload: Bytes [0.., tag 0],
            epoch: i32 [0.., tag 1] = -1,
        }
    }

    #[test]
    fn a_struct_can_gain_tagged_fields() {
        let new = New { id: 7, payload: vec![1; 20_000].into(), epoch: 3 };
        let bytes = new.to_bytes(VERSION);
        assert_eq!(New::from_bytes(&bytes, VERSION), Ok(new));
        assert_eq!(Old::from_bytes(&bytes, VERSION), Ok(Old { id: 7 }));
        assert_eq!(
            New { id: 7, ..New::default() }.to_bytes(VERSION),
            Old { id: 7 }.to_bytes(VERSION)
        );
    }

    #[test]
    fn a_tagged_field_cannot_read_past_its_size() {
        let two_byte_epoch = Bytes::from_static(&[7, 1, 1, 2, 0, 0, 0, 0]);
        assert_eq!(New::from_bytes(&two_byte_epoch, VERSION), Err(DecodeError::Truncated));
    }
}
