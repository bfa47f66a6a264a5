//! Random messages of every API and version, against the `kafka-protocol` crate. It must read what
//! we write into fields of the same names, and write back the same bytes, which we must read into
//! the message that we began with.

use std::fmt::Debug;

use bytes::{Bytes, BytesMut};
use corelog::protocol::{self, ApiKey, ErrorCode, Field, Request, Uuid, Version, decode_response};
use kafka_protocol::messages as theirs;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion};

use crate::support::{
    CLIENT_ID, CORRELATION_ID, for_each_seed, hex, read_request, request_frame, response_frame,
    with_every_api,
};

const SEEDS: u64 = 8;

/// Fields that exist only in versions which one of the two sides does not know, or are corelog's own.
fn unshared_fields(key: ApiKey) -> &'static [&'static str] {
    match key {
        ApiKey::OffsetCommit => &["commit_timestamp", "topic_id"],
        ApiKey::OffsetFetch | ApiKey::TxnOffsetCommit => &["topic_id"],
        ApiKey::WriteTxnMarkers => &["transaction_version"],
        ApiKey::DescribeConfigs => &["is_default"],
        ApiKey::DescribeLogDirs => &["is_cordoned"],
        ApiKey::CreateTopics => &["restoration"],
        ApiKey::ListOffsets => &["wants_tiers", "tiers"],
        ApiKey::AlterPartitionReassignments => &["balance_action"],
        ApiKey::ListPartitionReassignments => &["wants_plan", "plan"],
        ApiKey::AlterReplicaLogDirs => &["is_unpinned"],
        ApiKey::DeleteGroups => &["error_message"],
        ApiKey::InitProducerId => &[
            "enable_2_pc",
            "keep_prepared_txn",
            "ongoing_txn_producer_id",
            "ongoing_txn_producer_epoch",
        ],
        _ => &[],
    }
}

/// The struct names, field names and values in a message's `Debug` text, with the two sides'
/// different types for ids, error codes and records brought to one form.
fn fields(message: &dyn Debug, unshared: &[&str]) -> Vec<String> {
    let text = format!("{message:#?}");
    let lines = text.lines().map(|line| line.trim().trim_end_matches(','));
    let fields = lines.filter_map(|line| {
        let named = line.split_once(": ").filter(|_| !line.starts_with("b\""));
        let (name, value) = named.unwrap_or(("", line));
        let name = if name == "_match" { "name" } else { name };
        if name == "unknown_tagged_fields" || unshared.contains(&name) {
            return None;
        }
        let value = match (value, value.parse()) {
            ("[" | "]" | ")" | "Memory(", _) if name.is_empty() => return None,
            ("Records(", _) => "Some(".to_owned(),
            // Kafka's DescribeQuorum has structs of one name in its request and its response.
            ("QuorumTopic {", _) => "TopicData {".to_owned(),
            ("QuorumPartition {", _) => "PartitionData {".to_owned(),
            ("EntryResult {", _) => "EntryData {".to_owned(),
            ("b\"\"", _) => "[]".to_owned(),
            (_, Ok(code)) if name.ends_with("error_code") => ErrorCode(code).to_string(),
            _ if name.ends_with("_id") && value.len() == 36 && !value.contains('"') => {
                Uuid(hex(value)[..].try_into().unwrap()).to_string()
            }
            _ => value.to_owned(),
        };
        Some(format!("{name}: {value}"))
    });
    fields.collect()
}

/// Has the other side read a whole frame and write it again.
fn echo<H, M>(mut frame: Bytes, version: i16) -> (H, M, Bytes)
where
    H: Decodable + Encodable,
    M: Decodable + Encodable + HeaderVersion,
{
    let header = H::decode(&mut frame, M::header_version(version)).unwrap();
    let message = M::decode(&mut frame, version).unwrap();
    assert!(frame.is_empty(), "{} bytes were left over", frame.len());
    let mut echoed = BytesMut::new();
    header.encode(&mut echoed, M::header_version(version)).unwrap();
    message.encode(&mut echoed, version).unwrap();
    (header, message, echoed.freeze())
}

