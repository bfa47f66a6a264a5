//! The requests that only the controller can answer, and the function that decides each.

use std::time::Duration;

use super::host::ControllerHost;
use crate::client::peer::{Peer, PeerError};
use crate::metadata::controller::{self, Context};
use crate::metadata::{Image, Record};
use crate::protocol::peer::{self, EnvelopeResponse};
use crate::protocol::{self, ApiError, ErrorCode, Message, Request, Version};
use crate::shard::context::CoreContext;

/// How long a node that has opened a link may take to send its request.
const RECEIVE_TIMEOUT: Duration = Duration::from_secs(10);

/// A request that only the controller can answer.
pub trait ControllerRequest: Message + Send + 'static {
    /// What the controller answers.
    type Answer: Message + Send + 'static;
    /// A Kafka API's key, or a negative number for a broker's own request.
    const KIND: i16;

    /// How this version of the request and of its answer are encoded.
    fn encoding(version: i16) -> Version;

    /// Gives the records that make the change, and the answer to give once they are committed.
    fn decide(
        &self,
        image: &Image,
        context: &Context<'_>,
        version: i16,
    ) -> (Vec<Record>, Self::Answer);
}

macro_rules! requests {
    (
        clients { $($request:ty => $decide_request:expr,)+ }
        brokers { $($kind:literal $own:ty, $answer:ty => $decide_own:expr,)+ }
    ) => {
        $(impl ControllerRequest for $request {
            type Answer = <Self as Request>::Response;
            const KIND: i16 = Self::KEY as i16;

            fn encoding(version: i16) -> Version {
                Self::KEY.version(version)
            }

            fn decide(&self, image: &Image, context: &Context<'_>, version: i16) -> (Vec<Record>, Self::Answer) {
                $decide_request(image, context, self, version)
            }
        })+

        $(impl ControllerRequest for $own {
            type Answer = $answer;
            const KIND: i16 = $kind;

            fn encoding(version: i16) -> Version {
                Version::flexible(version)
            }

            fn decide(&self, image: &Image, context: &Context<'_>, _: i16) -> (Vec<Record>, $answer) {
                $decide_own(image, context, self)
            }
        })+

        /// Decides a request that another node has sent.
        async fn dispatch(host: &ControllerHost, envelope: peer::EnvelopeRequest) -> EnvelopeResponse {
            match (envelope.kind, envelope.version) {
                $((<$request>::KIND, version) if <$request>::KEY.versions().contains(&version) => {
                    Box::pin(answer::<$request>(host, envelope)).await
                })+
                $(($kind, 0) => Box::pin(answer::<$own>(host, envelope)).await,)+
                (kind, version) => respond(host, Err(ApiError::new(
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

requests! {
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

/// Serves a link on which another node forwards one request.
pub async fn serve_envelope(
    core: &CoreContext,
    host: &ControllerHost,
    peer: &Peer,
) -> Result<(), PeerError> {
    let envelope =
        core.runtime.timeout(RECEIVE_TIMEOUT, peer.receive()).await.ok_or(PeerError::Silent)??;
    peer.send(&dispatch(host, envelope).await).await
}

async fn answer<Q: ControllerRequest>(
    host: &ControllerHost,
    envelope: peer::EnvelopeRequest,
) -> EnvelopeResponse {
    let peer::EnvelopeRequest { version, body, .. } = envelope;
    let Ok(asked) = Q::from_bytes(&body, Q::encoding(version)) else {
        return respond(
            host,
            Err(ApiError::new(ErrorCode::INVALID_REQUEST, "The request is malformed.")),
        );
    };
    match host.decide(|image, context| asked.decide(image, context, version)).await {
        Ok((answer, committed)) => EnvelopeResponse {
            body: Some(answer.to_bytes(Q::encoding(version))),
            ..respond(host, committed)
        },
        Err(error) => respond(host, Err(error)),
    }
}

fn respond(host: &ControllerHost, outcome: Result<(), ApiError>) -> EnvelopeResponse {
    let quorum = host.quorum();
    let (error_code, message) =
        outcome.err().map(|error| (error.code, error.message)).unwrap_or_default();
    EnvelopeResponse {
        error_code,
        error_message: message.into(),
        controller_address: quorum.controller_address().unwrap_or_default(),
        metadata_version: quorum.image_version(),
        body: None,
    }
}
