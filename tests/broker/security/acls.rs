//! Every API, tried with no login, without each right that it needs, and with them all.
//!
//! With `CORELOG_TEST_SASL_BOOTSTRAP`, the table is put to that broker instead, such as Apache Kafka.

use std::collections::BTreeSet;
use std::io::{Read, Write};

use corelog::client::{self, Connection, Security};
use corelog::protocol::delete_acls::DeleteAclsFilter;
use corelog::protocol::{self as p, ApiKey, Encoder, Request, Uuid};
use corelog::security::Operation::{self, *};
use corelog::security::Resource::{self, Cluster, Group, Topic, TransactionalId};
use corelog::security::acl::{ALLOW, ANY, Acl, CLUSTER, LITERAL};

use super::{cli_as, connect, login, with_users};
use crate::support::{PATIENCE, batch, wait_for};

const DENIED: &str = "AUTHORIZATION_FAILED";

/// Its topic, group and transactional id are all called "it".
struct Trial {
    address: String,
    admin: client::Cluster,
    tried: BTreeSet<ApiKey>,
}

fn it() -> p::Str {
    "it".into()
}

/// The response as text, or `None` if the broker hangs up.
fn exchange<R: Request<Response: std::fmt::Debug>>(
    connection: Connection,
    version: i16,
    request: &R,
) -> Option<String> {
    let (mut stream, mut encoder) = (connection.into_parts().0, Encoder::new());
    stream.socket.set_read_timeout(Some(PATIENCE)).unwrap();
    p::encode_request(&mut encoder, 1, Some("test"), version, request);
    stream.write_all(&encoder.into_bytes()).unwrap();
    let mut length = [0; 4];
    stream
        .read_exact(&mut length)
        .inspect_err(|error| assert_ne!(error.kind(), std::io::ErrorKind::WouldBlock))
        .ok()?;
    let mut frame = vec![0; u32::from_be_bytes(length) as usize];
    stream.read_exact(&mut frame).unwrap();
    Some(format!("{:?}", p::decode_response::<R>(frame.into(), version).unwrap().1))
}

impl Trial {
    fn grant(&mut self, rights: &[(Operation, Resource)]) {
        let (resource_type_filter, pattern_type_filter, operation, permission_type) =
            (ANY, ANY, ANY, ANY);
        let (resource_name_filter, principal_filter, host_filter) = (None, None, None);
        let all = DeleteAclsFilter {
            resource_type_filter,
            resource_name_filter,
            pattern_type_filter,
            principal_filter,
            host_filter,
            operation,
            permission_type,
        };
        self.admin.acls().delete(vec![all.clone()]).unwrap();
        let acls = Vec::from_iter(rights.iter().map(|&(operation, resource)| Acl {
            resource: resource as i8,
            name: if resource == Cluster { CLUSTER.into() } else { it() },
            pattern: LITERAL,
            principal: "User:ann".into(),
            host: "*".into(),
            operation: operation as i8,
            permission: ALLOW,
        }));
        if !acls.is_empty() {
            self.admin.acls().create(&acls).unwrap();
        }
        let is_current = |found: Vec<Acl>| {
            found.len() == acls.len() && found.iter().all(|acl| acls.contains(acl))
        };
        wait_for("the ACLs", || {
            is_current(self.admin.acls().list(all.clone()).unwrap()).then_some(())
        });
    }

    /// In the oldest version and the newest, `is_served` must hold with all the rights and only so.
    fn judge<R: Request<Response: std::fmt::Debug>>(
        &mut self,
        rights: &[(Operation, Resource)],
        request: R,
        is_served: fn(&str) -> bool,
    ) {
        self.tried.insert(R::KEY);
        let offered = self.admin.call(
            1,
            &p::api_versions::ApiVersionsRequest {
                client_software_name: it(),
                client_software_version: it(),
            },
        );
        let offered =
            offered.unwrap().api_keys.into_iter().find(|api| api.api_key == R::KEY as i16).unwrap();
        let (address, known) = (self.address.clone(), R::KEY.versions());
        // Kafka keeps the later ones for its own brokers.
        let ceiling = if R::KEY == ApiKey::AddPartitionsToTxn { 3 } else { *known.end() };
        let versions = offered.min_version.max(*known.start())..=offered.max_version.min(ceiling);
        let ask = |security: &Security| {
            [*versions.start(), *versions.end()]
                .map(|version| exchange(connect(&address, security), version, &request))
        };
        assert_eq!(ask(&Security::default()), [None, None], "{} with no login", R::KEY);
        for missing in (0..rights.len()).map(Some).chain([None]) {
            let held = Vec::from_iter(
                (0..rights.len())
                    .filter(|index| Some(*index) != missing)
                    .map(|index| rights[index]),
            );
            self.grant(&held);
            for response in ask(&login("ann")) {
                let response =
                    response.unwrap_or_else(|| panic!("{} ended the connection", R::KEY));
                assert_eq!(
                    is_served(&response),
                    missing.is_none(),
                    "{} with {held:?}: {response}",
                    R::KEY
                );
            }
        }
    }

