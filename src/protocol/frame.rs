//! Request and response frames, for both ends of a connection. The encoding functions write the
//! length prefix; the decoding ones take what follows it.

use bytes::Bytes;

use super::api::{ApiKey, Request};
use super::decoder::{DecodeError, Decoder};
use super::encoder::Encoder;
use super::error_code::ErrorCode;
use super::field::{Field, Version};
use super::string::Str;

/// A header's own fields are never compact, so that any broker can read any client's.
const HEADER: Version = Version::classic(0);

/// What precedes every request: its API and version, and who sent it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RequestHeader {
    pub api_key: i16,
    pub version: i16,
    pub correlation_id: i32,
    pub client_id: Option<Str>,
}

/// Parts a request into its header and its body. An unknown API or version is no error here, so
/// that the caller can answer or name it, but then the body is not fit to decode.
pub fn split_request(mut frame: Bytes) -> Result<(RequestHeader, Bytes), DecodeError> {
    let mut decoder = Decoder::new(&frame);
    let header = RequestHeader {
        api_key: Field::decode(&mut decoder, HEADER)?,
        version: Field::decode(&mut decoder, HEADER)?,
        correlation_id: Field::decode(&mut decoder, HEADER)?,
        client_id: Field::decode(&mut decoder, HEADER)?,
    };
    let key = ApiKey::from_i16(header.api_key);
    if key.and_then(|key| known_version(key, header.version).ok()).is_some_and(|v| v.flexible) {
        decoder.tagged_fields(|_, _| Ok(()))?;
    }
    let header_len = frame.len() - decoder.remaining();
    bytes::Buf::advance(&mut frame, header_len);
    Ok((header, frame))
}

/// Decodes the body that [`split_request`] gave, within `budget_bytes` of memory, and says how many
/// it took. Trailing bytes are ignored, as Kafka ignores them.
pub fn decode_request_within<R: Request>(
    body: &Bytes,
    version: i16,
    budget_bytes: usize,
) -> Result<(R, usize), DecodeError> {
    let mut decoder = Decoder::within(body, budget_bytes);
    let before = decoder.budget_bytes();
    let request = R::decode(&mut decoder, known_version(R::KEY, version)?)?;
    Ok((request, before - decoder.budget_bytes()))
}

/// The same within the largest budget.
#[cfg(feature = "unstable-internals")]
pub fn decode_request<R: Request>(body: Bytes, version: i16) -> Result<R, DecodeError> {
    decode_request_within(&body, version, usize::MAX).map(|(request, _)| request)
}

/// Appends a response frame.
pub fn encode_response<R: Request>(
    encoder: &mut Encoder,
    correlation_id: i32,
    version: i16,
    response: &R::Response,
) {
    let version = R::KEY.version(version);
    encoder.frame(|encoder| {
        correlation_id.encode(encoder, HEADER);
        if response_header_has_tags(R::KEY, version) {
            encoder.put_varint(0);
        }
        response.encode(encoder, version);
    });
}

/// Appends a request frame.
pub fn encode_request<R: Request>(
    encoder: &mut Encoder,
    correlation_id: i32,
    client_id: Option<&str>,
    version: i16,
    request: &R,
) {
    let version = R::KEY.version(version);
    encoder.frame(|encoder| {
        (R::KEY as i16).encode(encoder, HEADER);
        version.number.encode(encoder, HEADER);
        correlation_id.encode(encoder, HEADER);
        encoder.put_string(client_id, HEADER.flexible);
        if version.flexible {
            encoder.put_varint(0);
        }
        request.encode(encoder, version);
    });
}

/// Decodes the answer to a request of `version` into its correlation id and its body.
pub fn decode_response<R: Request>(
    frame: Bytes,
    version: i16,
) -> Result<(i32, R::Response), DecodeError> {
    let mut version = known_version(R::KEY, version)?;
    let mut decoder = Decoder::new(&frame);
    let correlation_id = i32::decode(&mut decoder, HEADER)?;
    if response_header_has_tags(R::KEY, version) {
        decoder.tagged_fields(|_, _| Ok(()))?;
    }
    // A broker refuses an ApiVersions that is too new for it in version 0, whatever was asked.
    let refusal = ErrorCode::UNSUPPORTED_VERSION.0.to_be_bytes();
    if R::KEY == ApiKey::ApiVersions && frame[size_of::<i32>()..].starts_with(&refusal) {
        version = R::KEY.version(0);
    }
    Ok((correlation_id, R::Response::decode(&mut decoder, version)?))
}

#[inline]
fn known_version(key: ApiKey, number: i16) -> Result<Version, DecodeError> {
    if key.versions().contains(&number) {
        Ok(key.version(number))
    } else {
        Err(DecodeError::UnsupportedVersion(number))
    }
}

/// A client reads ApiVersions' header before it knows the broker's versions, so it never changes.
#[inline]
fn response_header_has_tags(key: ApiKey, version: Version) -> bool {
    version.flexible && key != ApiKey::ApiVersions
}