fn agree<Ours, Theirs>()
where
    Ours: Request<Response: Debug + PartialEq> + Debug + PartialEq,
    Theirs: kafka_protocol::protocol::Request<Response: Debug + Default> + Debug + Default,
{
    assert_eq!(Ours::KEY as i16, Theirs::KEY);
    let unshared = unshared_fields(Ours::KEY);
    let same = |ours: &dyn Debug, theirs: &dyn Debug| {
        assert_eq!(fields(ours, unshared), fields(theirs, unshared));
    };
    same(&Ours::default(), &Theirs::default());
    same(&Ours::Response::default(), &Theirs::Response::default());

    for version in Theirs::VERSIONS.min..=Theirs::VERSIONS.max {
        assert!(Ours::KEY.versions().contains(&version), "we lack version {version}");
        for_each_seed(version, SEEDS, &|rng| {
            let request = Ours::random(rng, Ours::KEY.version(version));
            let frame = request_frame(&request, version);
            let (header, read, echoed) =
                echo::<theirs::RequestHeader, Theirs>(frame.clone(), version);
            assert_eq!(
                (header.request_api_key, header.request_api_version),
                (Theirs::KEY, version)
            );
            assert_eq!(header.correlation_id, CORRELATION_ID);
            assert_eq!(header.client_id.as_deref(), Some(CLIENT_ID));
            same(&request, &read);
            assert_eq!(echoed, frame);
            assert_eq!(read_request(echoed), Ok(request));

            let response = Ours::Response::random(rng, Ours::KEY.version(version));
            let frame = response_frame::<Ours>(&response, version);
            let (header, read, echoed) =
                echo::<theirs::ResponseHeader, Theirs::Response>(frame.clone(), version);
            assert_eq!(header.correlation_id, CORRELATION_ID);
            same(&response, &read);
            assert_eq!(echoed, frame);
            assert_eq!(decode_response::<Ours>(echoed, version), Ok((CORRELATION_ID, response)));
        });
    }
}

macro_rules! tests {
    ($($module:ident::$request:ident)*) => {
        $(#[test]
        fn $module() {
            agree::<protocol::$module::$request, theirs::$request>();
        })*

        #[test]
        fn every_api_is_tested() {
            assert_eq!([$(protocol::$module::$request::KEY),*], ApiKey::ALL);
        }
    };
}
with_every_api!(tests);

macro_rules! consumer_test {
    ($test:ident, $name:ident) => {
        #[test]
        fn $test() {
            for version in 0..=3 {
                for_each_seed(version, SEEDS, &|rng| {
                    let ours = protocol::consumer::$name::random(rng, Version::classic(version));
                    let read = theirs::$name::decode(&mut ours.serialize().slice(2..), 3).unwrap();
                    assert_eq!(fields(&ours, &[]), fields(&read, &[]));
                    let mut echoed = BytesMut::from(&version.to_be_bytes()[..]);
                    read.encode(&mut echoed, version).unwrap();
                    assert_eq!(protocol::consumer::$name::parse(&echoed.freeze()), Ok(ours));
                });
            }
        }
    };
}
consumer_test!(consumer_subscription, ConsumerProtocolSubscription);
consumer_test!(consumer_assignment, ConsumerProtocolAssignment);

#[test]
fn error_codes_have_the_same_names() {
    let known = (-1..200).filter_map(kafka_protocol::ResponseError::try_from_code);
    let known: Vec<_> =
        known.filter(|error| !format!("{error:?}").starts_with("Unknown(")).collect();
    assert!(known.len() > 120);
    for error in known {
        let ours = ErrorCode(error.code());
        assert_eq!(ours.to_string().replace('_', ""), format!("{error:?}").to_uppercase());
    }
}

#[test]
fn unknown_tags_are_skipped_in_headers_and_bodies() {
    let unknown = Bytes::from_static(&[0xff; 200]);
    let partition = theirs::fetch_request::FetchPartition::default()
        .with_high_watermark(7)
        .with_unknown_tagged_field(300, unknown.clone());
    let topic = theirs::fetch_request::FetchTopic::default().with_partitions(vec![partition; 2]);
    let request = theirs::FetchRequest::default().with_topics(vec![topic]);
    let header = theirs::RequestHeader::default()
        .with_request_api_key(ApiKey::Fetch as i16)
        .with_request_api_version(18)
        .with_unknown_tagged_field(9, unknown);
    let mut frame = BytesMut::new();
    header.encode(&mut frame, 2).unwrap();
    request.encode(&mut frame, 18).unwrap();

    let read: protocol::fetch::FetchRequest = read_request(frame.freeze()).unwrap();
    let partition = protocol::fetch::FetchPartition { high_watermark: 7, ..Default::default() };
    assert_eq!(read.topics[0].partitions, [partition.clone(), partition]);
}