    fn needs<R: Request<Response: std::fmt::Debug>>(
        &mut self,
        rights: &[(Operation, Resource)],
        request: R,
    ) {
        self.judge(rights, request, |response| !response.contains(DENIED));
    }

    fn lists_with<R: Request<Response: std::fmt::Debug>>(
        &mut self,
        right: (Operation, Resource),
        request: R,
    ) {
        self.judge(&[right], request, |response| response.contains("\"it\""));
    }

    fn topics(&mut self, id: Uuid) {
        let data = some!(produce::PartitionProduceData { records: Some(batch::of(["x"])) });
        let data = some!(produce::TopicProduceData {
            name: it(),
            topic_id: id,
            partition_data: vec![data]
        });
        let produce =
            some!(produce::ProduceRequest { acks: -1, timeout_ms: 9000, topic_data: vec![data] });
        self.needs(&[(Write, Topic)], produce);
        let topic = some!(fetch::FetchTopic {
            topic: it(),
            topic_id: id,
            partitions: vec![Default::default()]
        });
        self.needs(&[(Read, Topic)], some!(fetch::FetchRequest { topics: vec![topic] }));
        let topic = some!(list_offsets::ListOffsetsTopic {
            name: it(),
            partitions: vec![Default::default()]
        });
        self.needs(
            &[(Describe, Topic)],
            some!(list_offsets::ListOffsetsRequest { replica_id: -1, topics: vec![topic] }),
        );
        let topic = some!(metadata::MetadataRequestTopic { name: Some(it()) });
        self.needs(
            &[(Describe, Topic)],
            some!(metadata::MetadataRequest { topics: Some(vec![topic]) }),
        );
        let topic = some!(describe_topic_partitions::TopicRequest { name: it() });
        self.needs(
            &[(Describe, Topic)],
            some!(describe_topic_partitions::DescribeTopicPartitionsRequest {
                topics: vec![topic]
            }),
        );
        self.lists_with(
            (Describe, Topic),
            some!(describe_topic_partitions::DescribeTopicPartitionsRequest { topics: vec![] }),
        );
        let topic = some!(offset_for_leader_epoch::OffsetForLeaderTopic {
            topic: it(),
            partitions: vec![Default::default()]
        });
        self.needs(
            &[(Describe, Topic)],
            some!(offset_for_leader_epoch::OffsetForLeaderEpochRequest { topics: vec![topic] }),
        );
        let topic =
            some!(describe_producers::TopicRequest { name: it(), partition_indexes: vec![0] });
        self.needs(
            &[(Read, Topic)],
            some!(describe_producers::DescribeProducersRequest { topics: vec![topic] }),
        );
        let topic = some!(delete_records::DeleteRecordsTopic {
            name: it(),
            partitions: vec![Default::default()]
        });
        self.needs(
            &[(Delete, Topic)],
            some!(delete_records::DeleteRecordsRequest { topics: vec![topic] }),
        );
        let topic = some!(create_topics::CreatableTopic {
            name: it(),
            num_partitions: 1,
            replication_factor: 1
        });
        let create =
            some!(create_topics::CreateTopicsRequest { topics: vec![topic], timeout_ms: 9000 });
        self.needs(&[(Create, Topic)], create.clone());
        self.needs(&[(Create, Cluster)], create);
        let topic = some!(create_partitions::CreatePartitionsTopic {
            name: it(),
            count: 2,
            assignments: None
        });
        self.needs(
            &[(Alter, Topic)],
            some!(create_partitions::CreatePartitionsRequest {
                topics: vec![topic],
                timeout_ms: 9000
            }),
        );
    }

