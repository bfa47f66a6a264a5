//! The first core's periodic work on load. Every node measures its own, and evens out its cores. The
//! controller also gathers every node's, keeps a plan, and starts the plan's moves.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::cores::CoreMover;
use super::meter::LoadMeter;
use crate::io::{Priority, blocking};
use crate::metadata::balance::{self, Observations};
use crate::metadata::{Image, controller};
use crate::protocol::balance::{NodeLoad, Plan};
use crate::protocol::peer::purpose;
use crate::shard::context::CoreContext;
use crate::shard::controller::ControllerHost;

/// The controller looks this many times in each `balance.interval.ms`.
const LOOKS: u32 = 10;
const ANSWER_TIME_MAX: Duration = Duration::from_secs(3);

/// What the controller remembers for as long as its node leads.
#[derive(Default)]
struct Term {
    number: u64,
    observed: Arc<Observations>,
    gathered_at: Option<Duration>,
    away_since: BTreeMap<i32, Duration>,
    /// The registrations of the running nodes.
    running: Vec<i64>,
    /// The version of the metadata that was last looked at, and whether it showed trouble.
    seen: (u64, bool),
    calm_since: Duration,
    /// What the plan was made from, and whether it has any move.
    planned: Option<(u64, Arc<Observations>)>,
    has_moves: bool,
}

/// Runs until the controller's host is closed.
pub struct Balancer {
    core: Rc<CoreContext>,
    host: Rc<ControllerHost>,
    meter: Rc<LoadMeter>,
    cores: Rc<CoreMover>,
}

impl Balancer {
    pub fn start(
        core: &Rc<CoreContext>,
        host: Rc<ControllerHost>,
        meter: Rc<LoadMeter>,
        cores: Rc<CoreMover>,
    ) {
        let balancer = Rc::new(Self { core: core.clone(), host, meter, cores });
        let has_choices = core.is_clustered() || core.node.roots.len() > 1;
        if has_choices {
            core.runtime.spawn(Priority::Background, Box::pin(balancer.clone().keep_plan()));
        } else {
            balancer.host.set_plan(Plan { metadata_version: u64::MAX, ..Plan::default() });
        }
        if has_choices || core.node.cores() > 1 {
            // It holds producers back during a move, so it must not wait for a turn.
            core.spawn(balancer.keep_measuring());
        }
    }

    async fn keep_measuring(self: Rc<Self>) {
        while !self.host.is_closed() {
            let (busy, settings) = (self.meter.measure().await, self.core.settings());
            if settings.balance_enable && !settings.balance_paused && busy.len() > 1 {
                self.cores.balance(&busy).await;
            }
            drop(busy);
            let interval = self.core.settings().balance_interval;
            let changed =
                self.core.until_image(|| self.core.settings().balance_interval != interval);
            self.core.runtime.timeout(interval, changed).await;
        }
    }

    async fn keep_plan(self: Rc<Self>) {
        let mut term = Term::default();
        while !self.host.is_closed() {
            let pause = self.core.settings().balance_interval / LOOKS;
            self.core
                .runtime
                .sleep(pause.clamp(Duration::from_millis(100), Duration::from_secs(1)))
                .await;
            let number = self.host.quorum().leading_term().unwrap_or(0);
            if number != term.number {
                term = Term { number, calm_since: self.core.runtime.now(), ..Term::default() };
                self.host.set_plan(Plan::default());
            }
            if number > 0 {
                self.look(&mut term).await;
            }
        }
    }

    async fn look(&self, term: &mut Term) {
        let (image, now) = (self.host.quorum().image(), self.core.runtime.now());
        let settings = image.effective_settings().clone();
        let settings = settings.settings();
        if term.seen.0 != image.version() {
            term.note(&image, now).await;
        }
        if term.seen.1 {
            term.calm_since = now;
        }
        let is_lost =
            |(_, since): &(&i32, &Duration)| now - **since >= settings.balance_node_timeout;
        let lost = term.away_since.iter().filter(is_lost).map(|(node, _)| *node).collect();
        let is_settled = now - term.calm_since >= 2 * settings.balance_interval;
        if term.gathered_at.is_none_or(|at| now - at >= settings.balance_interval) {
            let loads = self.gather(&image).await;
            (term.observed, term.gathered_at) =
                (Arc::new(Observations { loads, lost, is_settled }), Some(now));
        } else if (&lost, is_settled) != (&term.observed.lost, term.observed.is_settled) {
            let observed = Arc::make_mut(&mut term.observed);
            (observed.lost, observed.is_settled) = (lost, is_settled);
        }
        let is_current = |(version, observed): &(u64, _)| {
            *version == image.version() && Arc::ptr_eq(observed, &term.observed)
        };
        if !term.planned.as_ref().is_some_and(is_current) {
            term.planned = Some((image.version(), term.observed.clone()));
            let observed = term.observed.clone();
            let Ok(plan) = blocking(move || Ok(balance::plan(&image, &observed))).await else {
                return;
            };
            term.has_moves = !plan.moves.is_empty();
            self.host.set_plan(plan);
        }
        if term.has_moves && settings.balance_enable {
            self.start_moves().await;
        }
    }

    async fn start_moves(&self) {
        let started = self.host.decide(|image, context| {
            let records = controller::start_moves(image, context);
            let has_any = !records.is_empty();
            (records, has_any.then_some(context.plan.moves.len()))
        });
        if let Ok((Some(planned), Ok(()))) = started.await {
            tracing::info!(planned, "balancing the cluster");
        }
    }

    async fn gather(&self, image: &Image) -> BTreeMap<i32, NodeLoad> {
        let nodes = image.brokers().filter(|it| it.is_active() && !it.is_controller_only());
        let loads =
            nodes.map(|it| it.node_id).map(async |node| match node == self.core.node_id() {
                true => Some((node, NodeLoad::clone(&*self.meter.latest()?))),
                false => {
                    Some((node, self.core.runtime.timeout(ANSWER_TIME_MAX, self.ask(node)).await??))
                }
            });
        join_all(loads).await.into_iter().flatten().collect()
    }

    async fn ask(&self, node: i32) -> Option<NodeLoad> {
        let (dialer, address) = self.core.dialer().zip(self.core.peer_address(node))?;
        dialer.dial(&address, purpose::LOAD, 0).await.ok()?.0.receive().await.ok()
    }
}

impl Term {
    /// Takes in a new image.
    async fn note(&mut self, image: &Image, now: Duration) {
        let running: Vec<_> =
            image.brokers().filter(|it| it.is_active()).map(|it| it.epoch).collect();
        if running != self.running {
            (self.running, self.calm_since, self.gathered_at) = (running, now, None);
        }
        let away = image.brokers().filter(|it| !it.is_active()).map(|it| it.node_id);
        let since = |node| (node, self.away_since.get(&node).copied().unwrap_or(now));
        self.away_since = away.map(since).collect();
        let (version, image) = (image.version(), image.clone());
        let has_trouble = blocking(move || Ok(balance::trouble(&image).is_some()));
        self.seen = (version, has_trouble.await.unwrap_or(true));
    }
}
