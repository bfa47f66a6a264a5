//! ConsumerGroupHeartbeat: joining, staying and leaving.

use super::ConsumerGroup;
use super::admission::{Admission, shared_subscription};
use super::current::{CurrentAssignment, MemberState};
use super::member::{Member, Profile};
use super::members::Members;
use super::partitions::{Held, by_topic, flatten};
use crate::group::effects::Effects;
use crate::group::host::{Context, Settings};
use crate::protocol::consumer_group_heartbeat::{
    Assignment, ConsumerGroupHeartbeatRequest as Request,
    ConsumerGroupHeartbeatResponse as Response,
};
use crate::protocol::{ApiError, ErrorCode, Str};

const JOIN: i32 = 0;
const LEAVE: i32 = -1;
/// A static member leaves, and its partitions wait for its successor until its session ends.
const STATIC_LEAVE: i32 = -2;

/// The checks that need no group.
pub fn check_heartbeat(
    request: &Request,
    version: i16,
    settings: &Settings,
) -> Result<(), ApiError> {
    let is_blank = |text: &Str| text.chars().all(|character| character <= ' ');
    let epoch = request.member_epoch;
    let needs_id = version >= 1 || epoch > JOIN || epoch == LEAVE;
    let subscribes =
        request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some();
    let owns_nothing = request.topic_partitions.as_ref().is_some_and(Vec::is_empty);
    let problems = [
        (needs_id && is_blank(&request.member_id), "The member id is empty."),
        (is_blank(&request.group_id), "The group id is empty."),
        (request.instance_id.as_ref().is_some_and(is_blank), "The instance id is empty."),
        (request.rack_id.as_ref().is_some_and(is_blank), "The rack id is empty."),
        (epoch < STATIC_LEAVE, "The member epoch is below -2."),
        (epoch == STATIC_LEAVE && request.instance_id.is_none(), "Epoch -2 needs an instance id."),
        (epoch == JOIN && request.rebalance_timeout_ms == -1, "A join needs a rebalance timeout."),
        (epoch == JOIN && !owns_nothing, "A join needs an empty list of partitions."),
        (epoch == JOIN && !subscribes, "A join needs topic names or a regular expression."),
    ];
    if let Some((_, message)) = problems.into_iter().find(|(is_so, _)| *is_so) {
        return Err(ApiError::new(ErrorCode::INVALID_REQUEST, message));
    }
    let enabled = || settings.consumer.assignors.iter().map(|assignor| assignor.name());
    match &request.server_assignor {
        Some(wanted) if enabled().all(|name| *wanted != name) => {
            let (wanted, names) = (wanted.as_str(), Vec::from_iter(enabled()).join(", "));
            let message = format!("There is no assignor {wanted:.255}. Choose from {names}.");
            Err(ApiError::new(ErrorCode::UNSUPPORTED_ASSIGNOR, message))
        }
        _ => Ok(()),
    }
}

/// A member that missed one reply is still at its previous epoch. It may go on if it owns nothing
/// that has been taken from it since.
fn check_epoch(current: &CurrentAssignment, request: &Request) -> Result<(), ApiError> {
    let (claimed, epoch) = (request.member_epoch, current.epoch);
    let owns_only_its_own = |owned: &Vec<_>| {
        flatten(owned).iter().all(|partition| current.assigned.contains_key(partition))
    };
    let missed_a_reply = || {
        (claimed == current.previous_epoch && epoch != STATIC_LEAVE)
            && request.topic_partitions.as_ref().is_some_and(owns_only_its_own)
    };
    if claimed == epoch || missed_a_reply() {
        return Ok(());
    }
    let message = format!("The member is at epoch {epoch}, not {claimed}. It must join again.");
    Err(ApiError::new(ErrorCode::FENCED_MEMBER_EPOCH, message))
}

/// Shares the old text if it is the same, and never the request's buffer.
fn updated(old: &Option<Str>, given: &Option<Str>) -> Option<Str> {
    match given {
        Some(text) if given != old => Some(text.detached()),
        _ => old.clone(),
    }
}

fn sender<'a>(members: &'a Members, request: &Request) -> Result<&'a Member, ApiError> {
    members.identify(&request.member_id, request.instance_id.as_deref()).map_err(|code| {
        let message = match code {
            ErrorCode::FENCED_INSTANCE_ID => "Another member has this instance id.",
            _ => "The group has no such member.",
        };
        ApiError::new(code, message)
    })
}

/// The member that a joiner is already, or is to succeed. A classic static member never says
/// that it leaves, so it can be succeeded at any time.
fn existing_member<'a>(
    members: &'a Members,
    member_id: &str,
    request: &Request,
) -> Result<Option<&'a Member>, ApiError> {
    let holder = request.instance_id.as_ref().and_then(|id| members.by_instance(id));
    let is_in_use = |holder: &Member| {
        holder.id != member_id
            && holder.current.epoch != STATIC_LEAVE
            && holder.profile.classic.is_none()
    };
    if holder.is_some_and(is_in_use) {
        let message = "Another member has this instance id, and has not left.";
        return Err(ApiError::new(ErrorCode::UNRELEASED_INSTANCE_ID, message));
    }
    Ok(holder.or_else(|| members.get(member_id)))
}

