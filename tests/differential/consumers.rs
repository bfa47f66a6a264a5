//! The life of one group under the consumer protocol, as a single step, so that no topic changes
//! meanwhile. It may start as a classic group, and has classic members among the others.
//!
//! Members ask for the range assignor, because which partitions the uniform one picks is its own
//! affair. No regular expression is valid, because Kafka resolves those in the background.

use corelog::protocol::consumer::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, TopicPartition,
};
use corelog::protocol::consumer_group_describe::ConsumerGroupDescribeRequest;
use corelog::protocol::consumer_group_heartbeat::{
    ConsumerGroupHeartbeatRequest as Heartbeat, TopicPartitions,
};
use corelog::protocol::delete_groups::DeleteGroupsRequest;
use corelog::protocol::describe_groups::DescribeGroupsRequest;
use corelog::protocol::heartbeat::HeartbeatRequest;
use corelog::protocol::join_group::{JoinGroupRequest, JoinGroupRequestProtocol};
use corelog::protocol::leave_group::{LeaveGroupRequest, MemberIdentity};
use corelog::protocol::offset_fetch::{OffsetFetchRequest, OffsetFetchRequestGroup};
use corelog::protocol::sync_group::{SyncGroupRequest, SyncGroupRequestAssignment};
use corelog::protocol::{ApiKey, Str};

use crate::groups::{self, Claim, Member, SESSION_TIMEOUT_MS};
use crate::offsets;
use crate::session::Session;

/// What a client of the consumer protocol knows.
#[derive(Default)]
struct Consumer {
    member: Member,
    epoch: i32,
    owned: Vec<TopicPartitions>,
    told: Vec<TopicPartitions>,
}

#[derive(Default)]
struct Classic {
    id: Str,
    generation: i32,
    owned: Vec<TopicPartition>,
}

struct Group {
    id: Str,
    /// The first stays to the end, and keeps the group from going back.
    consumers: [Consumer; 4],
    classic: Classic,
}

pub fn live(session: &mut Session) {
    let consumers = [("m0", None), ("m1", None), ("m2", Some("static")), ("m3", Some("static"))];
    let mut group = Group {
        id: session.name("consumers"),
        consumers: consumers.map(|(id, instance)| Consumer {
            member: Member { id: id.into(), instance: instance.map(Str::from) },
            ..Default::default()
        }),
        classic: Classic { id: "classic".into(), ..Default::default() },
    };
    if session.one_in(2) {
        group.classic.id = Str::default();
        group.classic_rebalance(session);
        group.describe(session);
    }
    let first = group.complete_heartbeat(session, 0);
    group.send(session, 0, &first);
    for _ in 0..40 {
        match session.random.usize(..20) {
            0..9 => group.heartbeat(session),
            9..11 => group.refused_heartbeat(session),
            11..13 => group.classic_rebalance(session),
            13 => group.classic_heartbeat(session),
            14..17 => group.use_offsets(session),
            _ => group.describe(session),
        }
    }
    group.end(session);
}

fn some_topics(session: &mut Session) -> Vec<Str> {
    session.distinct(1..=3, |session| {
        let suffix = session.pick(&["a", "b", "stamped", "absent"]);
        session.name(suffix)
    })
}

impl Group {
    fn bare_heartbeat(&self, index: usize, member_epoch: i32) -> Heartbeat {
        let Member { id: member_id, instance: instance_id } = self.consumers[index].member.clone();
        Heartbeat {
            group_id: self.id.clone(),
            member_id,
            instance_id,
            member_epoch,
            ..Default::default()
        }
    }

    fn complete_heartbeat(&self, session: &mut Session, index: usize) -> Heartbeat {
        let consumer = &self.consumers[index];
        Heartbeat {
            rebalance_timeout_ms: SESSION_TIMEOUT_MS,
            subscribed_topic_names: Some(some_topics(session)),
            server_assignor: Some("range".into()),
            rack_id: session.pick(&[None, Some("rack".into())]),
            topic_partitions: Some(consumer.owned.clone()),
            ..self.bare_heartbeat(index, consumer.epoch)
        }
    }

