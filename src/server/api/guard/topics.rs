//! The rules for requests about topics, their logs and their settings.

use super::{CLUSTER_DENIED, DENIED, TOPIC_DENIED, Verdict, adding, amending, rules, withhold};
use crate::metadata::controller::GROUP;
use crate::protocol::alter_configs::{self, AlterConfigsRequest};
use crate::protocol::create_partitions::*;
use crate::protocol::create_topics::*;
use crate::protocol::delete_records::*;
use crate::protocol::delete_topics::*;
use crate::protocol::describe_configs::*;
use crate::protocol::describe_producers::{self, DescribeProducersRequest};
use crate::protocol::describe_topic_partitions::DescribeTopicPartitionsRequest;
use crate::protocol::fetch::FetchRequest;
use crate::protocol::incremental_alter_configs::{
    self as incremental, IncrementalAlterConfigsRequest,
};
use crate::protocol::list_offsets::*;
use crate::protocol::metadata::MetadataRequest;
use crate::protocol::offset_for_leader_epoch::*;
use crate::protocol::produce::ProduceRequest;
use crate::protocol::{ErrorCode, Str, Uuid};
use crate::security::Operation::{self, *};
use crate::security::Resource;
use crate::server::api::Call;

fn may_configure(call: &Call, operation: Operation, resource_type: i8, name: &str) -> bool {
    match config_refusal(resource_type) {
        TOPIC_DENIED => call.may_on_topic(operation, name),
        ErrorCode::GROUP_AUTHORIZATION_FAILED => call.client.may(operation, Resource::Group, name),
        _ => call.client.may_on_cluster(operation),
    }
}

fn config_refusal(resource_type: i8) -> ErrorCode {
    match resource_type {
        GROUP => ErrorCode::GROUP_AUTHORIZATION_FAILED,
        _ if resource_type == Resource::Topic as i8 => TOPIC_DENIED,
        _ => CLUSTER_DENIED,
    }
}

fn deletion_refusal(call: &Call, name: Option<Str>, topic_id: Uuid) -> DeletableTopicResult {
    DeletableTopicResult { name, topic_id, error_code: call.denial(topic_id), error_message: None }
}

// These four check each topic in their handlers, where its id is resolved or its place matters.
rules! {
    ProduceRequest => |_, _| Verdict::Pass;
    FetchRequest => |_, _| Verdict::Pass;
    MetadataRequest => |_, _| Verdict::Pass;
    DescribeTopicPartitionsRequest => |_, _| Verdict::Pass;
}

