//! Steps of consumer groups. A change of membership is carried through to a stable group, and each
//! state on the way is probed with requests that are answered at once.

use bytes::Bytes;
use corelog::protocol::consumer::ConsumerProtocolSubscription;
use corelog::protocol::delete_groups::DeleteGroupsRequest;
use corelog::protocol::describe_groups::DescribeGroupsRequest;
use corelog::protocol::find_coordinator::FindCoordinatorRequest;
use corelog::protocol::heartbeat::HeartbeatRequest;
use corelog::protocol::join_group::{
    JoinGroupRequest, JoinGroupRequestProtocol, JoinGroupResponse,
};
use corelog::protocol::leave_group::{LeaveGroupRequest, MemberIdentity};
use corelog::protocol::list_groups::ListGroupsRequest;
use corelog::protocol::sync_group::{SyncGroupRequest, SyncGroupRequestAssignment};
use corelog::protocol::{ApiKey, Str};

use crate::connection::{Connection, wait_until};
use crate::offsets;
use crate::session::Session;

/// Longer than a seed runs.
pub const SESSION_TIMEOUT_MS: i32 = 600_000;

/// The first member is the leader. It leaves last, because Kafka picks the next in hash order.
#[derive(Default)]
pub struct Group {
    generation: i32,
    members: Vec<Member>,
}

#[derive(Clone, Default)]
pub struct Member {
    pub id: Str,
    pub instance: Option<Str>,
}

/// A JoinGroup whose answer has not been read.
struct Joining(Connection, i16, JoinGroupRequest);

/// Who a request claims to come from.
pub struct Claim {
    pub group_id: Str,
    pub generation: i32,
    pub member: Member,
}

pub fn await_coordinator(session: &mut Session) {
    let request = FindCoordinatorRequest { key: "any".into(), ..Default::default() };
    wait_until("the coordinator", || session.connection.call(0, &request).error_code.is_ok());
    let groups = (0..64).map(|index| index.to_string().into()).collect();
    let request = DescribeGroupsRequest { groups, ..Default::default() };
    wait_until("the coordinator to load", || {
        session.connection.call(0, &request).groups.iter().all(|group| group.error_code.is_ok())
    });
}

fn group_id(session: &Session, index: usize) -> Str {
    session.name(&format!("group-{index}"))
}

pub fn any_group(session: &mut Session) -> Str {
    let index = session.pick(&[0, 0, 0, 1, 1, 2]);
    group_id(session, index)
}

/// A claim that is usually a member's own.
pub fn any_claim(session: &mut Session) -> Claim {
    let index = session.pick(&[0, 0, 1]);
    let Group { generation, ref members } = session.groups[index];
    let (generation, mut member) = match members.clone() {
        members if members.is_empty() || session.one_in(8) => (-1, Member::default()),
        members => (generation, session.pick(&members)),
    };
    member.id = session.mostly(member.id, &["stranger".into(), "".into()]);
    member.instance =
        session.mostly(member.instance, &[None, Some("static-0".into()), Some("other".into())]);
    let group_id = session.mostly(group_id(session, index), &[group_id(session, 2)]);
    Claim { group_id, generation: session.mostly(generation, &[-1, 0, generation + 1]), member }
}

fn join_request(session: &Session, index: usize, member: &Member) -> JoinGroupRequest {
    let subscription =
        ConsumerProtocolSubscription { topics: vec![session.name("a")], ..Default::default() };
    let protocol = |name: &str| JoinGroupRequestProtocol {
        name: name.into(),
        metadata: subscription.serialize(),
    };
    JoinGroupRequest {
        group_id: group_id(session, index),
        session_timeout_ms: SESSION_TIMEOUT_MS,
        rebalance_timeout_ms: SESSION_TIMEOUT_MS,
        member_id: member.id.clone(),
        group_instance_id: member.instance.clone(),
        protocol_type: "consumer".into(),
        protocols: vec![protocol("range"), protocol("roundrobin")],
        reason: None,
    }
}

