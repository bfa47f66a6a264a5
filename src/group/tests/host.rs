//! A host for one coordinator, and the requests that the scenarios send to it.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use bytes::Bytes;

use crate::config;
use crate::group::*;
use crate::protocol::consumer::ConsumerProtocolSubscription;
use crate::protocol::describe_groups::DescribedGroup;
use crate::protocol::heartbeat::HeartbeatRequest;
use crate::protocol::join_group::*;
use crate::protocol::leave_group::{LeaveGroupRequest, MemberIdentity};
use crate::protocol::offset_commit::*;
use crate::protocol::offset_fetch::*;
use crate::protocol::sync_group::*;
use crate::protocol::{ErrorCode, Str, Uuid};

pub const GROUP: Str = Str::from_static("billing");
pub const SESSION_MS: u64 = 10_000;
pub const REBALANCE_MS: u64 = 30_000;
pub const DAY_MS: u64 = 24 * 60 * 60_000;
pub const START_UNIX_MS: i64 = 1_700_000_000_000;

#[derive(Clone)]
pub struct TopicTable(pub BTreeMap<Str, TopicInfo>);

impl TopicTable {
    pub fn create(&mut self, name: &str, id: u8) {
        self.0.insert(name.into(), TopicInfo { id: Uuid([id; 16]), partitions: 3 });
    }

    pub fn context(&self, version: i16) -> Context<'_> {
        Context { version, client_id: "app", client_host: "/127.0.0.1", topics: self }
    }
}

impl Topics for TopicTable {
    fn find(&self, name: &str) -> Option<TopicInfo> {
        self.0.get(name).copied()
    }

    fn name_of(&self, id: Uuid) -> Option<Str> {
        self.0.iter().find(|(_, info)| info.id == id).map(|(name, _)| name.clone())
    }

    fn names(&self) -> Box<dyn Iterator<Item = &Str> + '_> {
        Box::new(self.0.keys())
    }

    fn version(&self) -> u64 {
        let topics = self.0.values().map(|info| (info.id, info.partitions));
        BuildHasherDefault::<DefaultHasher>::default().hash_one(Vec::from_iter(topics))
    }
}

pub fn settings() -> Settings {
    Settings::from(&config::Settings::default())
}

pub fn protocol(name: &str, topic: &str) -> JoinGroupRequestProtocol {
    let subscription =
        ConsumerProtocolSubscription { topics: vec![topic.into()], ..Default::default() };
    JoinGroupRequestProtocol { name: name.into(), metadata: subscription.serialize() }
}

pub fn join_request(member_id: &str) -> JoinGroupRequest {
    JoinGroupRequest {
        group_id: GROUP,
        session_timeout_ms: SESSION_MS as i32,
        rebalance_timeout_ms: REBALANCE_MS as i32,
        member_id: member_id.into(),
        protocol_type: "consumer".into(),
        protocols: vec![protocol("range", "orders")],
        ..Default::default()
    }
}

/// Each member in `assigned` is given its own id as its assignment.
pub fn sync_request(member_id: &str, generation_id: i32, assigned: &[Str]) -> SyncGroupRequest {
    let assignments = assigned.iter().map(|id| SyncGroupRequestAssignment {
        member_id: id.clone(),
        assignment: Bytes::copy_from_slice(id.as_bytes()),
    });
    SyncGroupRequest {
        group_id: GROUP,
        generation_id,
        member_id: member_id.into(),
        assignments: assignments.collect(),
        ..Default::default()
    }
}

/// Commits to partition 0.
pub fn commit_request(
    member: &str,
    generation: i32,
    topic: &str,
    offset: i64,
) -> OffsetCommitRequest {
    let partition = OffsetCommitRequestPartition { committed_offset: offset, ..Default::default() };
    OffsetCommitRequest {
        group_id: GROUP,
        generation_id_or_member_epoch: generation,
        member_id: member.into(),
        topics: vec![OffsetCommitRequestTopic {
            name: topic.into(),
            partitions: vec![partition],
            ..Default::default()
        }],
        ..Default::default()
    }
}

pub struct Host {
    pub coordinator: Coordinator,
    pub topics: TopicTable,
    pub budget: Budget,
    pub settings: Settings,
    pub now: Time,
    pub log: Vec<Record>,
    pub parked: BTreeSet<Token>,
    pub replies: BTreeMap<Token, Reply>,
    sequence: u64,
}