    fn settings(&mut self) {
        for (resource, name) in [(Topic, it()), (Cluster, "1".into())] {
            let asked = some!(describe_configs::DescribeConfigsResource {
                resource_type: resource as i8,
                resource_name: name.clone()
            });
            self.needs(
                &[(DescribeConfigs, resource)],
                some!(describe_configs::DescribeConfigsRequest { resources: vec![asked] }),
            );
            let asked = some!(alter_configs::AlterConfigsResource {
                resource_type: resource as i8,
                resource_name: name.clone()
            });
            self.needs(
                &[(AlterConfigs, resource)],
                some!(alter_configs::AlterConfigsRequest { resources: vec![asked] }),
            );
            let asked = some!(incremental_alter_configs::AlterConfigsResource {
                resource_type: resource as i8,
                resource_name: name
            });
            self.needs(
                &[(AlterConfigs, resource)],
                some!(incremental_alter_configs::IncrementalAlterConfigsRequest {
                    resources: vec![asked]
                }),
            );
        }
        self.needs(
            &[(DescribeConfigs, Cluster)],
            p::list_config_resources::ListConfigResourcesRequest::default(),
        );
    }

    fn groups(&mut self, id: Uuid) {
        let (read, describe) = (&[(Read, Group)], &[(Describe, Group)]);
        let find = some!(find_coordinator::FindCoordinatorRequest {
            key: it(),
            coordinator_keys: vec![it()]
        });
        self.needs(describe, find);
        self.needs(read, some!(join_group::JoinGroupRequest { group_id: it() }));
        self.needs(
            read,
            some!(sync_group::SyncGroupRequest {
                group_id: it(),
                protocol_type: Some(it()),
                protocol_name: Some(it())
            }),
        );
        self.needs(read, some!(heartbeat::HeartbeatRequest { group_id: it() }));
        self.needs(
            read,
            some!(leave_group::LeaveGroupRequest {
                group_id: it(),
                members: vec![Default::default()]
            }),
        );
        let beat = some!(consumer_group_heartbeat::ConsumerGroupHeartbeatRequest {
            group_id: it(),
            member_id: it(),
            member_epoch: 7,
            subscribed_topic_names: Some(vec![it()]),
        });
        self.needs(&[(Read, Group), (Describe, Topic)], beat);
        let topic = some!(offset_commit::OffsetCommitRequestTopic {
            name: it(),
            topic_id: id,
            partitions: vec![Default::default()]
        });
        self.needs(
            &[(Read, Group), (Read, Topic)],
            some!(offset_commit::OffsetCommitRequest { group_id: it(), topics: vec![topic] }),
        );
        let old =
            some!(offset_fetch::OffsetFetchRequestTopic { name: it(), partition_indexes: vec![0] });
        let new = some!(offset_fetch::OffsetFetchRequestTopics {
            name: it(),
            topic_id: id,
            partition_indexes: vec![0]
        });
        let group = some!(offset_fetch::OffsetFetchRequestGroup {
            group_id: it(),
            topics: Some(vec![new])
        });
        let fetch = some!(offset_fetch::OffsetFetchRequest {
            group_id: it(),
            topics: Some(vec![old]),
            groups: vec![group]
        });
        self.needs(&[(Describe, Group), (Describe, Topic)], fetch);
        self.lists_with((Describe, Group), p::list_groups::ListGroupsRequest::default());
        self.needs(describe, some!(describe_groups::DescribeGroupsRequest { groups: vec![it()] }));
        self.needs(
            describe,
            some!(consumer_group_describe::ConsumerGroupDescribeRequest { group_ids: vec![it()] }),
        );
        let topic = some!(offset_delete::OffsetDeleteRequestTopic {
            name: it(),
            partitions: vec![Default::default()]
        });
        self.needs(
            &[(Delete, Group), (Read, Topic)],
            some!(offset_delete::OffsetDeleteRequest { group_id: it(), topics: vec![topic] }),
        );
        self.needs(
            &[(Delete, Group)],
            some!(delete_groups::DeleteGroupsRequest { groups_names: vec![it()] }),
        );
    }