fn start_join(session: &mut Session, index: usize, member: &Member) -> Joining {
    let version =
        session.version(ApiKey::JoinGroup).max(if member.instance.is_some() { 5 } else { 0 });
    let (mut connection, mut request) =
        (Connection::open(&session.address), join_request(session, index, member));
    if version >= 4 && member.id.is_empty() && member.instance.is_none() {
        let response = connection.call(version, &request);
        session.alias(&response.member_id);
        session.record(version, &request, &response);
        request.member_id = response.member_id;
    }
    connection.send(version, &request);
    Joining(connection, version, request)
}

fn finish_joins(session: &mut Session, index: usize, mut joins: Vec<Joining>) {
    let receive = |Joining(connection, version, request): &mut Joining| {
        connection.receive(*version, request).unwrap()
    };
    let responses: Vec<JoinGroupResponse> = joins.iter_mut().map(receive).collect();
    responses.iter().for_each(|response| session.alias(&response.member_id));
    session.groups[index].members.clear();
    for (Joining(_, version, request), response) in joins.into_iter().zip(responses) {
        session.record(version, &request, &response);
        let group = &mut session.groups[index];
        group.generation = response.generation_id;
        group.members.push(Member { id: response.member_id, instance: request.group_instance_id });
    }
}

pub fn change_membership(session: &mut Session) {
    let index = session.pick(&[0, 0, 1]);
    let count = session.groups[index].members.len();
    let mut newcomer = None;
    if count == 0 || (count < 3 && session.one_in(2)) {
        let instance = session.one_in(3).then(|| format!("static-{count}").into());
        newcomer = Some(start_join(session, index, &Member { id: Str::default(), instance }));
        await_members(session, index, count + 1);
    } else if session.groups[index].members[count - 1].instance.is_some() && session.one_in(2) {
        return restart_static_member(session, index);
    } else {
        leave(session, index);
    }
    let members = session.groups[index].members.clone();
    if !members.is_empty() {
        session.several(0..=4, probe);
    }
    let mut joins: Vec<_> =
        members.iter().map(|member| start_join(session, index, member)).collect();
    joins.extend(newcomer);
    finish_joins(session, index, joins);
    session.several(0..=4, probe);
    sync_all(session, index);
}

pub fn state_of(session: &mut Session, group_id: &Str) -> String {
    let request = DescribeGroupsRequest { groups: vec![group_id.clone()], ..Default::default() };
    session.connection.call(0, &request).groups[0].group_state.to_string()
}

fn await_members(session: &mut Session, index: usize, count: usize) {
    let request =
        DescribeGroupsRequest { groups: vec![group_id(session, index)], ..Default::default() };
    wait_until("a member to join", || {
        let members = session.connection.call(0, &request).groups.remove(0).members;
        members.iter().for_each(|member| session.alias(&member.member_id));
        members.len() == count
    });
}

fn restart_static_member(session: &mut Session, index: usize) {
    let instance = session.groups[index].members.pop().unwrap().instance;
    let request =
        join_request(session, index, &Member { id: Str::default(), instance: instance.clone() });
    let version = session.version(ApiKey::JoinGroup).max(5);
    session.exchange_with(version, &request, |session, response| {
        session.alias(&response.member_id);
        session.groups[index].members.push(Member { id: response.member_id.clone(), instance });
        response
    });
    sync_all(session, index);
}

fn leave(session: &mut Session, index: usize) {
    let Member { id, instance } = session.groups[index].members.pop().unwrap();
    let member =
        MemberIdentity { member_id: id.clone(), group_instance_id: instance, reason: None };
    session.exchange(&LeaveGroupRequest {
        group_id: group_id(session, index),
        member_id: id,
        members: vec![member],
    });
}

fn sync_all(session: &mut Session, index: usize) {
    let members = session.groups[index].members.clone();
    let assignments = members.iter().map(|member| SyncGroupRequestAssignment {
        member_id: member.id.clone(),
        assignment: Bytes::from(vec![session.random.u8(..); 3]),
    });
    let mut assignments: Vec<_> = assignments.collect();
    assignments.truncate(session.mostly(usize::MAX, &[0, 1]));
    for member in members {
        let request = SyncGroupRequest {
            group_id: group_id(session, index),
            generation_id: session.groups[index].generation,
            member_id: member.id,
            group_instance_id: member.instance,
            protocol_type: Some("consumer".into()),
            protocol_name: Some("range".into()),
            assignments: std::mem::take(&mut assignments),
        };
        session.exchange(&request);
    }
}

