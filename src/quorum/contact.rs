//! The engine's clock, and when and where each member was last heard. Every broker is a member, so
//! Raft's heartbeats are the brokers' too.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use super::Quorum;
use super::engine::{Amnesia, ELECTION_TICKS, Engine};
use super::writer::Halt;
use crate::metadata::controller::{Contact, Standing};
use crate::protocol::Str;
use crate::protocol::peer::RaftMessage;

/// Each node draws its tick from this range, so that elections seldom tie. The longest lease is
/// then still shorter than the shortest election timeout.
const TICK_MS: std::ops::RangeInclusive<u64> = 50..=70;
/// A tick that is this late means that this node was stalled, and not that the others were silent.
const STALL: Duration = Duration::from_millis(400);
/// A leader that has been silent for this long is no longer believed in.
const LEADER_SILENCE_MAX: Duration = Duration::from_millis(1500);
/// A node whose log takes this long to write goes quiet, so that another leads.
const WRITE_TIME_MAX: Duration = Duration::from_secs(5);
/// Far more than any cluster has. It bounds what strangers can make a node remember.
const HEARD_MAX: usize = 4096;

/// When each other member was last heard from.
#[derive(Default)]
pub(super) struct Contacts {
    heard: BTreeMap<u64, Heard>,
    /// The last leader that was heard.
    leader: u64,
    /// Silence is counted from here at the earliest, and up to the last tick.
    since: Duration,
    ticked_at: Duration,
}

struct Heard {
    at: Duration,
    incarnation: Option<u64>,
    address: Str,
}

impl Contacts {
    /// The last leader's silence has been counted all along. Followers do not talk to each other,
    /// so theirs starts now.
    pub fn begin_term(&mut self, now: Duration) {
        self.heard.retain(|member, _| *member == self.leader);
        self.heard.values_mut().for_each(|heard| heard.incarnation = None);
        (self.since, self.leader) = (now, 0);
    }

    fn of(&self, member: u64) -> (Duration, Option<u64>) {
        let heard = self.heard.get(&member);
        let silence = self.ticked_at.saturating_sub(heard.map_or(self.since, |heard| heard.at));
        (silence, heard.and_then(|heard| heard.incarnation))
    }
}

impl Quorum {
    /// Takes a message from the node that says that it listens at `address`.
    pub fn receive(&self, address: &Str, message: RaftMessage) {
        let (from, incarnation) = (message.from, Some(message.incarnation));
        if self.is_stuck() || self.is_impostor(from, address) {
            return;
        }
        let Some(stepped) = self.drive(|engine| {
            let heard = &mut self.contacts.borrow_mut().heard;
            if heard.len() < HEARD_MAX || heard.contains_key(&from) {
                heard.insert(
                    from,
                    Heard { at: self.runtime.now(), incarnation, address: address.clone() },
                );
            }
            engine.step(message)
        }) else {
            return;
        };
        if self.engine.borrow().leader() == Some(from) {
            self.contacts.borrow_mut().leader = from;
        }
        if let Err(Amnesia) = stepped {
            self.halt.replace(Some(Halt::Amnesia));
            self.wake_writer.notify();
        }
    }

    /// A copy of a member's data directory would have its id, but not its address. Only the leader
    /// is sure to know the addresses.
    fn is_impostor(&self, member: u64, address: &Str) -> bool {
        let engine = self.engine.borrow();
        let known = engine.durable().image.members().iter().find(|known| known.id == member);
        engine.is_leader()
            && known.is_some_and(|known| known.address != *address)
            && self.address_of(&engine, member).as_ref() != Some(address)
    }

    fn is_stuck(&self) -> bool {
        self.writing_since.get().is_some_and(|since| self.runtime.now() - since > WRITE_TIME_MAX)
    }

    /// The settings come first, so that a cluster whose addresses have all changed can start.
    pub(super) fn address_of(&self, engine: &Engine, member: u64) -> Option<Str> {
        let known = engine.durable().image.members().iter().find(|known| known.id == member);
        let voter =
            self.voters.iter().find(|voter| Some(voter.node_id) == known.map(|it| it.node_id));
        let claimed = self.contacts.borrow().heard.get(&member).map(|heard| heard.address.clone());
        (voter.map(|voter| voter.address.to_string().into()))
            .or(claimed.filter(|_| !engine.is_leader()))
            .or(known.map(|known| known.address.clone()))
    }

    /// The member that leads, unless there is none or it has gone silent.
    fn leader(&self) -> Option<u64> {
        let (engine, contacts) = (self.engine.borrow(), self.contacts.borrow());
        let heard = |leader: &u64| contacts.of(*leader).0 < LEADER_SILENCE_MAX;
        engine
            .leader()
            .filter(|leader| self.halt.borrow().is_none() && (engine.is_leader() || heard(leader)))
    }

    pub fn controller_id(&self) -> Option<i32> {
        let (leader, engine) = (self.leader()?, self.engine.borrow());
        engine.durable().image.members().iter().find(|it| it.id == leader).map(|it| it.node_id)
    }

    pub fn controller_address(&self) -> Option<Str> {
        self.address_of(&self.engine.borrow(), self.leader()?)
    }

    pub fn member_address(&self, member: u64) -> Option<Str> {
        self.address_of(&self.engine.borrow(), member)
    }

    /// It means something only on the leader.
    pub fn standing(&self) -> Standing {
        let (engine, contacts) = (self.engine.borrow(), self.contacts.borrow());
        let durable = engine.durable();
        let members = durable.image.members().iter().map(|member| {
            let (silence, incarnation) = match member.id == durable.ballot.member_id {
                true => (Duration::ZERO, Some(self.incarnation)),
                false => contacts.of(member.id),
            };
            (member.id, Contact { matched: engine.matched(member.id), silence, incarnation })
        });
        let (term, commit, now_ms) = (engine.term(), durable.ballot.commit, self.runtime.wall_ms());
        Standing { term, commit, now_ms, members: members.collect() }
    }

    pub(super) async fn keep_time(self: Rc<Self>) {
        let (least, most) = TICK_MS.into_inner();
        loop {
            let drawn = least + self.runtime.random() % (most - least + 1);
            for _ in 0..ELECTION_TICKS {
                let leads = self.leading_term().is_some();
                let (began, tick) =
                    (self.runtime.now(), Duration::from_millis(if leads { most } else { drawn }));
                self.runtime.sleep(tick).await;
                let (now, mut contacts) = (self.runtime.now(), self.contacts.borrow_mut());
                if now - began > STALL {
                    contacts.since = now;
                    contacts.heard.values_mut().for_each(|heard| heard.at = now);
                }
                contacts.ticked_at = now;
                drop(contacts);
                // The engine asserts that a member which stands for election has written everything.
                if !self.is_stuck() && (self.leading_term().is_some() || self.is_idle()) {
                    self.drive(Engine::tick);
                }
            }
        }
    }
}
