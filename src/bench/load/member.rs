//! A consumer's membership of its group, under the classic protocol, without blocking its thread.
//!
//! It commits what it has read before it gives its partitions up, so a rebalance repeats no record.

use std::collections::BTreeMap;
use std::io;
use std::sync::PoisonError;
use std::time::{Duration, Instant};

use anyhow::{Context as _, bail};
use bytes::Bytes;

use super::context::{COORDINATOR, Context};
use super::link::Link;
use super::reader::Reader;
use super::wire::CLIENT_ID;
use crate::client::{Versions, assignor, check};
use crate::protocol::consumer::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, PROTOCOL_TYPE,
};
use crate::protocol::heartbeat::HeartbeatRequest;
use crate::protocol::join_group::{
    JoinGroupRequest, JoinGroupRequestProtocol, JoinGroupResponseMember,
};
use crate::protocol::leave_group::{LeaveGroupRequest, MemberIdentity};
use crate::protocol::offset_commit::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use crate::protocol::offset_fetch::{OffsetFetchRequest, OffsetFetchRequestTopic};
use crate::protocol::sync_group::{SyncGroupRequest, SyncGroupRequestAssignment};
use crate::protocol::{ApiKey, Encoder, ErrorCode, Request, Str, decode_response, encode_request};

/// These two are the Java client's. A group that is still forming is asked more often.
const SESSION_TIMEOUT: Duration = Duration::from_secs(45);
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(3);
const FORMING_INTERVAL: Duration = Duration::from_millis(100);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// What it has to do next.
enum Stage {
    Join,
    Sync(Vec<SyncGroupRequestAssignment>),
    FetchOffsets(Vec<OffsetFetchRequestTopic>),
    Stable,
    /// It reads no more, and commits before it joins again.
    Revoke,
}

/// One consumer's link to its coordinator, with one request in flight.
pub struct Member {
    client: usize,
    group: Str,
    id: Str,
    generation: i32,
    stage: Stage,
    /// Whether the generation has as many members as the workload asks for.
    is_full: bool,
    link: Option<(Link, Versions)>,
    in_flight: Option<(ApiKey, Instant)>,
    heartbeat_at: Instant,
    commit_at: Instant,
    retry_at: Instant,
    failing_since: Option<Instant>,
}

impl Member {
    pub fn new(client: usize, group: &str) -> Self {
        let now = Instant::now();
        Self {
            client,
            group: group.into(),
            id: Str::default(),
            generation: -1,
            stage: Stage::Join,
            is_full: false,
            link: None,
            in_flight: None,
            heartbeat_at: now,
            commit_at: now,
            retry_at: now,
            failing_since: None,
        }
    }

    pub fn link(&mut self) -> Option<&mut Link> {
        self.link.as_mut().map(|(link, _)| link)
    }

    pub fn is_stable(&self) -> bool {
        matches!(self.stage, Stage::Stable)
    }

    pub fn is_in_full_group(&self) -> bool {
        self.is_stable() && self.is_full
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight.is_none()
    }

    /// Takes in a reply and sends what is due. An error ends the run.
    pub fn advance(
        &mut self,
        reader: &mut Reader,
        context: &mut Context<'_>,
    ) -> anyhow::Result<()> {
        let now = Instant::now();
        if now < self.retry_at {
            return Ok(());
        }
        let received = self.receive(reader, context)?;
        let Err(error) = received.and_then(|()| self.send_next(now, reader, context)) else {
            return Ok(());
        };
        (self.link, self.in_flight, self.retry_at) = (None, None, now + RETRY_PAUSE);
        reader.doubt_commits();
        if matches!(self.stage, Stage::Sync(_)) {
            self.stage = Stage::Join;
        }
        // A cluster makes its topic of offsets for the first group.
        if context.shared.epoch.get().is_some() {
            *context.tally.errors.entry(error.to_string()).or_default() += 1;
        }
        if now - *self.failing_since.get_or_insert(now) > context.plan.workload.timeout {
            bail!("gave up on the coordinator of group {:?}: {error}", &*self.group);
        }
        Ok(())
    }

    /// Does not wait for the answer: without it, the session timeout has the same effect.
    pub fn leave(&mut self, context: &mut Context<'_>) {
        let members = vec![MemberIdentity { member_id: self.id.clone(), ..Default::default() }];
        let request =
            LeaveGroupRequest { group_id: self.group.clone(), member_id: self.id.clone(), members };
        if self.link.is_some() {
            let _ = self.send(&request, context);
        }
    }

    fn send<R: Request>(&mut self, request: &R, context: &mut Context<'_>) -> io::Result<()> {
        let (link, versions) = match &mut self.link {
            Some(link) => link,
            None => {
                let cluster = context.shared.cluster.lock();
                let opened =
                    cluster.unwrap_or_else(PoisonError::into_inner).open_coordinator(&self.group);
                let (stream, versions) = opened.map_err(io::Error::other)?.into_parts();
                self.link.insert((context.register(stream, self.client, COORDINATOR)?, versions))
            }
        };
        let (mut encoder, version) =
            (Encoder::new(), versions.get(R::KEY).map_err(io::Error::other)?);
        encode_request(&mut encoder, 0, Some(CLIENT_ID), version, request);
        context.output.extend_from_slice(&encoder.into_bytes());
        self.in_flight = Some((R::KEY, Instant::now()));
        link.send(&mut context.output)
    }