    fn transactions(&mut self, id: Uuid) {
        let write = (Write, TransactionalId);
        let init = some!(init_producer_id::InitProducerIdRequest {
            transactional_id: None,
            transaction_timeout_ms: 9000
        });
        self.needs(&[(IdempotentWrite, Cluster)], init.clone());
        self.needs(&[(Write, Topic)], init.clone());
        let init =
            p::init_producer_id::InitProducerIdRequest { transactional_id: Some(it()), ..init };
        let find = some!(find_coordinator::FindCoordinatorRequest { key: it(), key_type: 1 });
        wait_for("a producer id", || {
            self.admin.call(1, &find).unwrap();
            self.admin.call(1, &init).unwrap().error_code.is_ok().then_some(())
        });
        self.needs(&[write], init);
        let topic = some!(add_partitions_to_txn::AddPartitionsToTxnTopic {
            name: it(),
            partitions: vec![0]
        });
        let add = some!(add_partitions_to_txn::AddPartitionsToTxnRequest {
            v3_and_below_transactional_id: it(),
            v3_and_below_topics: vec![topic]
        });
        self.needs(&[write, (Write, Topic)], add);
        self.needs(
            &[write, (Read, Group)],
            some!(add_offsets_to_txn::AddOffsetsToTxnRequest {
                transactional_id: it(),
                group_id: it()
            }),
        );
        self.needs(&[write], some!(end_txn::EndTxnRequest { transactional_id: it() }));
        let topic = some!(txn_offset_commit::TxnOffsetCommitRequestTopic {
            name: it(),
            topic_id: id,
            partitions: vec![Default::default()]
        });
        let commit = some!(txn_offset_commit::TxnOffsetCommitRequest {
            transactional_id: it(),
            group_id: it(),
            topics: vec![topic]
        });
        self.needs(&[write, (Read, Group), (Read, Topic)], commit);
        let topic = some!(write_txn_markers::WritableTxnMarkerTopic {
            name: it(),
            partition_indexes: vec![0]
        });
        let marker =
            some!(write_txn_markers::WritableTxnMarker { producer_id: 77, topics: vec![topic] });
        self.needs(
            &[(Alter, Cluster)],
            some!(write_txn_markers::WriteTxnMarkersRequest { markers: vec![marker] }),
        );
        self.needs(
            &[(Describe, TransactionalId)],
            some!(describe_transactions::DescribeTransactionsRequest {
                transactional_ids: vec![it()]
            }),
        );
        self.lists_with(
            (Describe, TransactionalId),
            p::list_transactions::ListTransactionsRequest::default(),
        );
    }

    fn cluster(&mut self) {
        let (describe, alter) = (&[(Describe, Cluster)], &[(Alter, Cluster)]);
        self.needs(&[], p::describe_cluster::DescribeClusterRequest::default());
        self.lists_with(
            (Describe, Cluster),
            some!(describe_log_dirs::DescribeLogDirsRequest { topics: None }),
        );
        self.needs(describe, p::describe_quorum::DescribeQuorumRequest::default());
        self.needs(
            describe,
            p::describe_user_scram_credentials::DescribeUserScramCredentialsRequest::default(),
        );
        self.needs(
            describe,
            p::list_partition_reassignments::ListPartitionReassignmentsRequest::default(),
        );
        self.needs(
            describe,
            some!(describe_acls::DescribeAclsRequest {
                resource_type_filter: ANY,
                operation: ANY,
                permission_type: ANY
            }),
        );
        self.needs(
            &[(DescribeConfigs, Cluster)],
            p::describe_client_quotas::DescribeClientQuotasRequest::default(),
        );
        let entry = some!(alter_client_quotas::EntryData {
            entity: vec![some!(describe_client_quotas::EntityData {
                entity_type: "user".into(),
                entity_name: Some(it())
            })]
        });
        self.needs(
            &[(AlterConfigs, Cluster)],
            some!(alter_client_quotas::AlterClientQuotasRequest { entries: vec![entry] }),
        );
        self.needs(
            alter,
            p::alter_partition_reassignments::AlterPartitionReassignmentsRequest::default(),
        );
        self.needs(alter, some!(unregister_broker::UnregisterBrokerRequest { broker_id: 99 }));
        let topic = some!(elect_leaders::TopicPartitions { topic: it(), partitions: vec![0] });
        self.needs(
            alter,
            some!(elect_leaders::ElectLeadersRequest { topic_partitions: Some(vec![topic]) }),
        );
        let topic = some!(alter_replica_log_dirs::AlterReplicaLogDirTopic {
            name: it(),
            partitions: vec![0]
        });
        let directory = some!(alter_replica_log_dirs::AlterReplicaLogDir {
            path: "/none".into(),
            topics: vec![topic]
        });
        self.needs(
            alter,
            some!(alter_replica_log_dirs::AlterReplicaLogDirsRequest {
                dirs: vec![directory],
                is_unpinned: false
            }),
        );
        let deletion = some!(alter_user_scram_credentials::ScramCredentialDeletion {
            name: it(),
            mechanism: 1
        });
        self.needs(
            alter,
            some!(alter_user_scram_credentials::AlterUserScramCredentialsRequest {
                deletions: vec![deletion]
            }),
        );
        let creation = some!(create_acls::AclCreation {
            resource_type: Topic as i8,
            resource_name: "other".into(),
            principal: "User:it".into(),
            host: "*".into(),
            operation: Read as i8,
            permission_type: ALLOW,
        });
        self.needs(alter, some!(create_acls::CreateAclsRequest { creations: vec![creation] }));
        let filter = some!(delete_acls::DeleteAclsFilter {
            resource_type_filter: ANY,
            operation: ANY,
            permission_type: ANY
        });
        self.needs(alter, some!(delete_acls::DeleteAclsRequest { filters: vec![filter] }));
    }
}