/// Sends a request that neither parks nor changes who is in a group.
pub fn probe(session: &mut Session) {
    let probes: [fn(&mut Session); 14] = [
        heartbeat,
        heartbeat,
        refused_join,
        refused_sync,
        refused_leave,
        describe,
        list,
        delete,
        find_coordinator,
        offsets::commit,
        offsets::commit,
        offsets::fetch,
        offsets::fetch,
        offsets::delete,
    ];
    session.pick(&probes)(session);
}

fn heartbeat(session: &mut Session) {
    let Claim { group_id, generation, member } = any_claim(session);
    let group_id = session.mostly(group_id, &["".into()]);
    session.exchange(&HeartbeatRequest {
        group_id,
        generation_id: generation,
        member_id: member.id,
        group_instance_id: member.instance,
    });
}

fn refused_join(session: &mut Session) {
    let index = session.pick(&[0, 1]);
    let mut request = join_request(session, index, &Member::default());
    let has_members = !session.groups[index].members.is_empty();
    match session.random.usize(0..7) {
        0 => request.group_id = "".into(),
        1 => request.session_timeout_ms = session.pick(&[-1, 5999, 1_800_001]),
        2 => request.protocols.clear(),
        3 => request.protocol_type = "".into(),
        4 if has_members => request.protocol_type = "connect".into(),
        5 if has_members => {
            request.protocols.iter_mut().for_each(|protocol| protocol.name = "sticky".into())
        }
        _ => {
            (request.member_id, request.group_instance_id) =
                ("stranger".into(), session.pick(&[None, Some("static-0".into())]))
        }
    }
    session.exchange(&request);
}

fn refused_sync(session: &mut Session) {
    let Claim { group_id, generation, member } = any_claim(session);
    let version = session.version(ApiKey::SyncGroup);
    let mut request = SyncGroupRequest {
        group_id,
        generation_id: generation,
        member_id: member.id,
        group_instance_id: member.instance,
        protocol_type: Some("consumer".into()),
        protocol_name: Some("range".into()),
        assignments: Vec::new(),
    };
    match session.random.usize(0..5) {
        0 => request.group_id = "".into(),
        1 => request.member_id = "stranger".into(),
        2 if version >= 5 => request.protocol_name = session.pick(&[None, Some("sticky".into())]),
        3 if version >= 5 => request.protocol_type = session.pick(&[None, Some("connect".into())]),
        _ => request.generation_id = 1000,
    }
    session.exchange_with(version, &request, |_, response| response);
}

fn refused_leave(session: &mut Session) {
    let members = session.several(0..=2, |session| MemberIdentity {
        member_id: "stranger".into(),
        group_instance_id: session.pick(&[None, Some("static-0".into()), Some("other".into())]),
        reason: None,
    });
    let group_id = any_group_or_none(session);
    session.exchange(&LeaveGroupRequest { group_id, member_id: "stranger".into(), members });
}

pub fn any_group_or_none(session: &mut Session) -> Str {
    let usual = any_group(session);
    session.mostly(usual, &["".into()])
}

fn describe(session: &mut Session) {
    let request = DescribeGroupsRequest {
        groups: session.distinct(1..=2, any_group_or_none),
        include_authorized_operations: session.one_in(2),
    };
    session.exchange(&request);
}

pub fn list(session: &mut Session) {
    let request = ListGroupsRequest {
        states_filter: session.several(0..=2, |session| {
            session.pick(&["Stable", "empty", "PreparingRebalance", "odd"]).into()
        }),
        types_filter: session.several(0..=1, |session| {
            session.pick(&["classic", "Classic", "consumer", "odd"]).into()
        }),
    };
    let version = session.version(ApiKey::ListGroups);
    session.exchange_with(version, &request, |session, mut response| {
        response.groups.retain(|group| session.owns(&group.group_id));
        response
    });
}

fn delete(session: &mut Session) {
    let request = DeleteGroupsRequest { groups_names: session.several(1..=2, any_group_or_none) };
    session.exchange(&request);
}

fn find_coordinator(session: &mut Session) {
    let request = FindCoordinatorRequest {
        key: any_group_or_none(session),
        key_type: 0,
        coordinator_keys: session.several(0..=2, any_group_or_none),
    };
    session.exchange(&request);
}