fn updated_profile(
    members: &Members,
    old: &Profile,
    request: &Request,
    context: Context<'_>,
    principal: &str,
) -> Result<Profile, ApiError> {
    let had = &old.subscription;
    let subscription = match (&request.subscribed_topic_names, &request.subscribed_topic_regex) {
        (None, None) => had.clone(),
        (names, regex) => shared_subscription(
            members,
            names.as_ref().unwrap_or(&had.names),
            regex.as_ref().unwrap_or(&had.regex),
        )?,
    };
    let text = |old: &Str, given: &str| if old == given { old.clone() } else { given.into() };
    Ok(Profile {
        instance_id: updated(&old.instance_id, &request.instance_id),
        rack_id: updated(&old.rack_id, &request.rack_id),
        client_id: text(&old.client_id, context.client_id),
        client_host: text(&old.client_host, context.client_host),
        principal: text(&old.principal, principal),
        subscription,
        rebalance_timeout_ms: match request.rebalance_timeout_ms {
            -1 => old.rebalance_timeout_ms,
            timeout_ms => timeout_ms,
        },
        assignor: updated(&old.assignor, &request.server_assignor),
        classic: None,
    })
}

impl ConsumerGroup {
    pub fn heartbeat(
        &mut self,
        request: &Request,
        context: Context<'_>,
        principal: &str,
        effects: &mut Effects,
    ) -> Result<Response, ApiError> {
        if request.member_epoch < JOIN {
            return self.leave(request, effects);
        }
        let admission = self.check_sender(request, context, principal, effects)?;
        Ok(self.answer(admission, request, context, effects))
    }

    /// The first half of a heartbeat that does not leave. It changes nothing.
    pub fn check_sender(
        &self,
        request: &Request,
        context: Context<'_>,
        principal: &str,
        effects: &mut Effects,
    ) -> Result<Admission, ApiError> {
        let (member_id, old) = if request.member_epoch == JOIN {
            let member_id = match &request.member_id {
                id if id.is_empty() => effects.new_uuid().to_string().into(),
                id => id.clone(),
            };
            let old = existing_member(self.stored.members(), &member_id, request)?;
            (member_id, old)
        } else {
            let member = sender(self.stored.members(), request)?;
            check_epoch(&member.current, request)?;
            (member.id.clone(), Some(member))
        };
        let blank = Profile::default();
        let profile = updated_profile(
            self.stored.members(),
            old.map_or(&blank, |old| &old.profile),
            request,
            context,
            principal,
        )?;
        Admission::check(&self.stored, member_id, profile, old, context.topics, effects)
    }

    /// The second half.
    pub fn answer(
        &mut self,
        admission: Admission,
        request: &Request,
        context: Context<'_>,
        effects: &mut Effects,
    ) -> Response {
        let member_id = self.admit(admission, context.topics, effects);
        let owned = request.topic_partitions.as_deref().map(flatten);
        let has_changed = self.reconcile(&member_id, owned.as_ref(), context.topics, effects);
        self.stored.session(&member_id).renew(effects);
        // A client sends every field after an error, when it may have missed an assignment.
        let is_complete = request.rebalance_timeout_ms != -1
            && owned.is_some()
            && (request.subscribed_topic_names.is_some()
                || request.subscribed_topic_regex.is_some());
        let Member { id, current, .. } = self.stored.members().known(&member_id);
        Response {
            member_id: Some(id.clone()),
            member_epoch: current.epoch,
            heartbeat_interval_ms: self.assigner.heartbeat_interval_ms(&self.stored, effects),
            assignment: (has_changed || is_complete)
                .then(|| Assignment { topic_partitions: by_topic(current.assigned.keys()) }),
            ..Default::default()
        }
    }

    fn leave(&mut self, request: &Request, effects: &mut Effects) -> Result<Response, ApiError> {
        let member = sender(self.stored.members(), request)?;
        let (member_id, member_epoch) = (member.id.clone(), request.member_epoch);
        if member_epoch == STATIC_LEAVE {
            let current = CurrentAssignment {
                epoch: STATIC_LEAVE,
                state: MemberState::Stable,
                revoking: Held::new(),
                ..member.current.clone()
            };
            self.stored.store_current(&member_id, &current, effects);
            self.stored.session(&member_id).end_step();
        } else {
            self.stored.store_removal(&member_id, effects);
            self.stored.raise_epoch(effects);
        }
        Ok(Response { member_id: Some(member_id), member_epoch, ..Default::default() })
    }
}
