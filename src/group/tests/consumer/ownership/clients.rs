//! Models of clients of both protocols. Each knows only what its replies have told it, takes up a
//! partition as soon as it is told to, and gives one up when it gets round to it.

use std::collections::{BTreeMap, BTreeSet};

use super::super::*;
use crate::group::{Reply, Token, Topics};
use crate::protocol::consumer::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, TopicPartition,
};
use crate::protocol::join_group::{JoinGroupRequest, JoinGroupResponse};
use crate::protocol::sync_group::SyncGroupRequestAssignment;

pub type Partitions = BTreeSet<(Uuid, i32)>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Consumer,
    /// Classic, and gives up everything before it joins.
    Eager,
    /// Classic, and keeps its partitions while it joins.
    Cooperative,
}

#[derive(Debug)]
enum Next {
    Join,
    Sync(Vec<SyncGroupRequestAssignment>),
    Wait(Token),
    Heartbeat,
}

#[derive(Debug)]
pub struct Client {
    pub kind: Kind,
    pub id: Str,
    pub instance: Option<Str>,
    pub topics: Vec<Str>,
    /// What it is consuming.
    pub owned: Partitions,
    /// What it was last told to consume.
    told: Partitions,
    epoch: i32,
    /// Whether its next heartbeat has every field.
    has_news: bool,
    next: Next,
}

fn named(partitions: &Partitions, topics: &TopicTable) -> Vec<TopicPartition> {
    let one =
        |&(id, index)| Some(TopicPartition { topic: topics.name_of(id)?, partitions: vec![index] });
    partitions.iter().filter_map(one).collect()
}

fn by_id(named: &[TopicPartition], topics: &TopicTable) -> Partitions {
    let known = named.iter().filter_map(|it| Some((topics.find(&it.topic)?.id, &it.partitions)));
    known.flat_map(|(id, indexes)| indexes.iter().map(move |&index| (id, index))).collect()
}

pub fn partitions_of(topics: &[Str], table: &TopicTable) -> Partitions {
    let found = topics.iter().filter_map(|name| table.find(name));
    found.flat_map(|info| (0..info.partitions).map(move |index| (info.id, index))).collect()
}

/// What a classic leader does: it deals the partitions out, but holds back those that another
/// member says it owns.
fn lead(reply: &JoinGroupResponse, topics: &TopicTable) -> Vec<SyncGroupRequestAssignment> {
    let parse = |metadata| ConsumerProtocolSubscription::parse(metadata).unwrap();
    let members: BTreeMap<_, _> =
        reply.members.iter().map(|it| (&it.member_id, parse(&it.metadata))).collect();
    let mut shares: BTreeMap<_, _> = members.keys().map(|&id| (id, Partitions::new())).collect();
    let all: Vec<_> = members.values().flat_map(|it| it.topics.clone()).collect();
    for partition in partitions_of(&all, topics) {
        let topic = topics.name_of(partition.0).unwrap();
        let takers: Vec<_> = members.iter().filter(|(_, it)| it.topics.contains(&topic)).collect();
        let taker = takers[partition.1 as usize % takers.len()].0;
        let mut others = members.iter().filter(|(id, _)| *id != taker);
        if others.all(|(_, it)| !by_id(&it.owned_partitions, topics).contains(&partition)) {
            shares.get_mut(taker).unwrap().insert(partition);
        }
    }
    let assignments = shares.into_iter().map(|(member_id, share)| {
        let assigned_partitions = named(&share, topics);
        let share = ConsumerProtocolAssignment { assigned_partitions, user_data: None };
        SyncGroupRequestAssignment { member_id: member_id.clone(), assignment: share.serialize() }
    });
    assignments.collect()
}

impl Client {
    pub fn new(kind: Kind, number: usize, instance: Option<Str>, topics: Vec<Str>) -> Self {
        let id = if kind == Kind::Consumer { number.to_string().into() } else { Str::default() };
        let (owned, told) = Default::default();
        Self { kind, id, instance, topics, owned, told, epoch: 0, has_news: true, next: Next::Join }
    }

    pub fn subscribe(&mut self, topics: Vec<Str>) {
        self.topics = topics;
        self.rejoin();
    }

    /// Sends everything again, as after an error or a lost connection.
    pub fn rejoin(&mut self) {
        (self.has_news, self.next) = (true, Next::Join);
    }

    pub fn lose_partitions(&mut self) {
        (self.owned, self.told, self.epoch) = Default::default();
        self.rejoin();
    }

    pub fn revoke(&mut self) {
        if self.owned != self.told {
            self.owned = self.told.clone();
            self.rejoin();
        }
    }

