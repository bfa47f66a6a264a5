//! What the controller does unasked: it fences brokers that have gone, takes back those that have
//! returned, gives votes, and moves leaders and internal replicas to where they belong.

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join_all;

use crate::metadata::controller::{self, Contact, Context};
use crate::metadata::{Broker, BrokerState, Image, Record};
use crate::shard::context::CoreContext;
use crate::shard::controller::ControllerHost;

const TICK: Duration = Duration::from_millis(100);
/// A new controller gives the others this long to answer its first heartbeat.
const GRACE: Duration = Duration::from_millis(200);
/// After this much silence, the controller looks whether the broker's process has ended.
const PROBE_AFTER: Duration = Duration::from_millis(350);

/// What the monitor remembers for as long as its node leads.
struct Term {
    number: u64,
    began: Duration,
    rebalanced: Duration,
    /// The commit index at the last tick. A member that has got this far has caught up.
    commit: u64,
    /// The version of the metadata whose nodes' settings were last compared.
    agreed_version: u64,
}

/// The controller's periodic work. It runs on every node of a cluster, and acts on the leader.
pub struct ClusterMonitor {
    core: Rc<CoreContext>,
    host: Rc<ControllerHost>,
}

impl ClusterMonitor {
    /// It runs until the host is closed.
    pub fn start(core: &Rc<CoreContext>, host: Rc<ControllerHost>) {
        core.spawn(Self { core: core.clone(), host }.run());
    }

    async fn run(self) {
        let (quorum, mut current) = (self.host.quorum(), None::<Term>);
        while !self.host.is_closed() {
            let controller = quorum.controller_id().unwrap_or(-1);
            if self.core.node.controller_id.swap(controller, Relaxed) != controller
                && controller >= 0
            {
                tracing::info!(term = quorum.ballot().term, "node {controller} is the controller");
            }
            self.core.runtime.sleep(TICK).await;
            let (Some(number), now) = (quorum.leading_term(), self.core.runtime.now()) else {
                continue;
            };
            let Some(term) = current.as_mut().filter(|term| term.number == number) else {
                let is_done = self.commit(controller::update_all_partitions).await;
                current = is_done.then_some(Term {
                    number,
                    began: now,
                    rebalanced: now,
                    commit: u64::MAX,
                    agreed_version: 0,
                });
                continue;
            };
            if now - term.began >= GRACE {
                self.review_brokers(term).await;
            }
            self.commit(controller::adjust_votes).await;
            let version = quorum.image_version();
            if term.agreed_version != version && self.commit(controller::agree_on_settings).await {
                term.agreed_version = version;
            }
            self.commit(controller::widen_internal_topics).await;
            let settings = self.core.settings();
            if settings.auto_leader_rebalance
                && now - term.rebalanced >= settings.leader_rebalance_interval
            {
                term.rebalanced = now;
                self.commit(controller::prefer_leaders).await;
            }
        }
    }

    async fn commit(&self, decision: impl FnOnce(&Image, &Context<'_>) -> Vec<Record>) -> bool {
        matches!(
            self.host.decide(|image, context| (decision(image, context), ())).await,
            Ok(((), Ok(())))
        )
    }

    async fn review_brokers(&self, term: &mut Term) {
        let quorum = self.host.quorum();
        let (image, standing) = (quorum.image(), quorum.standing());
        let commit = std::mem::replace(&mut term.commit, standing.commit);
        let reviews = image.brokers().map(async |broker| {
            let member = image.member(broker.node_id);
            let contact =
                member.and_then(|member| Some((member.id, *standing.members.get(&member.id)?)));
            let state = match broker.state {
                BrokerState::Active => {
                    let cause = self.cause_to_fence(broker, contact).await?;
                    tracing::warn!("fencing node {}: {cause}", broker.node_id);
                    BrokerState::Fenced
                }
                BrokerState::Fenced => {
                    let (_, Contact { matched, silence, incarnation }) = contact?;
                    (incarnation == Some(broker.incarnation)
                        && silence < PROBE_AFTER
                        && matched >= commit)
                        .then_some(())?;
                    tracing::info!("node {} is back", broker.node_id);
                    BrokerState::Active
                }
                BrokerState::Stopped => return None,
            };
            Some((broker.clone(), state))
        });
        let changes: Vec<_> = join_all(reviews).await.into_iter().flatten().collect();
        if !changes.is_empty() {
            self.commit(|image, context| controller::set_states(image, context, &changes)).await;
        }
    }

    async fn cause_to_fence(
        &self,
        broker: &Broker,
        contact: Option<(u64, Contact)>,
    ) -> Option<&'static str> {
        let Some((member, contact)) = contact else { return Some("it has lost its metadata") };
        if contact.incarnation.is_some_and(|incarnation| incarnation != broker.incarnation) {
            return Some("it has restarted");
        }
        if contact.silence > self.core.settings().session_timeout {
            return Some("it has been silent for broker.session.timeout.ms");
        }
        let address =
            self.host.quorum().member_address(member).filter(|_| contact.silence > PROBE_AFTER)?;
        self.core.dialer()?.is_refused(&address, TICK / 2).await.then_some("its process has ended")
    }
}
