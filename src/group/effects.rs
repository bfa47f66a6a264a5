//! All that a group can touch outside itself.

use super::budget::{Budget, Claimant};
use super::host::{Output, Reply, Settings, Time, Token};
use super::timers::{TimerId, TimerKind, Timers};
use crate::protocol::{Str, Uuid};

const WARNING_INTERVAL_MS: u64 = 10_000;

/// A longer client id is cut, so that a member id always fits a string on the wire.
const MEMBER_ID_PREFIX_CHARS: usize = 255;

/// What a group is handed with each event: the time, settings and budget to go by, and the timers,
/// records and replies to add to.
pub struct Effects {
    pub settings: Settings,
    pub budget: Budget,
    /// When the current event happened.
    pub now: Time,
    pub timers: Timers,
    pub output: Output,
    member_ids: fastrand::Rng,
    next_warning_ms: u64,
}

impl Effects {
    pub fn new(settings: Settings, budget: Budget, seed: u64) -> Self {
        Self {
            settings,
            budget,
            now: Time::default(),
            timers: Timers::default(),
            output: Output::default(),
            member_ids: fastrand::Rng::with_seed(seed),
            next_warning_ms: 0,
        }
    }

    pub fn after(&self, delay_ms: u64) -> u64 {
        self.now.monotonic_ms.saturating_add(delay_ms)
    }

    pub fn start_timer(&mut self, delay_ms: u64, group_id: &Str, kind: TimerKind) -> TimerId {
        self.timers.start(self.after(delay_ms), group_id, kind)
    }

    pub fn reply(&mut self, token: Token, reply: Reply) {
        self.output.replies.push((token, reply));
    }

    /// The prefix and a UUID, as in Kafka.
    pub fn new_member_id(&mut self, prefix: &str) -> Str {
        let hex = format!("{:032x}", self.member_ids.u128(..));
        let uuid = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-");
        format!("{prefix:.MEMBER_ID_PREFIX_CHARS$}-{uuid}").as_str().into()
    }

    pub fn new_uuid(&mut self) -> Uuid {
        Uuid::from_random(self.member_ids.u64(..), self.member_ids.u64(..))
    }

    /// Whether the budget has room for `bytes` more.
    pub fn admit(&mut self, group_id: &str, bytes: usize, claimant: Claimant) -> bool {
        let has_room = self.budget.has_room(bytes, claimant);
        if !has_room {
            self.warn(
                group_id,
                "the memory for groups is full; delete unused groups or raise `memory`",
            );
        }
        has_room
    }

    /// Whether the budget has room for a new group of this size.
    pub fn admit_group(&mut self, group_id: &str, bytes: usize) -> bool {
        if !self.budget.reserve_group() {
            self.warn(
                group_id,
                "there are too many groups; delete unused ones or raise max.groups",
            );
            return false;
        }
        self.admit(group_id, bytes, Claimant::Newcomer)
    }

    /// Logs the cause of a refusal, since these replies have no room for a message.
    pub fn warn(&mut self, group_id: &str, cause: &str) {
        if self.now.monotonic_ms >= self.next_warning_ms {
            self.next_warning_ms = self.after(WARNING_INTERVAL_MS);
            tracing::warn!(group = ?group_id, "refused a request: {cause}");
        }
    }
}