    fn send_next(
        &mut self,
        now: Instant,
        reader: &mut Reader,
        context: &mut Context<'_>,
    ) -> io::Result<()> {
        if self.in_flight.is_some() {
            return Ok(());
        }
        let (group_id, member_id, generation_id) =
            (self.group.clone(), self.id.clone(), self.generation);
        let is_ending = context.shared.final_ends.get().is_some()
            || !reader.is_behind() && context.goal.is_some();
        match &mut self.stage {
            Stage::Revoke if reader.has_uncommitted() => self.commit(reader, context),
            Stage::Join | Stage::Revoke => self.join(reader, context),
            Stage::Sync(assignments) => {
                let request = SyncGroupRequest {
                    group_id,
                    generation_id,
                    member_id,
                    group_instance_id: None,
                    protocol_type: Some(PROTOCOL_TYPE.into()),
                    protocol_name: Some(assignor::NAME.into()),
                    assignments: std::mem::take(assignments),
                };
                self.send(&request, context)
            }
            Stage::FetchOffsets(topics) => {
                let topics = Some(topics.clone());
                self.send(&OffsetFetchRequest { group_id, topics, ..Default::default() }, context)
            }
            Stage::Stable if now >= self.heartbeat_at => {
                self.heartbeat_at =
                    now + if self.is_full { HEARTBEAT_INTERVAL } else { FORMING_INTERVAL };
                let group_instance_id = None;
                self.send(
                    &HeartbeatRequest { group_id, generation_id, member_id, group_instance_id },
                    context,
                )
            }
            Stage::Stable if reader.has_uncommitted() && (now >= self.commit_at || is_ending) => {
                self.commit_at = now + context.plan.workload.commit_interval;
                self.commit(reader, context)
            }
            Stage::Stable => Ok(()),
        }
    }

    fn join(&mut self, reader: &mut Reader, context: &mut Context<'_>) -> io::Result<()> {
        self.stage = Stage::Join;
        reader.assign(std::iter::empty(), context);
        let topics = names(reader, context);
        let metadata = ConsumerProtocolSubscription { topics, ..Default::default() }.serialize();
        let request = JoinGroupRequest {
            group_id: self.group.clone(),
            session_timeout_ms: SESSION_TIMEOUT.as_millis() as i32,
            rebalance_timeout_ms: SESSION_TIMEOUT.as_millis() as i32,
            member_id: self.id.clone(),
            protocol_type: PROTOCOL_TYPE.into(),
            protocols: vec![JoinGroupRequestProtocol { name: assignor::NAME.into(), metadata }],
            ..Default::default()
        };
        self.send(&request, context)
    }

    fn commit(&mut self, reader: &mut Reader, context: &mut Context<'_>) -> io::Result<()> {
        let partition = |(partition_index, committed_offset)| OffsetCommitRequestPartition {
            partition_index,
            committed_offset,
            ..Default::default()
        };
        let topics = context.plan.set(reader.set()).by_topic(reader.take_uncommitted()).into_iter();
        let topics = topics.map(|(name, positions)| OffsetCommitRequestTopic {
            name: name.into(),
            partitions: positions.into_iter().map(partition).collect(),
            ..Default::default()
        });
        let request = OffsetCommitRequest {
            group_id: self.group.clone(),
            generation_id_or_member_epoch: self.generation,
            member_id: self.id.clone(),
            topics: topics.collect(),
            ..Default::default()
        };
        self.send(&request, context)
    }

