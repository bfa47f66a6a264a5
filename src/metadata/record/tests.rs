//! The records' encoding.

use smallvec::smallvec;

use super::*;
use crate::security::scram::Credential;

/// One record of each kind with its stored form, which must never change.
fn samples() -> Vec<(Record, String)> {
    let (topic_id, id) = (Uuid([0xaa; 16]), "aa".repeat(16));
    let plain = Partition {
        replicas: smallvec![1],
        directories: vec![topic_id],
        isr: smallvec![1],
        leader: 1,
        leader_epoch: LeaderEpoch(3),
        partition_epoch: 4,
        slot: 5,
        ..Partition::default()
    };
    let fields =
        format!("02 00000001 02 {id} 02 00000001 00000001 00000003 00000004 00000005 00000001");
    let (partitions, partition) = (vec![plain.clone()], format!("02 {fields} 00"));
    let troubled = Partition {
        eligible: smallvec![6],
        last_known: smallvec![7],
        log_ends: vec![LogEnd { node_id: 7, last_epoch: 8, end: 9 }],
        adding: smallvec![10],
        removing: smallvec![11],
        unclean_epoch: LeaderEpoch(12),
        transfers: vec![Transfer { node_id: 13, directory: topic_id, is_balancing: false }],
        ..plain
    };
    let tags = format!(
        "07 0005 0200000006 0105 0200000007 0212 02 00000007 00000008 0000000000000009 00 \
                    0305 020000000a 0405 020000000b 0504 0000000c 0616 02 0000000d {id} 00"
    );
    let changes = vec![PartitionChange { index: 1, partition: troubled }];
    let settings = vec![Setting { name: "a".into(), value: "b".into() }];
    let directories =
        vec![Directory { id: topic_id, path: "/".into(), online: true, cordoned: true }];
    let broker = Broker {
        settings: None,
        node_id: 1,
        epoch: 2,
        incarnation: 3,
        state: BrokerState::Fenced,
        cordoned: false,
        host: "h".into(),
        port: 4,
        rack: None,
        cores: 5,
        directories,
        listeners: vec![Advertised { name: "n".into(), host: "h".into(), port: 6 }],
    };
    let registration = format!(
        "00000001 0000000000000002 0000000000000003 01 00 0268 00000004 00 00000005 \
             02 {id} 022f 01 01 0001 01 01 000a 02 026e 0268 00000006 00"
    );
    let members =
        vec![Member { id: 1, node_id: 2, address: "a".into(), is_voter: false, wants_vote: true }];
    let created = TopicCreated {
        id: topic_id,
        name: "t".into(),
        internal: true,
        settings: settings.clone(),
        partitions: partitions.clone(),
    };
    let (name, principal, host) = ("n".into(), "p".into(), "h".into());
    let acl = Acl { resource: 2, name, pattern: 3, principal, host, operation: 4, permission: 3 };
    let [salt, stored_key, server_key] = ["s", "t", "u"].map(Bytes::from);
    let credentials = vec![Credential {
        hash: 1,
        iterations: 2,
        salt,
        stored_key,
        server_key,
        is_superseded: false,
    }];
    let quota = Quota::new((Some("u".into()), None), [1, 2, 0]);
    let records = [
        Record::TopicCreated(created),
        Record::PartitionsAdded(PartitionsAdded { topic_id, partitions }),
        Record::TopicDeleted(TopicDeleted { topic_id }),
        Record::TopicSettingsChanged(TopicSettingsChanged { topic_id, settings }),
        Record::ProducerIdsTaken(ProducerIdsTaken { node_id: 1, next_producer_id: 2 }),
        Record::BrokerStarted(broker.clone()),
        Record::SnapshotEnded(SnapshotEnded {
            version: 1,
            partitions_made: 2,
            next_producer_id: 3,
        }),
        Record::PartitionsChanged(PartitionsChanged { topic_id, changes }),
        Record::BrokerChanged(broker),
        Record::BrokerRemoved(BrokerRemoved { node_id: 1 }),
        Record::MembersChanged(MembersChanged { members }),
        Record::AclsChanged(AclsChanged { added: vec![acl], removed: Vec::new() }),
        Record::UserChanged(User { name: "n".into(), credentials }),
        Record::QuotaChanged(quota),
        Record::GroupSettingsChanged(GroupSettingsChanged {
            group_id: "g".into(),
            settings: Vec::new(),
        }),
    ];
    let stored = [
        format!("0001 0000 {id} 0274 01 02 0261 0262 00 {partition} 00"),
        format!("0002 0000 {id} {partition} 00"),
        format!("0003 0000 {id} 00"),
        format!("0004 0000 {id} 02 0261 0262 00 00"),
        "0005 0000 00000001 0000000000000002 00".to_owned(),
        format!("0006 0000 {registration}"),
        "0007 0000 0000000000000001 00000002 0000000000000003 00".to_owned(),
        format!("0008 0000 {id} 02 00000001 {fields} {tags} 00 00"),
        format!("0009 0000 {registration}"),
        "000a 0000 00000001 00".to_owned(),
        "000b 0000 02 0000000000000001 00000002 0261 00 01 00 00".to_owned(),
        "000c 0000 02 02 026e 03 0270 0268 04 03 00 01 00".to_owned(),
        "000d 0000 026e 02 01 00000002 0273 0274 0275 00 00".to_owned(),
        "000e 0000 0275 00 0000000000000001 0000000000000002 00".to_owned(),
        "0010 0000 0267 01 00".to_owned(),
    ];
    records.into_iter().zip(stored).collect()
}

#[test]
fn the_stored_form_is_stable() {
    for (record, stored) in samples() {
        let bytes = record.to_bytes();
        assert_eq!(format!("{bytes:x}"), stored.replace(' ', ""));
        assert_eq!(Record::from_bytes(&bytes), Ok(record));
    }
}

#[test]
fn a_cut_or_newer_record_is_an_error() {
    for (record, _) in samples() {
        let bytes = record.to_bytes();
        assert!((0..bytes.len()).all(|len| Record::from_bytes(&bytes.slice(..len)).is_err()));
    }
    let newer = Record::from_bytes(&Bytes::from_static(&[0, 3, 0, 1]));
    assert_eq!(newer, Err(RecordError::Unknown { kind: 3, version: 1 }));
}