    fn heartbeat(&mut self, session: &mut Session) {
        let index = session.random.usize(..self.consumers.len());
        let epoch = self.consumers[index].epoch;
        // Kafka does not let a static member join again before it has left.
        if epoch == 0 && index > 1 {
            self.send(session, index, &self.bare_heartbeat(index, -2));
        }
        let request = match session.random.usize(..10) {
            _ if epoch == 0 => self.complete_heartbeat(session, index),
            0 => self.complete_heartbeat(session, index),
            1 if index > 0 => self.bare_heartbeat(index, -1),
            2 | 3 if index > 1 => self.bare_heartbeat(index, -2),
            4 | 5 => self.bare_heartbeat(index, epoch),
            _ => {
                let consumer = &mut self.consumers[index];
                consumer.owned = consumer.told.clone();
                let topic_partitions = Some(consumer.owned.clone());
                Heartbeat { topic_partitions, ..self.bare_heartbeat(index, epoch) }
            }
        };
        self.send(session, index, &request);
    }

    /// Now and then the client does not hear the answer.
    fn send(&mut self, session: &mut Session, index: usize, request: &Heartbeat) {
        let (version, consumer) =
            (session.version(ApiKey::ConsumerGroupHeartbeat), &mut self.consumers[index]);
        let is_lost = session.one_in(8) && request.member_epoch > 0;
        session.exchange_with(version, request, |_, response| {
            if !response.error_code.is_ok() || response.member_epoch < 0 {
                *consumer = Consumer { member: consumer.member.clone(), ..Default::default() };
            } else if !is_lost {
                consumer.epoch = response.member_epoch;
                if let Some(assignment) = &response.assignment {
                    consumer.told = assignment.topic_partitions.clone();
                    consumer.owned.extend(consumer.told.clone());
                }
            }
            response
        });
    }

    fn refused_heartbeat(&mut self, session: &mut Session) {
        let mut request = self.complete_heartbeat(session, 0);
        let join =
            Heartbeat { member_epoch: 0, topic_partitions: Some(Vec::new()), ..request.clone() };
        match session.random.usize(..14) {
            0 => request.group_id = session.pick(&["", " "]).into(),
            1 => {
                (request.group_id, request.member_epoch) =
                    (session.name("none"), session.pick(&[-1, 1]))
            }
            2 => request.member_id = "".into(),
            3 => {
                (request.member_id, request.member_epoch) =
                    ("stranger".into(), session.pick(&[-1, 1]))
            }
            4 => request.member_epoch = session.pick(&[-3, -2, 1_000]),
            5 => request.instance_id = Some("".into()),
            6 => {
                (request.instance_id, request.member_epoch) =
                    (Some("static".into()), session.pick(&[-2, -1, 1]))
            }
            7 => request.rack_id = Some("".into()),
            8 => request.server_assignor = Some("sticky".into()),
            9 => request = Heartbeat { rebalance_timeout_ms: -1, ..join },
            10 => request = Heartbeat { topic_partitions: None, ..join },
            11 => request = Heartbeat { subscribed_topic_names: None, ..join },
            _ => {
                let regex = session.pick(&["(", "a)(b", "[z-a]", "(?=a)", r"(a)\1", "*"]).into();
                let (member_id, subscribed_topic_regex) = ("stranger".into(), Some(regex));
                request = Heartbeat { member_id, subscribed_topic_regex, ..join };
            }
        }
        session.exchange_with(1, &request, |_, response| response);
    }

    /// Joins and syncs. Alone in a classic group, it gives itself one partition.
    fn classic_rebalance(&mut self, session: &mut Session) {
        let (classic, topic) = (&mut self.classic, session.name("stamped"));
        let subscription = ConsumerProtocolSubscription {
            topics: vec![topic.clone()],
            owned_partitions: classic.owned.clone(),
            ..Default::default()
        };
        let protocol =
            JoinGroupRequestProtocol { name: "range".into(), metadata: subscription.serialize() };
        let join = JoinGroupRequest {
            group_id: self.id.clone(),
            session_timeout_ms: SESSION_TIMEOUT_MS,
            rebalance_timeout_ms: SESSION_TIMEOUT_MS,
            member_id: classic.id.clone(),
            protocol_type: "consumer".into(),
            protocols: vec![protocol],
            ..Default::default()
        };
        let version = if classic.id.is_empty() { 3 } else { session.version(ApiKey::JoinGroup) };
        session.exchange_with(version, &join, |session, response| {
            session.alias(&response.member_id);
            (classic.id, classic.generation) = (response.member_id.clone(), response.generation_id);
            response
        });
        let assigned_partitions = vec![TopicPartition { topic, partitions: vec![0] }];
        let assignment =
            ConsumerProtocolAssignment { assigned_partitions, user_data: None }.serialize();
        let sync = SyncGroupRequest {
            group_id: self.id.clone(),
            generation_id: classic.generation,
            member_id: classic.id.clone(),
            protocol_type: Some("consumer".into()),
            protocol_name: Some("range".into()),
            assignments: vec![SyncGroupRequestAssignment {
                member_id: classic.id.clone(),
                assignment,
            }],
            ..Default::default()
        };
        let version = session.version(ApiKey::SyncGroup);
        session.exchange_with(version, &sync, |_, mut response| {
            let assignment = std::mem::take(&mut response.assignment);
            let share = ConsumerProtocolAssignment::parse(&assignment).unwrap_or_default();
            classic.owned = share.assigned_partitions;
            (response, assignment.first_chunk::<2>().copied(), classic.owned.clone())
        });
    }