    /// The outer error ends the run, and the inner one the link.
    fn receive(
        &mut self,
        reader: &mut Reader,
        context: &mut Context<'_>,
    ) -> anyhow::Result<io::Result<()>> {
        let (Some((link, versions)), Some((key, sent))) = (&mut self.link, self.in_flight) else {
            return Ok(Ok(()));
        };
        let reply = match link.flush().and_then(|()| link.reply()) {
            Ok(Some(reply)) => (Bytes::copy_from_slice(reply), versions.get(key)?),
            Ok(None) if sent.elapsed() < context.plan.workload.timeout + SESSION_TIMEOUT => {
                return Ok(Ok(()));
            }
            Ok(None) => return Ok(Err(io::Error::other("no reply came in time"))),
            Err(error) => return Ok(Err(error)),
        };
        self.in_flight = None;
        let code = match key {
            ApiKey::JoinGroup => self.joined(reply, reader, context)?,
            ApiKey::SyncGroup => self.synced(reply, context)?,
            ApiKey::OffsetFetch => self.fetched(reply, reader, context)?,
            ApiKey::Heartbeat => decode::<HeartbeatRequest>(reply)?.error_code,
            _ => {
                let topics = decode::<OffsetCommitRequest>(reply)?.topics;
                let codes = topics.iter().flat_map(|it| &it.partitions).map(|it| it.error_code);
                let failure = { codes }.find(|code| !code.is_ok());
                context.tally.commits += u64::from(failure.is_none());
                failure.unwrap_or(ErrorCode::NONE)
            }
        };
        match code {
            ErrorCode::NONE | ErrorCode::MEMBER_ID_REQUIRED => self.failing_since = None,
            ErrorCode::REBALANCE_IN_PROGRESS if key == ApiKey::Heartbeat => {
                self.stage = Stage::Revoke
            }
            ErrorCode::REBALANCE_IN_PROGRESS | ErrorCode::ILLEGAL_GENERATION => {
                self.stage = Stage::Join
            }
            ErrorCode::UNKNOWN_MEMBER_ID => (self.stage, self.id) = (Stage::Join, Str::default()),
            _ if code.is_retriable() => return Ok(Err(io::Error::other(code.to_string()))),
            _ => check(code, None).with_context(|| format!("group {:?} failed", &*self.group))?,
        }
        Ok(Ok(()))
    }

    fn joined(
        &mut self,
        reply: (Bytes, i16),
        reader: &Reader,
        context: &Context<'_>,
    ) -> anyhow::Result<ErrorCode> {
        let joined = decode::<JoinGroupRequest>(reply)?;
        if !joined.member_id.is_empty() {
            self.id = joined.member_id;
        }
        if joined.error_code.is_ok() {
            self.generation = joined.generation_id;
            self.stage = Stage::Sync(assign(joined.members, reader, context));
        }
        Ok(joined.error_code)
    }

    fn synced(&mut self, reply: (Bytes, i16), context: &Context<'_>) -> anyhow::Result<ErrorCode> {
        let synced = decode::<SyncGroupRequest>(reply)?;
        if synced.error_code.is_ok() {
            let share = ConsumerProtocolAssignment::parse(&synced.assignment).unwrap_or_default();
            let members =
                share.user_data.and_then(|it| Some(u32::from_be_bytes(*it.first_chunk()?)));
            self.is_full = members >= Some(context.plan.workload.consumers);
            let topics = share.assigned_partitions.into_iter();
            let topics = topics.map(|it| OffsetFetchRequestTopic {
                name: it.topic,
                partition_indexes: it.partitions,
            });
            self.stage = Stage::FetchOffsets(topics.collect());
        }
        Ok(synced.error_code)
    }

    fn fetched(
        &mut self,
        reply: (Bytes, i16),
        reader: &mut Reader,
        context: &Context<'_>,
    ) -> anyhow::Result<ErrorCode> {
        let (fetched, set) = (decode::<OffsetFetchRequest>(reply)?, context.plan.set(reader.set()));
        let (mut code, mut positions) = (fetched.error_code, Vec::new());
        for topic in &fetched.topics {
            for answer in &topic.partitions {
                code = if code.is_ok() { answer.error_code } else { code };
                let partition = set.find(&topic.name, answer.partition_index);
                positions.push((
                    partition.context("the group assigned another topic")?,
                    answer.committed_offset,
                ));
            }
        }
        if code.is_ok() {
            positions.sort_unstable();
            reader.assign(positions.into_iter(), context);
            self.stage = Stage::Stable;
        }
        Ok(code)
    }
}

fn decode<R: Request>((reply, version): (Bytes, i16)) -> anyhow::Result<R::Response> {
    let decoded = decode_response::<R>(reply, version);
    Ok(decoded.with_context(|| format!("the broker's reply to {:?} is malformed", R::KEY))?.1)
}

fn names(reader: &Reader, context: &Context<'_>) -> Vec<Str> {
    context.plan.set(reader.set()).names.iter().map(|name| name.as_str().into()).collect()
}

/// Only the group's leader is sent the members. Each share says how many there are.
fn assign(
    members: Vec<JoinGroupResponseMember>,
    reader: &Reader,
    context: &Context<'_>,
) -> Vec<SyncGroupRequestAssignment> {
    let (topics, count) = (names(reader, context), members.len() as u32);
    let partitions = context.plan.partitions_per_topic as i32;
    let counts = BTreeMap::from_iter(topics.iter().map(|name| (name.clone(), partitions)));
    let subscription = |it: JoinGroupResponseMember| {
        (it.member_id, ConsumerProtocolSubscription::parse(&it.metadata).unwrap_or_default().topics)
    };
    let subscriptions = members.into_iter().map(subscription).collect();
    let user_data = Some(Bytes::copy_from_slice(&count.to_be_bytes()));
    let encode = |(member_id, share)| SyncGroupRequestAssignment {
        member_id,
        assignment: ConsumerProtocolAssignment { user_data: user_data.clone(), ..share }
            .serialize(),
    };
    assignor::assign(&subscriptions, &counts).into_iter().map(encode).collect()
}
