//! Membership of a consumer group under the classic protocol. Heartbeats have a thread of their
//! own, so a member whose output is slow keeps its partitions.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::{ClientError, Cluster, GroupOffsets, Offsets, Result, assignor, check};
use crate::protocol::consumer::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, PROTOCOL_TYPE,
};
use crate::protocol::heartbeat::HeartbeatRequest;
use crate::protocol::join_group::{
    JoinGroupRequest, JoinGroupRequestProtocol, JoinGroupResponseMember,
};
use crate::protocol::leave_group::{LeaveGroupRequest, MemberIdentity};
use crate::protocol::sync_group::{SyncGroupRequest, SyncGroupRequestAssignment};
use crate::protocol::{ErrorCode, Str};

const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);
const SESSION_TIMEOUT_MS: i32 = 30_000;
const REBALANCE_TIMEOUT_MS: i32 = 60_000;
/// A rebalance waits for the group's most patient member, and Java's default is five minutes.
const JOIN_WAIT: Duration = Duration::from_secs(300);

/// A consumer's place in its group, which heartbeats keep.
pub(super) struct Membership {
    pub group: Str,
    topic: Str,
    member_id: Str,
    generation: i32,
    /// The thread ends when the sender is dropped or a heartbeat is refused.
    heartbeats: Option<(Sender<()>, JoinHandle<()>)>,
    /// The partition counts from which this member, if it leads, made the assignment.
    assigned_counts: BTreeMap<Str, i32>,
}

impl Membership {
    pub fn new(group: &str, topic: Str) -> Self {
        Self {
            group: group.into(),
            topic,
            member_id: Str::default(),
            generation: -1,
            heartbeats: None,
            assigned_counts: BTreeMap::new(),
        }
    }

    pub fn must_join(&self) -> bool {
        self.heartbeats.as_ref().is_none_or(|(_, thread)| thread.is_finished())
    }

    /// Only the leader can start a rebalance for new partitions, so it watches for them.
    pub fn watch_partitions(&mut self, cluster: &mut Cluster) -> Result<()> {
        if partition_counts(cluster, self.assigned_counts.keys())? != self.assigned_counts {
            self.heartbeats = None;
        }
        Ok(())
    }

    /// Enters the group's next generation, and returns this member's partitions.
    pub fn join(&mut self, cluster: &mut Cluster) -> Result<Vec<i32>> {
        self.heartbeats = None;
        loop {
            match cluster.retry(|cluster| self.join_and_sync(cluster)) {
                Ok(partitions) => {
                    self.start_heartbeats(cluster.fork());
                    return Ok(partitions);
                }
                Err(error) if error.code() == Some(ErrorCode::MEMBER_ID_REQUIRED) => {}
                Err(error) if is_generation_over(&error) => {
                    if error.code() == Some(ErrorCode::UNKNOWN_MEMBER_ID) {
                        self.member_id = Str::default();
                    }
                    cluster.pause(HEARTBEAT_INTERVAL / 10)?;
                }
                Err(error) => return Err(error),
            }
        }
    }

    fn join_and_sync(&mut self, cluster: &mut Cluster) -> Result<Vec<i32>> {
        let topics = vec![self.topic.clone()];
        let metadata = ConsumerProtocolSubscription { topics, ..Default::default() }.serialize();
        let request = JoinGroupRequest {
            group_id: self.group.clone(),
            session_timeout_ms: SESSION_TIMEOUT_MS,
            rebalance_timeout_ms: REBALANCE_TIMEOUT_MS,
            member_id: self.member_id.clone(),
            protocol_type: PROTOCOL_TYPE.into(),
            protocols: vec![JoinGroupRequestProtocol { name: assignor::NAME.into(), metadata }],
            ..Default::default()
        };
        let coordinator = cluster.coordinator(&self.group)?;
        let joined = cluster.call_parked(coordinator, &request, JOIN_WAIT)?;
        if !joined.member_id.is_empty() {
            self.member_id = joined.member_id;
        }
        check(joined.error_code, None)?;
        self.generation = joined.generation_id;

        let assignments = self.assign(cluster, joined.members)?;
        let request = SyncGroupRequest {
            group_id: self.group.clone(),
            generation_id: self.generation,
            member_id: self.member_id.clone(),
            group_instance_id: None,
            protocol_type: Some(PROTOCOL_TYPE.into()),
            protocol_name: Some(assignor::NAME.into()),
            assignments,
        };
        let synced = cluster.call_parked(coordinator, &request, JOIN_WAIT)?;
        check(synced.error_code, None)?;
        // A member that the leader left out gets no bytes at all.
        let share = ConsumerProtocolAssignment::parse(&synced.assignment).unwrap_or_default();
        let ours = share.assigned_partitions.into_iter().filter(|it| it.topic == self.topic);
        Ok(ours.flat_map(|it| it.partitions).collect())
    }

