//! One member of a classic group.

use bytes::Bytes;

use crate::group::effects::Effects;
use crate::group::host::{Context, Token};
use crate::group::map::ENTRY_BYTES;
use crate::group::records::MemberMetadata;
use crate::group::timers::{TIMER_BYTES, TimerId, TimerKind};
use crate::protocol::Str;
use crate::protocol::join_group::{JoinGroupRequest, JoinGroupRequestProtocol};

/// How long a member may wait for its first generation. Its client has given up by then.
const NEW_MEMBER_TIMEOUT_MS: u64 = 5 * 60_000;

/// What a member says of itself when it joins.
#[derive(Default, PartialEq)]
pub struct Profile {
    pub instance_id: Option<Str>,
    pub client_id: Str,
    pub client_host: Str,
    pub session_timeout_ms: i32,
    pub rebalance_timeout_ms: i32,
    /// Distinct, and most wanted first.
    pub protocols: Vec<JoinGroupRequestProtocol>,
}

impl Profile {
    /// It shares the request's buffer.
    pub fn of(request: &JoinGroupRequest, context: Context<'_>) -> Self {
        let mut protocols: Vec<JoinGroupRequestProtocol> = Vec::new();
        for protocol in &request.protocols {
            if protocols.iter().all(|earlier| earlier.name != protocol.name) {
                protocols.push(protocol.clone());
            }
        }
        Self {
            instance_id: request.group_instance_id.clone(),
            client_id: context.client_id.into(),
            client_host: context.client_host.into(),
            session_timeout_ms: request.session_timeout_ms,
            rebalance_timeout_ms: match context.version {
                0 => request.session_timeout_ms,
                _ => request.rebalance_timeout_ms.max(0),
            },
            protocols,
        }
    }

    /// A copy that keeps no request or batch alive.
    pub fn detached(&self) -> Self {
        let protocols = self.protocols.iter().map(|protocol| JoinGroupRequestProtocol {
            name: protocol.name.detached(),
            metadata: Bytes::copy_from_slice(&protocol.metadata),
        });
        Self {
            instance_id: self.instance_id.as_ref().map(Str::detached),
            client_id: self.client_id.detached(),
            client_host: self.client_host.detached(),
            protocols: protocols.collect(),
            ..*self
        }
    }

    /// The size of a member with this profile and no assignment.
    pub fn member_bytes(&self, member_id: &str) -> usize {
        let entry = size_of::<JoinGroupRequestProtocol>() + 2 * ENTRY_BYTES;
        let protocols = self.protocols.iter().map(|it| entry + it.name.len() + it.metadata.len());
        let instance = self.instance_id.as_ref().map_or(0, |id| 2 * ENTRY_BYTES + id.len());
        let text = member_id.len() + self.client_id.len() + self.client_host.len();
        let fixed = size_of::<(Str, Member)>() + TIMER_BYTES + 3 * ENTRY_BYTES;
        fixed + text + instance + protocols.sum::<usize>()
    }

    pub fn metadata(&self, protocol: &str) -> Option<&Bytes> {
        self.protocols.iter().find(|it| it.name == protocol).map(|it| &it.metadata)
    }
}

/// One member of a classic group, with its assignment, its parked requests and its session.
#[derive(Default)]
pub struct Member {
    pub id: Str,
    pub profile: Profile,
    pub assignment: Bytes,
    pub parked_join: Option<Token>,
    pub parked_sync: Option<Token>,
    /// It has sent no SyncGroup for this generation.
    pub owes_sync: bool,
    /// It has been in no generation yet.
    pub is_new: bool,
    /// Its last epoch under the consumer protocol, if the group has come back from that.
    pub last_epoch: Option<i32>,
    /// A heartbeat only moves this. The timer catches up when it fires.
    pub expires_at_ms: u64,
    pub timer: Option<TimerId>,
}

impl Member {
    /// Starts the member's session afresh.
    pub fn renew(&mut self, group_id: &Str, effects: &mut Effects) {
        // A stored timeout is unchecked, and one of zero would fire for ever.
        let session_ms = self.profile.session_timeout_ms.max(1) as u64;
        let timeout_ms = if self.is_new { NEW_MEMBER_TIMEOUT_MS } else { session_ms };
        self.expires_at_ms = effects.after(timeout_ms);
        if self.timer.is_none_or(|timer| timer.deadline_ms > self.expires_at_ms) {
            self.restart_timer(group_id, effects);
        }
    }

    pub fn restart_timer(&mut self, group_id: &Str, effects: &mut Effects) {
        let kind = TimerKind::Session(self.id.clone());
        let timer = effects.timers.start(self.expires_at_ms, group_id, kind);
        effects.timers.cancel(self.timer.replace(timer));
    }

    /// Takes on what the group's record says of this member.
    pub fn restore(&mut self, stored: &MemberMetadata, protocol: &Str) {
        let profile = &mut self.profile;
        profile.instance_id = stored.group_instance_id.as_ref().map(Str::detached);
        profile.client_id = stored.client_id.detached();
        profile.client_host = stored.client_host.detached();
        profile.session_timeout_ms = stored.session_timeout;
        profile.rebalance_timeout_ms = stored.rebalance_timeout;
        if profile.metadata(protocol) != Some(&stored.subscription) {
            let metadata = Bytes::copy_from_slice(&stored.subscription);
            profile.protocols = vec![JoinGroupRequestProtocol { name: protocol.clone(), metadata }];
        }
        if self.assignment != stored.assignment {
            self.assignment = Bytes::copy_from_slice(&stored.assignment);
        }
    }

    pub fn bytes(&self) -> usize {
        self.profile.member_bytes(&self.id) + self.assignment.len()
    }
}