#[test]
fn every_api_needs_a_login_and_the_rights_that_kafka_asks_for() {
    let launch =
        with_users("SASL_PLAINTEXT").set("acl.enable", "true").set("super.users", "User:admin");
    let broker = launch.start();
    let address =
        std::env::var("CORELOG_TEST_SASL_BOOTSTRAP").unwrap_or(broker.address().to_owned());
    let cli = cli_as(&launch, &address, "admin").with(&["--mechanism", "PLAIN"]);
    cli.run("topic create it --partitions 1");
    cli.spawn("produce it", "x\n").succeeds();
    cli.run("consume it --group it --from start --count 1");
    let mut admin =
        client::Cluster::connect(&[address.parse().unwrap()], &login("admin"), PATIENCE).unwrap();
    let id = admin.topic("it").unwrap().id;
    let handshake = [ApiKey::ApiVersions, ApiKey::SaslHandshake, ApiKey::SaslAuthenticate];
    let mut trial = Trial { address, admin, tried: handshake.into() };
    trial.topics(id);
    trial.settings();
    trial.groups(id);
    trial.transactions(id);
    trial.cluster();
    let topic = some!(delete_topics::DeleteTopicState { name: Some(it()) });
    trial.needs(
        &[(Delete, Topic)],
        some!(delete_topics::DeleteTopicsRequest {
            topics: vec![topic],
            topic_names: vec![it()],
            timeout_ms: 9000
        }),
    );
    assert_eq!(trial.tried, BTreeSet::from_iter(ApiKey::ALL.iter().copied()));
}

#[test]
fn the_acl_command_grants_denies_and_revokes_and_a_restart_keeps_it_all() {
    let launch =
        with_users("SASL_PLAINTEXT").set("acl.enable", "true").set("super.users", "User:admin");
    let broker = launch.start();
    let [admin, ann] = ["admin", "ann"].map(|user| cli_as(&launch, broker.address(), user));
    for topic in ["shop.orders", "shop.cards", "other"] {
        admin.run(&format!("topic create {topic}"));
    }
    ann.refuses("acl allow ann all --cluster", "CLUSTER_AUTHORIZATION_FAILED");
    admin.refuses("acl allow ann read", "name a --topic");
    admin.refuses("acl allow ann write --group g", "write means nothing for a group");
    assert_eq!(admin.run("acl allow ann read,write --topic shop. --prefix"), "Added 2 ACLs.\n");
    admin.run("acl deny * all --topic shop.cards --host 127.0.0.1");
    ann.spawn("produce shop.orders", "one\n").succeeds();
    ann.spawn("produce shop.cards", "one\n").fails_with("TOPIC_AUTHORIZATION_FAILED");
    ann.spawn("produce unmade", "one\n").fails_with("TOPIC_AUTHORIZATION_FAILED");
    ann.refuses("consume shop.orders --group g --count 1", "GROUP_AUTHORIZATION_FAILED");
    broker.kill();

    let broker = launch.start();
    let [admin, ann] = ["admin", "ann"].map(|user| cli_as(&launch, broker.address(), user));
    assert_eq!(
        crate::cli::column(&ann.json("topic list"), "topic"),
        serde_json::json!(["shop.orders"])
    );
    assert_eq!(ann.run("consume shop.orders --from start --count 1"), "one\n");
    assert_eq!(admin.json("acl list --topic shop.cards").as_array().unwrap().len(), 3);
    admin.refuses("acl remove ann read --topic shop.", "no ACL is just like that");
    admin.run("acl remove ann read --topic shop. --prefix");
    ann.refuses("consume shop.orders --from start --count 1", "TOPIC_AUTHORIZATION_FAILED");
}
