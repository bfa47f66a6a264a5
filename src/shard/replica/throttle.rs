//! Kafka's replication throttles, at both ends of a link. They bind only followers that are not in sync.
//!
//! A leader pays its own node's rate as it sends. A follower pays its node's as it receives, and tells
//! the leader how long to hold back, since the link must go on carrying what is in sync.
//!
//! A replica that is being moved and has no throttle gets what producers leave of the two drives.

use std::cell::Cell;
use std::time::Duration;

use super::state::Replica;
use crate::protocol::peer::Pull;
use crate::shard::context::CoreContext;

/// How soon a change of a throttle is noticed by a link that it holds back.
pub const REVIEW_INTERVAL: Duration = Duration::from_millis(100);
/// One read takes this part of a second's bytes, or else one batch.
const READS_A_SECOND: u64 = 20;
/// The same with no throttle, where each read may be in the way of a producer's.
const GENTLE_READS_A_SECOND: u64 = 100;

/// Whether a move is adding the replica on this node, and has yet to fill it.
pub fn is_being_moved(replica: &Replica, node_id: i32) -> bool {
    replica.partition().is_some_and(|it| it.adding.contains(&node_id) && !it.isr.contains(&node_id))
}

fn leader_rate(core: &CoreContext) -> Option<u64> {
    core.node.leader_throttle.follow(core.settings().leader_throttle, core.runtime.now())
}

fn follower_rate(core: &CoreContext) -> Option<u64> {
    core.node.follower_throttle.follow(core.settings().follower_throttle, core.runtime.now())
}

/// The leader's end of one link.
#[derive(Default)]
pub struct FeedThrottle {
    follower_rate: Cell<Option<u64>>,
    follower_resumes_at: Cell<Duration>,
    follower_move_rate: Cell<Option<u64>>,
    moves_resume_at: Cell<Duration>,
}

/// The rates that bind one replica.
#[derive(Clone, Copy)]
pub struct Rates {
    leader: Option<u64>,
    follower: Option<u64>,
    /// What the drives have to spare, if there is neither.
    spare: Option<u64>,
}

impl Rates {
    /// The most to read at once.
    pub fn read_bytes(self) -> usize {
        let throttled = self.leader.into_iter().chain(self.follower).map(|it| it / READS_A_SECOND);
        let least = throttled.chain(self.spare.map(|it| it / GENTLE_READS_A_SECOND)).min();
        least.map_or(usize::MAX, |bytes| bytes.max(1) as usize)
    }
}

impl FeedThrottle {
    pub fn hear(&self, pull: &Pull, now: Duration) {
        self.follower_rate.set(Some(pull.throttle_rate).filter(|rate| *rate > 0));
        self.follower_resumes_at.set(now + Duration::from_millis(pull.throttle_wait_ms.into()));
        self.follower_move_rate.set(Some(pull.move_rate).filter(|rate| *rate > 0));
    }

    pub fn rates(&self, core: &CoreContext, replica: &Replica, node_id: i32) -> Rates {
        let (config, partition) = (replica.log().config(), replica.log().id().partition);
        let leader = leader_rate(core)
            .filter(|_| config.throttled_leaders.contains(partition, core.node_id()));
        let follower = (self.follower_rate.get())
            .filter(|_| config.throttled_followers.contains(partition, node_id));
        let own = || replica.store().background().copy_rate();
        let spare = (leader.or(follower).is_none() && is_being_moved(replica, node_id))
            .then(|| own().into_iter().chain(self.follower_move_rate.get()).min());
        Rates { leader, follower, spare: spare.flatten() }
    }

    /// How long until a replica under these rates may be sent more.
    pub fn wait(&self, core: &CoreContext, Rates { leader, follower, spare }: Rates) -> Duration {
        let now = core.runtime.now();
        let waits = [
            leader.map(|_| core.node.leader_throttle.wait(now)),
            follower.map(|_| self.follower_resumes_at.get().saturating_sub(now)),
            spare.map(|_| self.moves_resume_at.get().saturating_sub(now)),
        ];
        waits.into_iter().flatten().max().unwrap_or_default()
    }

    /// `gained_bytes` leaves out what only keeps up with the log's growth. With no throttle that is
    /// free, so that every move ends.
    pub fn pay(&self, core: &CoreContext, rates: Rates, bytes: usize, gained_bytes: u64) {
        let (Rates { leader, follower, spare }, now) = (rates, core.runtime.now());
        spare.inspect(|rate| {
            let cost = Duration::from_secs_f64(gained_bytes as f64 / *rate as f64);
            self.moves_resume_at.update(|at| at.max(now) + cost)
        });
        leader.inspect(|rate| core.node.leader_throttle.pay(bytes, *rate, now));
        // The follower's next pull says how long it really is.
        follower.inspect(|rate| {
            self.follower_resumes_at.set(now + Duration::from_secs_f64(bytes as f64 / *rate as f64))
        });
    }
}

/// For bytes that a follower has received.
pub fn pay_as_follower(core: &CoreContext, replica: &Replica, bytes: usize) {
    let (log, node_id) = (replica.log(), core.node_id());
    if log.config().throttled_followers.contains(log.id().partition, node_id)
        && replica.partition().is_some_and(|it| !it.isr.contains(&node_id))
        && let Some(rate) = follower_rate(core)
    {
        core.node.follower_throttle.pay(bytes, rate, core.runtime.now());
    }
}

pub fn tell_leader(core: &CoreContext, pull: &mut Pull) {
    if let Some(rate) = follower_rate(core) {
        let wait = core.node.follower_throttle.wait(core.runtime.now());
        (pull.throttle_rate, pull.throttle_wait_ms) =
            (rate, wait.as_millis().min(u32::MAX.into()) as u32);
    }
}