impl Host {
    pub fn new() -> Self {
        Self::with(settings(), Budget::new(1 << 30, usize::MAX))
    }

    pub fn with(settings: Settings, budget: Budget) -> Self {
        let mut topics = TopicTable(BTreeMap::new());
        topics.create("orders", 1);
        topics.create("refunds", 2);
        let mut host = Self {
            coordinator: Coordinator::new(settings.clone(), budget.clone(), 0),
            topics,
            budget,
            settings,
            now: Time { monotonic_ms: 0, unix_ms: START_UNIX_MS },
            log: Vec::new(),
            parked: BTreeSet::new(),
            replies: BTreeMap::new(),
            sequence: 0,
        };
        host.restart();
        host
    }

    /// A group in generation 1 whose members have all synced. The first is the leader.
    pub fn stable(size: usize) -> (Self, Vec<Str>) {
        let mut host = Self::new();
        let ids = host.form(&vec![join_request(""); size]);
        (host, ids)
    }

    pub fn form(&mut self, requests: &[JoinGroupRequest]) -> Vec<Str> {
        let tokens: Vec<_> = requests.iter().map(|request| self.join(request, 3)).collect();
        while self.is_parked(tokens[0]) {
            self.advance(1_000);
        }
        let joins: Vec<_> = tokens.iter().map(|&token| self.joined(token)).collect();
        let ids: Vec<_> = joins.iter().map(|join| join.member_id.clone()).collect();
        for join in &joins {
            let assigned = if join.leader == join.member_id { &ids[..] } else { &[] };
            let token = self.sync(&sync_request(&join.member_id, join.generation_id, assigned));
            assert_eq!(self.synced(token).assignment, join.member_id.as_bytes());
        }
        ids
    }

    pub fn restart(&mut self) {
        self.drain();
        self.parked.clear();
        self.sequence += 1;
        self.coordinator =
            Coordinator::new(self.settings.clone(), self.budget.clone(), self.sequence);
        assert_eq!(self.budget.used_bytes(), 0, "a dropped coordinator frees its share");
        for record in &self.log {
            self.coordinator.replay(&record.key, record.value.as_ref()).unwrap();
        }
        self.coordinator.loaded(self.now);
    }

    /// What compaction would leave if it had reached the first `count` records.
    pub fn compacted_log(&self, count: usize) -> Vec<Record> {
        let (head, tail) = self.log.split_at(count);
        let last: BTreeMap<_, _> = head.iter().enumerate().map(|(at, it)| (&it.key, at)).collect();
        let kept = head.iter().enumerate().filter(|&(at, it)| last[&it.key] == at);
        kept.map(|(_, it)| it).filter(|it| it.value.is_some()).chain(tail).cloned().collect()
    }

    pub fn drain(&mut self) {
        let output = self.coordinator.drain();
        self.log.extend(output.records);
        for (token, reply) in output.replies {
            assert!(self.parked.remove(&token), "{token:?} was not waiting for {reply:?}");
            self.replies.insert(token, reply);
        }
    }

    pub fn advance(&mut self, duration_ms: u64) {
        let end_ms = self.now.monotonic_ms + duration_ms;
        loop {
            let due_ms = self.coordinator.next_deadline().filter(|&due_ms| due_ms <= end_ms);
            let step_ms = due_ms.unwrap_or(end_ms).saturating_sub(self.now.monotonic_ms);
            self.now.monotonic_ms += step_ms;
            self.now.unix_ms += step_ms as i64;
            if due_ms.is_none() {
                return;
            }
            self.coordinator.expire(&self.topics, self.now);
            self.drain();
        }
    }

    /// Lets time pass while these members keep their sessions.
    pub fn advance_beating(&mut self, duration_ms: u64, ids: &[Str], generation: i32) {
        for _ in 0..duration_ms / 1_000 {
            ids.iter().for_each(|id| _ = self.heartbeat(id, generation));
            self.advance(1_000);
        }
    }

    fn send(&mut self, handle: impl FnOnce(&mut Self, Token) -> Option<Reply>) -> Token {
        self.sequence += 1;
        let token = Token(self.sequence);
        match handle(self, token) {
            Some(reply) => _ = self.replies.insert(token, reply),
            None => _ = self.parked.insert(token),
        }
        self.drain();
        token
    }