    pub fn leave(self, host: &mut Host) {
        let instance_id = self.instance.clone();
        match (self.kind, &instance_id) {
            (Kind::Consumer, None) => _ = host.answer(&beat(&self.id, -1)),
            (Kind::Consumer, _) => _ = host.answer(&Request { instance_id, ..beat(&self.id, -2) }),
            (_, None) => _ = host.leave(&self.id, None),
            (_, Some(_)) => {}
        }
    }

    /// Sends its next request, or reads the reply that it waits for.
    pub fn step(&mut self, host: &mut Host, loses_reply: bool) {
        if self.kind == Kind::Consumer {
            return self.heartbeat(host, loses_reply);
        }
        match &self.next {
            Next::Join => self.next = Next::Wait(host.join(&self.join_request(&host.topics), 9)),
            Next::Sync(assignments) => {
                let mut request = sync_request(&self.id, self.epoch, &[]);
                request.assignments = assignments.clone();
                self.next = Next::Wait(host.sync(&request));
            }
            Next::Heartbeat => self.refused(host.heartbeat(&self.id, self.epoch)),
            Next::Wait(_) => {}
        }
        if let Next::Wait(token) = self.next
            && !host.is_parked(token)
        {
            match host.replies.remove(&token).filter(|_| !loses_reply) {
                Some(reply) => self.read(reply, &host.topics),
                None => self.rejoin(),
            }
        }
    }

    fn heartbeat(&mut self, host: &mut Host, loses_reply: bool) {
        let mut request =
            Request { instance_id: self.instance.clone(), ..beat(&self.id, self.epoch) };
        if self.has_news {
            let one = |&(topic_id, index)| TopicPartitions { topic_id, partitions: vec![index] };
            request.topic_partitions = Some(self.owned.iter().map(one).collect());
            request.rebalance_timeout_ms = REBALANCE_MS as i32;
            let by_regex = self.id.ends_with('3');
            request.subscribed_topic_names = (!by_regex).then(|| self.topics.clone());
            let names = Vec::from_iter(self.topics.iter().map(Str::as_str));
            request.subscribed_topic_regex = by_regex.then(|| names.join("|").into());
            request.server_assignor = self.id.ends_with('5').then(|| "range".into());
        }
        let reply = host.answer(&request);
        self.has_news = loses_reply;
        if !loses_reply && reply.error_code.is_ok() {
            self.epoch = reply.member_epoch;
            if let Some(assignment) = reply.assignment {
                let topics = assignment.topic_partitions.iter();
                let each = topics.flat_map(|it| it.partitions.iter().map(|&at| (it.topic_id, at)));
                self.take_up(each.collect());
            }
        } else if !loses_reply {
            self.lose_partitions();
        }
    }

    fn take_up(&mut self, told: Partitions) {
        self.owned.extend(&told);
        self.told = told;
    }

    fn join_request(&mut self, topics: &TopicTable) -> JoinGroupRequest {
        if self.kind == Kind::Eager {
            self.told.clear();
        }
        self.owned = self.told.clone();
        let subscription = ConsumerProtocolSubscription {
            topics: self.topics.clone(),
            owned_partitions: named(&self.owned, topics),
            ..Default::default()
        };
        let mut request = join_request(&self.id);
        request.group_instance_id = self.instance.clone();
        request.protocols[0].metadata = subscription.serialize();
        request
    }

    fn read(&mut self, reply: Reply, topics: &TopicTable) {
        match reply {
            Reply::Join(reply) if reply.error_code.is_ok() => {
                self.next = Next::Sync(lead(&reply, topics));
                (self.id, self.epoch) = (reply.member_id, reply.generation_id);
            }
            Reply::Join(reply) if reply.error_code == ErrorCode::MEMBER_ID_REQUIRED => {
                (self.id, self.next) = (reply.member_id, Next::Join);
            }
            Reply::Sync(reply) if reply.error_code.is_ok() => {
                let share =
                    ConsumerProtocolAssignment::parse(&reply.assignment).unwrap_or_default();
                self.take_up(by_id(&share.assigned_partitions, topics));
                self.next = Next::Heartbeat;
            }
            Reply::Join(reply) => self.refused(reply.error_code),
            Reply::Sync(reply) => self.refused(reply.error_code),
        }
    }

    fn refused(&mut self, code: ErrorCode) {
        match code {
            ErrorCode::NONE => {}
            ErrorCode::REBALANCE_IN_PROGRESS => self.rejoin(),
            ErrorCode::ILLEGAL_GENERATION => self.lose_partitions(),
            _ => {
                self.id = Str::default();
                self.lose_partitions();
            }
        }
    }
}
