//! Which versions of each API are served, and ApiVersions, which tells clients.

use std::ops::RangeInclusive;
use std::rc::Rc;

use super::{Answer, Call, Client};
use crate::io::LocalFuture;
use crate::protocol::api_versions::{
    ApiVersion, ApiVersionsRequest, ApiVersionsResponse, FinalizedFeatureKey, SupportedFeatureKey,
};
use crate::protocol::{self, ApiKey, ErrorCode, Str};
use crate::server::connection::Close;

/// That of Kafka 4.4, whose behaviour this is. Tools show it as the broker's version.
const METADATA_VERSION: i16 = 33;
/// Kafka's feature levels, by which clients choose a protocol. They cannot be changed.
const FEATURES: [(Str, i16); 3] = [
    (Str::from_static("metadata.version"), METADATA_VERSION),
    (Str::from_static("group.version"), 1),
    (Str::from_static("transaction.version"), 2),
];

pub fn served(key: ApiKey) -> RangeInclusive<i16> {
    let (first, last) = key.versions().into_inner();
    match key {
        // Later ones are for Kafka's followers of tiered topics.
        ApiKey::ListOffsets => first..=last.min(10),
        // Later ones are for Kafka's brokers among themselves.
        ApiKey::AddPartitionsToTxn => first..=last.min(3),
        _ => first..=last,
    }
}

fn advertise(key: ApiKey) -> ApiVersion {
    let (first, max_version) = served(key).into_inner();
    // Like Kafka: older librdkafka compresses only if it sees version 0, which it never sends.
    let min_version = if key == ApiKey::Produce { 0 } else { first };
    ApiVersion { api_key: key as i16, min_version, max_version }
}

pub async fn api_versions(call: Call, request: ApiVersionsRequest) -> Answer<ApiVersionsRequest> {
    let well_formed = |text: &str| {
        let inner = |byte: u8| byte.is_ascii_alphanumeric() || b"-.".contains(&byte);
        let ends = [text.bytes().next(), text.bytes().last()];
        ends.iter().all(|end| end.is_some_and(|byte| byte.is_ascii_alphanumeric()))
            && text.bytes().all(inner)
    };
    if call.version() >= 3
        && !(well_formed(&request.client_software_name)
            && well_formed(&request.client_software_version))
    {
        return Ok(ApiVersionsResponse {
            error_code: ErrorCode::INVALID_REQUEST,
            ..Default::default()
        });
    }
    Ok(ApiVersionsResponse {
        api_keys: ApiKey::ALL.iter().copied().map(advertise).collect(),
        supported_features: FEATURES
            .map(|(name, level)| SupportedFeatureKey {
                name,
                min_version: level,
                max_version: level,
            })
            .into(),
        finalized_features: FEATURES
            .map(|(name, level)| FinalizedFeatureKey {
                name,
                min_version_level: level,
                max_version_level: level,
            })
            .into(),
        finalized_features_epoch: 1,
        ..Default::default()
    })
}

/// Answers a version that is too new in the oldest, which says what to ask in instead.
pub fn refuse(client: Rc<Client>, correlation_id: i32) -> LocalFuture<Result<(), Close>> {
    let (error_code, api_keys) =
        (ErrorCode::UNSUPPORTED_VERSION, vec![advertise(ApiKey::ApiVersions)]);
    let refusal = ApiVersionsResponse { error_code, api_keys, ..Default::default() };
    Box::pin(async move {
        let encoder = &mut client.encoder.borrow_mut();
        protocol::encode_response::<ApiVersionsRequest>(encoder, correlation_id, 0, &refusal);
        Ok(())
    })
}
