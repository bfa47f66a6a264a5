//! JoinGroup: admitting new, returning and static members.

use super::member::{Member, Profile};
use super::pending::PendingMembers;
use super::{ClassicGroup, State, join_refusal};
use crate::group::budget::Claimant;
use crate::group::effects::Effects;
use crate::group::host::{Context, Reply, Token};
use crate::protocol::join_group::{JoinGroupRequest, JoinGroupResponse};
use crate::protocol::{ErrorCode, Str};

/// Clients offer a handful.
pub const MAX_PROTOCOLS: usize = 64;

/// A reply, `None` for a parked request, or a refusal.
type Outcome = Result<Option<JoinGroupResponse>, ErrorCode>;

/// A request in progress. Its profile still shares the request's buffer.
struct Join<'a> {
    request: &'a JoinGroupRequest,
    version: i16,
    token: Token,
    profile: Profile,
}

impl ClassicGroup {
    pub fn join(
        &mut self,
        request: &JoinGroupRequest,
        context: Context<'_>,
        token: Token,
        effects: &mut Effects,
    ) -> Outcome {
        let instance_id = request.group_instance_id.as_deref();
        let known = match instance_id {
            Some(id) if request.member_id.is_empty() => self.members.by_instance(id),
            _ => self.members.get(&request.member_id),
        };
        if !self.has_room_for(known, effects.settings.max_group_members) {
            self.members.evict(&request.member_id, ErrorCode::GROUP_MAX_SIZE_REACHED, effects);
            self.abandon_pending(&request.member_id, effects);
            return Err(ErrorCode::GROUP_MAX_SIZE_REACHED);
        }
        let known_id = known.map(|member| member.id.clone());
        self.check_protocols(request, effects)?;
        let profile = Profile::of(request, context);
        let join = Join { request, version: context.version, token, profile };
        if request.member_id.is_empty() {
            let member_id = effects.new_member_id(instance_id.unwrap_or(context.client_id));
            match known_id {
                Some(old_id) => self.replace_static(&old_id, member_id, &join, effects),
                // Joining in two steps keeps a client that retries from leaving unused members.
                None if instance_id.is_none() && join.version >= 4 => {
                    self.admit(PendingMembers::bytes_of(&member_id), Claimant::Newcomer, effects)?;
                    self.pending.add(&member_id, request.session_timeout_ms, &self.id, effects);
                    Ok(Some(join_refusal(&member_id, ErrorCode::MEMBER_ID_REQUIRED)))
                }
                None => self.add_member(member_id, &join, effects),
            }
        } else if instance_id.is_none() && self.pending.remove(&request.member_id, effects) {
            let outcome = self.add_member(request.member_id.detached(), &join, effects);
            self.complete_join_if_ready(effects);
            outcome
        } else {
            self.rejoin(join, effects)
        }
    }

    /// While joins are collected only those who have joined count, so a group can shrink to fit.
    fn has_room_for(&self, member: Option<&Member>, max_members: usize) -> bool {
        match self.state {
            State::Empty => true,
            State::PreparingRebalance => {
                member.is_some_and(|member| member.parked_join.is_some())
                    || self.members.joined() < max_members
            }
            _ => member.is_some() || self.members.len() < max_members,
        }
    }

    fn check_protocols(
        &self,
        request: &JoinGroupRequest,
        effects: &mut Effects,
    ) -> Result<(), ErrorCode> {
        let type_fits = match self.state {
            State::Empty => !request.protocol_type.is_empty(),
            _ => request.protocol_type == *self.generation.protocol_type(),
        };
        let protocols = &request.protocols;
        if protocols.len() > MAX_PROTOCOLS {
            effects
                .warn(&self.id, &format!("a member may offer at most {MAX_PROTOCOLS} protocols"));
        } else if type_fits && protocols.iter().any(|it| self.members.all_support(&it.name)) {
            return Ok(());
        }
        Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL)
    }

    fn add_member(&mut self, id: Str, join: &Join<'_>, effects: &mut Effects) -> Outcome {
        let protocol_type = &join.request.protocol_type;
        let bytes = join.profile.member_bytes(&id) + protocol_type.len();
        self.admit(bytes, Claimant::Newcomer, effects)?;
        if self.state == State::Empty {
            self.generation.set_protocol_type(protocol_type);
        }
        self.timer.note_new_member();
        let (profile, parked_join) = (join.profile.detached(), Some(join.token));
        let mut member = Member { id, profile, parked_join, is_new: true, ..Default::default() };
        member.renew(&self.id, effects);
        self.members.insert(member);
        self.rebalance(effects);
        Ok(None)
    }

    fn rejoin(&mut self, mut join: Join<'_>, effects: &mut Effects) -> Outcome {
        let member_id = &join.request.member_id;
        let member = self.members.identify(member_id, join.profile.instance_id.as_deref())?;
        let is_unchanged = member.profile.protocols == join.profile.protocols;
        let only_lost_its_reply = match self.state {
            State::CompletingRebalance => is_unchanged,
            // A leader rejoins to assign afresh, as when a topic has gained partitions.
            State::Stable => is_unchanged && !self.generation.is_leader(member_id),
            State::Empty | State::PreparingRebalance => false,
        };
        if only_lost_its_reply {
            return Ok(Some(self.generation.join_reply(&member.id, &self.members)));
        }
        join.profile.instance_id = member.profile.instance_id.clone();
        let old_bytes = member.profile.member_bytes(member_id);
        let growth_bytes = join.profile.member_bytes(member_id).saturating_sub(old_bytes);
        self.admit(growth_bytes, Claimant::Resident, effects)?;
        self.members.update(member_id, |member| {
            member.profile = join.profile.detached();
            if let Some(earlier) = member.parked_join.replace(join.token) {
                let refusal = join_refusal(&member.id, ErrorCode::REBALANCE_IN_PROGRESS);
                effects.reply(earlier, Reply::Join(refusal));
            }
        });
        self.rebalance(effects);
        Ok(None)
    }

    /// Gives a restarted static member its old place under a new id, and fences the old one.
    fn replace_static(
        &mut self,
        old_id: &Str,
        id: Str,
        join: &Join<'_>,
        effects: &mut Effects,
    ) -> Outcome {
        let old_bytes = self.members.get(old_id).map_or(0, |old| old.profile.member_bytes(old_id));
        let growth_bytes = join.profile.member_bytes(&id).saturating_sub(old_bytes);
        self.admit(growth_bytes, Claimant::Resident, effects)?;
        let old =
            self.members.evict(old_id, ErrorCode::FENCED_INSTANCE_ID, effects).unwrap_or_default();
        let mut member = Member { id: id.clone(), profile: join.profile.detached(), ..old };
        member.renew(&self.id, effects);
        self.members.insert(member);
        let was_leader = self.generation.rename_member(old_id, &id);
        // Before the group is stable, the leader may be assigning to the old id.
        if self.state != State::Stable
            || self.members.elect_protocol().as_ref() != self.generation.protocol()
        {
            self.members.update(&id, |member| member.parked_join = Some(join.token));
            self.rebalance(effects);
            return Ok(None);
        }
        self.store(|member| member.assignment.clone(), effects);
        let mut reply = self.generation.join_reply(&id, &self.members);
        if was_leader && join.version >= 9 {
            reply.skip_assignment = true;
        } else if was_leader {
            // A stable group would ignore a new assignment, so the client must not think it leads.
            reply.leader = old_id.clone();
            reply.members.clear();
        }
        Ok(Some(reply))
    }
}
