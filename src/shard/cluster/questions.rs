//! The requests that only the controller can answer, and the function that decides each.

use std::rc::Rc;

use crate::metadata::controller::{self, Context};
use crate::metadata::{Image, Record};
use crate::protocol::peer::{self, Verdict};
use crate::protocol::{self, ApiError, ErrorCode, Message, Request, Version};
use crate::shard::Shard;

pub trait Question: Message + Send + 'static {
    type Answer: Message + Send + 'static;
    /// A Kafka API's key, or a negative number for a broker's own request.
    const KIND: i16;

    fn encoding(version: i16) -> Version;

    fn decide(
        &self,
        image: &Image,
        context: &Context<'_>,
        version: i16,
    ) -> (Vec<Record>, Self::Answer);
}

macro_rules! questions {
    (
        clients { $($request:ty => $decide_request:expr,)+ }
        brokers { $($kind:literal $own:ty, $answer:ty => $decide_own:expr,)+ }
    ) => {
        $(impl Question for $request {
            type Answer = <Self as Request>::Response;
            const KIND: i16 = Self::KEY as i16;

            fn encoding(version: i16) -> Version {
                Self::KEY.version(version)
            }

            fn decide(&self, image: &Image, context: &Context<'_>, version: i16) -> (Vec<Record>, Self::Answer) {
                $decide_request(image, context, self, version)
            }
        })+

        $(impl Question for $own {
            type Answer = $answer;
            const KIND: i16 = $kind;

            fn encoding(version: i16) -> Version {
                Version::flexible(version)
            }

            fn decide(&self, image: &Image, context: &Context<'_>, _: i16) -> (Vec<Record>, $answer) {
                $decide_own(image, context, self)
            }
        })+

        /// Decides a question that another node has sent.
        pub(super) async fn judge(shard: &Rc<Shard>, question: peer::Question) -> Verdict {
            match (question.kind, question.version) {
                $((<$request>::KIND, version) if <$request>::KEY.versions().contains(&version) => {
                    Box::pin(shard.judge::<$request>(question)).await
                })+
                $(($kind, 0) => Box::pin(shard.judge::<$own>(question)).await,)+
                (kind, version) => shard.verdict(Err(ApiError::new(
                    ErrorCode::UNSUPPORTED_VERSION,
                    format!("The controller does not know version {version} of request {kind}; finish the upgrade."),
                ))),
            }
        }
    };
}

/// Adapts a decision that is the same in every version.
fn any_version<R, T>(
    decide: fn(&Image, &Context<'_>, &R) -> T,
) -> impl Fn(&Image, &Context<'_>, &R, i16) -> T {
    move |image, context, request, _| decide(image, context, request)
}

questions! {
    clients {
        protocol::create_topics::CreateTopicsRequest => any_version(controller::create_topics),
        protocol::delete_topics::DeleteTopicsRequest => controller::delete_topics,
        protocol::create_partitions::CreatePartitionsRequest => any_version(controller::create_partitions),
        protocol::alter_configs::AlterConfigsRequest => any_version(controller::alter_configs),
        protocol::incremental_alter_configs::IncrementalAlterConfigsRequest
            => any_version(controller::incremental_alter_configs),
        protocol::elect_leaders::ElectLeadersRequest => any_version(controller::elect_leaders),
        protocol::alter_partition_reassignments::AlterPartitionReassignmentsRequest
            => any_version(controller::reassign),
        protocol::list_partition_reassignments::ListPartitionReassignmentsRequest
            => any_version(controller::list_reassignments),
        protocol::describe_quorum::DescribeQuorumRequest => any_version(controller::describe_quorum),
        protocol::unregister_broker::UnregisterBrokerRequest => any_version(controller::unregister),
        protocol::create_acls::CreateAclsRequest => any_version(controller::create_acls),
        protocol::delete_acls::DeleteAclsRequest => any_version(controller::delete_acls),
        protocol::alter_client_quotas::AlterClientQuotasRequest => any_version(controller::alter_quotas),
        protocol::alter_user_scram_credentials::AlterUserScramCredentialsRequest
            => any_version(controller::alter_users),
    }
    brokers {
        -1 peer::JoinRequest, peer::Outcome => controller::join,
        -2 peer::RegisterRequest, peer::Outcome => controller::register,
        -3 peer::Report, peer::Outcome => controller::report,
        -4 peer::ProducerIdsRequest, peer::ProducerIds => controller::take_producer_ids,
        -5 peer::AutoCreateRequest, peer::Refusals => controller::auto_create_topics,
        -6 peer::TransferRequest, protocol::alter_replica_log_dirs::AlterReplicaLogDirsResponse
            => controller::begin_transfers,
        -7 peer::ImportRequest, peer::Refusals => controller::import_topics,
    }
}
