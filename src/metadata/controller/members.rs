//! Who keeps the metadata log, and who votes. Raft is safe only if the group changes by one member
//! at a time, so each decision takes one step and the asker comes back for the next.

use super::{Contact, Context, outcome};
use crate::config::Address;
use crate::metadata::record::MembersChanged;
use crate::metadata::{Image, Member, Record};
use crate::protocol::describe_quorum::{
    DescribeQuorumRequest, DescribeQuorumResponse, Listener, Node, PartitionData, ReplicaState,
    TopicData,
};
use crate::protocol::peer::{JoinRequest, Outcome};
use crate::protocol::{ApiError, ErrorCode};

/// The name under which Kafka's tools ask about the metadata log.
const METADATA_TOPIC: &str = "__cluster_metadata";

/// The record that drops a node from the group, and puts `member` in its place.
fn replace(image: &Image, node_id: i32, member: Option<Member>) -> Vec<Record> {
    let others = image.members().iter().filter(|known| known.node_id != node_id).cloned();
    let mut members: Vec<_> = others.chain(member).collect();
    members.sort_by_key(|member| member.node_id);
    vec![Record::MembersChanged(MembersChanged { members })]
}

fn contact(context: &Context<'_>, member: &Member) -> Contact {
    context.quorum.members.get(&member.id).copied().unwrap_or_default()
}

/// A new member starts without a vote. One that comes back without its log has a new id, and its
/// old self is removed first, so that nothing it once promised is taken for a promise of the new.
pub fn join(image: &Image, context: &Context<'_>, request: &JoinRequest) -> (Vec<Record>, Outcome) {
    let JoinRequest { member_id: id, node_id, wants_vote, .. } = *request;
    let new = Member { id, node_id, address: request.address.clone(), is_voter: false, wants_vote };
    let Some(old) = image.member(node_id) else {
        return (replace(image, node_id, Some(new)), Outcome::default());
    };
    let is_self = node_id == context.node_id;
    // The same member has moved, if the controller's own settings say that it is there.
    let listed = context.settings.voter_address(node_id).map(ToString::to_string);
    let has_moved = old.id == id && (is_self || listed.as_deref() == Some(&*new.address));
    let elsewhere = old.address != new.address && !has_moved;
    let heard = is_self || contact(context, old).silence < context.settings.session_timeout;
    if heard && (elsewhere || (is_self && old.id != id)) {
        let message = format!(
            "node {node_id} is running at {}: give this broker a node id of its own, or stop that one",
            old.address
        );
        return (
            Vec::new(),
            outcome(Err(ApiError::new(ErrorCode::DUPLICATE_BROKER_REGISTRATION, message))),
        );
    }
    let kept = (old.id == id).then_some(Member { is_voter: old.is_voter, ..new });
    let records =
        if kept.as_ref() == Some(old) { Vec::new() } else { replace(image, node_id, kept) };
    (records, Outcome::default())
}

/// Gives a vote to one member that wants it and has caught up, or else takes one that is unwanted.
pub fn adjust_votes(image: &Image, context: &Context<'_>) -> Vec<Record> {
    let mut members = image.members().iter();
    let is_level = |member: &Member| contact(context, member).matched >= context.quorum.commit;
    // Two voters outlast no failure, and twice as many can happen. So the second waits for the third.
    let is_alone = members.clone().filter(|member| member.is_voter).count() == 1;
    let ready = members.clone().filter(|it| it.wants_vote && !it.is_voter && is_level(it));
    let is_early = is_alone && ready.clone().count() + 1 < context.settings.voters.len().min(3);
    let promoted = ready.clone().next().filter(|_| !is_early);
    let demoted = members.find(|it| it.is_voter && !it.wants_vote && it.node_id != context.node_id);
    promoted.or(demoted).map_or_else(Vec::new, |member| {
        replace(
            image,
            member.node_id,
            Some(Member { is_voter: member.wants_vote, ..member.clone() }),
        )
    })
}

pub fn describe_quorum(
    image: &Image,
    context: &Context<'_>,
    request: &DescribeQuorumRequest,
) -> (Vec<Record>, DescribeQuorumResponse) {
    let [topic] = &request.topics[..] else {
        let error_code = ErrorCode::INVALID_REQUEST;
        return (Vec::new(), DescribeQuorumResponse { error_code, ..Default::default() });
    };
    let quorum = context.quorum;
    let states = |voters: bool| {
        let members = image.members().iter().filter(move |member| member.is_voter == voters);
        let states = members.map(|member| {
            let Contact { matched, silence, .. } = contact(context, member);
            let heard_ms = quorum.now_ms - silence.as_millis() as i64;
            ReplicaState {
                replica_id: member.node_id,
                log_end_offset: matched as i64,
                last_fetch_timestamp: heard_ms,
                last_caught_up_timestamp: if matched >= quorum.commit { heard_ms } else { -1 },
                ..Default::default()
            }
        });
        states.collect()
    };
    let partitions = topic.partitions.iter().take(1).map(|asked| match asked.partition_index {
        0 if topic.topic_name == METADATA_TOPIC => PartitionData {
            leader_id: context.node_id,
            leader_epoch: quorum.term as i32,
            high_watermark: quorum.commit as i64,
            current_voters: states(true),
            observers: states(false),
            ..Default::default()
        },
        partition_index => PartitionData {
            partition_index,
            error_code: ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
            ..Default::default()
        },
    });
    let nodes = image.members().iter().filter(|member| member.is_voter).map(|member| {
        let listener =
            |it: Address| Listener { name: "PEER".into(), host: it.host.into(), port: it.port };
        Node {
            node_id: member.node_id,
            listeners: member.address.parse().into_iter().map(listener).collect(),
        }
    });
    let topics =
        vec![TopicData { topic_name: topic.topic_name.clone(), partitions: partitions.collect() }];
    (Vec::new(), DescribeQuorumResponse { topics, nodes: nodes.collect(), ..Default::default() })
}