    fn any_claim(&self, session: &mut Session) -> Claim {
        let (member, epoch) = match self.consumers.get(session.random.usize(..5)) {
            Some(consumer) => (consumer.member.clone(), consumer.epoch),
            None => {
                (Member { id: self.classic.id.clone(), instance: None }, self.classic.generation)
            }
        };
        let generation = session.pick(&[epoch, epoch, epoch - 1, epoch - 2, epoch + 1]).max(0);
        Claim { group_id: self.id.clone(), generation, member }
    }

    fn classic_heartbeat(&self, session: &mut Session) {
        let Claim { group_id, generation, member } = self.any_claim(session);
        let (member_id, generation_id) = session
            .mostly((self.classic.id.clone(), self.classic.generation), &[(member.id, generation)]);
        session.exchange(&HeartbeatRequest {
            group_id,
            generation_id,
            member_id,
            group_instance_id: None,
        });
    }

    fn use_offsets(&self, session: &mut Session) {
        let claim = self.any_claim(session);
        match session.random.usize(..4) {
            0 => offsets::delete_from(session, claim.group_id),
            1 => {
                let group = OffsetFetchRequestGroup {
                    group_id: claim.group_id,
                    member_id: session.mostly(Some(claim.member.id), &[None]),
                    member_epoch: session.mostly(claim.generation, &[-1]),
                    topics: None,
                };
                // Kafka answers an epoch without a member id with UNKNOWN_SERVER_ERROR.
                let member_epoch = if group.member_id.is_some() { group.member_epoch } else { -1 };
                let group = OffsetFetchRequestGroup { member_epoch, ..group };
                let request = OffsetFetchRequest { groups: vec![group], ..Default::default() };
                let version = session.version(ApiKey::OffsetFetch).max(8);
                session.exchange_with(version, &request, |_, response| response);
            }
            _ => {
                let request = offsets::commit_request(session, claim, 4096);
                let version = session.version(ApiKey::OffsetCommit);
                let version = session.pick(&[version, 9, 10]);
                session.exchange_with(version, &request, |_, response| response);
            }
        }
    }

    fn describe(&self, session: &mut Session) {
        let group_ids = vec![self.id.clone(), groups::any_group_or_none(session)];
        let include_authorized_operations = session.one_in(2);
        session
            .exchange(&ConsumerGroupDescribeRequest { group_ids, include_authorized_operations });
        match session.random.usize(..3) {
            0 => groups::list(session),
            1 => session.exchange(&DeleteGroupsRequest { groups_names: vec![self.id.clone()] }),
            _ => session.exchange(&DescribeGroupsRequest {
                groups: vec![self.id.clone()],
                ..Default::default()
            }),
        }
    }

    /// If the classic member is there, the group goes back before it empties.
    fn end(&self, session: &mut Session) {
        let identity = |id: &Str| MemberIdentity { member_id: id.clone(), ..Default::default() };
        let consumers = self.consumers.iter().map(|it| identity(&it.member.id)).collect();
        for members in [consumers, vec![identity(&self.classic.id)]] {
            let request =
                LeaveGroupRequest { group_id: self.id.clone(), members, ..Default::default() };
            session.exchange_with(5, &request, |_, response| response);
            groups::list(session);
        }
        session.exchange(&DeleteGroupsRequest { groups_names: vec![self.id.clone()] });
    }
}