    /// Only the leader is sent the members, so for any other member this assigns nothing.
    fn assign(
        &mut self,
        cluster: &mut Cluster,
        members: Vec<JoinGroupResponseMember>,
    ) -> Result<Vec<SyncGroupRequestAssignment>> {
        let subscription = |member: JoinGroupResponseMember| {
            let parsed = ConsumerProtocolSubscription::parse(&member.metadata);
            (member.member_id, parsed.unwrap_or_default().topics)
        };
        let subscriptions: BTreeMap<_, _> = members.into_iter().map(subscription).collect();
        let topics: BTreeSet<_> = subscriptions.values().flatten().collect();
        self.assigned_counts = partition_counts(cluster, topics)?;
        let shares = assignor::assign(&subscriptions, &self.assigned_counts).into_iter();
        let encoded = shares.map(|(member_id, share)| SyncGroupRequestAssignment {
            member_id,
            assignment: share.serialize(),
        });
        Ok(encoded.collect())
    }

    fn start_heartbeats(&mut self, mut cluster: Cluster) {
        let request = HeartbeatRequest {
            group_id: self.group.clone(),
            generation_id: self.generation,
            member_id: self.member_id.clone(),
            group_instance_id: None,
        };
        let beat = move |cluster: &mut Cluster| {
            check(cluster.call_coordinator(&request.group_id, &request)?.error_code, None)
        };
        let (sender, receiver) = mpsc::channel();
        let thread = thread::spawn(move || {
            // Whatever stops the heartbeats, joining again either cures it or reports it.
            while receiver.recv_timeout(HEARTBEAT_INTERVAL) == Err(RecvTimeoutError::Timeout)
                && cluster.retry(&beat).is_ok()
            {}
        });
        self.heartbeats = Some((sender, thread));
    }

    /// Returns false if the group has moved on without this member, which must then join again.
    pub fn commit(&mut self, cluster: &mut Cluster, offsets: &Offsets) -> Result<bool> {
        let offsets = GroupOffsets::from([(self.topic.clone(), offsets.clone())]);
        let member = (self.member_id.clone(), self.generation);
        match cluster.groups().commit(&self.group, Some(member), &offsets) {
            Err(error) if is_generation_over(&error) => {
                self.heartbeats = None;
                Ok(false)
            }
            outcome => outcome.map(|()| true),
        }
    }

    /// Tries once: if it fails, the session timeout has the same effect.
    pub fn leave(self, cluster: &mut Cluster) {
        let Self { group, member_id, .. } = self;
        if !member_id.is_empty() {
            let members =
                vec![MemberIdentity { member_id: member_id.clone(), ..Default::default() }];
            let request = LeaveGroupRequest { group_id: group.clone(), member_id, members };
            let _ = cluster.call_coordinator(&group, &request);
        }
    }
}

fn is_generation_over(error: &ClientError) -> bool {
    matches!(
        error.code(),
        Some(
            ErrorCode::REBALANCE_IN_PROGRESS
                | ErrorCode::ILLEGAL_GENERATION
                | ErrorCode::UNKNOWN_MEMBER_ID
        )
    )
}

/// Another member may subscribe to a topic that does not exist yet: it has no partitions.
fn partition_counts<'a>(
    cluster: &mut Cluster,
    topics: impl IntoIterator<Item = &'a Str>,
) -> Result<BTreeMap<Str, i32>> {
    let count = |name: &Str| match cluster.topic(name) {
        Ok(topic) => Ok((name.clone(), topic.partition_count())),
        Err(ClientError::NoTopic(_)) => Ok((name.clone(), 0)),
        Err(error) => Err(error),
    };
    topics.into_iter().map(count).collect()
}