rules! {
    ListOffsetsRequest => |request, call| {
        let denied = withhold(&mut request.topics, |it| call.may_on_topic(Describe, &it.name), |topic| {
            let partitions = topic.partitions.iter().map(|it| ListOffsetsPartitionResponse {
                partition_index: it.partition_index,
                error_code: TOPIC_DENIED,
                ..Default::default()
            });
            ListOffsetsTopicResponse { name: topic.name, partitions: partitions.collect() }
        });
        adding(denied, |it: &mut Self::Response| &mut it.topics)
    };
    OffsetForLeaderEpochRequest => |request, call| {
        let may = |it: &OffsetForLeaderTopic| {
            call.may_on_topic(Describe, &it.topic) || call.client.may_on_cluster(ClusterAction)
        };
        let denied = withhold(&mut request.topics, may, |topic| {
            let partitions = topic.partitions.iter().map(|it| EpochEndOffset {
                partition: it.partition,
                error_code: TOPIC_DENIED,
                ..Default::default()
            });
            OffsetForLeaderTopicResult { topic: topic.topic, partitions: partitions.collect() }
        });
        adding(denied, |it: &mut Self::Response| &mut it.topics)
    };
    DeleteRecordsRequest => |request, call| {
        let denied = withhold(&mut request.topics, |it| call.may_on_topic(Delete, &it.name), |topic| {
            let partitions = topic.partitions.iter().map(|it| DeleteRecordsPartitionResult {
                partition_index: it.partition_index,
                low_watermark: -1,
                error_code: TOPIC_DENIED,
            });
            DeleteRecordsTopicResult { name: topic.name, partitions: partitions.collect() }
        });
        adding(denied, |it: &mut Self::Response| &mut it.topics)
    };
    DescribeProducersRequest => |request, call| {
        use describe_producers::{PartitionResponse, TopicResponse};
        let denied = withhold(&mut request.topics, |it| call.may_on_topic(Read, &it.name), |topic| {
            let partitions = topic.partition_indexes.iter().map(|&partition_index| {
                PartitionResponse { partition_index, error_code: TOPIC_DENIED, ..Default::default() }
            });
            TopicResponse { name: topic.name, partitions: partitions.collect() }
        });
        adding(denied, |it: &mut Self::Response| &mut it.topics)
    };
    CreateTopicsRequest => |request, call| {
        let denied = withhold(&mut request.topics, |it| call.client.may_create(&it.name), |it| {
            let (name, error_code, error_message) = (it.name, TOPIC_DENIED, DENIED);
            CreatableTopicResult { name, error_code, error_message, ..Default::default() }
        });
        amending(call, |call, response: &mut Self::Response| {
            for topic in response.topics.iter_mut().filter(|it| it.error_code.is_ok()) {
                if !call.may_on_topic(DescribeConfigs, &topic.name) {
                    (topic.topic_config_error_code, topic.configs) = (TOPIC_DENIED, Some(Vec::new()));
                    (topic.num_partitions, topic.replication_factor) = (-1, -1);
                }
            }
            response.topics.extend(denied);
        })
    };
    DeleteTopicsRequest => |request, call| {
        if call.client.may_on_cluster(Delete) {
            return Verdict::Pass;
        }
        let may = |it: &DeleteTopicState| {
            call.may_on_either(Delete, it.name.as_deref().unwrap_or_default(), it.topic_id)
        };
        let mut denied = withhold(&mut request.topics, may, |it| deletion_refusal(call, it.name, it.topic_id));
        let (names, may) = (&mut request.topic_names, |name: &Str| call.may_on_topic(Delete, name));
        denied.extend(withhold(names, may, |name| deletion_refusal(call, Some(name), Uuid::ZERO)));
        adding(denied, |it: &mut Self::Response| &mut it.responses)
    };
    CreatePartitionsRequest => |request, call| {
        let denied = withhold(&mut request.topics, |it| call.may_on_topic(Alter, &it.name), |it| {
            CreatePartitionsTopicResult { name: it.name, error_code: TOPIC_DENIED, error_message: DENIED }
        });
        adding(denied, |it: &mut Self::Response| &mut it.results)
    };
    DescribeConfigsRequest => |request, call| {
        let may = |it: &DescribeConfigsResource| {
            may_configure(call, DescribeConfigs, it.resource_type, &it.resource_name)
        };
        let denied = withhold(&mut request.resources, may, |it| DescribeConfigsResult {
            error_code: config_refusal(it.resource_type),
            error_message: DENIED,
            resource_type: it.resource_type,
            resource_name: it.resource_name,
            configs: Vec::new(),
        });
        adding(denied, |it: &mut Self::Response| &mut it.results)
    };
}

/// The two APIs have structs of their own, with the same fields.
macro_rules! alterations {
    ($($module:ident::$request:ident),+) => {rules! {$(
        $request => |request, call| {
            let may = |it: &$module::AlterConfigsResource| {
                may_configure(call, AlterConfigs, it.resource_type, &it.resource_name)
            };
            let denied = withhold(&mut request.resources, may, |it| $module::AlterConfigsResourceResponse {
                error_code: config_refusal(it.resource_type),
                error_message: DENIED,
                resource_type: it.resource_type,
                resource_name: it.resource_name,
            });
            adding(denied, |it: &mut Self::Response| &mut it.responses)
        };
    )+}};
}
alterations!(alter_configs::AlterConfigsRequest, incremental::IncrementalAlterConfigsRequest);