    pub fn join(&mut self, request: &JoinGroupRequest, version: i16) -> Token {
        self.send(|host, token| {
            let context = host.topics.context(version);
            host.coordinator.handle_join_group(request, context, token, host.now).map(Reply::Join)
        })
    }

    pub fn sync(&mut self, request: &SyncGroupRequest) -> Token {
        self.send(|host, token| {
            host.coordinator
                .handle_sync_group(request, &host.topics, token, host.now)
                .map(Reply::Sync)
        })
    }

    pub fn is_parked(&self, token: Token) -> bool {
        self.parked.contains(&token)
    }

    #[track_caller]
    pub fn joined(&mut self, token: Token) -> JoinGroupResponse {
        match self.replies.remove(&token) {
            Some(Reply::Join(reply)) => reply,
            other => panic!("expected a JoinGroup reply, not {other:?}"),
        }
    }

    #[track_caller]
    pub fn synced(&mut self, token: Token) -> SyncGroupResponse {
        match self.replies.remove(&token) {
            Some(Reply::Sync(reply)) => reply,
            other => panic!("expected a SyncGroup reply, not {other:?}"),
        }
    }

    #[track_caller]
    pub fn join_now(&mut self, request: &JoinGroupRequest, version: i16) -> JoinGroupResponse {
        let token = self.join(request, version);
        self.joined(token)
    }

    #[track_caller]
    pub fn sync_now(&mut self, request: &SyncGroupRequest) -> SyncGroupResponse {
        let token = self.sync(request);
        self.synced(token)
    }

    pub fn heartbeat(&mut self, member_id: &Str, generation_id: i32) -> ErrorCode {
        let member_id = member_id.clone();
        let request =
            HeartbeatRequest { group_id: GROUP, generation_id, member_id, group_instance_id: None };
        let reply = self.coordinator.handle_heartbeat(&request, &self.topics, self.now);
        self.drain();
        reply.error_code
    }

    pub fn leave(&mut self, member_id: &str, instance_id: Option<&str>) -> ErrorCode {
        let member = MemberIdentity {
            member_id: member_id.into(),
            group_instance_id: instance_id.map(Str::from),
            reason: None,
        };
        let request =
            LeaveGroupRequest { group_id: GROUP, members: vec![member], ..Default::default() };
        let reply = self.coordinator.handle_leave_group(&request, self.topics.context(5), self.now);
        self.drain();
        assert_eq!(reply.error_code, ErrorCode::NONE);
        reply.members[0].error_code
    }

    pub fn commit_all(&mut self, request: &OffsetCommitRequest, version: i16) -> Vec<ErrorCode> {
        let context = self.topics.context(version);
        let reply = self.coordinator.handle_offset_commit(request, context, self.now);
        self.drain();
        reply.topics.iter().flat_map(|topic| &topic.partitions).map(|it| it.error_code).collect()
    }

    pub fn commit(&mut self, member: &str, generation: i32, topic: &str, offset: i64) -> ErrorCode {
        self.commit_all(&commit_request(member, generation, topic, offset), 8)[0]
    }

    /// Fetches partition 0.
    pub fn fetch(&self, topic: &str) -> OffsetFetchResponsePartition {
        let topic = OffsetFetchRequestTopic { name: topic.into(), partition_indexes: vec![0] };
        let request =
            OffsetFetchRequest { group_id: GROUP, topics: Some(vec![topic]), ..Default::default() };
        let mut reply = self.coordinator.handle_offset_fetch(&request, self.topics.context(7));
        assert_eq!(reply.error_code, ErrorCode::NONE);
        reply.topics.remove(0).partitions.remove(0)
    }

    pub fn offset(&self, topic: &str) -> i64 {
        self.fetch(topic).committed_offset
    }

    pub fn fetch_all(&self, version: i16) -> Vec<OffsetFetchResponseTopics> {
        let request =
            OffsetFetchRequestGroup { group_id: GROUP, topics: None, ..Default::default() };
        self.coordinator.handle_offset_fetch_group(&request, self.topics.context(version)).topics
    }

    pub fn describe(&self) -> DescribedGroup {
        self.coordinator.handle_describe_group(&GROUP, self.topics.context(5))
    }

    pub fn state(&self) -> Str {
        self.describe().group_state
    }

    pub fn member_ids(&self) -> Vec<Str> {
        self.describe().members.into_iter().map(|member| member.member_id).collect()
    }
}
